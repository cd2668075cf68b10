//! The statuses of a WorkflowRun. No I/O.

use std::time::Duration;

use jiff::Timestamp;
use meitner_crds::condition::{self, Statement, shorten, time};
use meitner_crds::{WorkflowRun, WorkflowRunEvent, WorkflowRunPhase, WorkflowRunStatus};
use meitner_store_protocol::runs::{RunDetail, RunEvent, RunPhase};

/// How long an object waits for a valid Workflow, which may be applied after it.
const WORKFLOW_WAIT: Duration = Duration::from_secs(600);
const MAX_CAUSE_BYTES: usize = 1024;
const MAX_ERROR_TYPE_BYTES: usize = 256;

/// The reasons of an `Accepted` condition that is false.
pub(super) mod reason {
    pub const WORKFLOW_NOT_FOUND: &str = "WorkflowNotFound";
    pub const WORKFLOW_INVALID: &str = "WorkflowInvalid";
    pub const INVALID: &str = "Invalid";
    pub const STORE_UNAVAILABLE: &str = "StoreUnavailable";
    /// The namespace is at a quota, or the store's disk is full.
    pub const STORE_FULL: &str = "StoreFull";
    pub const RUN_NOT_FOUND: &str = "RunNotFound";
    pub const CANCELLED: &str = "Cancelled";
}

/// The status that an object has. With none, it is pending.
pub(super) fn of(object: &WorkflowRun) -> WorkflowRunStatus {
    object.status.clone().unwrap_or_default()
}

/// The reason of its `Accepted` condition.
pub(super) fn reason_of(object: &WorkflowRun) -> Option<&str> {
    let accepted = condition::find(&object.status.as_ref()?.conditions, WorkflowRunStatus::ACCEPTED)?;
    Some(&accepted.reason)
}

pub(super) fn phase(phase: RunPhase) -> WorkflowRunPhase {
    match phase {
        RunPhase::Running => WorkflowRunPhase::Running,
        RunPhase::Succeeded => WorkflowRunPhase::Succeeded,
        RunPhase::Failed => WorkflowRunPhase::Failed,
        RunPhase::Cancelled => WorkflowRunPhase::Cancelled,
        RunPhase::TimedOut => WorkflowRunPhase::TimedOut,
    }
}

/// The status that shows a run, with the last `events` of its history.
pub(super) fn of_run(object: &WorkflowRun, run: RunDetail, events: Vec<RunEvent>, now: Timestamp) -> WorkflowRunStatus {
    let RunDetail { summary, active_states, output, .. } = run;
    let mut status = WorkflowRunStatus {
        phase: phase(summary.phase),
        active_states,
        started_at: Some(time(summary.started_at)),
        finished_at: summary.finished_at.map(time),
        error_type: shorten(&summary.error_type.unwrap_or_default(), MAX_ERROR_TYPE_BYTES),
        cause: shorten(&summary.cause.unwrap_or_default(), MAX_CAUSE_BYTES),
        recent_events: events.into_iter().map(event).collect(),
        conditions: of(object).conditions,
        ..WorkflowRunStatus::default()
    };
    if output.as_ref().is_some_and(|output| output.to_string().len() > WorkflowRunStatus::MAX_OUTPUT_BYTES) {
        status.output_ref = format!("/.meitner/runs/{}", summary.id);
    } else {
        status.output = output;
    }
    let message = format!("its run has the id {}", summary.id);
    set_accepted(&mut status, object, true, "AcceptedByController", &message, now);
    status
}

/// The status of an object that has no run for now, and keeps its phase.
pub(super) fn waiting(object: &WorkflowRun, reason: &str, message: &str, now: Timestamp) -> WorkflowRunStatus {
    let mut status = of(object);
    set_accepted(&mut status, object, false, reason, message, now);
    status
}

/// The same for one that lacks a valid Workflow. It fails once it has waited long enough.
pub(super) fn without_workflow(object: &WorkflowRun, reason: &str, message: &str, now: Timestamp) -> WorkflowRunStatus {
    let created = object.metadata.creation_timestamp.as_ref().map_or(now, |created| created.0);
    if Duration::try_from(now.duration_since(created)).is_ok_and(|age| age > WORKFLOW_WAIT) {
        return failed(object, reason, message, now);
    }
    waiting(object, reason, message, now)
}

/// The status of an object that will never have a run.
pub(super) fn failed(object: &WorkflowRun, reason: &str, message: &str, now: Timestamp) -> WorkflowRunStatus {
    WorkflowRunStatus {
        phase: WorkflowRunPhase::Failed,
        finished_at: Some(time(now)),
        error_type: "Fission.PermanentError".into(),
        cause: shorten(message, MAX_CAUSE_BYTES),
        ..waiting(object, reason, message, now)
    }
}

/// The status of an object that was cancelled while it had no run.
pub(super) fn cancelled(object: &WorkflowRun, now: Timestamp) -> WorkflowRunStatus {
    WorkflowRunStatus {
        phase: WorkflowRunPhase::Cancelled,
        active_states: Vec::new(),
        finished_at: Some(time(now)),
        ..waiting(object, reason::CANCELLED, "it was cancelled, and the store has no run for it", now)
    }
}

fn set_accepted(
    status: &mut WorkflowRunStatus,
    object: &WorkflowRun,
    holds: bool,
    reason: &str,
    message: &str,
    now: Timestamp,
) {
    let statement = Statement { kind: WorkflowRunStatus::ACCEPTED, holds: Some(holds), reason, message };
    condition::set(&mut status.conditions, statement, object.metadata.generation, now);
    status.observed_generation = object.metadata.generation;
}

fn event(event: RunEvent) -> WorkflowRunEvent {
    WorkflowRunEvent {
        seq: event.seq.try_into().unwrap_or(i64::MAX),
        kind: event.kind,
        state: event.state.unwrap_or_default(),
        attempt: event.attempt.and_then(|attempt| attempt.try_into().ok()).unwrap_or(0),
        at: Some(time(event.at)),
        note: shorten(&event.error_type.unwrap_or_default(), MAX_ERROR_TYPE_BYTES),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_waits_ten_minutes_for_its_workflow() {
        let mut object = WorkflowRun::default();
        object.metadata.creation_timestamp = Some(time(Timestamp::UNIX_EPOCH));
        let phase = |second| {
            without_workflow(&object, reason::WORKFLOW_NOT_FOUND, "", Timestamp::from_second(second).unwrap()).phase
        };
        assert_eq!([phase(600), phase(601)], [WorkflowRunPhase::Pending, WorkflowRunPhase::Failed]);
    }
}
