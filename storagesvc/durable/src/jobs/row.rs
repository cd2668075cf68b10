//! A job's row. Every change to one goes through here, which keeps the queues and counters in step with it.

use std::time::Duration;

use meitner_store_protocol::Scope;
use meitner_store_protocol::jobs::{Destination, Origin, Retry, Status, Work, reason};
use serde::{Deserialize, Serialize};

use crate::counters::Counter;
use crate::queues;
use crate::quotas::{self, ROW_BYTES};
use crate::sql::{Error, Result, Row, ToParam, Tx, millis, to_json};

/// What [`Job::read`] reads.
pub const COLUMNS: &str = "id, seq, namespace, track, release_name, origin, target, depth, queue, status, place, due_at, \
    attempt, lost_leases, not_runs, token, lease_until, enqueued_at, expires_at, finished_at, reason, last_error, \
    work_bytes, answer_bytes, rules";
/// The index of the first column that a statement has after [`COLUMNS`].
pub const NEXT_COLUMN: usize = 25;

/// How a job is treated. It is fixed when the job is made.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rules {
    /// A step has none, as its run decides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<Retry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_age: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    pub max_running: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_success: Option<Destination>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_failure: Option<Destination>,
    /// The `traceparent` of the request that it follows from. Its destination gets it too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
    /// What a step's run wants back.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub context: String,
}

/// All of a job but its work and its answer. `schema.sql` explains the columns.
#[derive(Clone, Debug)]
pub struct Job {
    pub id: String,
    pub seq: i64,
    pub scope: Scope,
    pub release: Option<String>,
    pub origin: Origin,
    pub target: String,
    pub depth: u32,
    pub queue: i64,
    pub status: Status,
    pub place: i64,
    pub due_at: i64,
    pub attempt: u32,
    pub lost_leases: u32,
    pub not_runs: u32,
    pub token: Option<i64>,
    pub lease_until: Option<i64>,
    pub enqueued_at: i64,
    pub expires_at: Option<i64>,
    pub finished_at: Option<i64>,
    pub reason: Option<String>,
    pub last_error: Option<String>,
    pub work_bytes: usize,
    pub answer_bytes: usize,
    pub rules: Rules,
}

impl Job {
    pub(super) fn read(row: &Row) -> Result<Self> {
        let name: String = row.get(9)?;
        let status = STATUSES.into_iter().find(|status| status_name(*status) == name);
        Ok(Self {
            id: row.get(0)?,
            seq: row.get(1)?,
            scope: Scope { namespace: row.get(2)?, track: row.get(3)? },
            release: row.get(4)?,
            origin: row.json(5)?,
            target: row.get(6)?,
            depth: row.get(7)?,
            queue: row.get(8)?,
            status: status.ok_or_else(|| Error::Database(format!("{name:?} is not a job's status")))?,
            place: row.get(10)?,
            due_at: row.get(11)?,
            attempt: row.get(12)?,
            lost_leases: row.get(13)?,
            not_runs: row.get(14)?,
            token: row.get(15)?,
            lease_until: row.get(16)?,
            enqueued_at: row.get(17)?,
            expires_at: row.get(18)?,
            finished_at: row.get(19)?,
            reason: row.get(20)?,
            last_error: row.get(21)?,
            work_bytes: row.get(22)?,
            answer_bytes: row.get(23)?,
            rules: row.json(24)?,
        })
    }

    pub(super) fn is_step(&self) -> bool {
        matches!(self.origin, Origin::Step { .. })
    }

    pub(super) fn is_event(&self) -> bool {
        matches!(self.origin, Origin::Topic { .. })
    }

    pub(super) fn is_unfinished(&self) -> bool {
        matches!(self.status, Status::Pending | Status::Running)
    }

    pub(super) fn is_dead_letter(&self) -> bool {
        self.status == Status::Failed && self.reason.as_deref() != Some(reason::CANCELLED)
    }

    /// Whether a try that begins at `time` would be too late.
    pub(super) fn is_expired_at(&self, time: i64) -> bool {
        self.expires_at.is_some_and(|expires_at| time > expires_at)
    }

