//! Has ever more idle instances give way, for as long as room is wanted in a namespace.

use std::collections::HashMap;
use std::time::Instant;

use meitner_cluster::room::INTERVAL;

use super::Ledger;
use crate::group::give_way;

/// When room was last made in each namespace, and how many times in a row before that.
pub(super) type Rounds = HashMap<String, (Instant, usize)>;

impl Ledger {
    /// The first round stops no instance that is still wanted, as the pools' waiting pods go first.
    pub(super) fn make_room(&mut self, namespace: &str, now: Instant) {
        self.room_rounds.retain(|_, (at, _)| now - *at < 3 * INTERVAL);
        let round = match self.room_rounds.get(namespace) {
            // Several pods ask, and what the last round has stopped may not be gone yet.
            Some((at, _)) if now - *at < INTERVAL * 3 / 4 => return,
            Some((_, earlier)) => earlier + 1,
            None => 0,
        };
        self.room_rounds.insert(namespace.to_owned(), (now, round));
        let groups = Vec::from_iter(self.groups.values_mut().filter(|group| group.target.namespace == namespace));
        self.touched.extend(groups.iter().filter(|group| !group.is_empty()).map(|group| group.target.clone()));
        give_way(groups, round, now);
    }
}
