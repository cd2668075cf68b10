//! What the store does to runs by itself, or for a whole track: timers, retention, and Releases.

use meitner_store_protocol::Scope;
use meitner_store_protocol::runs::RunPhase;
use meitner_workflows::{Failure, error_type};

use super::driver::drive;
use super::row::{Progress, Run};
use super::{branches, definitions};
use crate::sql::{Result, Tx};
use crate::{jobs, quotas};

/// How many runs, and how many branches, one call of [`fire_due`] wakes.
const WAKE_AT_ONCE: u32 = 16;
/// How many runs one call of [`sweep`] or of [`erase`] deletes.
const SWEEP_AT_ONCE: usize = 200;
/// One call of [`erase`] deletes no further run once it has deleted this much.
const ERASE_BYTES: usize = 8 << 20;
/// How long a run that cannot be woken is left alone.
const WAKE_AGAIN_MILLIS: i64 = 60_000;

/// When [`fire_due`] next has something to do.
pub fn next_due(tx: &mut Tx<'_>) -> Result<Option<i64>> {
    let row = tx.query_one(
        "SELECT (SELECT MIN(due_at) FROM runs WHERE due_at IS NOT NULL), \
         (SELECT MIN(due_at) FROM run_branches WHERE due_at IS NOT NULL)",
        &[],
    )?;
    let Some(row) = row else { return Ok(None) };
    Ok([row.get::<Option<i64>>(0)?, row.get(1)?].into_iter().flatten().min())
}

/// Ends some of the Waits and the runs whose time has come. [`next_due`] tells whether there are more.
pub fn fire_due(tx: &mut Tx<'_>) -> Result<()> {
    let now = tx.now;
    let sql = "SELECT id FROM runs WHERE due_at <= $1 ORDER BY due_at LIMIT $2";
    for row in tx.query(sql, &[&now, &WAKE_AT_ONCE])? {
        wake_or_postpone(tx, &row.get::<String>(0)?, None)?;
    }
    let sql = "SELECT run, branch FROM run_branches WHERE due_at <= $1 ORDER BY due_at LIMIT $2";
    for row in tx.query(sql, &[&now, &WAKE_AT_ONCE])? {
        wake_or_postpone(tx, &row.get::<String>(0)?, Some(row.get(1)?))?;
    }
    Ok(())
}

/// Wakes a run or a branch. One whose rows are damaged is put off, as it would otherwise stay first and hold up all others.
fn wake_or_postpone(tx: &mut Tx<'_>, id: &str, branch: Option<u32>) -> Result<()> {
    let Err(error) = tx.isolated(|tx| wake(tx, id, branch))? else { return Ok(()) };
    tracing::warn!(run = id, %error, "could not wake a run");
    let later = tx.now + WAKE_AGAIN_MILLIS;
    match branch {
        Some(index) => {
            tx.execute("UPDATE run_branches SET due_at = $3 WHERE run = $1 AND branch = $2", &[&id, &index, &later])?
        }
        None => tx.execute("UPDATE runs SET due_at = $2 WHERE id = $1", &[&id, &later])?,
    };
    Ok(())
}

fn wake(tx: &mut Tx<'_>, id: &str, branch: Option<u32>) -> Result<()> {
    // Waking an earlier branch may have ended the run, or its region.
    let Some(run) = Run::load(tx, id)?.filter(Run::is_running) else { return Ok(()) };
    let is_late = run.progress.deadline <= tx.now;
    drive(tx, run, |driver| {
        if is_late {
            let failure = Failure::new(error_type::TIMEOUT, "the run took longer than its Workflow's timeout");
            return driver.abort(RunPhase::TimedOut, Some(&failure));
        }
        let now = driver.tx.now;
        let is_due = |wake_at: Option<i64>| wake_at.is_some_and(|time| time <= now);
        match driver.cursor(branch)? {
            Some(cursor) if is_due(cursor.wake_at) => driver.wake(cursor),
            Some(cursor) => driver.store(cursor),
            None => Ok(()),
        }
    })
}

