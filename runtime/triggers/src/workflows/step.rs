//! What to do next for one WorkflowRun. No I/O.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use meitner_crds::{WorkflowRun, WorkflowRunPhase, WorkflowRunStatus, condition};
use meitner_store_protocol::runs::{RunPhase, RunSummary};

use super::status;

/// The progress of a run is written no more often than this.
const MIN_PROGRESS_PAUSE: Duration = Duration::from_secs(10);
/// Each unfinished run adds this to that pause, so the writes of all together have a limit too.
const PROGRESS_PAUSE_PER_RUN: Duration = Duration::from_millis(100);

/// What is to be done for one object.
#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Nothing,
    Start,
    Cancel,
    /// Copies the run's progress or its end into the status.
    CopyStatus,
    /// Ends an object as cancelled that has no run.
    MarkCancelled,
    /// Says that the store lacks a run which had begun. To start it anew would repeat its finished steps.
    MarkLost,
}

/// The least time between two writes of one run's progress, while this many are unfinished.
pub(super) fn progress_pause(unfinished: u32) -> Duration {
    MIN_PROGRESS_PAUSE.max(PROGRESS_PAUSE_PER_RUN * unfinished)
}

/// The step for an object, given its run if the store has one.
pub(super) fn next(object: &WorkflowRun, run: Option<&RunSummary>, pause: Duration, now: Timestamp) -> Step {
    let status = status::of(object);
    let wants_cancel = object.annotations().contains_key(WorkflowRun::CANCEL_ANNOTATION);
    let Some(run) = run else {
        return match status.phase {
            phase if phase.is_finished() => Step::Nothing,
            _ if wants_cancel => Step::MarkCancelled,
            WorkflowRunPhase::Running => Step::MarkLost,
            _ => Step::Start,
        };
    };
    if run.phase != RunPhase::Running {
        let is_shown =
            status.phase == status::phase(run.phase) && status.finished_at == run.finished_at.map(condition::time);
        return if is_shown { Step::Nothing } else { Step::CopyStatus };
    }
    if wants_cancel {
        return Step::Cancel;
    }
    if is_progress_due(&status, run, pause, now) { Step::CopyStatus } else { Step::Nothing }
}

fn is_progress_due(status: &WorkflowRunStatus, run: &RunSummary, pause: Duration, now: Timestamp) -> bool {
    let is_older =
        |time: Timestamp, age: Duration| Duration::try_from(now.duration_since(time)).is_ok_and(|it| it >= age);
    if status.phase == WorkflowRunPhase::Pending {
        // A run that ends before this costs one write in all.
        return is_older(run.started_at, pause / 10);
    }
    if status.phase.is_finished() || !condition::is_true(&status.conditions, WorkflowRunStatus::ACCEPTED) {
        // It has been retried, or the store has it again.
        return true;
    }
    let Some(shown) = status.recent_events.last() else { return true };
    u64::try_from(shown.seq) != Ok(run.last_event) && shown.at.as_ref().is_none_or(|at| is_older(at.0, pause))
}

#[cfg(test)]
mod tests {
    use meitner_store_protocol::Scope;
    use serde_json::{Value, from_value, json};

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn object(status: Value) -> WorkflowRun {
        WorkflowRun { status: from_value(status).unwrap(), ..WorkflowRun::default() }
    }

    fn run(phase: RunPhase, last_event: u64) -> RunSummary {
        RunSummary {
            id: "a".into(),
            scope: Scope::default(),
            release: None,
            workflow: "order".into(),
            phase,
            error_type: None,
            cause: None,
            last_event,
            started_at: at(0),
            finished_at: if phase == RunPhase::Running { None } else { Some(at(5)) },
        }
    }

    fn running() -> WorkflowRun {
        let accepted =
            json!({"type": "Accepted", "status": "True", "reason": "", "message": "", "lastTransitionTime": at(1)});
        object(json!({"phase": "Running", "conditions": [accepted], "recentEvents": [{"seq": 2, "at": at(1)}]}))
    }

    #[test]
    fn progress_is_written_seldom_and_an_end_at_once() {
        let step = |object: &WorkflowRun, run: RunSummary, unfinished, second| {
            next(object, Some(&run), progress_pause(unfinished), at(second))
        };
        let new = object(Value::Null);
        assert_eq!(step(&new, run(RunPhase::Running, 2), 1, 0), Step::Nothing);
        assert_eq!(step(&new, run(RunPhase::Running, 2), 1, 1), Step::CopyStatus);
        assert_eq!(step(&running(), run(RunPhase::Running, 2), 1, 9999), Step::Nothing);
        assert_eq!(step(&running(), run(RunPhase::Running, 3), 1, 10), Step::Nothing);
        assert_eq!(step(&running(), run(RunPhase::Running, 3), 1, 11), Step::CopyStatus);
        assert_eq!(step(&running(), run(RunPhase::Running, 3), 5000, 499), Step::Nothing);
        assert_eq!(step(&running(), run(RunPhase::Succeeded, 4), 5000, 5), Step::CopyStatus);

        let failed = object(json!({"phase": "Failed", "finishedAt": at(5)}));
        assert_eq!(step(&failed, run(RunPhase::Failed, 4), 1, 6), Step::Nothing);
        assert_eq!(step(&failed, run(RunPhase::Running, 5), 1, 6), Step::CopyStatus);
    }

    #[test]
    fn a_run_that_has_begun_is_never_started_again() {
        let step = |object: &WorkflowRun| next(object, None, MIN_PROGRESS_PAUSE, at(0));
        assert_eq!(step(&object(Value::Null)), Step::Start);
        assert_eq!(step(&running()), Step::MarkLost);
        assert_eq!(step(&object(json!({"phase": "Failed"}))), Step::Nothing);
    }

    #[test]
    fn the_annotation_cancels_a_run_whether_or_not_it_has_begun() {
        let mut object = object(Value::Null);
        object.annotations_mut().insert(WorkflowRun::CANCEL_ANNOTATION.into(), String::new());
        let step = |run: Option<RunSummary>| next(&object, run.as_ref(), MIN_PROGRESS_PAUSE, at(0));
        assert_eq!(step(None), Step::MarkCancelled);
        assert_eq!(step(Some(run(RunPhase::Running, 1))), Step::Cancel);
        assert_eq!(step(Some(run(RunPhase::Succeeded, 2))), Step::CopyStatus);
    }
}
