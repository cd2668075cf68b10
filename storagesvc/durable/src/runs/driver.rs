//! Does what the interpreter says is next, for one run in one operation.
//!
//! The parts for Tasks, branches, outside events and the history are in the files of those names.

use std::time::Duration;

use meitner_store_protocol::Code;
use meitner_store_protocol::runs::{RunEvent, RunPhase};
use meitner_workflows::{Document, Failure, Interpreter, Next, Program, error_type};

use super::branches::InputPage;
use super::history::{Detail, NewEvents, event_at, event_of_run};
use super::row::{Activity, Cursor, Ending, Run};
use super::{definitions, steps};
use crate::sql::{Error, Result, Tx, printable};
use crate::{jobs, quotas};

/// The length of the cause that a listing shows.
const MAX_CAUSE_BYTES: usize = 1024;
/// What a run may store as it ends, at any quota. Failing it would take about as much.
const ENDING_BYTES: u64 = 4 << 10;

/// Moves one run on.
pub struct Driver<'a, 't> {
    pub tx: &'a mut Tx<'t>,
    pub run: Run,
    pub program: &'a Program,
    pub interpreter: Interpreter<'a>,
    pub events: NewEvents,
    /// The branches' inputs that were read last.
    pub page: InputPage,
    /// How many bytes of documents the operation has handled for branches.
    pub work: usize,
}

/// Lets `act` move a run on, then begins or joins its branches as far as that allows, and writes it.
///
/// If its namespace is far past its quota and the run would store more, all that is undone and the run fails where it
/// was. So the document that had no room is not kept either, and a retry makes it again.
pub fn drive(tx: &mut Tx<'_>, run: Run, act: impl FnOnce(&mut Driver<'_, '_>) -> Result<()>) -> Result<()> {
    if !quotas::is_far_past_bytes(tx, &run.scope.namespace) {
        return drive_at_any_quota(tx, run, act).map(drop);
    }
    let (unmoved, namespace) = (run.clone(), run.scope.namespace.clone());
    let bytes_before = quotas::bytes(tx, &namespace);
    let mut has_grown = false;
    let result = tx.savepoint(|tx| {
        let phase = drive_at_any_quota(tx, run, act)?;
        let allowed = if phase == RunPhase::Running { 0 } else { ENDING_BYTES };
        has_grown = quotas::bytes(tx, &namespace) > bytes_before + allowed;
        if has_grown { Err(Error::refused(Code::Quota, "the run has no room")) } else { Ok(()) }
    });
    if !has_grown || matches!(result, Err(Error::Disconnected(_))) {
        return result;
    }
    let failure = Failure::limit(format!(
        "the namespace {namespace} is past its quota of {} MiB in the store; retry the run once there is room",
        tx.settings.max_bytes >> 20
    ));
    drive_at_any_quota(tx, unmoved, |driver| driver.abort(RunPhase::Failed, Some(&failure))).map(drop)
}

/// The same with no regard to the quota, for an `act` that stores no document. It gives the run's new phase.
pub fn drive_at_any_quota(
    tx: &mut Tx<'_>,
    run: Run,
    act: impl FnOnce(&mut Driver<'_, '_>) -> Result<()>,
) -> Result<RunPhase> {
    let program = definitions::program(tx, &run.definition)?;
    let interpreter = Interpreter::new(&program, run.progress.transitions);
    let mut driver = Driver {
        tx,
        run,
        program: &program,
        interpreter,
        events: NewEvents::default(),
        page: InputPage::default(),
        work: 0,
    };
    act(&mut driver)?;
    driver.advance_region()?;
    driver.run.progress.transitions = driver.interpreter.transitions;
    driver.write_history()?;
    driver.run.save(driver.tx)?;
    Ok(driver.run.phase)
}

impl Driver<'_, '_> {
    /// Where the run itself is.
    pub fn root(&self) -> Cursor {
        Cursor::from_stored(self.run.progress.place.clone(), self.run.document.clone())
    }

    /// Where a branch is, or with none, the run itself. A branch that has finished is nowhere.
    pub fn cursor(&mut self, branch: Option<u32>) -> Result<Option<Cursor>> {
        match branch {
            Some(index) => self.load_branch(index),
            None => Ok(Some(self.root())),
        }
    }

    /// Enters the cursor's state.
    pub fn enter(&mut self, mut cursor: Cursor) -> Result<()> {
        let next = self.interpreter.enter(&mut cursor.position);
        self.follow(cursor, next)
    }

    /// Leaves the cursor's state with its output or its error.
    pub fn leave(&mut self, mut cursor: Cursor, output: std::result::Result<Document, Failure>) -> Result<()> {
        match self.interpreter.leave(&mut cursor.position, output) {
            Ok(next) => self.follow(Cursor { visit: 0, ..cursor }, next),
            Err(failure) => self.fail(cursor, failure),
        }
    }

