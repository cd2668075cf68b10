//! Following a commit, to production or to a preview.

use std::sync::Arc;
use std::time::Duration;

use kube::api::ListParams;
use kube::{Client, ResourceExt};
use meitner_crds::track::Track;
use meitner_crds::{Release, Repository};
use tokio::time::Instant;

use crate::{Error, Progress, previews, repositories};

/// How often a Repository with no `interval` is polled.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(30);
/// What a fetch may take, after the poll that starts it.
const FETCH_MARGIN: Duration = Duration::from_secs(2);

/// Where a commit is expected to go live.
#[derive(Clone, Debug, PartialEq)]
pub enum Destination {
    /// In production if that gets the commit, and otherwise in whichever preview has it.
    Any,
    /// In production.
    Production,
    /// In the preview that [`previews::find`] finds by this name, which need not exist yet.
    Preview(String),
}

/// One wait for a commit.
pub struct CommitWatch {
    client: Client,
    repository: String,
    commit: String,
    destination: Destination,
    /// Until then, production may still fetch a commit that only a preview has.
    grace_ends: Instant,
}

impl CommitWatch {
    /// Begins to follow a commit, which is given by its id or the start of it in lower case.
    pub fn new(
        client: Client,
        repository: &Repository,
        commit: String,
        destination: Destination,
        timeout: Duration,
    ) -> Self {
        let grace_ends = Instant::now() + grace(repository).min(timeout);
        Self { client, repository: repository.name_any(), commit, destination, grace_ends }
    }

    /// Reads how far the commit has come.
    pub async fn progress(&self) -> Result<Progress, Error> {
        let (production, releases) = repositories::production(&self.client, &self.repository).await?;
        let repository = production.repository();
        if let Destination::Preview(name) = &self.destination {
            return self.in_named_preview(repository, name).await;
        }
        let in_production = Progress::of_commit(&production, &releases, &self.commit);
        if self.destination == Destination::Production
            || !repository.spec.previews.enabled
            || has_commit(&production, &releases, &self.commit)
        {
            return Ok(in_production);
        }
        let Some(in_preview) = self.in_any_preview(repository).await? else { return Ok(in_production) };
        if matches!(in_preview, Progress::Waiting(_)) || Instant::now() >= self.grace_ends {
            return Ok(in_preview);
        }
        Ok(Progress::Waiting(format!(
            "{:.7} has been through a preview; waiting in case production fetches it too, which --preview skips",
            self.commit
        )))
    }

    async fn in_named_preview(&self, repository: &Arc<Repository>, name: &str) -> Result<Progress, Error> {
        let preview = match previews::find(&self.client, Some(&self.repository), name).await {
            Err(Error::NotFound(message)) => return Ok(Progress::Waiting(message)),
            found => found?,
        };
        let track = Track::Preview(repository.clone(), preview.into());
        let releases = repositories::list_releases(&self.client, &ListParams::default()).await?;
        Ok(Progress::of_commit(&track, &releases_of(&track, &releases), &self.commit))
    }

    async fn in_any_preview(&self, repository: &Arc<Repository>) -> Result<Option<Progress>, Error> {
        let previews = match previews::list(&self.client, Some(&self.repository)).await {
            // A pipeline that waits only for production needs no right to Previews.
            Err(error) if error.api_status() == Some(403) => {
                tracing::debug!(?error, "previews are left out");
                return Ok(None);
            }
            listed => listed?,
        };
        let tracks = Vec::from_iter(previews.into_iter().map(|it| Track::Preview(repository.clone(), it.into())));
        let releases = repositories::list_releases(&self.client, &ListParams::default()).await?;
        Ok(best_of(&tracks, &releases, &self.commit))
    }
}

/// How long production is given to fetch a commit before a preview's result counts.
///
/// A fast-forward merge brings production the very commit that a preview serves already. Without this, a pipeline that
/// waits for that deploy would be told of the preview's success. Where polls are rarer than by default, webhooks are
/// what brings commits, and they are quick.
fn grace(repository: &Repository) -> Duration {
    let interval = repository.spec.interval();
    interval.unwrap_or(DEFAULT_INTERVAL).min(DEFAULT_INTERVAL) + FETCH_MARGIN
}

fn releases_of(track: &Track, all: &[Release]) -> Vec<Release> {
    let id = track.id();
    all.iter().filter(|release| release.track() == id).cloned().collect()
}

/// Whether the commit is, or has been, the track's head. `releases` are the track's.
fn has_commit(track: &Track, releases: &[Release], commit: &str) -> bool {
    track.status().fetched_commit.starts_with(commit)
        || track.preview().is_some_and(|preview| preview.spec.commit.starts_with(commit))
        || releases.iter().any(|release| release.spec.commit.starts_with(commit))
}

/// The progress of the commit on the tracks that have it. It has failed only if it has failed on all of them.
fn best_of(tracks: &[Track], all_releases: &[Release], commit: &str) -> Option<Progress> {
    let mut candidates = Vec::new();
    for track in tracks {
        let releases = releases_of(track, all_releases);
        if has_commit(track, &releases, commit) {
            candidates.push(Progress::of_commit(track, &releases, commit));
        }
    }
    candidates.into_iter().min_by_key(|progress| match progress {
        Progress::Done(_) => 0,
        Progress::Waiting(_) => 1,
        Progress::Failed(_) => 2,
    })
}

#[cfg(test)]
mod tests {
    use meitner_crds::Phase;

    use super::*;
    use crate::testing::{preview, release};

    #[test]
    fn a_commit_is_followed_in_the_preview_that_has_it() {
        let releases = [
            release("shop.pr-1", 1, "aaaaaaa1", Phase::Live),
            release("shop.pr-1", 2, "bbbbbbb1", Phase::Failed),
            release("blog.pr-1", 1, "ddddddd1", Phase::Live),
        ];
        let tracks = [preview("pr-1", "bbbbbbb1", Some(&releases[0])), preview("pr-2", "ccccccc1", None)];
        let progress = |commit| best_of(&tracks, &releases, commit);
        let live = "shop.pr-1-1 is live, at aaaaaaa, as the preview http://pr-1.test";
        assert_eq!(progress("aaaaaaa"), Some(Progress::Done(live.into())));
        assert_eq!(progress("bbbbbbb"), Some(Progress::Failed("shop.pr-1-2: Failed".into())));
        assert!(matches!(progress("ccccccc"), Some(Progress::Waiting(_))));
        assert_eq!(progress("ddddddd"), None);
    }

    #[test]
    fn a_preview_that_has_moved_on_does_not_fail_a_commit_that_another_is_building() {
        let releases = [
            release("shop.pr-1", 1, "aaaaaaa1", Phase::Superseded),
            release("shop.pr-2", 1, "aaaaaaa1", Phase::Building),
        ];
        let tracks = [preview("pr-1", "bbbbbbb1", None), preview("pr-2", "aaaaaaa1", None)];
        assert_eq!(best_of(&tracks, &releases, "aaaaaaa"), Some(Progress::Waiting("shop.pr-2-1: Building".into())));
    }

    #[test]
    fn production_has_one_poll_to_fetch_the_commit() {
        let seconds = |interval: Option<&str>| {
            let mut repository = Repository::default();
            repository.spec.interval = interval.map(str::to_owned);
            grace(&repository).as_secs()
        };
        assert_eq!([seconds(Some("10s")), seconds(None), seconds(Some("1h"))], [12, 32, 32]);
    }
}
