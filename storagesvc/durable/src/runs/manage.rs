//! Starts, cancels, retries and moves runs.

use meitner_store_protocol::limits::{MAX_ANSWER_BYTES, MAX_BODY_BYTES, MAX_KEY_BYTES};
use meitner_store_protocol::runs::{CancelRun, Definition, MoveRun, RetryRun, RunPhase, StartRun};
use meitner_store_protocol::{Code, derived_id};
use meitner_workflows::{Branch, Document};
use serde_json::Value;

use super::driver::{drive, drive_at_any_quota};
use super::history::Detail;
use super::row::{Activity, Ending, Place, Progress, Run, not_found, reaches};
use super::{definitions, upkeep};
use crate::sql::{Error, Result, Tx, to_json};
use crate::{jobs, quotas};

/// Starts a run, and gives its id.
pub fn start(tx: &mut Tx<'_>, request: &StartRun) -> Result<String> {
    let StartRun { id, scope, definition, .. } = request;
    jobs::check_id(id)?;
    // It would make the keys of two runs' events alike.
    if id.contains('/') {
        return Err(Error::refused(Code::BadRequest, "a run's id cannot hold a slash"));
    }
    // What a destination hands on may be a function's whole answer.
    let max_bytes = if request.depth == 0 { MAX_BODY_BYTES } else { MAX_ANSWER_BYTES };
    let input = accepted_document(&request.input, max_bytes, "a run's input")?;
    let dedup = dedup_digest(request)?;
    let digest = definitions::digest(definition)?;
    let known = tx.query(
        "SELECT (SELECT id FROM runs WHERE id = $1), (SELECT id FROM runs WHERE dedup = $2 LIMIT 1), \
         (SELECT COUNT(*) FROM run_definitions WHERE digest = $3)",
        &[id, &dedup, &digest],
    )?;
    let known = known.first().ok_or_else(|| Error::Database("a SELECT of values gave no row".to_owned()))?;
    if let Some(earlier) = known.get::<Option<String>>(0)?.or(known.get(1)?) {
        return Ok(earlier);
    }
    if !quotas::is_accepted(request.depth) {
        quotas::admit_run(tx, &scope.namespace, input.size())?;
    }
    if !known.get::<bool>(2)? {
        definitions::insert(tx, &digest, definition)?;
    }

    let program = definitions::program(tx, &digest)?;
    let progress = Progress {
        place: Place { state: program.start(None).to_owned(), ..Place::default() },
        deadline: tx.after(program.spec().timeout()),
        trace: request.trace.clone(),
        depth: request.depth,
        has_object: request.object.is_some(),
        ..Progress::default()
    };
    let run = Run {
        id: id.clone(),
        scope: scope.clone(),
        workflow: definition.name.clone(),
        release: request.release.clone(),
        definition: digest,
        phase: RunPhase::Running,
        last_event: 0,
        dedup,
        progress,
        document: input,
        ending: Ending::default(),
        stored_bytes: None,
        stored_hold: None,
    };
    quotas::count_runs(tx, &scope.namespace, 1);
    drive(tx, run, |driver| {
        let cursor = driver.root();
        driver.record_with_spec("RunStarted", Detail::Input(&cursor.position.document));
        driver.enter(cursor)
    })?;
    Ok(id.clone())
}

/// A dedup key together with whose it is.
fn dedup_digest(request: &StartRun) -> Result<Option<String>> {
    let Some(key) = &request.dedup_key else { return Ok(None) };
    if key.len() > MAX_KEY_BYTES {
        return Err(Error::refused(Code::BadRequest, format!("a dedup key may have at most {MAX_KEY_BYTES} bytes")));
    }
    Ok(Some(derived_id(&to_json(&(&request.scope, &request.definition.name, key))?, "dedup")))
}

/// The document of a value from outside, if that is within the limits.
pub fn accepted_document(value: &Value, max_bytes: usize, what: &str) -> Result<Document> {
    let refuse = |reason: String| Error::refused(Code::TooLarge, format!("{what} is too large: {reason}"));
    let document = Document::of(value).map_err(|failure| refuse(failure.describe(usize::MAX)))?;
    if document.size() > max_bytes {
        return Err(refuse(format!("it may have at most {} KiB", max_bytes >> 10)));
    }
    Ok(document)
}

