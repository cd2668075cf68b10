//! How the reconciler's tasks are told that there is something to do.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use meitner_cluster::Key;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

/// Asks a Repository's tasks to look at Git now, and not at their next interval.
#[derive(Default)]
pub(crate) struct FetchSignal {
    /// Wakes production's poller.
    pub fetch: Notify,
    /// Wakes the task that lists pull requests or branches.
    pub listing: Notify,
    by_webhook: AtomicBool,
}

impl FetchSignal {
    /// Asks for a fetch and a listing.
    pub fn send(&self) {
        self.fetch.notify_one();
        self.listing.notify_one();
    }

    /// The same, and has the status say that a webhook brought the commit.
    pub fn send_for_webhook(&self) {
        self.by_webhook.store(true, Ordering::Relaxed);
        self.send();
    }

    /// Whether a webhook has come since this was last asked.
    pub fn take_webhook(&self) -> bool {
        self.by_webhook.swap(false, Ordering::Relaxed)
    }
}

/// Wakes the tasks of a namespace when something in it changes.
#[derive(Clone, Default)]
pub(crate) struct Wakers {
    by_namespace: Arc<Mutex<HashMap<String, Vec<Weak<Notify>>>>>,
    /// Changes with any Repository or Preview, as tasks may then have to start or end.
    pub tracks: watch::Sender<()>,
}

impl Wakers {
    /// A new task's waker. It is forgotten once the task drops it.
    pub fn add(&self, namespace: &str) -> Arc<Notify> {
        let mut all = self.by_namespace.lock();
        all.retain(|_, wakers| {
            wakers.retain(|waker| waker.strong_count() > 0);
            !wakers.is_empty()
        });
        let waker = Arc::default();
        all.entry(namespace.to_owned()).or_default().push(Arc::downgrade(&waker));
        waker
    }

    pub fn wake(&self, namespace: &str) {
        for waker in self.by_namespace.lock().get(namespace).into_iter().flatten().filter_map(Weak::upgrade) {
            waker.notify_one();
        }
    }

    /// The observer for a cache of objects that workers read.
    pub fn observer<T>(&self) -> impl Fn(&Key, Option<&T>, Option<&T>) + use<T> {
        let this = self.clone();
        move |(namespace, _), _, _| this.wake(namespace)
    }

    /// The observer for the caches of Repositories and Previews, which have workers.
    pub fn track_observer<T>(&self) -> impl Fn(&Key, Option<&T>, Option<&T>) + use<T> {
        let this = self.clone();
        move |(namespace, _), _, _| {
            this.tracks.send_replace(());
            this.wake(namespace);
        }
    }
}
