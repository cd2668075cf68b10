//! The reconciler: takes each Repository's commit to a live Release, and keeps the plain objects equal to it.
//!
//! ```text
//! poller ─► worker ─► plan (no I/O): rollback, rollout, objects, status, retention
//!   ▲         │ ▲
//! hooks       ▼ └─ caches
//!           jobs: read a commit, supply Packages
//! ```
//!
//! Each Repository and each Preview has a poller and a worker of its own, so one that is slow or broken delays no
//! other. Each Repository also has an envoy, which talks to its forge and makes its Previews.

mod context;
#[path = "../../forge/src/lib.rs"]
mod forge;
mod forge_sync;
mod hooks;
mod jobs;
mod metrics;
#[path = "../../plan/src/observed.rs"]
mod observed;
#[path = "../../plan/src/world.rs"]
mod plan;
mod poller;
mod reading;
mod worker;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use futures::future::LocalBoxFuture;
use kube::{Client, ResourceExt};
use meitner_cluster::{Cache, Key, Scope, Term, Watch, key_of};
use meitner_crds::Repository;
use prometheus_client::registry::Registry;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

use crate::context::Context;
use crate::forge_sync::ForgeSync;
use crate::metrics::Metrics;
pub use crate::plan::options;
use crate::poller::FetchSignal;
use crate::worker::Worker;

/// The source of its Events.
const COMPONENT: &str = "meitner-reconciler";

pub struct Settings {
    pub storage: meitner_storage_client::Client,
    /// Where fetched commits are kept. It may be emptied at any time.
    pub git_cache: PathBuf,
}

/// What a standby has too: enough to take webhooks.
pub struct Reconciler {
    client: Client,
    scope: Scope,
    metrics: Metrics,
    repositories: Cache<Repository>,
    changed: watch::Sender<()>,
    wakers: Wakers,
    /// Empty in a standby.
    signals: Mutex<HashMap<Key, Arc<FetchSignal>>>,
}

/// Wakes the workers of a namespace.
#[derive(Clone, Default)]
struct Wakers(Arc<Mutex<HashMap<String, Vec<Weak<Notify>>>>>);

impl Wakers {
    fn add(&self, namespace: &str) -> Arc<Notify> {
        let (wake, mut all) = (Arc::default(), lock(&self.0));
        all.retain(|_, wakers| {
            wakers.retain(|waker| waker.strong_count() > 0);
            !wakers.is_empty()
        });
        all.entry(namespace.to_owned()).or_default().push(Arc::downgrade(&wake));
        wake
    }

    /// For the kinds that have workers.
    fn and_leader<T>(&self, changed: &watch::Sender<()>) -> impl Fn(&Key, Option<&T>, Option<&T>) + use<T> {
        let (changed, wake) = (changed.clone(), self.observer());
        move |key, old, new| {
            changed.send_replace(());
            wake(key, old, new);
        }
    }

    fn observer<T>(&self) -> impl Fn(&Key, Option<&T>, Option<&T>) + use<T> {
        let this = self.clone();
        move |(namespace, _), _, _| {
            lock(&this.0).get(namespace).into_iter().flatten().filter_map(Weak::upgrade).for_each(|it| it.notify_one())
        }
    }
}

impl Reconciler {
    pub async fn start(client: Client, scope: Scope, registry: &mut Registry) -> Arc<Self> {
        let (changed, wakers) = (watch::Sender::new(()), Wakers::default());
        let repositories = Cache::start(
            Watch::all(&client).within(&scope).reporting_as(COMPONENT),
            std::convert::identity,
            wakers.and_leader(&changed),
        )
        .await;
        let metrics = Metrics::new(registry, repositories.clone());
        Arc::new(Self { client, scope, metrics, repositories, changed, wakers, signals: Mutex::default() })
    }

    pub fn repositories(&self) -> Cache<Repository> {
        self.repositories.clone()
    }

    /// Does the leader's work, until dropped.
    pub fn lead(&self, term: Term, settings: Settings) -> LocalBoxFuture<'_, ()> {
        Box::pin(self.keep_workers(term, settings))
    }

    async fn keep_workers(&self, term: Term, settings: Settings) {
        let context = Arc::new(Context::start(self, term, settings).await);
        let mut changes = self.changed.subscribe();
        // By UID; an envoy also by the generation that it serves.
        let mut tasks: HashMap<(String, Option<i64>), AbortOnDropHandle<()>> = HashMap::new();
        loop {
            let mut present = self.repositories.all();
            present.retain(|repository| repository.metadata.deletion_timestamp.is_none());
            lock(&self.signals).retain(|key, _| present.iter().any(|repository| key_of(&**repository) == *key));
            let mut ended = std::mem::take(&mut tasks);
            for repository in present {
                let (key, uid) = (key_of(&*repository), repository.uid().unwrap_or_default());
                let signal = lock(&self.signals).entry(key.clone()).or_default().clone();
                let mut keep = |id, start: &dyn Fn(Arc<Notify>) -> JoinHandle<()>| {
                    let task =
                        ended.remove(&id).unwrap_or_else(|| AbortOnDropHandle::new(start(self.wakers.add(&key.0))));
                    tasks.insert(id, task);
                };
                let work = |preview, signal, wake| {
                    tokio::spawn(Worker::new(context.clone(), repository.clone(), preview, wake, signal).run())
                };
                keep((uid.clone(), None), &|wake| work(None, signal.clone(), wake));
                keep((uid, repository.metadata.generation), &|wake| {
                    tokio::spawn(ForgeSync::run(context.clone(), repository.clone(), wake, signal.clone()))
                });
                for preview in context.previews_of(&repository) {
                    keep((preview.uid().unwrap_or_default(), None), &|wake| {
                        work(Some(preview.clone()), Arc::default(), wake)
                    });
                }
            }
            ended.into_keys().filter(|(_, generation)| generation.is_none()).for_each(|(uid, _)| context.forget(&uid));
            changes.changed().await.ok();
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
