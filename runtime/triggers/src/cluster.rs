//! The leader's loop: follows the catalog and the plain triggers, and writes their status.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::NamespaceResourceScope;
use kube::core::object::HasStatus;
use kube::{Client, Resource};
use meitner_catalog::{Catalog, Key};
use meitner_cluster::{Cache, Events, Replicas, Scope, Term, Watch, put_status};
use meitner_crds::{FunctionReference, KubernetesWatchTrigger, MessageQueueTrigger, RunStatus, TimeTrigger, condition};
use meitner_wire::auth::Keyring;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::canary::Canaries;
use crate::context::TriggerContext;
use crate::queue::{Consumer, Queues};
use crate::record::{Missing, is_due};
use crate::task::{Trigger, TriggerTask};
use crate::timer;
use crate::trigger_set::TriggerSet;
use crate::workflows::WorkflowController;

/// The source of its Events.
pub(crate) const COMPONENT: &str = "meitner-triggers";
const STATUS_INTERVAL: Duration = Duration::from_millis(500);
const PARALLEL_WRITES: usize = 4;
/// How long a leader that is told to stop waits for the messages that it has received.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(15);

/// The replica that runs all triggers and canaries, for one term.
pub struct Leader {
    /// Reads plain triggers and Secrets, and writes status.
    pub client: Client,
    /// Says whether this replica may still fire timers and write.
    pub term: Term,
    /// The namespaces that are served.
    pub scope: Scope,
    /// Signs the requests for the routers' counts.
    pub keyring: Keyring,
    /// What the triggers share.
    pub context: TriggerContext,
    /// What is served.
    pub catalog: watch::Receiver<Arc<Catalog>>,
    /// Ends the term.
    pub shutdown: CancellationToken,
}

/// A kind of trigger whose objects can be watched, and have a status.
trait Stored:
    Trigger + Resource<Scope = NamespaceResourceScope> + HasStatus<Status = RunStatus> + Debug + DeserializeOwned
{
}

impl<K> Stored for K where
    K: Trigger + Resource<Scope = NamespaceResourceScope> + HasStatus<Status = RunStatus> + Debug + DeserializeOwned
{
}

/// The objects of one kind in the API server: plain triggers, and the copies of those from Git.
struct Watched<K> {
    objects: Cache<K>,
    /// Notified of any change but one of status.
    edited: Arc<Notify>,
}

/// A status that is to be written.
struct StatusUpdate<'a, K> {
    key: &'a Key,
    object: Arc<K>,
    old: RunStatus,
    new: RunStatus,
}

impl<K: Stored> Watched<K> {
    async fn start(client: &Client, scope: &Scope) -> Self {
        let edited = Arc::new(Notify::new());
        let version =
            |object: &K| (object.meta().generation, object.meta().annotations.clone(), object.meta().uid.clone());
        let notify = edited.clone();
        let observer = move |_: &_, old: Option<&K>, new: Option<&K>| {
            if old.map(version) != new.map(version) {
                notify.notify_one();
            }
        };
        let watch = Watch::all(client).within(scope).reporting_as(COMPONENT);
        Self { objects: Cache::start(watch, std::convert::identity, observer).await, edited }
    }
}

impl Leader {
    /// Runs the triggers. Returns after `shutdown`, when they have stopped and their last runs are on record.
    pub async fn run(&self, queues: Queues) {
        let Self { client, scope, .. } = self;
        let start = async {
            tokio::join!(Watched::start(client, scope), Watched::start(client, scope), Watched::start(client, scope))
        };
        let Some((timers, topics, watches)) = self.shutdown.run_until_cancelled(start).await else { return };
        tokio::join!(
            self.run_kind(self.timers(timers.objects.clone()), timers),
            self.run_kind(self.consumers(Arc::new(queues)), topics),
            self.run_kind(self.watches(), watches),
            self.shutdown.run_until_cancelled(self.step_canaries()),
            self.shutdown.run_until_cancelled(self.workflows().run()),
        );
    }

    /// Runs the timers alone, and writes their status, as `meitner dev` does. Returns after `shutdown`.
    pub async fn run_timers(&self) {
        let timers = Watched::<TimeTrigger>::start(&self.client, &self.scope).await;
        self.run_kind(self.timers(timers.objects.clone()), timers).await;
    }

    fn timers(&self, objects: Cache<TimeTrigger>) -> TriggerSet<TimeTrigger> {
        let term = self.term.clone();
        TriggerSet::new(self.context.clone(), move |task: TriggerTask<TimeTrigger>| {
            let (namespace, name) = task.key();
            let before = objects.get(&namespace, &name).and_then(|object| object.status.clone());
            let term = term.clone();
            timer::run(task, before.unwrap_or_default(), move || term.is_current()).boxed()
        })
    }