    /// Arranges for what a cursor needs next, and stores it.
    pub fn follow(&mut self, mut cursor: Cursor, next: Next) -> Result<()> {
        cursor.wake_at = None;
        match next {
            Next::Call(task) => return steps::schedule(self, cursor, task, 1, Duration::ZERO),
            Next::Sleep(duration) => {
                let until = self.tx.after(duration);
                cursor.activity = Activity::Sleeping { until };
                cursor.wake_at = Some(until);
            }
            Next::Await { event, timeout } => {
                let until = timeout.map(|timeout| self.tx.after(timeout));
                cursor.activity = Activity::Awaiting { event, until };
                // Its event may be there already. Taking that here could chain any number of states in one operation.
                cursor.wake_at = if self.run.progress.pending_signals > 0 { Some(self.tx.now) } else { until };
            }
            Next::Fork(fork) => self.fork(&mut cursor, fork)?,
            Next::Succeed => return self.succeed(cursor),
            Next::Fail(failure) => return self.fail(cursor, failure),
        }
        self.store(cursor)
    }

    /// Looks at a cursor again: when its time or its event has come, or when its run is retried.
    pub fn wake(&mut self, mut cursor: Cursor) -> Result<()> {
        let now = self.tx.now;
        match cursor.activity.clone() {
            // A cursor that is calling is only woken by a retry, and its job went when the run ended.
            Activity::Idle | Activity::Calling => return self.enter(cursor),
            Activity::Sleeping { until } if until <= now => {
                self.record(event_at("TimerFired", &cursor), Detail::None);
                let document = cursor.position.document.clone();
                return self.leave(cursor, Ok(document));
            }
            Activity::Sleeping { until } => cursor.wake_at = Some(until),
            Activity::Awaiting { event, until } => {
                if let Some(data) = self.take_signal(&event)? {
                    self.record(event_at("EventReceived", &cursor), Detail::Input(&data));
                    let output = self.interpreter.output(&cursor.position, data);
                    return self.leave(cursor, output);
                }
                if until.is_some_and(|until| until <= now) {
                    let failure = Failure::new(error_type::TIMEOUT, format!("the event {event} did not come in time"));
                    self.record(event_at("TimerFired", &cursor), Detail::Failure(&failure));
                    return self.leave(cursor, Err(failure));
                }
                cursor.wake_at = until;
            }
            Activity::Forked => cursor.wake_at = None,
        }
        self.store(cursor)
    }

    /// Keeps a cursor until the next operation.
    pub fn store(&mut self, cursor: Cursor) -> Result<()> {
        if let Some(index) = cursor.branch() {
            return self.store_branch(index, cursor, false);
        }
        (self.run.progress.place, self.run.document) = cursor.into_stored();
        Ok(())
    }

    fn succeed(&mut self, mut cursor: Cursor) -> Result<()> {
        cursor.activity = Activity::Idle;
        if let Some(index) = cursor.branch() {
            return self.store_branch(index, cursor, true);
        }
        self.record(event_of_run("RunSucceeded"), Detail::Output(&cursor.position.document));
        self.store(cursor)?;
        self.finish(RunPhase::Succeeded, None);
        Ok(())
    }

    /// Ends a run or a branch with an error. The cursor stays in its state, from where a retry goes on.
    pub fn fail(&mut self, cursor: Cursor, failure: Failure) -> Result<()> {
        let branch = cursor.branch();
        self.store(Cursor { activity: Activity::Idle, wake_at: None, ..cursor })?;
        match branch {
            Some(index) => self.leave_region(Err(failure.of_branch(index))),
            None => self.abort(RunPhase::Failed, Some(&failure)),
        }
    }

    /// Ends the run wherever it is, as failed, cancelled or timed out. Its branches stay, for a retry.
    pub fn abort(&mut self, phase: RunPhase, failure: Option<&Failure>) -> Result<()> {
        jobs::drop_run(self.tx, &self.run.id)?;
        self.wake_branches_at(None)?;
        let kind = match phase {
            RunPhase::Cancelled => "RunCancelled",
            RunPhase::TimedOut => "RunTimedOut",
            _ => "RunFailed",
        };
        let event = RunEvent { state: Some(self.run.progress.place.state.clone()), ..event_of_run(kind) };
        self.record(event, failure.map_or(Detail::None, Detail::Failure));
        self.finish(phase, failure);
        Ok(())
    }

    fn finish(&mut self, phase: RunPhase, failure: Option<&Failure>) {
        let retention = self.program.spec().history_retention.clone().unwrap_or_default();
        let by_default = if failure.is_some() { self.tx.settings.keep_dead } else { self.tx.settings.keep_finished };
        let (keep_for, keep_count) = match (retention.max_age(), retention.max_count()) {
            // It goes when its WorkflowRun does.
            _ if self.run.progress.has_object => (None, None),
            (None, None) => (Some(by_default), None),
            chosen => chosen,
        };
        self.run.phase = phase;
        self.run.dedup = None;
        self.run.ending = Ending {
            error_type: failure.map(|failure| printable(&failure.error_type, MAX_CAUSE_BYTES)),
            cause: failure.map(|failure| printable(&failure.describe(MAX_CAUSE_BYTES), MAX_CAUSE_BYTES)),
            finished_at: Some(self.tx.now),
            delete_at: keep_for.map(|age| self.tx.after(age)),
            keep_count,
        };
        quotas::count_runs(self.tx, &self.run.scope.namespace, -1);
        self.tx.note_end(&self.run.id);
    }
}
