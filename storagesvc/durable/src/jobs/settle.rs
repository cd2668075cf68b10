//! What follows from the outcome of a try.

use std::time::Duration;

use meitner_store_protocol::jobs::{Answer, Retry, reason};
use meitner_store_protocol::workers::{Lease, Outcome, Settle};

use super::ending::{self, End};
use super::row::{self, Job};
use crate::runs;
use crate::sql::{Result, Tx, millis, printable};

const MAX_ERROR_BYTES: usize = 1024;
/// The delays of a job that the platform could not run.
const NOT_RUN: Retry = Retry {
    max_attempts: u32::MAX,
    backoff_base: Duration::from_millis(250),
    backoff_cap: Duration::from_secs(15),
    jitter: false,
};

enum Next {
    End(End),
    TryAt(i64),
}

pub fn settle(tx: &mut Tx<'_>, settle: &Settle) -> Result<bool> {
    let Settle { lease: Lease { job: id, token }, outcome } = settle;
    let Some(old) = row::find(tx, id)?.filter(|job| job.token == Some(*token)) else { return Ok(false) };
    let has_run = !matches!(outcome, Outcome::NotRun(_));
    if has_run && old.is_step() {
        row::delete(tx, &old)?;
        runs::step_settled(tx, &old, outcome)?;
        return Ok(true);
    }

    let mut job = Job { last_error: error_of(outcome), ..old.clone() };
    if has_run {
        (job.attempt, job.not_runs) = (old.attempt.saturating_add(1), 0);
    } else {
        job.not_runs = old.not_runs.saturating_add(1);
    }
    let answer = if let Outcome::Answered(answer) = outcome { Some(answer) } else { None };
    match decide(&old, outcome, tx.now, rand::random()) {
        Next::End(end) => ending::end(tx, &old, job, end, answer)?,
        Next::TryAt(due_at) => {
            job.postpone(due_at);
            let answer = ending::answer_to_keep(tx, &job, answer)?;
            row::update(tx, &old, job, answer)?;
        }
    }
    Ok(true)
}

/// `draw` is a random number from 0 to 1.
fn decide(job: &Job, outcome: &Outcome, now: i64, draw: f64) -> Next {
    let delay = match outcome {
        Outcome::Forwarded | Outcome::Answered(Answer { status: 200..=299, .. }) => return Next::End(End::Succeeded),
        Outcome::Undeliverable(_) => return Next::End(End::Failed(reason::UNDELIVERABLE)),
        // A trigger retries whatever the status is.
        Outcome::Answered(answer) if is_permanent(answer.status) && !job.is_event() => {
            return Next::End(End::Failed(reason::HTTP_4XX));
        }
        Outcome::NotRun(_) => NOT_RUN.delay(job.not_runs.saturating_add(1), draw),
        Outcome::Answered(_) | Outcome::Failed(_) | Outcome::TimedOut(_) => match &job.rules.retry {
            Some(retry) if job.attempt < retry.max_attempts => retry.delay(job.attempt, draw),
            _ => return Next::End(End::Failed(reason::EXHAUSTED)),
        },
    };
    let due_at = now.saturating_add(millis(delay));
    if job.is_expired_at(due_at) { Next::End(End::Failed(reason::EXPIRED)) } else { Next::TryAt(due_at) }
}

fn is_permanent(status: u16) -> bool {
    (400..500).contains(&status) && status != 408 && status != 429
}

fn error_of(outcome: &Outcome) -> Option<String> {
    match outcome {
        Outcome::Forwarded | Outcome::Answered(Answer { status: 200..=299, .. }) => None,
        Outcome::Answered(answer) => Some(format!("the function answered {}", answer.status)),
        Outcome::Failed(cause) | Outcome::TimedOut(cause) | Outcome::NotRun(cause) | Outcome::Undeliverable(cause) => {
            Some(printable(cause, MAX_ERROR_BYTES))
        }
    }
}
