//! The tries of Tasks: each is a job, and its outcome moves the run on.

use std::time::Duration;

use meitner_store_protocol::jobs::{Call, Origin};
use meitner_store_protocol::runs::RunEvent;
use meitner_store_protocol::workers::Outcome;
use meitner_store_protocol::{Blob, derived_id};
use meitner_workflows::{Task, result_of};
use serde::{Deserialize, Serialize};

use super::driver::{Driver, drive};
use super::history::{Detail, event_at};
use super::row::{Activity, Cursor, Run};
use crate::jobs::{self, Job, NewStep};
use crate::sql::{Result, Tx, to_json};

/// What a step's job carries for its run.
#[derive(Deserialize, Serialize)]
struct Context {
    branch: Option<u32>,
    function: String,
}

/// Makes the job for one try of the cursor's Task, and stores the cursor.
pub fn schedule(
    driver: &mut Driver<'_, '_>,
    mut cursor: Cursor,
    task: Task,
    attempt: u32,
    delay: Duration,
) -> Result<()> {
    if cursor.visit == 0 {
        driver.run.progress.visits += 1;
        cursor.visit = driver.run.progress.visits;
    }
    cursor.activity = Activity::Calling;
    driver.run.progress.attempts += 1;
    let detail = if attempt == 1 { Detail::Input(&task.input) } else { Detail::None };
    driver.record(event_of_try("StepScheduled", &cursor, attempt), detail);

    let run = &driver.run;
    let body = if has_no_input(&cursor) { String::new() } else { task.input.as_str().to_owned() };
    let step = NewStep {
        id: &derived_id(&run.id, &format!("event/{}", run.last_event)),
        scope: &run.scope,
        release: run.release.as_deref(),
        run: &run.id,
        state: &cursor.position.state,
        context: to_json(&Context { branch: cursor.branch(), function: task.function.clone() })?,
        call: Call {
            function: task.function,
            method: "POST".to_owned(),
            uri: "/".to_owned(),
            headers: headers(run, &cursor),
            body: Blob(body.into()),
        },
        attempt,
        depth: run.progress.depth,
        delay,
        timeout: Some(task.timeout),
        max_running: task.max_running,
    };
    jobs::insert_step(driver.tx, step)?;
    driver.store(cursor)
}

/// Whether this is the first Task of a run that was given no input.
///
/// Fission sends that an empty body, and its Node environment refuses a body of `null`.
fn has_no_input(cursor: &Cursor) -> bool {
    cursor.visit == 1 && cursor.branch().is_none() && cursor.position.document.as_str() == "null"
}

fn headers(run: &Run, cursor: &Cursor) -> Vec<(String, String)> {
    let headers = [
        ("content-type", Some("application/json".to_owned())),
        ("x-fission-workflow-run", Some(run.id.clone())),
        ("x-fission-workflow-branch", cursor.branch().map(|index| index.to_string())),
        ("x-meitner-workflow-state", Some(cursor.position.state.clone())),
        ("idempotency-key", Some(derived_id(&run.id, &format!("visit/{}", cursor.visit)))),
        ("traceparent", run.progress.trace.clone()),
    ];
    headers.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

fn event_of_try(kind: &str, cursor: &Cursor, attempt: u32) -> RunEvent {
    RunEvent { attempt: Some(attempt), ..event_at(kind, cursor) }
}

/// Moves a run on by the outcome of one of its jobs.
///
/// A cursor has one job at a time, and jobs are dropped when their run or their branch ends. So no outcome is ever stale.
pub fn step_settled(tx: &mut Tx<'_>, job: &Job, outcome: &Outcome) -> Result<()> {
    let Origin::Step { run, .. } = &job.origin else { return Ok(()) };
    let Some(run) = Run::load(tx, run)?.filter(Run::is_running) else { return Ok(()) };
    let context: Context = serde_json::from_str(job.context())?;
    drive(tx, run, |driver| {
        let Some(cursor) = driver.cursor(context.branch)? else { return Ok(()) };
        // The job was made before its run was moved to a Release in which the Task's function has another name.
        if matches!(outcome, Outcome::Undeliverable(_)) && !calls(driver, &cursor, &context.function) {
            return driver.enter(cursor);
        }
        settle(driver, cursor, job.attempt, outcome)
    })
}

fn calls(driver: &Driver<'_, '_>, cursor: &Cursor, function: &str) -> bool {
    let step = driver.program.step(cursor.position.branch.as_ref(), &cursor.position.state);
    step.and_then(|step| step.function.as_ref()).is_some_and(|called| called.name == function)
}

fn settle(driver: &mut Driver<'_, '_>, cursor: Cursor, attempt: u32, outcome: &Outcome) -> Result<()> {
    let failure = match result_of(outcome).and_then(|result| driver.interpreter.output(&cursor.position, result)) {
        Ok(output) => {
            driver.record(event_of_try("StepSucceeded", &cursor, attempt), Detail::Output(&output));
            return driver.leave(cursor, Ok(output));
        }
        Err(failure) => failure,
    };
    driver.record(event_of_try("StepFailed", &cursor, attempt), Detail::Failure(&failure));
    let Some(delay) = driver.interpreter.retry_delay(&cursor.position, attempt, &failure, rand::random()) else {
        return driver.leave(cursor, Err(failure));
    };
    match driver.interpreter.task(&cursor.position) {
        Ok(task) => schedule(driver, cursor, task, attempt + 1, delay),
        Err(failure) => driver.fail(cursor, failure),
    }
}
