//! Shares the room for waiting requests among namespaces, so that one tenant's flood refuses only its own requests.

use std::collections::HashMap;

use parking_lot::Mutex;

/// How many full queues a namespace may have while no other has any.
const QUEUES_PER_NAMESPACE: usize = 10;

/// Counts the requests that wait for a slot.
pub(crate) struct WaitingRoom {
    /// How many may wait for one function.
    pub queue_depth: usize,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    total: usize,
    by_namespace: HashMap<String, usize>,
}

impl WaitingRoom {
    pub fn new(queue_depth: usize) -> Self {
        Self { queue_depth, counts: Mutex::default() }
    }

    /// Counts one more request, if its namespace has room. Call [`Self::leave`] when it stops waiting.
    ///
    /// A namespace may hold as many places as are still free, so there is always room left for a newcomer. A tenth of
    /// a queue is its own in any case.
    pub fn enter(&self, namespace: &str) -> bool {
        let capacity = self.queue_depth.saturating_mul(2 * QUEUES_PER_NAMESPACE);
        let guaranteed = self.queue_depth.div_ceil(10);
        let mut counts = self.counts.lock();
        let held = counts.by_namespace.get(namespace).copied().unwrap_or(0);
        let free = capacity.saturating_sub(counts.total);
        if held >= free.max(guaranteed) {
            return false;
        }
        counts.total += 1;
        counts.by_namespace.insert(namespace.to_owned(), held + 1);
        true
    }

    pub fn leave(&self, namespace: &str) {
        let mut counts = self.counts.lock();
        counts.total -= 1;
        match counts.by_namespace.get_mut(namespace) {
            Some(held) if *held > 1 => *held -= 1,
            _ => _ = counts.by_namespace.remove(namespace),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flood(room: &WaitingRoom, namespace: &str) -> usize {
        (0..).take_while(|_| room.enter(namespace)).count()
    }

    #[test]
    fn a_namespace_that_is_alone_may_fill_ten_queues() {
        let room = WaitingRoom::new(1000);
        assert_eq!(flood(&room, "noisy"), 10_000);
        room.leave("noisy");
        assert_eq!(flood(&room, "noisy"), 1);
    }

    #[test]
    fn no_number_of_floods_shuts_a_newcomer_out() {
        let room = WaitingRoom::new(1000);
        let admitted: Vec<_> = (0..50).map(|number| flood(&room, &format!("tenant-{number}"))).collect();
        assert_eq!(admitted[..3], [10_000, 5000, 2500]);
        assert_eq!(admitted[49], 100);
    }
}
