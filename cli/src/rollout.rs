//! `meitner rollout`, and the flags that give `meitner dev` a rollout.

use std::process::ExitCode;

use kube::ResourceExt;
use meitner_client::rollout::{Place, progress};
use meitner_client::status::held_by;
use meitner_crds::track::{Share, Track};
use meitner_crds::{Rollout, RolloutAction, RolloutState, duration};
use serde_json::json;

use crate::wait::OptionalWait;
use crate::{cluster, print};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the weights, and the present or the last rollout. Exits with 3 if that was withdrawn or aborted.
    Status {
        #[command(flatten)]
        output: print::Output,
        #[command(flatten)]
        location: Location,
    },
    /// Stay at the present step until `advance`. A Release that does worse is still withdrawn.
    Pause(Steering),
    /// Go to the next step now.
    Advance(Steering),
    /// Give all traffic back to the live Release, and fail the new one.
    Abort(Steering),
}

#[derive(clap::Args)]
pub struct Steering {
    /// Why; shown in the status.
    #[arg(long, default_value = "")]
    reason: String,
    #[command(flatten)]
    wait: OptionalWait,
    #[command(flatten)]
    location: Location,
}

#[derive(clap::Args)]
pub struct Location {
    /// In place of a cluster, the `meitner dev` whose console has this port.
    #[arg(long, value_name = "PORT", num_args = 0..=1, default_missing_value = "8889")]
    dev: Option<u16>,
    #[command(flatten)]
    target: cluster::Target,
}

/// What `spec.rollout` is to a Repository.
#[derive(clap::Args)]
#[command(next_help_heading = "Rollouts")]
pub struct Settings {
    /// Roll each change out in these steps, which are percentages of the traffic, such as 10,50.
    #[arg(long, value_name = "STEPS", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(..100))]
    rollout: Vec<u32>,
    /// How long each step lasts. Default: 1m.
    #[arg(long, requires = "rollout", value_name = "DURATION", value_parser = |text: &str| duration::parse(text).map(|_| text.to_owned()))]
    hold: Option<String>,
    /// The steps that last until `meitner rollout advance --dev`.
    #[arg(long, requires = "rollout", value_name = "STEPS", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(..100))]
    wait_at: Vec<u32>,
    /// Have the live Release answer a GET or a HEAD that the new one fails.
    #[arg(long, requires = "rollout")]
    retry_on_previous: bool,
}

impl Settings {
    pub fn into_rollout(self) -> anyhow::Result<Option<Rollout>> {
        let Self { rollout: steps, hold, wait_at, retry_on_previous } = self;
        anyhow::ensure!(steps.is_sorted(), "--rollout must go from the least percentage up");
        Ok(if steps.is_empty() { None } else { Some(Rollout { steps, hold, wait_at, retry_on_previous }) })
    }
}

impl Location {
    async fn find(&self) -> anyhow::Result<Place> {
        if let Some(port) = self.dev {
            return Ok(Place::Dev(port));
        }
        let (client, repository) = self.target.find().await?;
        Ok(Place::Cluster { client, name: repository.name_any() })
    }
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    let (action, args) = match command {
        Command::Status { output, location } => return status(&output, &location.find().await?).await,
        Command::Pause(args) => (RolloutAction::Pause, args),
        Command::Advance(args) => (RolloutAction::Advance, args),
        Command::Abort(args) => (RolloutAction::Abort, args),
    };
    let place = args.location.find().await?;
    let request = place.steer(action, args.reason).await?;
    args.wait.until_settled(async || Ok(progress(&place.repository().await?, &request))).await
}

async fn status(output: &print::Output, place: &Place) -> anyhow::Result<ExitCode> {
    let track = Track::Production(place.repository().await?.into());
    let rollout = track.status().rollout;
    let has_failed =
        rollout.as_ref().is_some_and(|it| matches!(it.state, RolloutState::Withdrawn | RolloutState::Aborted));
    let code = if has_failed { ExitCode::from(crate::EXIT_UNHEALTHY) } else { ExitCode::SUCCESS };
    if output.is_json() {
        print::json(&json!({"serving": track.serving(), "rollout": rollout}))?;
        return Ok(code);
    }
    match &rollout {
        Some(rollout) => {
            print::line(format!("{} is {}: {}", rollout.release, rollout.state, rollout.message));
            for step in &rollout.passed {
                print::line(format!("  at {}%: {}", step.weight, step.message));
            }
        }
        None => print::line(format!("{} has had no rollout", track.id())),
    }
    let heading = ["RELEASE", "TRAFFIC", "NOTE"].map(String::from);
    let row = |share: &Share| [share.release.clone(), format!("{}%", share.weight), note(&track, share)];
    print::table([heading].into_iter().chain(track.serving().iter().map(row)));
    Ok(code)
}

fn note(track: &Track, share: &Share) -> String {
    if track.live_release() == Some(&share.release) {
        return "live".into();
    }
    if let Some(words) = held_by(share) {
        return words;
    }
    match (&share.files_until, &share.calls_until) {
        (Some(until), _) => format!("its static files are served until {}", until.0),
        (None, Some(until)) => format!("its calls stay on it until {}", until.0),
        (None, None) => "new".into(),
    }
}
