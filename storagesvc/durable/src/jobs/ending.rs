//! The end of a job. What goes on to its destination is a job of its own, made in the same transaction.

use std::time::Duration;

use meitner_store_protocol::jobs::{Answer, Destination, Origin, Retry, Status, Work};
use meitner_store_protocol::limits::MAX_ANSWER_BYTES;
use meitner_store_protocol::workers::Outcome;
use meitner_store_protocol::{Payload, new_id};

use super::record;
use super::row::{self, Job, NewJob, Rules};
use crate::sql::{Result, Tx};
use crate::{quotas, runs};

/// The most destinations in a row that call a function or start a run. It ends a function that is its own destination.
const MAX_DEPTH: u32 = 3;
const FORWARD_RETRY: Retry = Retry {
    max_attempts: 25,
    backoff_base: Duration::from_secs(1),
    backoff_cap: Duration::from_secs(300),
    jitter: false,
};
const FORWARD_MAX_AGE: Duration = Duration::from_hours(7 * 24);
const FORWARD_MAX_RUNNING: u32 = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Succeeded,
    /// With its reason.
    Failed(&'static str),
}

/// Ends a job that cannot be tried again. Without a cause, it keeps that of its last try.
pub fn abandon(tx: &mut Tx<'_>, job: &Job, reason: &'static str, cause: Option<String>) -> Result<()> {
    if job.is_step() {
        row::delete(tx, job)?;
        runs::step_settled(tx, job, &Outcome::Undeliverable(cause.unwrap_or_else(|| reason.to_owned())))?;
        return Ok(());
    }
    let last_error = cause.or_else(|| job.last_error.clone());
    end(tx, job, Job { last_error, ..job.clone() }, End::Failed(reason), None)
}

/// Ends a job. `job` is `old` with what its last try has changed.
pub fn end(tx: &mut Tx<'_>, old: &Job, job: Job, end: End, answer: Option<&Answer>) -> Result<()> {
    let destination = if end == End::Succeeded { &job.rules.on_success } else { &job.rules.on_failure };
    if let Some(to) = destination
        && let Some(payload) = payload_for_destination(tx, &job, end, answer)?
    {
        forward(tx, &job, to, payload)?;
        // The error topic takes the place of a dead letter.
        if job.is_event() && end != End::Succeeded {
            row::delete(tx, old)?;
            return Ok(());
        }
    }
    let answer = answer_to_keep(tx, &job, answer)?;
    let job = finished(job, end, tx.now);
    row::update(tx, old, job, answer)
}

/// The job as it is once it has ended.
pub fn finished(job: Job, end: End, now: i64) -> Job {
    let (status, reason) = match end {
        End::Succeeded => (Status::Succeeded, None),
        End::Failed(reason) => (Status::Failed, Some(reason.to_owned())),
    };
    Job { status, reason, token: None, lease_until: None, finished_at: Some(now), ..job }
}

/// An answer as it is stored. Its body is left out if there is no room, as accepted work could else fill the disk.
pub fn answer_to_keep(tx: &Tx<'_>, job: &Job, answer: Option<&Answer>) -> Result<Option<Vec<u8>>> {
    let Some(mut answer) = answer.cloned() else { return Ok(None) };
    let size = answer.payload.body.0.len();
    let has_room = quotas::admit_bytes(tx, &job.scope.namespace, size.min(MAX_ANSWER_BYTES)).is_ok();
    let limit = if has_room { MAX_ANSWER_BYTES } else { 0 };
    answer.payload.body.0.truncate(limit);
    answer.truncated |= size > limit;
    Ok(Some(serde_json::to_vec(&answer)?))
}

fn payload_for_destination(tx: &mut Tx<'_>, job: &Job, end: End, answer: Option<&Answer>) -> Result<Option<Payload>> {
    if job.is_event() && end == End::Succeeded {
        let mut response = answer.map(|answer| answer.payload.clone());
        if let Some(response) = &mut response {
            response.body.0.truncate(MAX_ANSWER_BYTES);
        }
        return Ok(response);
    }
    let request = row::find_work(tx, &job.id)?.map(payload_of);
    if job.is_event() { Ok(request) } else { record::payload(job, end, request, answer).map(Some) }
}

fn payload_of(work: Work) -> Payload {
    match work {
        Work::Forward { payload, .. } => payload,
        Work::Call(call) => {
            let content_type = call.headers.into_iter().find(|(name, _)| name == "content-type");
            Payload { content_type: content_type.map(|(_, value)| value).unwrap_or_default(), body: call.body }
        }
    }
}

fn forward(tx: &mut Tx<'_>, job: &Job, to: &Destination, payload: Payload) -> Result<()> {
    let depth = job.depth.saturating_add(1);
    if depth > MAX_DEPTH && matches!(to, Destination::Function(_) | Destination::Workflow(_)) {
        tracing::warn!(job = %job.id, namespace = %job.scope.namespace, "left out a destination beyond depth {MAX_DEPTH}");
        return Ok(());
    }
    let new = NewJob {
        id: &new_id(),
        scope: &job.scope,
        release: job.release.as_deref(),
        origin: Origin::Destination,
        work: &Work::Forward { to: to.clone(), payload },
        rules: forward_rules(to, job.rules.trace.clone()),
        attempt: 1,
        depth,
        delay: Duration::ZERO,
        dedup: None,
    };
    row::insert(tx, new)
}

/// How a job is treated that hands a payload on.
pub fn forward_rules(to: &Destination, trace: Option<String>) -> Rules {
    // One at a time, a trigger's responses reach their topic in the order of its events.
    let max_running = if matches!(to, Destination::Topic(_)) { 1 } else { FORWARD_MAX_RUNNING };
    Rules { retry: Some(FORWARD_RETRY), max_age: Some(FORWARD_MAX_AGE), max_running, trace, ..Rules::default() }
}
