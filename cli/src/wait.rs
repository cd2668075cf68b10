//! `meitner wait`, and the waiting that other commands do.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use meitner_client::Progress;
use meitner_client::commit::{CommitWatch, Destination};
use meitner_client::wait::until_settled;
use meitner_crds::duration;

use crate::{cluster, print};

/// The exit code of a wait whose time ran out.
const TIMED_OUT: u8 = 2;

#[derive(clap::Args)]
pub struct Args {
    /// The commit's id, or at least its first 7 digits. It may be production's or a preview's.
    #[arg(long, value_name = "SHA")]
    commit: String,
    /// Look only at this preview: its name, the end of it (pr-7), or its branch.
    #[arg(long, value_name = "NAME")]
    preview: Option<String>,
    /// Look only at production.
    #[arg(long, conflicts_with = "preview")]
    production: bool,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    target: cluster::Target,
}

#[derive(clap::Args)]
pub struct WaitArgs {
    /// How long to wait.
    #[arg(long, default_value = "10m", value_parser = duration::parse)]
    pub timeout: Duration,
    #[command(flatten)]
    output: print::Output,
}

#[derive(clap::Args)]
pub struct OptionalWait {
    /// Return once it is asked for.
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    wait: WaitArgs,
}

impl OptionalWait {
    pub fn timeout(&self) -> Duration {
        self.wait.timeout
    }

    /// Does what [`WaitArgs::until_settled`] does, unless `--no-wait` is given.
    pub async fn until_settled(
        &self,
        poll: impl AsyncFnMut() -> Result<Progress, meitner_client::Error>,
    ) -> anyhow::Result<ExitCode> {
        if self.no_wait {
            return Ok(ExitCode::SUCCESS);
        }
        self.wait.until_settled(poll).await
    }
}

impl WaitArgs {
    /// Polls an operation, and prints each new reason for waiting and then the result.
    pub async fn until_settled(
        &self,
        poll: impl AsyncFnMut() -> Result<Progress, meitner_client::Error>,
    ) -> anyhow::Result<ExitCode> {
        let end = until_settled(self.timeout, poll, |reason| eprintln!("{reason}")).await?;
        if let Progress::Waiting(_) = end {
            eprintln!("error: timed out");
            return Ok(ExitCode::from(TIMED_OUT));
        }
        if self.output.is_json() {
            print::json(&end)?;
        }
        if let Progress::Failed(message) = end {
            bail!(message);
        }
        if !self.output.is_json() {
            print::line(end.message());
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let commit = args.commit.to_lowercase();
    if commit.len() < 7 || !commit.chars().all(|digit| digit.is_ascii_hexdigit()) {
        bail!("--commit takes at least 7 hex digits, not {:?}; try --commit $(git rev-parse HEAD)", args.commit);
    }
    let destination = match args.preview {
        Some(name) => Destination::Preview(name),
        None if args.production => Destination::Production,
        None => Destination::Any,
    };
    let (client, repository) = args.target.find().await?;
    let watch = CommitWatch::new(client, &repository, commit, destination, args.wait.timeout);
    args.wait.until_settled(async || watch.progress().await).await
}
