//! Starts a worker for each track, and the other tasks of each Repository, and ends them when those are deleted.

use std::collections::HashMap;
use std::convert::identity;
use std::sync::Arc;

use futures::future::LocalBoxFuture;
use kube::{Client, ResourceExt};
use meitner_cluster::{Cache, Events, Key, Scope, Term, Watch, key_of};
use meitner_crds::Repository;
use meitner_crds::track::Track;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio_util::task::AbortOnDropHandle;

use crate::context::{Caches, Context, Settings};
use crate::forge_sync::ForgeSync;
use crate::metrics::Metrics;
use crate::notifier::{self, Notifier};
use crate::signals::{FetchSignal, Wakers};
use crate::store::{HoldsCache, PreviewData};
use crate::tracks::Tracks;
use crate::worker::Worker;
use crate::{COMPONENT, store};

/// One replica of the reconciler. Before it leads, it has only what it needs to take webhooks.
pub struct Reconciler {
    pub(crate) client: Client,
    scope: Scope,
    metrics: Metrics,
    repositories: Cache<Repository>,
    wakers: Wakers,
    /// The signal of each Repository. Empty in a standby.
    signals: Mutex<HashMap<Key, Arc<FetchSignal>>>,
}

/// Names one of the leader's tasks. A task lives for as long as its name is wanted.
#[derive(Eq, Hash, PartialEq)]
enum TaskId {
    Worker {
        track_uid: String,
    },
    /// It reads the spec once, so a new generation gets a new one.
    ForgeSync {
        repository_uid: String,
        generation: Option<i64>,
    },
    Notifier {
        repository_uid: String,
        receiver: String,
    },
}

type Tasks = HashMap<TaskId, AbortOnDropHandle<()>>;

impl Reconciler {
    /// Returns once the Repositories have been listed.
    pub async fn start(client: Client, scope: Scope, registry: &mut Registry) -> Arc<Self> {
        let wakers = Wakers::default();
        let watch = Watch::all(&client).within(&scope).reporting_as(COMPONENT);
        let repositories = Cache::start(watch, identity, wakers.track_observer()).await;
        let metrics = Metrics::new(registry, repositories.clone());
        Arc::new(Self { client, scope, metrics, repositories, wakers, signals: Mutex::default() })
    }

    /// The Repositories that it serves.
    pub fn repositories(&self) -> Cache<Repository> {
        self.repositories.clone()
    }

    /// Has a Repository fetched now, and not at its next interval. It does nothing in a standby.
    pub fn fetch_now(&self, repository: &Key) {
        if let Some(signal) = self.signal(repository) {
            signal.send();
        }
    }

    pub(crate) fn signal(&self, repository: &Key) -> Option<Arc<FetchSignal>> {
        self.signals.lock().get(repository).cloned()
    }

    /// Does the leader's work, until dropped.
    pub fn lead(&self, term: Term, settings: Settings) -> LocalBoxFuture<'_, ()> {
        Box::pin(async move {
            let context = Arc::new(Context {
                client: self.client.clone(),
                term,
                events: Events::new(self.client.clone(), COMPONENT),
                metrics: self.metrics.clone(),
                settings,
                wakers: self.wakers.clone(),
                repositories: self.repositories.clone(),
                caches: Caches::start(&self.client, &self.scope, &self.wakers).await,
                tracks: Tracks::default(),
                holds: HoldsCache::default(),
                preview_data: PreviewData::default(),
                switching: tokio::sync::Mutex::default(),
                pruning_secrets: tokio::sync::RwLock::default(),
            });
            let _following = context.settings.store.clone().map(|client| spawn(store::follow(context.clone(), client)));
            let mut changes = self.wakers.tracks.subscribe();
            let mut tasks = Tasks::new();
            loop {
                tasks = self.update_tasks(&context, tasks);
                changes.changed().await.expect("the sender is a field of this reconciler");
            }
        })
    }

    /// Keeps those of `running` that are still wanted, starts the missing ones, and ends the rest.
    fn update_tasks(&self, context: &Arc<Context>, mut running: Tasks) -> Tasks {
        let mut wanted = Tasks::new();
        let mut signals = self.signals.lock();
        let mut old_signals = std::mem::take(&mut *signals);
        for repository in self.repositories.all() {
            if repository.metadata.deletion_timestamp.is_some() {
                continue;
            }
            let key = key_of(&*repository);
            let signal = old_signals.remove(&key).unwrap_or_default();
            signals.insert(key, signal.clone());

            let mut tracks = vec![(Track::Production(repository.clone()), signal.clone())];
            for preview in context.previews_of(&repository) {
                tracks.push((Track::Preview(repository.clone(), preview), Arc::default()));
            }
            for (track, signal) in tracks {
                if track.preview().is_some() && context.settings.store.is_some() {
                    context.preview_data.note(&track);
                }
                let id = TaskId::Worker { track_uid: track.uid().to_owned() };
                let task = running.remove(&id);
                wanted.insert(id, task.unwrap_or_else(|| spawn(Worker::new(context.clone(), track, signal).run())));
            }

            let repository_uid = repository.uid().unwrap_or_default();
            for name in notifier::receivers(&repository) {
                let id = TaskId::Notifier { repository_uid: repository_uid.clone(), receiver: name.clone() };
                let start = || spawn(Notifier::new(context.clone(), repository.clone(), name).run());
                let task = running.remove(&id).unwrap_or_else(start);
                wanted.insert(id, task);
            }

            let id = TaskId::ForgeSync { repository_uid, generation: repository.metadata.generation };
            let task = running.remove(&id);
            wanted.insert(id, task.unwrap_or_else(|| spawn(ForgeSync::new(context.clone(), repository, signal).run())));
        }
        for id in running.into_keys() {
            if let TaskId::Worker { track_uid } = id {
                context.tracks.forget(&track_uid);
                context.settings.source.forget(&track_uid);
            }
        }
        wanted
    }
}

fn spawn(task: impl Future<Output = ()> + Send + 'static) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(task))
}
