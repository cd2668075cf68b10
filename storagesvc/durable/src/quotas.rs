//! What a namespace may have in the store.

use meitner_store_protocol::{Code, Scope};

use crate::counters::Counter;
use crate::sql::{Error, Result, Tx};

/// What a row counts as besides its data, for its other columns and its indexes.
pub const ROW_BYTES: usize = 256;
/// Work that more destinations than this led to is taken for a loop, and counts as new.
const MAX_ACCEPTED_DEPTH: u32 = 8;
/// The least by which runs that have begun may take a namespace past its quota of bytes.
const MIN_EXCESS_BYTES: u64 = 1 << 20;

/// Whether work follows from other work that was accepted, so that no quota refuses it.
pub fn is_accepted(depth: u32) -> bool {
    (1..=MAX_ACCEPTED_DEPTH).contains(&depth)
}

/// Refuses new jobs that a namespace has no room for.
pub fn admit_jobs(tx: &Tx<'_>, namespace: &str, jobs: usize, bytes: usize) -> Result<()> {
    let max = tx.settings.max_jobs;
    if tx.cache.counters.get(namespace, &Counter::Jobs) + jobs as u64 > max {
        let message = format!("the namespace {namespace} has reached its quota of {max} unfinished jobs");
        return Err(Error::refused(Code::Quota, message));
    }
    admit_bytes(tx, namespace, bytes)
}

/// Refuses a new run that a namespace has no room for.
pub fn admit_run(tx: &Tx<'_>, namespace: &str, bytes: usize) -> Result<()> {
    let max = tx.settings.max_runs;
    if tx.cache.counters.get(namespace, &Counter::Runs) >= max {
        let message = format!("the namespace {namespace} has reached its quota of {max} unfinished runs");
        return Err(Error::refused(Code::Quota, message));
    }
    admit_bytes(tx, namespace, bytes)
}

/// Refuses new data that a namespace or the disk has no room for.
pub fn admit_bytes(tx: &Tx<'_>, namespace: &str, bytes: usize) -> Result<()> {
    if tx.disk_is_full {
        return Err(Error::refused(Code::DiskFull, "the durable store's disk is full, so it takes no new work"));
    }
    let max = tx.settings.max_bytes;
    if tx.cache.counters.get(namespace, &Counter::Bytes) + bytes as u64 > max {
        let message = format!("the namespace {namespace} has reached its quota of {} MiB in the store", max >> 20);
        return Err(Error::refused(Code::Quota, message));
    }
    Ok(())
}

/// Whether a namespace is so far past its quota of bytes that even its runs that have begun may store no more.
///
/// They may exceed it by a quarter, but not while the disk is down to the reserve that all namespaces need.
pub fn is_far_past_bytes(tx: &Tx<'_>, namespace: &str) -> bool {
    let max = tx.settings.max_bytes;
    let excess = if tx.disk_is_full { 0 } else { (max / 4).max(MIN_EXCESS_BYTES) };
    bytes(tx, namespace) > max.saturating_add(excess)
}

/// The size of all that a namespace has in the store.
pub fn bytes(tx: &Tx<'_>, namespace: &str) -> u64 {
    tx.cache.counters.get(namespace, &Counter::Bytes)
}

/// Notes that a namespace has more unfinished runs, or fewer. It costs no round trip.
pub fn count_runs(tx: &mut Tx<'_>, namespace: &str, change: i64) {
    tx.cache.counters.add(namespace, Counter::Runs, change);
}

/// Notes that more unfinished runs stay on a Release, or fewer. It costs no round trip.
pub fn count_held_runs(tx: &mut Tx<'_>, scope: &Scope, release: Option<&str>, change: i64) {
    if let Some(release) = release {
        let held = Counter::HeldRuns { track: scope.track.clone(), release: release.to_owned() };
        tx.cache.counters.add(&scope.namespace, held, change);
    }
}

/// Notes that a namespace has more bytes in the store, or fewer. It costs no round trip.
pub fn count_bytes(tx: &mut Tx<'_>, namespace: &str, change: i64) {
    tx.cache.counters.add(namespace, Counter::Bytes, change);
}

/// Notes that a scope has more jobs, runs, events or keyspaces, or fewer, and their size.
pub fn count_rows(tx: &mut Tx<'_>, scope: &Scope, rows: i64, bytes: i64) {
    count_bytes(tx, &scope.namespace, bytes);
    if scope.is_preview() {
        tx.cache.counters.add(&scope.namespace, Counter::Preview(scope.track.clone()), rows);
    }
}
