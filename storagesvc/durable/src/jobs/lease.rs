//! Giving jobs to workers, and taking them back from those that have gone silent.

use std::time::Duration;

use meitner_store_protocol::jobs::{Status, Work, reason};
use meitner_store_protocol::limits::{LEASE, MAX_PAGE};
use meitner_store_protocol::workers::{Lease, LeaseJobs, LeasedJob, RenewLeases};

use super::ending;
use super::row::{self, COLUMNS, Job, NEXT_COLUMN};
use crate::queues::{Front, Turn};
use crate::sql::{Result, Tx, timestamp};

/// A worker gets no further job once it has this much, which keeps the reply within a message's size.
const REPLY_BYTES: usize = 8 << 20;
/// The most turns for one worker in one batch, as a turn that finds only expired jobs fills no slot.
const MAX_TURNS: usize = 256;
/// A job that this many workers were lost with may be what kills them.
const MAX_LOST_LEASES: u32 = 10;
/// How long a queue is passed over after its rows could not be read.
const FAILURE_DELAY: Duration = Duration::from_secs(5);

/// What is left of a worker's request.
struct Room {
    slots: u32,
    bytes: usize,
}

/// Leases the jobs that are due to one worker. An error ends the transaction.
pub fn lease(tx: &mut Tx<'_>, request: &LeaseJobs) -> Result<Vec<LeasedJob>> {
    let mut room = Room { slots: request.count.min(MAX_PAGE), bytes: REPLY_BYTES };
    let mut leased = Vec::new();
    for _ in 0..MAX_TURNS {
        if room.slots == 0 || room.bytes == 0 {
            break;
        }
        let Some(turn) = tx.cache.queues.next_turn(request.kind, room.slots, tx.settings.max_running, tx.now) else {
            break;
        };
        match tx.isolated(|tx| take_turn(tx, &turn, &mut room))? {
            Ok(jobs) => leased.extend(jobs),
            Err(error) => {
                tracing::error!(%error, queue = turn.queue, "cannot lease from a queue");
                let due_at = tx.after(FAILURE_DELAY);
                if let Some(front) = tx.cache.queues.get_mut(turn.queue).and_then(|queue| queue.front.as_mut()) {
                    front.due_at = due_at;
                }
            }
        }
    }
    Ok(leased)
}

fn take_turn(tx: &mut Tx<'_>, turn: &Turn, room: &mut Room) -> Result<Vec<LeasedJob>> {
    let Some(front) = tx.cache.queues.get_mut(turn.queue).and_then(|queue| queue.front) else { return Ok(Vec::new()) };
    let Choice { last, new_front } = choose(tx, turn, front, room.bytes)?;
    let (token, lease_until) = (tx.next_sequence(), tx.after(LEASE));
    let sql = format!(
        "UPDATE jobs SET status = 'running', token = $5, lease_until = $6
         WHERE queue = $1 AND status = 'pending' AND place BETWEEN $2 AND $3 AND (place < $3 OR seq <= $4)
         RETURNING {COLUMNS}, work"
    );
    let rows = match last {
        Some((place, seq)) => tx.query(&sql, &[&turn.queue, &front.place, &place, &seq, &token, &lease_until])?,
        None => Vec::new(),
    };
    if let Some(queue) = tx.cache.queues.get_mut(turn.queue) {
        queue.front = new_front;
        queue.running += rows.len() as u32;
    }

    let mut jobs = Vec::new();
    for row in rows {
        jobs.push((Job::read(&row)?, row.json::<Work>(NEXT_COLUMN)));
    }
    jobs.sort_by_key(|(job, _)| (job.place, job.seq));
    let mut leased = Vec::new();
    for (job, work) in jobs {
        room.slots = room.slots.saturating_sub(1);
        room.bytes = room.bytes.saturating_sub(job.work_bytes);
        match work {
            Err(error) => ending::abandon(tx, &job, reason::UNDECODABLE, Some(error.to_string()))?,
            Ok(_) if job.is_expired_at(tx.now) => ending::abandon(tx, &job, reason::EXPIRED, None)?,
            Ok(work) => leased.push(LeasedJob {
                lease: Lease { job: job.id, token },
                scope: job.scope,
                release: job.release,
                origin: job.origin,
                work,
                attempt: job.attempt,
                depth: job.depth,
                timeout: job.rules.timeout,
                trace: job.rules.trace,
                enqueued_at: timestamp(job.enqueued_at),
            }),
        }
    }
    Ok(leased)
}

/// How far into a queue a turn reaches.
struct Choice {
    /// The place and the number of the last job that is leased.
    last: Option<(i64, i64)>,
    new_front: Option<Front>,
}

fn choose(tx: &mut Tx<'_>, turn: &Turn, front: Front, mut bytes: usize) -> Result<Choice> {
    if front.is_alone {
        return Ok(Choice { last: Some((front.place, i64::MAX)), new_front: None });
    }
    // Starting at the front's place skips the dead rows before it, which stay in PostgreSQL's index until a vacuum.
    let rows = tx.query(
        "SELECT place, seq, due_at, work_bytes FROM jobs
         WHERE queue = $1 AND status = 'pending' AND place >= $2 ORDER BY place, seq LIMIT $3",
        &[&turn.queue, &front.place, &(turn.count + 1)],
    )?;
    let mut last = None;
    for (taken, row) in (0..).zip(&rows) {
        let (place, due_at): (i64, i64) = (row.get(0)?, row.get(2)?);
        if turn.count == taken || bytes == 0 || due_at > tx.now {
            return Ok(Choice { last, new_front: Some(Front { place, due_at, is_alone: false }) });
        }
        bytes = bytes.saturating_sub(row.get(3)?);
        last = Some((place, row.get(1)?));
    }
    Ok(Choice { last, new_front: None })
}

/// Returns the leases that are void. One that has expired is taken up again, unless another worker has had the job since.
pub fn renew(tx: &mut Tx<'_>, renew: &RenewLeases) -> Result<Vec<Lease>> {
    let lease_until = Some(tx.after(LEASE));
    let mut void = Vec::new();
    for lease in &renew.leases {
        let sql = "UPDATE jobs SET lease_until = $3 WHERE id = $1 AND token = $2 AND lease_until IS NOT NULL";
        if tx.execute(sql, &[&lease.job, &lease.token, &lease_until])? > 0 {
            continue;
        }
        match row::find(tx, &lease.job)?.filter(|job| job.token == Some(lease.token)) {
            Some(job) => row::update(tx, &job, Job { status: Status::Running, lease_until, ..job.clone() }, None)?,
            None => void.push(lease.clone()),
        }
    }
    Ok(void)
}

/// Makes the jobs of silent workers pending again. Each keeps its place, its attempt and its token.
pub fn expire_leases(tx: &mut Tx<'_>) -> Result<()> {
    let now = tx.now;
    for job in row::select_where(tx, "status = 'running' AND lease_until <= $1 LIMIT 1000", &[&now])? {
        tracing::warn!(job = %job.id, namespace = %job.scope.namespace, "a job's lease has expired");
        let lost_leases = job.lost_leases.saturating_add(1);
        if lost_leases >= MAX_LOST_LEASES && !job.is_step() {
            let cause = format!("{lost_leases} workers were lost while they had it");
            ending::abandon(tx, &job, reason::LEASE_EXPIRED, Some(cause))?;
        } else {
            row::update(
                tx,
                &job,
                Job { status: Status::Pending, lease_until: None, lost_leases, ..job.clone() },
                None,
            )?;
        }
    }
    Ok(())
}
