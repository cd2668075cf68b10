//! What a person, the reconciler and the sweep do to jobs.

use meitner_store_protocol::jobs::{CancelJobs, RetryJobs, Status, reason};
use meitner_store_protocol::limits::MAX_PAGE;
use meitner_store_protocol::{Code, Scope};

use super::ending::{self, End};
use super::lookup::is_reached;
use super::row::{self, Job, status_name};
use crate::counters::Counter;
use crate::queues;
use crate::sql::{Error, Result, SWEEP_ROWS, Tx, millis};

pub fn retry(tx: &mut Tx<'_>, retry: &RetryJobs) -> Result<u64> {
    check_count(&retry.ids)?;
    let mut count = 0;
    for id in &retry.ids {
        let Some(old) = find(tx, id, retry.scope.as_ref())?.filter(Job::is_dead_letter) else { continue };
        let Some(work) = row::find_work(tx, id)? else { continue };
        let name = queues::name_for(&old.origin, &work);
        let queue = match tx.cache.queues.id(&old.scope, &name) {
            Some(queue) => queue,
            None => queues::ensure(tx, &old.scope, &name, old.rules.max_running)?,
        };
        let mut job = Job {
            release: None,
            queue,
            // An event goes to the end of its queue.
            place: tx.next_sequence(),
            attempt: 1,
            lost_leases: 0,
            not_runs: 0,
            enqueued_at: tx.now,
            expires_at: old.rules.max_age.map(|age| tx.after(age)),
            finished_at: None,
            reason: None,
            ..old.clone()
        };
        job.postpone(tx.now);
        row::update(tx, &old, job, None)?;
        count += 1;
    }
    Ok(count)
}

pub fn cancel(tx: &mut Tx<'_>, cancel: &CancelJobs) -> Result<u64> {
    check_count(&cancel.ids)?;
    let mut count = 0;
    for id in &cancel.ids {
        match find(tx, id, cancel.scope.as_ref())? {
            Some(job) if job.is_dead_letter() => {
                row::delete_where(tx, "id = $1", &[id])?;
            }
            Some(job) if job.is_unfinished() => {
                let cancelled = ending::finished(job.clone(), End::Failed(reason::CANCELLED), tx.now);
                row::update(tx, &job, cancelled, None)?;
            }
            _ => continue,
        }
        count += 1;
    }
    Ok(count)
}

fn check_count(ids: &[String]) -> Result<()> {
    if ids.len() > MAX_PAGE as usize {
        return Err(Error::refused(Code::BadRequest, format!("at most {MAX_PAGE} jobs can be named at once")));
    }
    Ok(())
}

/// A job that a person may steer. A step is steered through its run.
fn find(tx: &mut Tx<'_>, id: &str, scope: Option<&Scope>) -> Result<Option<Job>> {
    Ok(row::find(tx, id)?.filter(|job| is_reached(job, scope) && !job.is_step()))
}

/// Takes a scope's unfinished jobs off a Release, and counts those that are not steps.
pub fn unpin(tx: &mut Tx<'_>, scope: &Scope, release: &str) -> Result<u64> {
    for queue in tx.cache.queues.ids_of(scope) {
        for status in ["pending", "running"] {
            let sql = format!(
                "UPDATE jobs SET release_name = NULL WHERE queue = $1 AND status = '{status}' AND release_name = $2"
            );
            tx.execute(&sql, &[&queue, &release])?;
        }
    }
    let held = Counter::Held { track: scope.track.clone(), release: release.to_owned() };
    let count = tx.cache.counters.get(&scope.namespace, &held);
    tx.cache.counters.add(&scope.namespace, held, -(count as i64));
    Ok(count)
}

/// Deletes some of a scope's jobs, and tells whether there may be more. Steps go with their runs.
pub fn erase(tx: &mut Tx<'_>, scope: &Scope) -> Result<bool> {
    let deleted = row::delete_where(
        tx,
        "id IN (SELECT id FROM jobs WHERE namespace = $1 AND track = $2 AND run IS NULL LIMIT $3)",
        &[&scope.namespace, &scope.track, &SWEEP_ROWS],
    )?;
    Ok(deleted.len() >= SWEEP_ROWS)
}

/// Deletes some of the jobs that have been kept long enough, and tells whether there may be more.
pub fn sweep(tx: &mut Tx<'_>) -> Result<bool> {
    let mut has_more = false;
    for (status, keep) in [(Status::Succeeded, tx.settings.keep_finished), (Status::Failed, tx.settings.keep_dead)] {
        let before = tx.now.saturating_sub(millis(keep));
        let deleted = row::delete_where(
            tx,
            "status = $1 AND finished_at <= (SELECT MAX(finished_at) FROM (
                SELECT finished_at FROM jobs WHERE status = $1 AND finished_at <= $2 ORDER BY finished_at LIMIT $3
             ) AS oldest)",
            &[&status_name(status), &before, &SWEEP_ROWS],
        )?;
        has_more |= deleted.len() >= SWEEP_ROWS;
    }
    Ok(has_more)
}
