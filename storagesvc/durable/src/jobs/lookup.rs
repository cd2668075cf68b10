//! Reading jobs.

use std::cmp::Reverse;

use meitner_store_protocol::jobs::{GetJob, JobDetail, JobSummary, ListJobs, Status};
use meitner_store_protocol::{Code, Page, Scope};

use super::row::{self, COLUMNS, Job, NEXT_COLUMN, STATUSES, status_name};
use crate::operations::page_size;
use crate::sql::{Error, Result, Tx, timestamp};

/// Whether the scope of a request may see a job. With none, it may see any.
pub fn is_reached(job: &Job, by: Option<&Scope>) -> bool {
    by.is_none_or(|scope| scope.reaches(&job.scope))
}

pub fn get(tx: &mut Tx<'_>, get: &GetJob) -> Result<JobDetail> {
    let not_found = || Error::refused(Code::NotFound, format!("there is no job {}", get.id));
    let sql = format!("SELECT {COLUMNS}, work, answer FROM jobs WHERE id = $1");
    let row = tx.query_one(&sql, &[&get.id])?.ok_or_else(not_found)?;
    let job = Job::read(&row)?;
    if !is_reached(&job, get.scope.as_ref()) {
        return Err(not_found());
    }
    // A dead letter whose work cannot be read is shown all the same, with that as its reason.
    let work = row.json(NEXT_COLUMN).ok();
    Ok(JobDetail { depth: job.depth, work, answer: row.json(NEXT_COLUMN + 1)?, summary: summary(job) })
}

pub fn list(tx: &mut Tx<'_>, list: &ListJobs) -> Result<Page<JobSummary>> {
    let limit = page_size(list.limit);
    let before = list.cursor.as_deref().map_or(Ok(i64::MAX), str::parse);
    let before: i64 =
        before.map_err(|_| Error::refused(Code::BadRequest, "the cursor is not one of a list of jobs"))?;
    let namespaces = match &list.scope {
        Some(scope) => vec![scope.namespace.clone()],
        None => tx.cache.counters.namespaces(),
    };
    let track = list.scope.as_ref().map(|scope| scope.track.as_str());
    let of_target = if list.target.is_some() { "AND target = $6 AND target <> ''" } else { "" };
    let condition = format!(
        "namespace = $1 AND status = $2 AND seq < $3 AND run IS NULL {of_target}
         AND ($4 IS NULL OR track = $4 OR ($4 = '' AND track NOT LIKE '%.%')) ORDER BY seq DESC LIMIT $5"
    );

    // The index is in order within one namespace and status, so the newest of each are merged.
    let mut jobs = Vec::new();
    for namespace in &namespaces {
        for status in STATUSES.into_iter().filter(|status| list.status.is_none_or(|wanted| wanted == *status)) {
            let (status, wanted) = (status_name(status), limit + 1);
            jobs.extend(row::select_where(
                tx,
                &condition,
                &[namespace, &status, &before, &track, &wanted, &list.target],
            )?);
            jobs.sort_by_key(|job| Reverse(job.seq));
            jobs.truncate(wanted);
        }
    }
    let cursor = (jobs.len() > limit).then(|| jobs[limit - 1].seq.to_string());
    Ok(Page { items: jobs.into_iter().take(limit).map(summary).collect(), cursor })
}

fn summary(job: Job) -> JobSummary {
    JobSummary {
        id: job.id,
        scope: job.scope,
        release: job.release,
        origin: job.origin,
        target: job.target,
        status: job.status,
        attempts: if job.status == Status::Running { job.attempt } else { job.attempt.saturating_sub(1) },
        reason: job.reason,
        last_error: job.last_error,
        enqueued_at: timestamp(job.enqueued_at),
        due_at: (job.status == Status::Pending).then(|| timestamp(job.due_at)),
        finished_at: job.finished_at.map(timestamp),
    }
}
