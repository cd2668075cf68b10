//! What the status of Releases shows to have happened to them.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use meitner_crds::condition::{self, Condition, READY, STALLED, Time, shorten};
use meitner_crds::{Notification, NotificationType, Phase, Release};

use crate::release::{conditions, ready};
use crate::rollout::{self, words::done_by};

const MAX_MESSAGE_BYTES: usize = 1000;
const MAX_NAME_BYTES: usize = 200;

/// Something that has happened to a Release.
pub(super) struct Change {
    /// Names the Release and the kind of change.
    pub key: String,
    /// Differs when the same happens again, as when a rollback makes a Release live a second time.
    pub mark: String,
    /// It has no id yet.
    pub notification: Notification,
}

impl Change {
    fn new(release: &Release, kind: &str, mark: String, notification: Notification) -> Self {
        let notification = Notification {
            release: release.name_any(),
            commit: release.spec.commit.clone(),
            subject: shorten(&release.spec.subject, MAX_NAME_BYTES),
            author: shorten(&release.spec.author, MAX_NAME_BYTES),
            message: shorten(&notification.message, MAX_MESSAGE_BYTES),
            ..notification
        };
        Self { key: format!("{}/{kind}", release.name_any()), mark, notification }
    }

    pub fn at(&self) -> Timestamp {
        self.notification.at.as_ref().map(|at| at.0).unwrap_or_default()
    }
}

/// The changes of all these Releases, the earliest first.
pub(super) fn changes(releases: &[Arc<Release>]) -> Vec<Change> {
    let mut changes = Vec::new();
    for release in releases {
        changes.extend([went_live(release), rolled_back(release), stopped(release)].into_iter().flatten());
    }
    changes.sort_by_key(Change::at);
    changes
}

fn notification(event: NotificationType, at: &Time, reason: &str, message: &str) -> Notification {
    let (reason, message) = (reason.to_owned(), message.to_owned());
    Notification { event, at: Some(at.clone()), reason, message, ..Notification::default() }
}

fn went_live(release: &Release) -> Option<Change> {
    let since = release.status.as_ref()?.live_since.as_ref()?;
    // Some routers still serve the one before.
    if release.phase() == Phase::Live && !condition::is_true(conditions(release), READY) {
        return None;
    }
    let notification = notification(NotificationType::Live, since, "Serving", "");
    Some(Change::new(release, "live", since.0.as_second().to_string(), notification))
}

fn rolled_back(release: &Release) -> Option<Change> {
    let status = release.status.as_ref()?;
    let (request, since) = (status.rolled_back.as_ref()?, status.live_since.as_ref()?);
    let message = done_by(&format!("rolled back to {}", request.release), &request.by, &request.reason);
    let times = [request.at.as_ref(), ready(release).map(|ready| &ready.last_transition_time)];
    let at = times.into_iter().flatten().map(|at| at.0).fold(since.0, Ord::max);
    let notification = notification(NotificationType::Withdrawn, &Time(at), "RolledBack", &message);
    Some(Change::new(release, "rolledBack", since.0.as_second().to_string(), notification))
}

/// The end of a Release that did not get all traffic. One that a newer commit has passed over is no news.
fn stopped(release: &Release) -> Option<Change> {
    let ready = ready(release)?;
    let Condition { reason, message, .. } = ready;
    let event = match release.phase() {
        Phase::Failed if reason == rollout::WITHDRAWN || reason == rollout::ABORTED => NotificationType::Withdrawn,
        Phase::Failed => NotificationType::Failed,
        Phase::Cancelled if reason == rollout::CANCELLED && message != rollout::REPLACED => NotificationType::Withdrawn,
        _ => return None,
    };
    // `Ready` has been false since the Release began.
    let at = &condition::find(conditions(release), STALLED).unwrap_or(ready).last_transition_time;
    let mark = format!("{}/{reason}", release.status.as_ref()?.activation);
    Some(Change::new(release, "stopped", mark, notification(event, at, reason, message)))
}
