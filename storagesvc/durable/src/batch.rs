//! What one transaction does: the waiting operations, then what has fallen due, then leases for the waiting workers.

use meitner_store_protocol::limits::LEASE;
use meitner_store_protocol::workers::{LeaseJobs, LeasedJob, WorkerKind};
use meitner_store_protocol::{Refusal, Reply, Request};

use crate::sql::{Error, Result, Tx, millis};
use crate::{counters, jobs, operations, queues, runs, state, topics};

/// How often leases are checked while there are any.
const TICK_MS: i64 = 2_000;
/// A longer gap between two batches, where there are ticks, means that the store was down or frozen.
const OUTAGE_MS: i64 = 5_000;
/// How soon after another replica's write the runs' timers are read again. Under load, many batches share that query.
const RUNS_CHECK_MS: i64 = 25;
const RETRY_MS: i64 = 1_000;
const SWEEP_INTERVAL_MS: i64 = 60_000;

/// When this replica next has something to do by itself. The default has it all due.
#[derive(Clone, Copy, Default)]
pub struct Timers {
    last_batch: i64,
    /// Since when workers have been able to reach the store.
    up_since: i64,
    leases_due: i64,
    runs_due: i64,
    sweep_due: i64,
}

impl Timers {
    /// When a batch is next needed though nothing is asked.
    pub fn next_due(&self, has_ticks: bool) -> i64 {
        let tick = if has_ticks { self.last_batch + TICK_MS } else { i64::MAX };
        tick.min(self.runs_due).min(self.sweep_due)
    }

    /// Notes that another replica may have set a timer.
    pub fn check_runs_soon(&mut self, now: i64) {
        self.runs_due = self.runs_due.min(now + RUNS_CHECK_MS);
    }

    fn begin(&mut self, now: i64) {
        if now < self.last_batch - OUTAGE_MS {
            // The clock was set back.
            *self = Self::default();
        }
        if now > self.last_batch + OUTAGE_MS {
            self.up_since = now;
        }
        self.last_batch = now;
    }
}

/// What a batch tells its callers once it is committed.
pub struct Answers {
    /// One for each operation.
    pub replies: Vec<std::result::Result<Reply, Refusal>>,
    /// The jobs for each worker.
    pub leases: Vec<Vec<LeasedJob>>,
    pub has_written: bool,
    /// Whether it has left jobs that another replica's workers could take, and that they may not know of.
    pub wakes_replicas: bool,
    /// The keys of the jobs and runs that it has ended.
    pub ended: Vec<String>,
}

/// Runs a batch, but for its commit. After an error, the transaction must be rolled back.
pub fn run(tx: &mut Tx<'_>, timers: &mut Timers, requests: &[&Request], workers: &[&LeaseJobs]) -> Result<Answers> {
    timers.begin(tx.now);
    let (due_before, writes_before) = (next_due(tx), tx.writes());
    let mut replies = Vec::with_capacity(requests.len());
    for request in requests {
        let reply = tx.isolated(|tx| operations::apply(tx, request))?;
        if let Err(Error::Database(cause)) = &reply {
            tracing::error!(operation = request.name(), %cause, "an operation failed");
        }
        replies.push(reply.map_err(|error| error.to_refusal()));
    }
    run_timers(tx, timers)?;
    let mut leases = Vec::with_capacity(workers.len());
    for worker in workers {
        leases.push(jobs::lease(tx, worker)?);
    }
    // A write that failed beside the commit could not be tried again, and would fail the other operations with it.
    tx.flush()?;
    counters::save(tx)?;
    timers.runs_due = timers.runs_due.min(tx.first_timer);
    let has_written = tx.writes() > writes_before;
    let has_left_jobs = next_due(tx).into_iter().zip(due_before).any(|(due, before)| due.is_some() && due != before);
    let ended = std::mem::take(&mut tx.ended);
    Ok(Answers { replies, leases, has_written, wakes_replicas: has_written && has_left_jobs, ended })
}

fn next_due(tx: &Tx<'_>) -> [Option<i64>; 2] {
    [WorkerKind::Router, WorkerKind::Broker].map(|kind| tx.cache.queues.next_due(kind, tx.settings.max_running))
}

fn run_timers(tx: &mut Tx<'_>, timers: &mut Timers) -> Result<()> {
    let now = tx.now;
    // After an outage, workers have the time of a whole lease to renew or settle.
    if now >= timers.leases_due && now >= timers.up_since + millis(LEASE) && tx.cache.queues.running() > 0 {
        logged("expire leases", tx.isolated(jobs::expire_leases)?);
        timers.leases_due = now + TICK_MS / 2;
    }
    if now >= timers.runs_due {
        let next = tx.isolated(|tx| {
            runs::fire_due(tx)?;
            runs::next_due(tx)
        })?;
        timers.runs_due = logged("fire the runs' timers", next).map_or(now + RETRY_MS, |next| next.unwrap_or(i64::MAX));
    }
    if now >= timers.sweep_due {
        timers.sweep_due = if sweep(tx)? { now } else { now + SWEEP_INTERVAL_MS };
    }
    Ok(())
}

/// Deletes some of what has been kept long enough, and tells whether there may be more.
fn sweep(tx: &mut Tx<'_>) -> Result<bool> {
    let mut has_more = false;
    has_more |= logged("sweep jobs", tx.isolated(jobs::sweep)?).unwrap_or(false);
    has_more |= logged("sweep events", tx.isolated(topics::sweep)?).unwrap_or(false);
    has_more |= logged("sweep keys", tx.isolated(state::sweep)?).unwrap_or(false);
    has_more |= logged("sweep runs", tx.isolated(runs::sweep)?).unwrap_or(false);
    if !has_more {
        logged("sweep queues", tx.isolated(queues::sweep)?);
        logged("sweep counters", tx.isolated(counters::sweep)?);
    }
    Ok(has_more)
}

fn logged<T>(task: &str, result: Result<T>) -> Option<T> {
    result.inspect_err(|error| tracing::error!(%error, "cannot {task}")).ok()
}
