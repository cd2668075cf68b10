//! Which notifications a receiver is due, and what the Repository's status says of their delivery.
//!
//! A notification is written into the status before it is sent, and taken out after. The write that adds it also notes
//! that its cause has been seen, so no leader makes it a second time, and it outlasts its Release.

pub mod body;
mod dead_letters;
mod releases;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use meitner_crds::condition::{self, Statement, time};
use meitner_crds::{
    Notification, NotificationReceiver, NotificationType, ReceiverStatus, Release, Repository, RepositoryStatus,
};
use meitner_wire::digest::sha256;

pub use self::dead_letters::Tally;

/// The Repository's condition that says whether its receivers can be reached. It is absent while it has none.
pub const NOTIFYING: &str = "Notifying";
/// The most notifications that wait for one receiver.
const MAX_PENDING: usize = 20;
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5 * 60);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60 * 60);

/// All that decides what one receiver's status should be.
pub struct Observation<'a> {
    /// The Repository, with the status that it has now.
    pub repository: &'a Repository,
    /// One of its receivers.
    pub receiver: &'a NotificationReceiver,
    /// The Releases of its production, oldest first.
    pub releases: &'a [Arc<Release>],
    /// The last listing of its dead letters, unless the status has it already.
    pub listing: Option<&'a Result<Tally, String>>,
    /// The last try to reach the receiver, unless the status has it already.
    pub attempt: Option<&'a Attempt>,
    /// The time.
    pub now: Timestamp,
}

/// How a try to reach a receiver ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Attempt {
    /// There was nothing to send, and its Secret can be used.
    Checked,
    /// It took the notification with this id.
    Delivered(String),
    /// It did not, or its Secret cannot be used.
    Failed {
        /// Why, for a person.
        cause: String,
        /// The id of the notification, if the receiver found fault with that very one.
        refused: Option<String>,
    },
}

/// What a Repository's status says of one receiver.
pub fn status_of<'a>(repository: &'a Repository, receiver: &str) -> Option<&'a ReceiverStatus> {
    repository.status.as_ref()?.notifications.iter().find(|status| status.name == receiver)
}

/// The status that a receiver should have. Asking again with the same attempt and listing adds and removes nothing.
pub fn next(observation: &Observation<'_>) -> ReceiverStatus {
    let mut status = status_of(observation.repository, &observation.receiver.name)
        .cloned()
        .unwrap_or_else(|| first_status(observation));
    if let Some(attempt) = observation.attempt {
        record(&mut status, attempt, observation.now);
    }
    add_releases(&mut status, observation);
    dead_letters::add(&mut status, observation);
    // Dead letters have one notification at most, and that stays.
    while status.pending.len() > MAX_PENDING
        && let Some(oldest) = status.pending.iter().position(|it| it.event != NotificationType::DeadLetters)
    {
        status.pending.remove(oldest);
        status.dropped = status.dropped.saturating_add(1);
    }
    status
}

/// The status of a new receiver, which is told nothing of what has happened before.
fn first_status(observation: &Observation<'_>) -> ReceiverStatus {
    let metadata = &observation.repository.metadata;
    // One that came with its Repository must not miss a first Release that has been quicker than this.
    let since = metadata.creation_timestamp.as_ref().filter(|_| metadata.generation == Some(1)).map(|made| made.0);
    let mut status = ReceiverStatus { name: observation.receiver.name.clone(), ..ReceiverStatus::default() };
    for change in releases::changes(observation.releases) {
        if since.is_none_or(|since| change.at() < since) {
            status.seen.insert(change.key, change.mark);
        }
    }
    status.dead_letters_until = since.map(Timestamp::as_millisecond);
    status
}

fn record(status: &mut ReceiverStatus, attempt: &Attempt, now: Timestamp) {
    match attempt {
        Attempt::Checked => status.failure.clear(),
        Attempt::Delivered(id) => {
            status.pending.retain(|notification| notification.id != *id);
            status.failure.clear();
            status.last_delivered = Some(time(now));
        }
        Attempt::Failed { cause, refused } => {
            status.failure.clone_from(cause);
            // It goes last, so that it holds up none that the receiver would take.
            status.pending.sort_by_key(|notification| refused.as_ref() == Some(&notification.id));
        }
    }
}

fn add_releases(status: &mut ReceiverStatus, observation: &Observation<'_>) {
    for change in releases::changes(observation.releases) {
        let is_news = status.seen.get(&change.key) != Some(&change.mark);
        if is_news && observation.receiver.wants(change.notification.event) {
            let id = id(observation, &format!("{}/{}", change.key, change.mark));
            status.pending.push(Notification { id, ..change.notification });
        }
        status.seen.insert(change.key, change.mark);
    }
    let names = Vec::from_iter(observation.releases.iter().map(|release| format!("{}/", release.name_any())));
    status.seen.retain(|key, _| names.iter().any(|name| key.starts_with(name.as_str())));
}

/// The id of the notification for one cause. It has no dot, as the signature's text is joined by dots.
fn id(observation: &Observation<'_>, cause: &str) -> String {
    let uid = observation.repository.uid().unwrap_or_default();
    format!("msg_{:.32}", sha256(format!("{uid}/{}/{cause}", observation.receiver.name)))
}

/// A Repository's status with another one for the receiver of this name, or with none.
pub fn with_receiver(
    repository: &Repository,
    name: &str,
    receiver: Option<ReceiverStatus>,
    now: Timestamp,
) -> RepositoryStatus {
    let mut status = repository.status.clone().unwrap_or_default();
    status.notifications.retain(|other| other.name != name);
    status.notifications.extend(receiver);
    status.notifications.sort_by(|one, other| one.name.cmp(&other.name));
    if status.notifications.is_empty() {
        condition::remove(&mut status.conditions, NOTIFYING);
        return status;
    }
    let problems = Vec::from_iter(status.notifications.iter().filter_map(problem));
    let (reason, message) = if problems.is_empty() {
        ("NoFailure", "no delivery is failing".to_owned())
    } else {
        ("NotificationFailed", problems.join("; "))
    };
    let statement = Statement { kind: NOTIFYING, holds: Some(problems.is_empty()), reason, message: &message };
    condition::set(&mut status.conditions, statement, repository.metadata.generation, now);
    status
}

/// What keeps a receiver from being told, if anything does.
pub fn problem(status: &ReceiverStatus) -> Option<String> {
    let ReceiverStatus { name, failure, listing_failure, pending, dropped, .. } = status;
    if !failure.is_empty() {
        Some(format!("cannot notify {name}: {failure} ({} waiting, {dropped} dropped)", pending.len()))
    } else if !listing_failure.is_empty() {
        Some(format!("cannot list the dead letters for {name}: {listing_failure}"))
    } else {
        None
    }
}

/// How long to wait after this many failures in a row. `retry_after` is what the receiver has asked for.
pub fn retry_delay(failures: u32, retry_after: Option<Duration>) -> Duration {
    let own = Duration::from_secs(2_u64.saturating_pow(failures)).min(MAX_RETRY_DELAY);
    own.max(retry_after.unwrap_or_default().min(MAX_RETRY_AFTER))
}
