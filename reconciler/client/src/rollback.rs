//! Going back to an earlier Release, and following Git again.

use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use meitner_api::actions::resume_patch;
use meitner_crds::condition::time;
use meitner_crds::{Repository, RollbackRequest, names, owner};

use crate::{Error, Progress, repositories};

/// Asks for a rollback to the named Release, or else to the one that was live before.
///
/// It holds until the next new commit, or with `pin` until [`resume`].
pub async fn request(
    client: &Client,
    repository: &Repository,
    release: Option<&str>,
    pin: bool,
    reason: String,
) -> Result<RollbackRequest, Error> {
    let releases = repositories::releases(client, repository).await?;
    let release = repository
        .rollback_target(&releases, release)
        .map_err(|why| Error::Invalid(format!("{why}; see `meitner releases`")))?;
    let request =
        RollbackRequest { release, pin, by: username(client).await, reason, at: Some(time(Timestamp::now())) };
    repositories::patch(client, &repository.name_any(), request.as_patch()).await?;
    Ok(request)
}

/// Reads how far a rollback has come.
pub async fn progress(client: &Client, repository: &Repository, request: &RollbackRequest) -> Result<Progress, Error> {
    let (production, releases) = repositories::production(client, &repository.name_any()).await?;
    if !is_requested(production.repository()) {
        return Ok(Progress::Failed("a new commit has ended the rollback".into()));
    }
    let is_held = production.status().rollback.is_some_and(|held| held.request == *request);
    if is_held && let Some(release) = releases.iter().find(|release| release.name_any() == request.release) {
        return Ok(Progress::of_release(&production, release));
    }
    Ok(Progress::Waiting("waiting for the reconciler".into()))
}

/// Ends a rollback or a suspension. Returns whether there was one.
pub async fn resume(client: &Client, repository: &Repository) -> Result<bool, Error> {
    let Some(change) = resume_patch(repository) else { return Ok(false) };
    repositories::patch(client, &repository.name_any(), change).await?;
    Ok(true)
}

fn is_requested(repository: &Repository) -> bool {
    owner::annotation(&repository.metadata, names::ROLLBACK).is_some()
}

/// The caller's name, as the cluster knows it. A rollback is urgent, so it goes ahead without one.
pub(crate) async fn username(client: &Client) -> String {
    let api = Api::<SelfSubjectReview>::all(client.clone());
    let review = api.create(&PostParams::default(), &SelfSubjectReview::default()).await;
    let review = review.inspect_err(|error| tracing::debug!(%error, "cannot tell who the user is")).ok();
    review.and_then(|review| review.status?.user_info?.username).unwrap_or_else(|| "unknown".into())
}
