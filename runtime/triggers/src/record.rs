//! What a trigger has done, and the status that follows from it.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use meitner_crds::RunStatus;
use meitner_crds::condition::{Health, shorten, time};
use parking_lot::{Mutex, MutexGuard};

const MAX_ERROR_BYTES: usize = 1024;
/// The times of a busy trigger are written no more often than this.
const BUSY_PAUSE: SignedDuration = SignedDuration::from_secs(5);

/// What a trigger's task writes, and the writer of its status reads.
#[derive(Clone, Default)]
pub(crate) struct Record(Arc<Mutex<Entries>>);

/// The contents of a [`Record`].
#[derive(Default)]
pub(crate) struct Entries {
    pub state: State,
    pub last_run: Option<Timestamp>,
    pub next_run: Option<Timestamp>,
    pub last_error: Option<(Timestamp, String)>,
}

/// Whether a trigger runs, with the message of its `Ready` condition.
#[derive(Default)]
pub(crate) enum State {
    #[default]
    Starting,
    Running(String),
    NotRunning(Reason, String),
}

/// Why a trigger does not run.
#[derive(Clone, Copy)]
pub(crate) enum Reason {
    Invalid,
    NeverFires,
    UnsupportedQueue,
    InvalidSettings,
    BrokerFailed,
    MessageStuck,
    CannotPublish,
    CannotWatch,
    NoStore,
}

/// What a trigger names, and is not served.
#[derive(Clone, Copy)]
pub(crate) enum Missing<'a> {
    Function(&'a str),
    Workflow(&'a str),
}

impl Reason {
    /// Its name in a condition.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Invalid => "Invalid",
            Self::NeverFires => "NeverFires",
            Self::UnsupportedQueue => "UnsupportedQueue",
            Self::InvalidSettings => "InvalidSettings",
            Self::BrokerFailed => "BrokerFailed",
            Self::MessageStuck => "MessageStuck",
            Self::CannotPublish => "CannotPublish",
            Self::CannotWatch => "CannotWatch",
            Self::NoStore => "NoStore",
        }
    }

    /// A trigger is stalled if only an edit can make it run.
    fn health(self) -> Health {
        match self {
            Self::Invalid | Self::NeverFires | Self::UnsupportedQueue | Self::NoStore => Health::Stalled,
            _ => Health::Reconciling,
        }
    }
}

impl Record {
    pub fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock()
    }

    /// The status that follows `old`.
    ///
    /// There is none while the trigger starts, so that a change of leader does not show as one of state.
    pub fn status(
        &self,
        old: &RunStatus,
        generation: Option<i64>,
        missing: Option<Missing<'_>>,
        now: Timestamp,
    ) -> Option<RunStatus> {
        let entries = self.entries();
        let (health, reason, message) = match (&entries.state, missing) {
            (State::Starting, _) => return None,
            (State::NotRunning(reason, message), _) => (reason.health(), reason.as_str(), message.clone()),
            (_, Some(Missing::Function(name))) => {
                (Health::Reconciling, "FunctionNotFound", format!("there is no Function {name}"))
            }
            (_, Some(Missing::Workflow(name))) => {
                (Health::Reconciling, "WorkflowNotFound", format!("there is no Workflow {name}"))
            }
            (State::Running(message), None) => (Health::Ready, "Running", message.clone()),
        };
        let mut status = RunStatus { observed_generation: generation, ..old.clone() };
        health.state(&mut status.conditions, reason, &message, generation, now);
        status.next_run = entries.next_run.map(time);
        status.last_run = entries.last_run.map(time).or(status.last_run);
        if let Some((at, error)) = &entries.last_error {
            status.last_error = shorten(error, MAX_ERROR_BYTES);
            status.last_error_time = Some(time(*at));
        }
        Some(status)
    }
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
        let record = Record::default();
        let at = |second| Timestamp::from_second(second).unwrap();
        assert_eq!(record.status(&RunStatus::default(), None, None, at(0)), None);
        *record.entries() =
            Entries { state: State::Running(String::new()), last_run: Some(at(100)), ..Entries::default() };
        let old = record.status(&RunStatus::default(), None, None, at(100)).unwrap();
        let due = |missing, now| is_due(&old, &record.status(&old, None, missing, at(now)).unwrap(), at(now));
        assert!(!due(None, 200));
        record.entries().last_run = Some(at(101));
        assert!(!due(None, 101) && due(None, 105));
        assert!(due(Some(Missing::Function("gone")), 101));
    }

    #[test]
    fn a_stored_time_at_the_end_of_the_calendar_does_not_overflow() {
        let old = RunStatus { last_run: Some(time(Timestamp::MAX)), ..RunStatus::default() };
        assert!(!is_due(&old, &RunStatus::default(), Timestamp::UNIX_EPOCH));
    }
}
