//! What the reconciler asks: which Releases work still needs, and that a preview's data goes with it.

use std::collections::BTreeMap;

use meitner_store_protocol::tracks::{Hold, Unpin};
use meitner_store_protocol::{Code, Scope};

use crate::counters::Counter;
use crate::sql::{Error, Result, Tx};
use crate::{jobs, runs, state, topics};

/// The reconciler may ask each second, so this reads only counters.
pub fn holds(tx: &Tx<'_>) -> Vec<Hold> {
    let mut counts: BTreeMap<(Scope, String), (u64, u64)> = BTreeMap::new();
    for (namespace, counter, count) in tx.cache.counters.iter() {
        match counter {
            Counter::Held { track, release } => {
                counts.entry((Scope::new(namespace, Some(track)), release.clone())).or_default().0 += count;
            }
            Counter::HeldRuns { track, release } => {
                counts.entry((Scope::new(namespace, Some(track)), release.clone())).or_default().1 += count;
            }
            _ => {}
        }
    }
    counts.into_iter().map(|((scope, release), (jobs, runs))| Hold { scope, release, jobs, runs }).collect()
}

pub fn unpin(tx: &mut Tx<'_>, unpin: &Unpin) -> Result<u64> {
    Ok(jobs::unpin(tx, &unpin.scope, &unpin.release)? + runs::unpin(tx, &unpin.scope, &unpin.release)?)
}

pub fn previews(tx: &Tx<'_>) -> Vec<Scope> {
    let mut scopes = Vec::new();
    for (namespace, counter, _) in tx.cache.counters.iter() {
        if let Counter::Preview(track) = counter {
            scopes.push(Scope::new(namespace, Some(track)));
        }
    }
    scopes
}

/// Deletes some of a preview's rows, and tells whether there may be more.
pub fn erase(tx: &mut Tx<'_>, scope: &Scope) -> Result<bool> {
    if !scope.is_preview() {
        return Err(Error::refused(Code::BadRequest, "only a preview's data is erased as a whole"));
    }
    // Runs and jobs go first, as they can make further rows.
    Ok(runs::erase(tx, scope)? || jobs::erase(tx, scope)? || topics::erase(tx, scope)? || state::erase(tx, scope)?)
}
