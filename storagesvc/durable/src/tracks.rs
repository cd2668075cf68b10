//! What the reconciler asks: which Releases work still needs, and that a preview's data goes with it.

use std::collections::{BTreeMap, BTreeSet};

use meitner_store_protocol::tracks::{Hold, Unpin};
use meitner_store_protocol::{Code, Scope};

use crate::counters::Counter;
use crate::sql::{Error, Result, Tx};
use crate::{jobs, runs, state, topics};

pub fn holds(tx: &mut Tx<'_>) -> Result<Vec<Hold>> {
    let mut counts: BTreeMap<(Scope, String), (u64, u64)> = BTreeMap::new();
    for hold in runs::holds(tx)? {
        counts.entry((hold.scope, hold.release)).or_default().1 += hold.runs;
    }
    for (namespace, counter, count) in tx.cache.counters.iter() {
        if let Counter::Held { track, release } = counter {
            counts.entry((Scope::new(namespace, Some(track)), release.clone())).or_default().0 += count;
        }
    }
    Ok(counts.into_iter().map(|((scope, release), (jobs, runs))| Hold { scope, release, jobs, runs }).collect())
}

pub fn unpin(tx: &mut Tx<'_>, unpin: &Unpin) -> Result<u64> {
    Ok(jobs::unpin(tx, &unpin.scope, &unpin.release)? + runs::unpin(tx, &unpin.scope, &unpin.release)?)
}

pub fn previews(tx: &mut Tx<'_>) -> Result<Vec<Scope>> {
    let mut scopes: BTreeSet<Scope> = runs::previews(tx)?.into_iter().collect();
    for (namespace, counter, _) in tx.cache.counters.iter() {
        if let Counter::Preview(track) = counter {
            scopes.insert(Scope::new(namespace, Some(track)));
        }
    }
    Ok(scopes.into_iter().collect())
}

pub fn erase(tx: &mut Tx<'_>, scope: &Scope) -> Result<()> {
    if !scope.is_preview() {
        return Err(Error::refused(Code::BadRequest, "only a preview's data is erased as a whole"));
    }
    runs::erase(tx, scope)?;
    jobs::erase(tx, scope)?;
    topics::erase(tx, scope)?;
    state::erase(tx, scope)
}
