//! What a trigger has done, and the status that follows from it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jiff::{SignedDuration, Timestamp};
use meitner_crds::RunStatus;
use meitner_crds::condition::{Health, shorten, time};

const MAX_ERROR_BYTES: usize = 1024;
/// The times of a busy trigger are written no more often than this.
const BUSY_PAUSE: SignedDuration = SignedDuration::from_secs(5);

#[derive(Clone, Default)]
pub(crate) struct Record(Arc<Mutex<Entries>>);

#[derive(Default)]
pub(crate) struct Entries {
    /// Absent while the trigger starts.
    pub state: Option<Result<String, Trouble>>,
    pub last_run: Option<Timestamp>,
    pub next_run: Option<Timestamp>,
    pub last_error: Option<(Timestamp, String)>,
}

/// Why a trigger does not run: a reason and a message.
pub(crate) type Trouble = (&'static str, String);

impl Record {
    pub fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` while the trigger starts, so that a change of leader does not show as one of state.
    pub fn status(
        &self,
        old: &RunStatus,
        generation: Option<i64>,
        obstacle: Option<Trouble>,
        now: Timestamp,
    ) -> Option<RunStatus> {
        let entries = self.entries();
        let (health, reason, message) = match (entries.state.clone()?, obstacle) {
            (Err((reason, message)), _) | (_, Some((reason, message))) => (health(reason), reason, message),
            (Ok(message), None) => (Health::Ready, "Running", message),
        };
        let mut status = RunStatus { observed_generation: generation, ..old.clone() };
        health.state(&mut status.conditions, reason, &message, generation, now);
        status.next_run = entries.next_run.map(time);
        status.last_run = entries.last_run.map(time).or(status.last_run);
        if let Some((at, error)) = &entries.last_error {
            (status.last_error, status.last_error_time) = (shorten(error, MAX_ERROR_BYTES), Some(time(*at)));
        }
        Some(status)
    }
}

/// Some troubles end only with an edit.
fn health(reason: &str) -> Health {
    if matches!(reason, "Invalid" | "NeverFires" | "UnsupportedQueue") { Health::Stalled } else { Health::Reconciling }
}

/// Whether `new` is worth a write now.
pub(crate) fn is_due(old: &RunStatus, new: &RunStatus, now: Timestamp) -> bool {
    let latest = old.last_run.iter().chain(&old.last_error_time).map(|it| it.0).max();
    old.conditions != new.conditions
        || (old != new && latest.is_none_or(|latest| now.duration_since(latest) >= BUSY_PAUSE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_trigger_is_written_seldom_and_trouble_at_once() {
        let (record, at) = (Record::default(), |second| Timestamp::from_second(second).unwrap());
        assert_eq!(record.status(&RunStatus::default(), None, None, at(0)), None);
        *record.entries() = Entries { state: Some(Ok(String::new())), last_run: Some(at(100)), ..Entries::default() };
        let old = record.status(&RunStatus::default(), None, None, at(100)).unwrap();
        let due = |obstacle, now| is_due(&old, &record.status(&old, None, obstacle, at(now)).unwrap(), at(now));
        assert!(!due(None, 200));
        record.entries().last_run = Some(at(101));
        assert!(!due(None, 101) && due(None, 105));
        assert!(due(Some(("FunctionNotFound", String::new())), 101));
    }

    #[test]
    fn a_stored_time_at_the_end_of_the_calendar_does_not_overflow() {
        let old = RunStatus { last_run: Some(time(Timestamp::MAX)), ..RunStatus::default() };
        assert!(!is_due(&old, &RunStatus::default(), Timestamp::UNIX_EPOCH));
    }
}
