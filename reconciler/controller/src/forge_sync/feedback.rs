//! Gathers the commit statuses and comments that the forge should show.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::ResourceExt;
use meitner_crds::bundle::find;
use meitner_crds::track::Track;
use meitner_crds::{Release, Repository};
use meitner_forge::{Comment, CommitStatus, Publisher};
use meitner_plan::feedback::{self, CommitState, RemovedRoute};
use meitner_plan::previews::awaits_approval;
use tokio::time::Instant;

use super::traffic;
use crate::context::Context;

/// The statuses of all of a Repository's tracks, and the comments that are to be written now.
pub(super) async fn gather(
    context: &Context,
    repository: &Arc<Repository>,
    publisher: &Publisher,
) -> (Vec<CommitStatus>, Vec<Comment>) {
    let mut all_statuses = statuses(context, &Track::Production(repository.clone()));
    let mut comments = Vec::new();
    for preview in context.previews_of(repository) {
        let track = Track::Preview(repository.clone(), preview);
        all_statuses.extend(statuses(context, &track));
        comments.extend(due_comment(context, &track, publisher).await);
    }
    (all_statuses, comments)
}

/// A status for each commit of a track.
pub(super) fn statuses(context: &Context, track: &Track) -> Vec<CommitStatus> {
    let repository = track.repository();
    if repository.spec.forge.as_ref().is_some_and(|forge| forge.commit_statuses == Some(false)) {
        return Vec::new();
    }
    let mut verdicts = BTreeMap::new();
    if let Some(refused) = context.tracks.get(track.uid()).refused {
        verdicts.insert(refused.id, (CommitState::Failure, format!("this commit {}", refused.why)));
    }
    if track.preview().is_none() {
        verdicts.extend(feedback::unpromoted(repository));
    }
    // Of a commit's Releases, the newest counts.
    for release in context.releases_of(track.namespace(), &track.id()) {
        verdicts.insert(release.spec.commit.clone(), feedback::verdict(&release));
    }
    let name = format!("meitner/{}/{}", track.namespace(), track.metadata().name.as_deref().unwrap_or_default());
    let url = track.preview().map(|preview| context.settings.preview_hosts.url(repository, preview));
    let fork = track.preview().filter(|preview| preview.spec.fork).and_then(|preview| preview.spec.number);
    let statuses = verdicts.into_iter().map(|(commit, (state, description))| CommitStatus {
        commit,
        context: name.clone(),
        state,
        description,
        url: url.clone(),
        fork,
    });
    statuses.collect()
}

/// The comment for a preview's pull request, if it is to be written now.
async fn due_comment(context: &Context, track: &Track, publisher: &Publisher) -> Option<Comment> {
    let preview = track.preview()?;
    let number = preview.spec.number?;
    let releases = context.releases_of(track.namespace(), &track.id());
    let release = releases.iter().rfind(|release| release.spec.commit == preview.spec.commit).map(Arc::as_ref);
    if release.is_none() && awaits_approval(preview).is_none() {
        return None;
    }
    let url = context.settings.preview_hosts.url(track.repository(), preview);
    let gist = feedback::comment(preview, &url, release, &[]);
    if !publisher.is_comment_due(number, &gist, Instant::now()) {
        return None;
    }
    let removed = match release {
        Some(release) => removed_routes(context, track, release).await,
        None => Vec::new(),
    };
    Some(Comment { number, gist, text: feedback::comment(preview, &url, release, &removed) })
}

/// Production's routes that a preview's Release does not have, with their traffic.
async fn removed_routes(context: &Context, track: &Track, release: &Release) -> Vec<RemovedRoute> {
    let production = context.tracks.get(&track.repository().uid().unwrap_or_default()).live.unwrap_or_default();
    let changes = release.status.iter().flat_map(|status| &status.changes);
    let names = changes.filter_map(|change| change.strip_prefix("removed HTTPTrigger "));
    let removed: Vec<_> = names.filter_map(|name| find(&production.http_triggers, name)).collect();
    if removed.is_empty() {
        return Vec::new();
    }
    let metrics = traffic::router_metrics(&context.client).await;
    removed.into_iter().filter_map(|trigger| traffic::of_route(&metrics, trigger)).collect()
}
