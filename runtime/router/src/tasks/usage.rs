//! How much each namespace's jobs hold of something that a router has only so much of.

use std::collections::HashMap;

use tokio::sync::watch;

/// An amount for each namespace. Its clones share the amounts.
#[derive(Clone)]
pub(super) struct Usage(watch::Sender<HashMap<String, usize>>);

/// An amount that is counted until this is dropped.
pub(super) struct Counted {
    usage: Usage,
    namespace: String,
    amount: usize,
}

impl Usage {
    pub fn new() -> Self {
        Self(watch::Sender::new(HashMap::new()))
    }

    pub fn of(&self, namespace: &str) -> usize {
        self.0.borrow().get(namespace).copied().unwrap_or(0)
    }

    pub fn total(&self) -> usize {
        self.0.borrow().values().sum()
    }

    /// Waits until the total is less than `limit`.
    pub async fn wait_below(&self, limit: usize) {
        let mut changes = self.0.subscribe();
        drop(changes.wait_for(|held| held.values().sum::<usize>() < limit).await);
    }

    pub fn count(&self, namespace: &str, amount: usize) -> Counted {
        self.0.send_modify(|held| *held.entry(namespace.to_owned()).or_default() += amount);
        Counted { usage: self.clone(), namespace: namespace.to_owned(), amount }
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.usage.0.send_modify(|held| {
            let left = held.remove(&self.namespace).unwrap_or(0).saturating_sub(self.amount);
            if left > 0 {
                held.insert(self.namespace.clone(), left);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_that_holds_nothing_is_forgotten() {
        let usage = Usage::new();
        let counted = [usage.count("shop", 2), usage.count("shop", 3), usage.count("blog", 0)];
        assert_eq!((usage.of("shop"), usage.total()), (5, 5));
        drop(counted);
        assert!(usage.0.borrow().is_empty());
    }
}
