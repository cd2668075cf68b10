//! Counts the bytes of the jobs that a router has, so that large ones cannot use up its memory.

use super::usage::{Counted, Usage};

/// With this much, a router leases no more. The store bounds the one reply that may go beyond it.
const MAX_BYTES: usize = 96 << 20;
/// A namespace with this much gets no further job begun, so that its long calls leave room for others.
const NAMESPACE_BYTES: usize = 32 << 20;

/// The bytes of requests, and of answers that the store has not taken yet, by namespace.
pub(super) struct JobMemory(Usage);

impl JobMemory {
    pub fn new() -> Self {
        Self(Usage::new())
    }

    /// Waits until the router may lease more.
    pub async fn wait_for_room(&self) {
        self.0.wait_below(MAX_BYTES).await;
    }

    /// Counts a job's request, unless its namespace has used its share.
    pub fn admit(&self, namespace: &str, bytes: usize) -> Option<Counted> {
        if self.0.of(namespace) < NAMESPACE_BYTES { Some(self.count(namespace, bytes)) } else { None }
    }

    /// Counts bytes that cannot be refused.
    pub fn count(&self, namespace: &str, bytes: usize) -> Counted {
        self.0.count(namespace, bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_namespace_that_has_used_its_share_leaves_room_for_others() {
        let memory = JobMemory::new();
        let mut steps = Vec::from_iter((0..256).filter_map(|_| memory.admit("shop", 8 << 20)));
        assert_eq!(steps.len(), 4);
        assert!(memory.wait_for_room().now_or_never().is_some());
        assert!(memory.admit("blog", 8 << 20).is_some());
        steps.pop();
        assert!(memory.admit("shop", 8 << 20).is_some());
    }

    #[test]
    fn a_full_router_waits_until_bytes_are_freed() {
        let memory = JobMemory::new();
        let answers = memory.count("shop", MAX_BYTES);
        let mut room = pin!(memory.wait_for_room());
        assert!(room.as_mut().now_or_never().is_none());
        drop(answers);
        assert!(room.now_or_never().is_some());
    }
}
