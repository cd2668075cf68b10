//! `meitner rollback` and `meitner resume`.

use std::process::ExitCode;

use anyhow::{Context, anyhow};
use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use meitner_crds::condition::time;
use meitner_crds::{Repository, RollbackRequest, names, owner};
use serde_json::{Value, json};

use crate::wait::{self, Patience, Standing};
use crate::{cluster, print};

#[derive(clap::Args)]
pub struct Args {
    /// Default: the Release that was live before this one.
    release: Option<String>,
    /// Hold until `meitner resume`, not only until the next new commit.
    #[arg(long)]
    pin: bool,
    /// Why; kept with the Release that is rolled back.
    #[arg(long, default_value = "")]
    reason: String,
    /// Return once the rollback is asked for.
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    target: cluster::Target,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    #[command(flatten)]
    target: cluster::Target,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (client, repository) = args.target.find().await?;
    let releases = cluster::releases(&client, &repository).await?;
    let release = repository.rollback_target(&releases, args.release.as_deref());
    let release = release.map_err(|why| anyhow!("{why}; see `meitner releases`"))?;
    let by = user(&client).await;
    let request = RollbackRequest { release, pin: args.pin, by, reason: args.reason, at: Some(time(Timestamp::now())) };
    patch(&client, &repository, request.as_patch()).await?;
    eprintln!(
        "rolling back to {}, until {}",
        request.release,
        if args.pin { "`meitner resume`" } else { "the next new commit" }
    );
    if args.no_wait {
        return Ok(ExitCode::SUCCESS);
    }
    let look = async || {
        let (repository, releases) = wait::snapshot(&client, &repository).await?;
        let held = repository
            .status
            .as_ref()
            .and_then(|status| status.rollback.as_ref())
            .is_some_and(|held| held.request == request);
        Ok(match releases.iter().find(|release| release.name_any() == request.release) {
            _ if owner::annotation(&repository.metadata, names::ROLLBACK).is_none() => {
                Standing::Failed("a new commit has ended the rollback".into())
            }
            Some(release) if held => wait::of_release(&repository, release),
            _ => Standing::Waiting("waiting for the reconciler".into()),
        })
    };
    args.patience.wait(look).await
}

pub async fn resume(args: ResumeArgs) -> anyhow::Result<ExitCode> {
    let (client, repository) = args.target.find().await?;
    if !repository.spec.suspend && owner::annotation(&repository.metadata, names::ROLLBACK).is_none() {
        print::line(format!("{} follows Git already", repository.name_any()));
        return Ok(ExitCode::SUCCESS);
    }
    let spec = if repository.spec.suspend { json!({"suspend": null}) } else { json!({}) };
    patch(&client, &repository, json!({"metadata": {"annotations": {names::ROLLBACK: null}}, "spec": spec})).await?;
    print::line(format!("{} follows Git again", repository.name_any()));
    Ok(ExitCode::SUCCESS)
}

pub async fn patch(client: &Client, repository: &Repository, merge: Value) -> anyhow::Result<()> {
    let api = Api::<Repository>::default_namespaced(client.clone());
    api.patch(&repository.name_any(), &PatchParams::default(), &Patch::Merge(merge))
        .await
        .context("cannot change the Repository")?;
    Ok(())
}

/// As the cluster knows the caller.
async fn user(client: &Client) -> String {
    let review = Api::<SelfSubjectReview>::all(client.clone())
        .create(&PostParams::default(), &SelfSubjectReview::default())
        .await;
    review.ok().and_then(|review| review.status?.user_info?.username).unwrap_or_else(|| "unknown".into())
}
