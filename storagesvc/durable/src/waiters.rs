//! The operations that wait for a job or a run to end. A commit that ends it wakes them, at any replica.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use meitner_store_protocol::{Code, Refusal, derived_id};
use tokio::sync::Notify;

/// Each holds a connection to storagesvc.
const MAX_WAITERS: usize = 2048;

/// What stands for a job or a run when its end is announced, as 32 hex digits.
///
/// An id is the right to read the result, and any user of a PostgreSQL database can listen to its notifications.
pub fn key_of(id: &str) -> String {
    derived_id(id, "end")
}

/// All waiters of one replica. Its clones share them.
#[derive(Clone, Default)]
pub struct Waiters(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    /// By key, and by a number that tells the waiters of one key apart.
    waiting: BTreeMap<(String, u64), Arc<Notify>>,
    last_number: u64,
}

/// One waiter, until it is dropped.
pub struct Waiter<'a> {
    waiters: &'a Waiters,
    entry: (String, u64),
    notify: Arc<Notify>,
}

impl Waiters {
    /// Adds a waiter for the job or the run with this id, unless there are too many.
    pub fn add(&self, id: &str) -> Result<Waiter<'_>, Refusal> {
        let (key, notify) = (key_of(id), Arc::new(Notify::new()));
        let mut table = self.lock();
        if table.waiting.len() >= MAX_WAITERS {
            return Err(Refusal::new(Code::Quota, format!("{MAX_WAITERS} clients already wait for jobs and runs")));
        }
        table.last_number += 1;
        let entry = (key, table.last_number);
        table.waiting.insert(entry.clone(), notify.clone());
        Ok(Waiter { waiters: self, entry, notify })
    }

    /// Wakes the waiters of one key.
    pub fn wake(&self, key: &str) {
        for (_, notify) in self.lock().waiting.range((key.to_owned(), 0)..=(key.to_owned(), u64::MAX)) {
            notify.notify_one();
        }
    }

    /// Wakes all, as an announcement may have been missed.
    #[cfg(feature = "postgres")]
    pub fn wake_all(&self) {
        for notify in self.lock().waiting.values() {
            notify.notify_one();
        }
    }

    fn lock(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Waiter<'_> {
    /// Returns once the work may have ended. A wake that came before this call counts.
    pub async fn woken(&self) {
        self.notify.notified().await;
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.waiters.lock().waiting.remove(&self.entry);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn an_end_wakes_all_its_waiters_and_no_other() {
        let waiters = Waiters::default();
        let all = ["a", "b", "a"].map(|id| waiters.add(id).unwrap());
        waiters.wake(&key_of("a"));
        assert_eq!(all.map(|waiter| waiter.woken().now_or_never().is_some()), [true, false, true]);
    }

    #[test]
    fn waiters_are_bounded_and_one_that_goes_makes_room() {
        let waiters = Waiters::default();
        let mut all = Vec::from_iter((0..MAX_WAITERS).map(|_| waiters.add("a").unwrap()));
        assert!(waiters.add("b").is_err());
        all.pop();
        assert!(waiters.add("b").is_ok());
    }
}
