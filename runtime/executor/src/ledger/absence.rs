//! Routers that have lost their link, and those that have just come back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use meitner_wire::link::ReleaseId;

/// A router dials ten times a second, so one that is not back after this long is out of reach.
const RETURN_TIMEOUT: Duration = Duration::from_secs(5);
/// A router reports on its rollouts each second, so it has told of any within this long of its return.
const FIRST_REPORT_TIME: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Absences {
    /// Since when each router has had no link, until it is given up.
    away: BTreeMap<String, Instant>,
    /// Those that have said `Hello`, and not yet what they serve.
    greeting: BTreeSet<String>,
    /// Those that have not had every live Release in their table since they came back.
    unconfirmed: BTreeSet<String>,
    /// When each router that has a link said `Hello`, until [`Self::take_recent_return`] asks.
    returned: BTreeMap<String, Instant>,
}

impl Absences {
    pub fn left(&mut self, router: &str, now: Instant) {
        self.away.insert(router.to_owned(), now);
        self.greeting.remove(router);
        self.unconfirmed.remove(router);
        self.returned.remove(router);
    }

    /// Whether a router has only just come back. That is said once for each return.
    pub fn take_recent_return(&mut self, router: &str, now: Instant) -> bool {
        self.returned.remove(router).is_some_and(|since| now - since <= FIRST_REPORT_TIME)
    }

    pub fn greeted(&mut self, router: &str, now: Instant) {
        self.returned.insert(router.to_owned(), now);
        self.away.remove(router);
        self.unconfirmed.remove(router);
        self.greeting.insert(router.to_owned());
    }

    pub fn told_table(&mut self, router: &str) {
        self.unconfirmed.extend(self.greeting.take(router));
    }

    /// The routers that have now been away for too long. Each is given once.
    pub fn take_lost(&mut self, now: Instant) -> Vec<String> {
        self.away.extract_if(.., |_, since| now - *since > RETURN_TIMEOUT).map(|(router, _)| router).collect()
    }

    /// The routers that have come back without a Release that users were told is served. Each is given once.
    ///
    /// `live` has each live Release, and whether that was so.
    pub fn take_behind<'a>(
        &mut self,
        tables: &BTreeMap<String, Vec<ReleaseId>>,
        live: impl Iterator<Item = (&'a ReleaseId, bool)> + Clone,
    ) -> Vec<String> {
        let mut behind = Vec::new();
        self.unconfirmed.retain(|router| {
            let Some(table) = tables.get(router) else { return false };
            let missing = Vec::from_iter(live.clone().filter(|(release, _)| !table.contains(release)));
            if missing.iter().any(|(_, is_served)| *is_served) {
                behind.push(router.clone());
                return false;
            }
            !missing.is_empty()
        });
        behind
    }
}
