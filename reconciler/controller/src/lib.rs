//! The reconciler: takes each Repository's commit to a live Release, and keeps the plain objects equal to it.
//!
//! ```text
//! poller ─► worker ─► plan (no I/O): rollback, rollout, objects, status, retention
//!   ▲         │ ▲
//! hooks       ▼ └─ caches
//!           jobs: read a commit, supply Packages
//! ```
//!
//! Each Repository has a poller and a worker of its own, so one that is slow or broken delays no other.

mod hooks;
mod jobs;
mod plain;
mod plan;
mod poller;
mod site;
mod worker;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kube::{Api, Client, ResourceExt};
use meitner_cluster::{Cache, Key, Term, key_of};
use meitner_crds::Repository;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

pub use crate::plan::options;
use crate::poller::Poke;
use crate::site::Site;
use crate::worker::Worker;

pub struct Settings {
    pub storage: meitner_storage_client::Client,
    /// Where fetched commits are kept. It may be emptied at any time.
    pub git_cache: PathBuf,
}

/// What a standby has too: enough to take webhooks.
pub struct Reconciler {
    client: Client,
    repositories: Cache<Repository>,
    changed: watch::Sender<()>,
    wakers: Wakers,
    /// Empty in a standby.
    pokes: Mutex<HashMap<Key, Arc<Poke>>>,
}

/// Wakes the workers of a namespace.
#[derive(Clone, Default)]
struct Wakers(Arc<Mutex<HashMap<Key, Arc<Notify>>>>);

impl Wakers {
    fn observer<T>(&self) -> impl Fn(&Key, Option<&T>, Option<&T>) + use<T> {
        let this = self.clone();
        move |(namespace, _), _, _| {
            lock(&this.0).iter().filter(|(key, _)| key.0 == *namespace).for_each(|(_, it)| it.notify_one())
        }
    }
}

impl Reconciler {
    pub async fn start(client: Client) -> Arc<Self> {
        let (changed, wakers) = (watch::Sender::new(()), Wakers::default());
        let (tell, wake) = (changed.clone(), wakers.observer::<Repository>());
        let observer = move |key: &Key, old: Option<&Repository>, new: Option<&Repository>| {
            tell.send_replace(());
            wake(key, old, new);
        };
        let repositories = Cache::start(Api::all(client.clone()), "", std::convert::identity, observer).await;
        Arc::new(Self { client, repositories, changed, wakers, pokes: Mutex::default() })
    }

    /// Does the leader's work, until dropped.
    pub async fn lead(&self, term: Term, settings: Settings) {
        let site = Arc::new(Site::start(self, term, settings).await);
        let mut changes = self.changed.subscribe();
        let mut workers = HashMap::new();
        loop {
            let mut present = self.repositories.all();
            present.retain(|repository| repository.metadata.deletion_timestamp.is_none());
            for (uid, (key, _)) in
                workers.extract_if(|uid: &String, _| present.iter().all(|it| it.metadata.uid.as_ref() != Some(uid)))
            {
                lock(&self.pokes).remove(&key);
                lock(&self.wakers.0).remove(&key);
                site.forget(&uid);
            }
            for repository in present {
                workers.entry(repository.uid().unwrap_or_default()).or_insert_with(|| {
                    let (key, wake, poke) = (key_of(&*repository), Arc::<Notify>::default(), Arc::<Poke>::default());
                    lock(&self.pokes).insert(key.clone(), poke.clone());
                    lock(&self.wakers.0).insert(key.clone(), wake.clone());
                    (key, AbortOnDropHandle::new(tokio::spawn(Worker::new(site.clone(), repository, wake, poke).run())))
                });
            }
            changes.changed().await.ok();
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
