//! Counts new dead letters, so that any number of them makes one notification.

use jiff::Timestamp;
use meitner_crds::condition::time;
use meitner_crds::{FailedJob, Notification, NotificationType, ReceiverStatus};

use super::{Observation, id};

/// The most jobs that a notification names. It counts the others.
const MAX_NAMED: usize = 10;

/// What one listing of a track's dead letters has found. Its times are the store's, in milliseconds since 1970.
///
/// A job may fail after its page has been read, and before another that is on a later page. So a listing counts only up
/// to the newest failure that the listing before it has seen. Whatever failed by then is sure to be in it.
#[derive(Clone, Debug, PartialEq)]
pub struct Tally {
    after: i64,
    until: i64,
    /// The time of the newest failure, up to which the next listing can count.
    pub newest: i64,
    /// How many it has counted.
    pub count: u64,
    jobs: Vec<FailedJob>,
}

impl Tally {
    /// Begins to count the jobs that failed after one time, and until another.
    pub fn new(after: i64, until: i64) -> Self {
        Self { after, until, newest: until, count: 0, jobs: Vec::new() }
    }

    /// Takes one dead letter of the listing.
    pub fn add(&mut self, failed_at: Timestamp, job: FailedJob) {
        let failed_at = failed_at.as_millisecond();
        self.newest = self.newest.max(failed_at);
        if self.after < failed_at && failed_at <= self.until {
            self.count += 1;
            if self.jobs.len() < MAX_NAMED {
                self.jobs.push(job);
            }
        }
    }

    /// The time after which a receiver's next listing counts, if one is due. While a notification waits, none is.
    pub fn start(status: &ReceiverStatus) -> Option<i64> {
        let is_waiting = status.pending.iter().any(|it| it.event == NotificationType::DeadLetters);
        status.dead_letters_until.filter(|_| !is_waiting)
    }
}

/// Adds the notification for a listing that has counted any.
pub(super) fn add(status: &mut ReceiverStatus, observation: &Observation<'_>) {
    if !observation.receiver.wants(NotificationType::DeadLetters) {
        status.dead_letters_until = None;
        status.listing_failure.clear();
        return;
    }
    status.dead_letters_until = status.dead_letters_until.or(Some(observation.now.as_millisecond()));
    let tally = match observation.listing {
        None => return,
        Some(Err(cause)) => {
            status.listing_failure.clone_from(cause);
            return;
        }
        Some(Ok(tally)) => tally,
    };
    status.listing_failure.clear();
    // With another start, the status has this listing already.
    if tally.count == 0 || Tally::start(status) != Some(tally.after) {
        return;
    }
    status.dead_letters_until = Some(tally.until);
    status.pending.push(Notification {
        id: id(observation, &format!("deadLetters/{}", tally.after)),
        event: NotificationType::DeadLetters,
        at: Timestamp::from_millisecond(tally.until).ok().map(time),
        count: tally.count,
        jobs: tally.jobs.clone(),
        ..Notification::default()
    });
}