/// Deletes some of the finished runs that are past their retention, and tells whether there may be more.
pub fn sweep(tx: &mut Tx<'_>) -> Result<bool> {
    let now = tx.now;
    let sql = "SELECT id FROM runs WHERE delete_at <= $1 ORDER BY delete_at LIMIT $2";
    let mut expired = tx.query(sql, &[&now, &SWEEP_AT_ONCE])?;
    if expired.len() < SWEEP_AT_ONCE {
        let sql = "SELECT keep_group FROM runs WHERE keep_group IS NOT NULL \
                   GROUP BY keep_group HAVING COUNT(*) > MIN(keep_count)";
        for group in tx.query(sql, &[])? {
            // The count that holds is the one that the newest run had.
            expired.extend(tx.query(
                "SELECT id FROM runs WHERE keep_group = $1 ORDER BY finished_at DESC, seq DESC LIMIT $2 OFFSET \
                 (SELECT keep_count FROM runs WHERE keep_group = $1 ORDER BY finished_at DESC, seq DESC LIMIT 1)",
                &[&group.get::<String>(0)?, &SWEEP_AT_ONCE.saturating_sub(expired.len())],
            )?);
        }
    }
    for row in &expired {
        delete(tx, &row.get::<String>(0)?)?;
    }
    definitions::sweep(tx)?;
    Ok(expired.len() >= SWEEP_AT_ONCE)
}

/// Deletes a run with all that it has, if it exists.
pub fn delete(tx: &mut Tx<'_>, id: &str) -> Result<()> {
    let sql = "DELETE FROM runs WHERE id = $1 RETURNING namespace, bytes, finished_at, progress, track, release_name";
    let Some(row) = tx.query_one(sql, &[&id])? else { return Ok(()) };
    let scope = Scope { namespace: row.get(0)?, track: row.get(4)? };
    quotas::count_rows(tx, &scope, -1, -row.get::<i64>(1)?);
    if row.get::<Option<i64>>(2)?.is_none() {
        quotas::count_runs(tx, &scope.namespace, -1);
        quotas::count_held_runs(tx, &scope, row.get::<Option<String>>(5)?.as_deref(), -1);
        jobs::drop_run(tx, id)?;
        tx.note_end(id);
    }
    // Most runs have no rows in these tables. One that cannot be read may have any.
    let progress = row.json::<Progress>(3).ok();
    if progress.as_ref().is_none_or(|progress| progress.region.is_some()) {
        branches::delete(tx, id)?;
    }
    if progress.as_ref().is_none_or(|progress| progress.signal_bytes > 0) {
        tx.execute("DELETE FROM run_signals WHERE run = $1", &[&id])?;
    }
    tx.execute("DELETE FROM run_history WHERE run = $1", &[&id])?;
    Ok(())
}

/// Takes the unfinished runs off a Release, and counts them. `jobs::unpin` does the same for their steps.
pub fn unpin(tx: &mut Tx<'_>, scope: &Scope, release: &str) -> Result<u64> {
    let count = tx.execute(
        "UPDATE runs SET release_name = NULL \
         WHERE namespace = $1 AND track = $2 AND release_name = $3 AND phase = 'Running'",
        &[&scope.namespace, &scope.track, &release],
    )?;
    quotas::count_held_runs(tx, scope, Some(release), -(count as i64));
    Ok(count)
}

/// Deletes some of a scope's runs with their steps, and tells whether there may be more.
pub fn erase(tx: &mut Tx<'_>, scope: &Scope) -> Result<bool> {
    let sql = "SELECT id, bytes FROM runs WHERE namespace = $1 AND track = $2 LIMIT $3";
    let rows = tx.query(sql, &[&scope.namespace, &scope.track, &SWEEP_AT_ONCE])?;
    let mut bytes = 0;
    for row in &rows {
        if bytes >= ERASE_BYTES {
            return Ok(true);
        }
        delete(tx, &row.get::<String>(0)?)?;
        bytes += row.get::<usize>(1)?;
    }
    if rows.len() >= SWEEP_AT_ONCE {
        return Ok(true);
    }
    definitions::sweep(tx)?;
    Ok(false)
}
