//! Writes the status of a track and of its Releases, and the Events that go with them.
//!
//! Each write is a compare-and-swap on the object as it was observed, so a step that rests on stale data is refused.

use kube::api::{Patch, PatchParams, PostParams};
use kube::{Resource, ResourceExt};
use meitner_crds::condition::{self, READY, STALLED};
use meitner_crds::track::{Track, TrackStatus};
use meitner_crds::{Phase, Preview, PreviewStatus, Release, ReleaseStatus, Repository, RollbackRequest, names};
use meitner_plan::{World, objects, release, status};
use serde_json::json;

use super::error::{PassError, writing};
use crate::context::Context;

/// Brings a track's conditions up to date, with an Event if it has become ready or met a problem.
pub(super) async fn report(context: &Context, world: &World, objects: &objects::Plan) -> Result<(), PassError> {
    let Some(status) = status::of_track(world, objects) else { return Ok(()) };
    write_track(context, &world.track, status.clone()).await?;

    let Some(ready) = condition::find(&status.conditions, READY) else { return Ok(()) };
    let before = world.status().conditions;
    if condition::find(&before, READY).is_some_and(|old| old.reason == ready.reason && old.message == ready.message) {
        return Ok(());
    }
    let has_error = world.last_error.is_some() || matches!(world.fetch, Some(Err(_)));
    if condition::is_true(&status.conditions, READY) {
        context.events.normal(world.track.object_ref(), &ready.reason, &ready.message);
    } else if has_error || condition::is_true(&status.conditions, STALLED) {
        context.events.warning(world.track.object_ref(), &ready.reason, &ready.message);
    }
    Ok(())
}

/// Replaces the status of a track's Repository or Preview.
pub(super) async fn write_track(context: &Context, track: &Track, status: TrackStatus) -> Result<(), PassError> {
    let options = PostParams::default();
    match track {
        Track::Production(repository) => {
            let changed = Repository { status: Some(status), ..(**repository).clone() };
            let api = context.api::<Repository>(track.namespace());
            let written = api.replace_status(&changed.name_any(), &options, &changed).await;
            context.repositories.put(written.map_err(writing("the Repository's status"))?);
        }
        Track::Preview(repository, preview) => {
            let url = context.settings.preview_hosts.url(repository, preview);
            let changed = Preview { status: Some(PreviewStatus::new(url, status)), ..(**preview).clone() };
            let api = context.api::<Preview>(track.namespace());
            let written = api.replace_status(&changed.name_any(), &options, &changed).await;
            context.caches.previews.put(written.map_err(writing("the Preview's status"))?);
        }
    }
    Ok(())
}

/// Replaces a Release's status, with an Event if its phase changes.
pub(super) async fn write_release(context: &Context, before: &Release, status: ReleaseStatus) -> Result<(), PassError> {
    let after = Release { status: Some(status), ..before.clone() };
    let api = context.api::<Release>(&before.namespace().unwrap_or_default());
    let written = api.replace_status(&before.name_any(), &PostParams::default(), &after).await;
    context.caches.releases.put(written.map_err(writing("a Release's status"))?);

    if after.phase() == before.phase() {
        return Ok(());
    }
    context.metrics.entered(before, after.phase());
    match (after.phase(), release::ready(&after)) {
        (Phase::Failed, Some(ready)) => context.events.warning(after.object_ref(&()), &ready.reason, &ready.message),
        (phase, Some(ready)) => context.events.normal(after.object_ref(&()), &phase.to_string(), &ready.message),
        (_, None) => {}
    }
    Ok(())
}

/// Sets or removes a Repository's rollback annotation.
pub(super) async fn write_rollback(
    context: &Context,
    repository: &Repository,
    request: Option<RollbackRequest>,
) -> Result<(), PassError> {
    let annotations = json!({names::ROLLBACK: request.map(|request| json!(request).to_string())});
    let patch = json!({"metadata": {"resourceVersion": repository.resource_version(), "annotations": annotations}});
    let api = context.api::<Repository>(&repository.namespace().unwrap_or_default());
    let written = api.patch(&repository.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await;
    context.repositories.put(written.map_err(writing("the Repository's annotation"))?);
    Ok(())
}