    fn consumers(&self, queues: Arc<Queues>) -> TriggerSet<MessageQueueTrigger> {
        let client = self.client.clone();
        TriggerSet::new(self.context.clone(), move |task: TriggerTask<MessageQueueTrigger>| {
            if task.trigger.spec.reads_store() {
                // Routers deliver its events, so there is nothing to consume.
                task.set_running(format!("routers deliver the events of the topic {}", task.trigger.spec.topic));
                return futures::future::ready(()).boxed();
            }
            (queues.consume)(Consumer::new(task, client.clone(), queues.clone()))
        })
    }

    fn watches(&self) -> TriggerSet<KubernetesWatchTrigger> {
        let client = self.client.clone();
        TriggerSet::new(self.context.clone(), move |task| crate::watch::run(task, client.clone()).boxed())
    }

    fn workflows(&self) -> WorkflowController {
        WorkflowController {
            client: self.client.clone(),
            term: self.term.clone(),
            scope: self.scope.clone(),
            store: self.context.store.clone(),
            catalog: self.catalog.clone(),
        }
    }

    /// Keeps the triggers of one kind running, and their status written, until `shutdown`.
    async fn run_kind<K: Stored>(&self, mut triggers: TriggerSet<K>, watched: Watched<K>) {
        let mut catalog = self.catalog.clone();
        while !self.shutdown.is_cancelled() {
            triggers.follow(&catalog.borrow_and_update(), &watched.objects.all());
            let report = async {
                loop {
                    self.write_statuses(&triggers, &watched, is_due).await;
                    sleep(STATUS_INTERVAL).await;
                }
            };
            tokio::select! {
                Ok(()) = catalog.changed() => {}
                () = watched.edited.notified() => {}
                () = self.shutdown.cancelled() => {}
                () = report => {}
            }
        }
        if timeout(DRAIN_TIMEOUT, triggers.stop()).await.is_err() {
            warn!(kind = %K::kind(&()), "stopping with calls that have not ended");
        }
        self.write_statuses(&triggers, &watched, |old, new, _| old != new).await;
    }

    /// Writes each status for which `should_write` holds, given the old one, the new one and the time.
    async fn write_statuses<K: Stored>(
        &self,
        triggers: &TriggerSet<K>,
        watched: &Watched<K>,
        should_write: fn(&RunStatus, &RunStatus, Timestamp) -> bool,
    ) {
        if !self.term.is_current() {
            return;
        }
        let catalog = self.catalog.borrow().clone();
        let now = Timestamp::now();
        let mut updates = Vec::new();
        for (key, member) in &triggers.members {
            let (namespace, name) = key;
            let Some(object) = watched.objects.get(namespace, name) else { continue };
            let missing = missing(&catalog, namespace, member.trigger.function());
            let old = object.status().cloned().unwrap_or_default();
            if let Some(new) = member.record.status(&old, object.meta().generation, missing, now)
                && should_write(&old, &new, now)
            {
                updates.push(StatusUpdate { key, object, old, new });
            }
        }
        stream::iter(updates).for_each_concurrent(PARALLEL_WRITES, |update| self.write_status(update, watched)).await;
    }

    async fn write_status<K: Stored>(&self, update: StatusUpdate<'_, K>, watched: &Watched<K>) {
        let StatusUpdate { key, object, old, new } = update;
        let Some(written) = put_status(&self.client, key, "/status", json!(new)).await else { return };
        watched.objects.put(written);
        if let Some(problem) = condition::new_trouble(&old.conditions, &new.conditions) {
            self.events().warning(object.object_ref(&()), &problem.reason, &problem.message);
        }
    }

    async fn step_canaries(&self) {
        let watch = Watch::all(&self.client).within(&self.scope).reporting_as(COMPONENT);
        let (routers, objects) = tokio::join!(
            Replicas::routers(&self.client, self.keyring.clone()),
            Cache::start(watch, std::convert::identity, |_, _, _| {}),
        );
        let mut canaries = Canaries::new(self.client.clone(), self.events(), routers, objects);
        loop {
            if self.term.is_current() {
                let catalog = self.catalog.borrow().clone();
                canaries.advance(&catalog).await;
            }
            sleep(STATUS_INTERVAL).await;
        }
    }

    fn events(&self) -> Events {
        Events::new(self.client.clone(), COMPONENT)
    }
}

/// What a trigger in `namespace` names, if that is not served.
fn missing<'a>(catalog: &Catalog, namespace: &str, reference: &'a FunctionReference) -> Option<Missing<'a>> {
    match reference.workflow() {
        Some(name) if !catalog.workflows.contains_key(&(namespace.to_owned(), name.to_owned())) => {
            Some(Missing::Workflow(name))
        }
        None if catalog.function(namespace, &reference.name).is_none() => Some(Missing::Function(&reference.name)),
        _ => None,
    }
}