    /// Makes it wait for another try. An event keeps its place, so those behind it wait too.
    pub(super) fn postpone(&mut self, due_at: i64) {
        (self.status, self.due_at, self.token, self.lease_until) = (Status::Pending, due_at, None, None);
        if !self.is_event() {
            self.place = due_at;
        }
    }
}

pub const STATUSES: [Status; 4] = [Status::Pending, Status::Running, Status::Succeeded, Status::Failed];

pub fn status_name(status: Status) -> &'static str {
    match status {
        Status::Pending => "pending",
        Status::Running => "running",
        Status::Succeeded => "succeeded",
        Status::Failed => "failed",
    }
}

/// What a job is made from.
pub struct NewJob<'a> {
    pub id: &'a str,
    pub scope: &'a Scope,
    pub release: Option<&'a str>,
    pub origin: Origin,
    pub work: &'a Work,
    pub rules: Rules,
    pub attempt: u32,
    pub depth: u32,
    pub delay: Duration,
    pub dedup: Option<&'a str>,
}

pub fn insert(tx: &mut Tx<'_>, new: NewJob<'_>) -> Result<()> {
    let queue = queues::ensure(tx, new.scope, &queues::name_for(&new.origin, new.work), new.rules.max_running)?;
    let work = serde_json::to_vec(new.work)?;
    let (seq, due_at) = (tx.next_sequence(), tx.after(new.delay));
    let job = Job {
        id: new.id.to_owned(),
        seq,
        scope: new.scope.clone(),
        release: new.release.map(str::to_owned),
        target: target_of(new.work).to_owned(),
        depth: new.depth,
        queue,
        status: Status::Pending,
        place: if matches!(new.origin, Origin::Topic { .. }) { seq } else { due_at },
        due_at,
        attempt: new.attempt,
        lost_leases: 0,
        not_runs: 0,
        token: None,
        lease_until: None,
        enqueued_at: tx.now,
        expires_at: new.rules.max_age.map(|age| due_at.saturating_add(millis(age))),
        finished_at: None,
        reason: None,
        last_error: None,
        work_bytes: work.len(),
        answer_bytes: 0,
        origin: new.origin,
        rules: new.rules,
    };
    let run = if let Origin::Step { run, .. } = &job.origin { Some(run.as_str()) } else { None };
    let (origin, rules) = (to_json(&job.origin)?, to_json(&job.rules)?);
    #[rustfmt::skip]
    let params: &[&dyn ToParam] = &[
        &job.id, &seq, &job.scope.namespace, &job.scope.track, &job.release, &origin, &job.target, &run, &new.dedup,
        &job.depth, &queue, &job.place, &due_at, &job.attempt, &job.enqueued_at, &job.expires_at, &job.work_bytes, &rules,
        &work,
    ];
    tx.write(
        "INSERT INTO jobs (id, seq, namespace, track, release_name, origin, target, run, dedup, depth, queue, place, due_at,
            attempt, enqueued_at, expires_at, work_bytes, rules, work, status)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, 'pending')",
        params,
    )?;
    count(tx, &job, 1);
    Ok(())
}

fn target_of(work: &Work) -> &str {
    match work {
        Work::Call(call) => &call.function,
        Work::Forward { to, .. } => match to {
            Destination::Function(name)
            | Destination::Workflow(name)
            | Destination::Topic(name)
            | Destination::Kafka(name) => name,
        },
    }
}

pub fn find(tx: &mut Tx<'_>, id: &str) -> Result<Option<Job>> {
    Ok(select_where(tx, "id = $1", &[&id])?.pop())
}

/// A job's work, unless that has been dropped or cannot be read.
pub fn find_work(tx: &mut Tx<'_>, id: &str) -> Result<Option<Work>> {
    Ok(tx.query_one("SELECT work FROM jobs WHERE id = $1", &[&id])?.and_then(|row| row.json(0).ok()))
}

pub fn select_where(tx: &mut Tx<'_>, condition: &str, params: &[&dyn ToParam]) -> Result<Vec<Job>> {
    tx.query(&format!("SELECT {COLUMNS} FROM jobs WHERE {condition}"), params)?.iter().map(Job::read).collect()
}

