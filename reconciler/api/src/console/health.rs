//! Decides the one word that the console says of a track, a function, a route or a trigger.

use meitner_crds::RunStatus;
use meitner_crds::condition::{self, Condition, FETCHED, READY, RECONCILING, RUNNABLE, STALLED};
use meitner_crds::track::Track;

use crate::types::console::{Health, HealthState, Recent};

impl Health {
    pub(super) fn new(state: HealthState, message: impl Into<String>) -> Self {
        Self { state, message: message.into() }
    }

    /// Whether it belongs in the overview's list of problems.
    pub(super) fn is_trouble(&self) -> bool {
        matches!(self.state, HealthState::Failing | HealthState::Stalled | HealthState::CannotRun)
    }

    /// Takes `other` in place of Ready, if there is one. Any other state says more than a doubt about it does.
    pub(super) fn unless_ready(self, other: Option<Self>) -> Self {
        match other {
            Some(other) if self.state == HealthState::Ready => other,
            _ => self,
        }
    }
}

/// What kstatus' three conditions say.
pub(super) fn of_conditions(conditions: &[Condition]) -> Health {
    let Some(ready) = condition::find(conditions, READY) else {
        return Health::new(HealthState::Unknown, "nothing has reported on it yet");
    };
    let state = if ready.status == "True" {
        HealthState::Ready
    } else if condition::is_true(conditions, STALLED) {
        HealthState::Stalled
    } else if condition::is_true(conditions, RECONCILING) {
        HealthState::Working
    } else {
        HealthState::Unknown
    };
    Health::new(state, &ready.message)
}

/// The message of a condition that is false.
pub(super) fn fault<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a str> {
    condition::find(conditions, kind).filter(|it| it.status == "False").map(|it| it.message.as_str())
}

/// The state of a track's newest commit. It is Ready only if all that Git has is served, and can run.
///
/// A Repository's own `Ready` condition is also true during a rollback, whatever Git does, and while it is suspended.
pub(super) fn of_track(track: &Track) -> Health {
    let status = track.status();
    let own = of_conditions(&status.conditions);
    let is_suspended = track.repository().spec.suspend;
    if let Some(message) = fault(&status.conditions, FETCHED)
        && !is_suspended
    {
        return Health::new(HealthState::CannotFetch, message);
    }
    if let Some(message) = fault(&status.conditions, RUNNABLE)
        && own.state != HealthState::Stalled
    {
        return Health::new(HealthState::CannotRun, message);
    }
    let reason = condition::find(&status.conditions, READY).map_or("", |ready| ready.reason.as_str());
    if reason == "RolledBack" || (status.rollback.is_some() && own.state == HealthState::Ready) {
        return Health::new(HealthState::RolledBack, own.message);
    }
    if own.state == HealthState::Stalled {
        return own;
    }
    if track.rollout().is_some() {
        return Health::new(HealthState::RollingOut, own.message);
    }
    if own.state == HealthState::Working {
        return own;
    }
    if is_suspended {
        return Health::new(HealthState::Suspended, own.message);
    }
    if let Some(preview) = track.preview()
        && preview.spec.commit != status.live_commit
    {
        return Health::new(HealthState::Working, format!("waiting for commit {:.7}", preview.spec.commit));
    }
    let is_behind = status.observed_generation < track.metadata().generation;
    if is_behind { own.unless_ready(Some(Health::new(HealthState::Working, "its settings have changed"))) } else { own }
}

/// Failing, if a call has failed in the last minute.
pub(super) fn of_calls(recent: Recent) -> Option<Health> {
    let message = match recent.failures_last_minute {
        0 => return None,
        1 => "1 call failed in the last minute".to_owned(),
        count => format!("{count} calls failed in the last minute"),
    };
    Some(Health::new(HealthState::Failing, message))
}

/// Failing, if a trigger has made no call since its last failure.
pub(super) fn of_last_run(status: &RunStatus) -> Option<Health> {
    let failed_at = status.last_error_time.as_ref()?;
    if status.last_run.as_ref().is_some_and(|last| last.0 > failed_at.0) {
        return None;
    }
    Some(Health::new(HealthState::Failing, &status.last_error))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{Value, from_value, json};

    use super::*;

    fn condition(kind: &str, status: &str, reason: &str) -> Value {
        let at = "2026-01-01T00:00:00Z";
        json!({"type": kind, "status": status, "reason": reason, "message": reason, "lastTransitionTime": at})
    }

    fn production(spec: Value, status: Value) -> HealthState {
        let repository = from_value(json!({"metadata": {}, "spec": spec, "status": status})).unwrap();
        of_track(&Track::Production(repository)).state
    }

    #[test]
    fn a_repository_is_ready_only_if_all_that_git_has_is_served() {
        let ready = condition("Ready", "True", "Serving");
        let rolled_back = condition("Ready", "True", "RolledBack");
        let no_git = condition("Fetched", "False", "Unreachable");
        let working = [condition("Ready", "False", "Building"), condition("Reconciling", "True", "Building")];
        let stalled = [condition("Ready", "False", "BuildFailed"), condition("Stalled", "True", "BuildFailed")];
        for (status, expected) in [
            (json!({}), HealthState::Unknown),
            (json!({"conditions": [ready]}), HealthState::Ready),
            (json!({"conditions": [ready, no_git]}), HealthState::CannotFetch),
            (json!({"conditions": [rolled_back, no_git], "rollback": {}}), HealthState::CannotFetch),
            (json!({"conditions": [rolled_back], "rollback": {}}), HealthState::RolledBack),
            (json!({"conditions": [ready], "rollback": {}}), HealthState::RolledBack),
            (json!({"conditions": [ready, condition("Runnable", "False", "CannotRun")]}), HealthState::CannotRun),
            (json!({"conditions": working}), HealthState::Working),
            (json!({"conditions": working, "rollout": {"state": "Paused"}}), HealthState::RollingOut),
            (json!({"conditions": stalled, "rollout": {"state": "Withdrawn"}}), HealthState::Stalled),
        ] {
            assert_eq!(production(json!({}), status.clone()), expected, "{status}");
        }
        let suspended = production(json!({"suspend": true}), json!({"conditions": [ready, no_git]}));
        assert_eq!(suspended, HealthState::Suspended);
    }

    #[test]
    fn a_preview_is_not_ready_before_its_newest_push_serves() {
        let state = |live: &str| {
            let status = json!({"liveCommit": live, "conditions": [condition("Ready", "True", "Serving")]});
            let preview = from_value(json!({"metadata": {}, "spec": {"commit": "new"}, "status": status})).unwrap();
            of_track(&Track::Preview(Arc::default(), preview)).state
        };
        assert_eq!([state("old"), state("new")], [HealthState::Working, HealthState::Ready]);
    }

    #[test]
    fn a_trigger_fails_until_its_next_call() {
        let fails = |last_run: &str| {
            let status = json!({"lastRun": last_run, "lastErrorTime": "2026-01-01T00:00:01Z"});
            of_last_run(&from_value(status).unwrap()).is_some()
        };
        assert_eq!([fails("2026-01-01T00:00:00Z"), fails("2026-01-01T00:00:02Z")], [true, false]);
    }
}
