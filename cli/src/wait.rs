//! `meitner wait`, and the waiting that other commands do.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use kube::{Api, Client, ResourceExt};
use meitner_crds::condition::{self, Condition, READY, STALLED};
use meitner_crds::{Phase, Release, Repository, duration};
use tokio::time::{Instant, sleep};

use crate::{cluster, print};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// The commit's id, or at least its first 7 digits.
    #[arg(long, value_name = "SHA")]
    commit: String,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    target: cluster::Target,
}

#[derive(clap::Args)]
pub struct Patience {
    /// How long to wait.
    #[arg(long, default_value = "10m", value_parser = duration::parse)]
    timeout: Duration,
    #[command(flatten)]
    output: print::Output,
}

#[derive(serde::Serialize)]
#[serde(tag = "result", content = "message", rename_all = "lowercase")]
pub enum Standing {
    Done(String),
    Failed(String),
    Waiting(String),
}

impl Patience {
    /// Prints each new standing. A cluster that cannot be reached for a moment is waited for.
    pub async fn wait(&self, mut look: impl AsyncFnMut() -> anyhow::Result<Standing>) -> anyhow::Result<ExitCode> {
        let (deadline, mut said) = (Instant::now() + self.timeout, String::new());
        loop {
            let standing = look().await;
            if let (Ok(end @ (Standing::Done(_) | Standing::Failed(_))), true) = (&standing, self.output.is_json()) {
                print::json(end)?;
            }
            let now = match standing {
                Ok(Standing::Done(message)) => {
                    if !self.output.is_json() {
                        print::line(message);
                    }
                    return Ok(ExitCode::SUCCESS);
                }
                Ok(Standing::Failed(message)) => bail!(message),
                Ok(Standing::Waiting(message)) => message,
                Err(error) if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code < 500) => {
                    return Err(error);
                }
                Err(error) => format!("{error:#}"),
            };
            if now != said {
                eprintln!("{now}");
                said = now;
            }
            if Instant::now() > deadline {
                eprintln!("error: timed out");
                return Ok(ExitCode::from(2));
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let commit = args.commit.to_lowercase();
    if commit.len() < 7 || !commit.chars().all(|digit| digit.is_ascii_hexdigit()) {
        bail!("--commit takes at least 7 hex digits, not {:?}; try --commit $(git rev-parse HEAD)", args.commit);
    }
    let (client, repository) = args.target.find().await?;
    let look = async || {
        let (repository, releases) = snapshot(&client, &repository).await?;
        Ok(of_commit(&repository, &releases, &commit))
    };
    args.patience.wait(look).await
}

pub async fn snapshot(client: &Client, repository: &Repository) -> anyhow::Result<(Repository, Vec<Release>)> {
    let repository = Api::<Repository>::default_namespaced(client.clone())
        .get(&repository.name_any())
        .await
        .context("cannot read the Repository")?;
    let releases = cluster::releases(client, &repository).await?;
    Ok((repository, releases))
}

pub fn of_commit(repository: &Repository, releases: &[Release], commit: &str) -> Standing {
    let Some(release) = releases.iter().rfind(|release| release.spec.commit.starts_with(commit)) else {
        let fetched = repository.status.as_ref().map_or("", |status| &status.fetched_commit);
        // Only a hold keeps a fetched commit from its Release.
        let note = if fetched.starts_with(commit) { "fetched" } else { "not fetched yet" };
        return Standing::Waiting(format!(
            "{commit:.7} is {note}; {}",
            ready(repository.status.as_ref().map(|it| &it.conditions[..]))
        ));
    };
    let is_wanted =
        repository.status.as_ref().is_some_and(|it| it.fetched_commit == release.spec.commit && it.rollback.is_none());
    match release.phase() {
        Phase::Superseded | Phase::Cancelled if !is_wanted => {
            Standing::Failed(format!("{} is {}", release.name_any(), release.phase()))
        }
        _ => of_release(repository, release),
    }
}

pub fn of_release(repository: &Repository, release: &Release) -> Standing {
    let (name, status) = (release.name_any(), release.status.clone().unwrap_or_default());
    let is_reported =
        repository.status.as_ref().is_some_and(|it| it.live_release == name && it.live_commit == release.spec.commit);
    let message = format!("{name}: {}", ready(Some(&status.conditions)));
    if condition::is_true(&status.conditions, READY) && is_reported {
        Standing::Done(format!("{name} is live, at {:.7}", release.spec.commit))
    } else if condition::is_true(&status.conditions, STALLED) {
        Standing::Failed(format!("{message}\n{}", status.build_log).trim_end().to_owned())
    } else {
        Standing::Waiting(message)
    }
}

pub fn ready(conditions: Option<&[Condition]>) -> &str {
    conditions.and_then(|all| condition::find(all, READY)).map_or("waiting for the reconciler", |ready| &ready.message)
}