/// Deletes a job that has been read.
pub fn delete(tx: &mut Tx<'_>, job: &Job) -> Result<()> {
    tx.write("DELETE FROM jobs WHERE id = $1", &[&job.id])?;
    count(tx, job, -1);
    Ok(())
}

/// Deletes jobs, and returns them.
pub fn delete_where(tx: &mut Tx<'_>, condition: &str, params: &[&dyn ToParam]) -> Result<Vec<Job>> {
    let rows = tx.query(&format!("DELETE FROM jobs WHERE {condition} RETURNING {COLUMNS}"), params)?;
    let jobs = rows.iter().map(Job::read).collect::<Result<Vec<Job>>>()?;
    for job in &jobs {
        count(tx, job, -1);
        note_end(tx, job);
    }
    Ok(jobs)
}

/// Writes what has changed of a job. Without a new answer, it keeps the one that it has.
pub fn update(tx: &mut Tx<'_>, old: &Job, mut new: Job, answer: Option<Vec<u8>>) -> Result<()> {
    new.answer_bytes = answer.as_ref().map_or(old.answer_bytes, Vec::len);
    if new.status == Status::Succeeded {
        new.work_bytes = 0;
    }
    let status = status_name(new.status);
    #[rustfmt::skip]
    let params: &[&dyn ToParam] = &[
        &new.id, &new.release, &new.queue, &status, &new.place, &new.due_at, &new.attempt, &new.lost_leases, &new.not_runs,
        &new.token, &new.lease_until, &new.enqueued_at, &new.expires_at, &new.finished_at, &new.reason, &new.last_error,
        &new.work_bytes, &new.answer_bytes, &answer,
    ];
    tx.write(
        "UPDATE jobs SET release_name = $2, queue = $3, status = $4, place = $5, due_at = $6, attempt = $7,
            lost_leases = $8, not_runs = $9, token = $10, lease_until = $11, enqueued_at = $12, expires_at = $13,
            finished_at = $14, reason = $15, last_error = $16, work_bytes = $17, answer_bytes = $18,
            answer = COALESCE($19, answer),
            work = CASE WHEN $4 = 'succeeded' THEN NULL ELSE work END,
            dedup = CASE WHEN $14 IS NULL THEN dedup END
         WHERE id = $1",
        params,
    )?;
    count(tx, old, -1);
    count(tx, &new, 1);
    if !new.is_unfinished() {
        note_end(tx, old);
    }
    Ok(())
}

/// Has the waiters of a job woken, if it was unfinished so far. Only an async call has any.
fn note_end(tx: &mut Tx<'_>, old: &Job) {
    if old.is_unfinished() && old.origin == Origin::Call {
        tx.note_end(&old.id);
    }
}

/// Adds a job to its queue and counters, or with a `sign` of -1, takes it out of them.
fn count(tx: &mut Tx<'_>, job: &Job, sign: i32) {
    let (namespace, change, now) = (job.scope.namespace.as_str(), i64::from(sign), tx.now);
    quotas::count_rows(tx, &job.scope, change, change * (ROW_BYTES + job.work_bytes + job.answer_bytes) as i64);
    let counters = &mut tx.cache.counters;
    if job.is_dead_letter() {
        counters.add(namespace, Counter::DeadLetters, change);
    }
    if job.is_unfinished() && !job.is_step() {
        counters.add(namespace, Counter::Jobs, change);
        if job.is_event() {
            counters.add(namespace, Counter::Backlog(job.queue), change);
        }
        if let Some(release) = job.release.clone() {
            counters.add(namespace, Counter::Held { track: job.scope.track.clone(), release }, change);
        }
    }
    let Some(queue) = tx.cache.queues.get_mut(job.queue) else { return };
    match job.status {
        Status::Pending if sign > 0 => queue.add_pending(job.place, job.due_at),
        Status::Pending => queue.remove_pending(job.place, now),
        Status::Running => queue.running = queue.running.saturating_add_signed(sign),
        Status::Succeeded | Status::Failed => {}
    }
}
