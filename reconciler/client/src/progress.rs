//! How far a deploy has come, judged from a track and its Releases. No I/O.

use kube::ResourceExt;
use meitner_crds::condition::{self, Condition, READY, STALLED};
use meitner_crds::track::Track;
use meitner_crds::{Phase, Release};

/// How far an operation has come, with words for the user.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[serde(tag = "result", content = "message", rename_all = "lowercase")]
pub enum Progress {
    /// It has succeeded.
    Done(String),
    /// It will not succeed.
    Failed(String),
    /// It may yet do either.
    Waiting(String),
}

impl Progress {
    /// The words for the user.
    pub fn message(&self) -> &str {
        let (Self::Done(message) | Self::Failed(message) | Self::Waiting(message)) = self;
        message
    }

    /// The progress of a commit, or of the start of its id, on one track. `releases` are the track's, oldest first.
    pub(crate) fn of_commit(track: &Track, releases: &[Release], commit: &str) -> Self {
        let status = track.status();
        let Some(release) = releases.iter().rfind(|release| release.spec.commit.starts_with(commit)) else {
            // Only a hold keeps a fetched commit from its Release.
            let note = if status.fetched_commit.starts_with(commit) { "fetched" } else { "not fetched yet" };
            return Self::Waiting(format!("{commit:.7} is {note}; {}", ready_message(&status.conditions)));
        };
        let is_retired = matches!(release.phase(), Phase::Superseded | Phase::Cancelled);
        let is_coming_back = status.fetched_commit == release.spec.commit && status.rollback.is_none();
        if is_retired && !is_coming_back {
            return Self::Failed(format!("{} is {}", release.name_any(), release.phase()));
        }
        Self::of_release(track, release)
    }

    /// The progress of one of a track's Releases. It is done once every router serves it, and the track says so.
    pub(crate) fn of_release(track: &Track, release: &Release) -> Self {
        let name = release.name_any();
        let status = release.status.clone().unwrap_or_default();
        let is_reported = track.live_release() == Some(&name) && track.status().live_commit == release.spec.commit;
        if condition::is_true(&status.conditions, READY) && is_reported {
            let mut message = format!("{name} is live, at {:.7}", release.spec.commit);
            if let Some(preview) = track.preview().and_then(|preview| preview.status.as_ref()) {
                message += &format!(", as the preview {}", preview.url);
            }
            return Self::Done(message);
        }
        let message = format!("{name}: {}", ready_message(&status.conditions));
        if condition::is_true(&status.conditions, STALLED) {
            Self::Failed(format!("{message}\n{}", status.build_log).trim_end().to_owned())
        } else {
            Self::Waiting(message)
        }
    }
}

/// What an object's `Ready` condition says.
pub(crate) fn ready_message(conditions: &[Condition]) -> &str {
    condition::find(conditions, READY).map_or("waiting for the reconciler", |ready| &ready.message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{production, release};

    #[test]
    fn a_commit_is_done_only_when_its_track_reports_it() {
        let releases = [release("shop", 1, "aaaaaaa1", Phase::Live)];
        let progress = |track| Progress::of_commit(&track, &releases, "aaaaaaa");
        assert!(matches!(progress(production("aaaaaaa1", None)), Progress::Waiting(_)));
        let done = Progress::Done("shop-1 is live, at aaaaaaa".into());
        assert_eq!(progress(production("aaaaaaa1", Some(&releases[0]))), done);
    }

    #[test]
    fn a_retired_release_has_failed_unless_git_has_come_back_to_it() {
        let releases = [release("shop", 1, "aaaaaaa1", Phase::Superseded), release("shop", 2, "bbbbbbb1", Phase::Live)];
        let progress = |fetched| Progress::of_commit(&production(fetched, Some(&releases[1])), &releases, "aaaaaaa");
        assert_eq!(progress("bbbbbbb1"), Progress::Failed("shop-1 is Superseded".into()));
        assert!(matches!(progress("aaaaaaa1"), Progress::Waiting(_)));
    }
}