/// Ends a run as cancelled, or deletes it.
pub fn cancel(tx: &mut Tx<'_>, request: &CancelRun) -> Result<()> {
    let Some(run) = Run::load(tx, &request.id)?.filter(|run| reaches(request.scope.as_ref(), &run.scope)) else {
        return if request.delete { Ok(()) } else { Err(not_found(&request.id)) };
    };
    if request.delete {
        return upkeep::delete(tx, &run.id);
    }
    if !run.is_running() {
        return Ok(());
    }
    drive_at_any_quota(tx, run, |driver| driver.abort(RunPhase::Cancelled, None)).map(drop)
}

/// Continues a run that failed or timed out, with its timeout and its Task's tries anew.
pub fn retry(tx: &mut Tx<'_>, request: &RetryRun) -> Result<()> {
    let mut run = Run::find(tx, Some(&request.scope), &request.id)?;
    if !matches!(run.phase, RunPhase::Failed | RunPhase::TimedOut) {
        return Err(run.wrong_phase("only a run that failed or timed out can be retried"));
    }
    quotas::admit_run(tx, &run.scope.namespace, 0)?;
    change_definition(tx, &mut run, &request.definition)?;
    run.release = request.release.clone();
    run.phase = RunPhase::Running;
    run.progress.transitions = 0;
    quotas::count_runs(tx, &run.scope.namespace, 1);
    drive(tx, run, |driver| {
        driver.run.progress.deadline = driver.tx.after(driver.program.spec().timeout());
        driver.record_with_spec("RunRetried", Detail::None);
        // There may be thousands of branches, so they are woken a few at a time, as Waits are.
        let now = driver.tx.now;
        driver.wake_branches_at(Some(now))?;
        let cursor = driver.root();
        driver.wake(cursor)
    })
}

/// Moves an unfinished run to another Release. Its timeout stays as it is.
pub fn move_to(tx: &mut Tx<'_>, request: &MoveRun) -> Result<()> {
    let mut run = Run::find(tx, Some(&request.scope), &request.id)?;
    if !run.is_running() {
        return Err(run.wrong_phase("only an unfinished run can be moved"));
    }
    if run.release == request.release && run.definition == definitions::digest(&request.definition)? {
        return Ok(());
    }
    change_definition(tx, &mut run, &request.definition)?;
    run.release = request.release.clone();
    jobs::move_run(tx, &run.id, run.release.as_deref())?;
    drive_at_any_quota(tx, run, |driver| {
        driver.record_with_spec("RunMoved", Detail::None);
        Ok(())
    })?;
    Ok(())
}

/// Gives a run another definition, if that has every state which the run is in.
fn change_definition(tx: &mut Tx<'_>, run: &mut Run, definition: &Definition) -> Result<()> {
    if definition.name != run.workflow {
        let message = format!("the run {} is of the Workflow {}, not of {}", run.id, run.workflow, definition.name);
        return Err(Error::refused(Code::BadRequest, message));
    }
    let digest = definitions::digest(definition)?;
    if digest == run.definition {
        return Ok(());
    }
    let old = definitions::program(tx, &run.definition)?;
    let new = definitions::insert(tx, &digest, definition)?;
    let mut places = vec![(None, run.progress.place.clone())];
    for row in tx.query("SELECT branch, place FROM run_branches WHERE run = $1 AND state IS NOT NULL", &[&run.id])? {
        places.push((Some(Branch { region: run.progress.place.state.clone(), index: row.get(0)? }), row.json(1)?));
    }
    for (branch, place) in &places {
        // A state that failed is entered again, so it may have become one of any type.
        if place.activity == Activity::Idle && new.step(branch.as_ref(), &place.state).is_some() {
            continue;
        }
        new.continues(&old, branch.as_ref(), &place.state)
            .map_err(|reason| Error::refused(Code::WrongState, format!("the run {} cannot go on: {reason}", run.id)))?;
    }
    run.definition = digest;
    Ok(())
}
