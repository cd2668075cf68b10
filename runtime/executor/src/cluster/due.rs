//! Which statuses may be out of date. No I/O.

use std::collections::{BTreeSet, HashMap};
use std::mem::take;
use std::sync::{Arc, Weak};
use std::time::Duration;

use meitner_catalog::{Catalog, Key};
use meitner_crds::Function;
use tokio::time::Instant;

use crate::InstanceSnapshot;

/// How often routes are looked at in any case, as nothing here hears of a change of their API keys.
const ROUTES_INTERVAL: Duration = Duration::from_secs(5);

/// The statuses that a pass must work out.
#[derive(Debug, Default, PartialEq)]
pub struct Due {
    pub functions: BTreeSet<Key>,
    /// Whether those of HTTPTriggers are among them. One route can shadow any other, so it is all or none.
    pub routes: bool,
}

/// What the last pass has seen, and what has happened since.
#[derive(Default)]
pub struct Backlog {
    /// The objects that have been written to, or that still need a write.
    pub noted: Due,
    catalog: Weak<Catalog>,
    /// The revision of each function of that catalog, by its address. The `Weak` keeps that from being used again.
    revisions: HashMap<usize, (Weak<Function>, String)>,
    snapshot_version: u64,
    routes_seen_at: Option<Instant>,
}

impl Backlog {
    /// What is due in a pass that begins now.
    pub fn take(&mut self, catalog: &Arc<Catalog>, snapshot: &InstanceSnapshot, now: Instant) -> Due {
        let mut due = take(&mut self.noted);
        let changed = snapshot.functions.iter().filter(|(_, function)| function.version > self.snapshot_version);
        due.functions.extend(changed.map(|(target, _)| (target.namespace.clone(), target.name.clone())));
        due.routes |= self.routes_seen_at.is_none_or(|at| now - at >= ROUTES_INTERVAL);
        if self.catalog.as_ptr() != Arc::as_ptr(catalog) {
            self.add_changed_functions(catalog, &mut due.functions);
            due.routes = true;
        }
        self.catalog = Arc::downgrade(catalog);
        self.snapshot_version = snapshot.version;
        if due.routes {
            self.routes_seen_at = Some(now);
        }
        due
    }

    /// Adds the functions that differ from the last catalog's, and all tools, as one can take another's name.
    fn add_changed_functions(&mut self, catalog: &Catalog, due: &mut BTreeSet<Key>) {
        let known = take(&mut self.revisions);
        for (key, served) in &catalog.functions {
            let (address, revision) = (Arc::as_ptr(&served.function).addr(), &served.target.revision);
            let is_same = known.get(&address).is_some_and(|(_, earlier)| earlier == revision);
            if !is_same || served.function.spec.is_tool() {
                due.insert(key.clone());
            }
            self.revisions.insert(address, (Arc::downgrade(&served.function), revision.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{Bench, functions, release, target};

    #[test]
    fn a_cold_start_makes_one_status_due_and_a_new_catalog_those_that_differ() {
        let live = release("shop-1", functions(&[("a", "one"), ("b", "two"), ("c", "three")]));
        let new_catalog = || Arc::new(Catalog::of_releases(vec![live.clone()], Vec::new()));
        let (catalog, now) = (new_catalog(), Instant::now());
        let mut bench = Bench::new();
        let mut backlog = Backlog::default();
        assert_eq!(backlog.take(&catalog, bench.serve(&[&live], &[]).snapshot(), now).functions.len(), 3);
        assert_eq!(backlog.take(&catalog, bench.snapshot(), now), Due::default());

        bench.hello("router", &[]).demand("router", &target(&live), 1).finish_starts();
        let one = Due { functions: [("n".into(), "a".into())].into(), routes: false };
        assert_eq!(backlog.take(&catalog, bench.snapshot(), now), one);
        assert!(backlog.take(&catalog, bench.snapshot(), now + ROUTES_INTERVAL).routes);
        assert_eq!(backlog.take(&new_catalog(), bench.snapshot(), now), Due { routes: true, ..Due::default() });

        let next = Arc::new(Catalog::of_releases(vec![release("shop-2", functions(&[("a", "new")]))], Vec::new()));
        assert_eq!(backlog.take(&next, bench.snapshot(), now), Due { routes: true, ..one });
    }
}
