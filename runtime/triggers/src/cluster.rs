//! The leader's loop: follows the catalog and the plain triggers, and writes their status.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::NamespaceResourceScope;
use kube::core::object::HasStatus;
use kube::{Client, Resource};
use meitner_catalog::Catalog;
use meitner_cluster::{Cache, Events, Replicas, Scope, Term, Watch, put_status};
use meitner_crds::condition;
use meitner_crds::{RunStatus, TimeTrigger};
use meitner_wire::auth::Keyring;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::canary::Canaries;
use crate::crew::{Crew, Duty, Trigger, TriggerContext};
use crate::queue::{Consumer, Queues};
use crate::record::is_due;
use crate::timer;

/// The source of its Events.
const COMPONENT: &str = "meitner-triggers";
const STATUS_INTERVAL: Duration = Duration::from_millis(500);
const PARALLEL_WRITES: usize = 4;
/// How long a leader that is told to stop waits for the messages that it has in hand.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Leader {
    pub client: Client,
    pub term: Term,
    pub scope: Scope,
    pub keyring: Keyring,
    pub kit: TriggerContext,
    pub catalog: watch::Receiver<Arc<Catalog>>,
    pub shutdown: CancellationToken,
}

trait Stored:
    Trigger + Resource<Scope = NamespaceResourceScope> + HasStatus<Status = RunStatus> + Debug + DeserializeOwned
{
}

impl<K> Stored for K where
    K: Trigger + Resource<Scope = NamespaceResourceScope> + HasStatus<Status = RunStatus> + Debug + DeserializeOwned
{
}

/// The plain objects of a kind.
struct Plain<K> {
    objects: Cache<K>,
    edited: Arc<Notify>,
}

impl<K: Stored> Plain<K> {
    async fn start(client: &Client, scope: &Scope) -> Self {
        let edited = Arc::new(Notify::new());
        let edit =
            |object: &K| (object.meta().generation, object.meta().annotations.clone(), object.meta().uid.clone());
        let notify = edited.clone();
        let observer = move |_: &_, old: Option<&K>, new: Option<&K>| {
            if old.map(edit) != new.map(edit) {
                notify.notify_one();
            }
        };
        Self {
            objects: Cache::start(
                Watch::all(client).within(scope).reporting_as(COMPONENT),
                std::convert::identity,
                observer,
            )
            .await,
            edited,
        }
    }
}

impl Leader {
    /// Returns after `shutdown`, when the triggers have stopped and their last runs are on record.
    pub async fn run(&self, queues: Queues) {
        let (client, scope) = (&self.client, &self.scope);
        let start = async {
            tokio::join!(Plain::start(client, scope), Plain::start(client, scope), Plain::start(client, scope))
        };
        let Some((timers, topics, watches)) = self.shutdown.run_until_cancelled(start).await else { return };
        let (objects, term): (Cache<TimeTrigger>, _) = (Cache::clone(&timers.objects), self.term.clone());
        let time = move |duty: Duty<TimeTrigger>| {
            let ((namespace, name), term) = (duty.key(), term.clone());
            let before = objects.get(&namespace, &name).and_then(|object| object.status.clone());
            timer::run(duty, before.unwrap_or_default(), move || term.is_current()).boxed()
        };
        let (for_queues, for_watches, queues) = (client.clone(), client.clone(), Arc::new(queues));
        let consume = move |duty| (queues.consume)(Consumer::new(duty, for_queues.clone(), queues.clone()));
        let watch = move |duty| crate::watch::run(duty, for_watches.clone()).boxed();
        tokio::join!(
            self.keep(Crew::new(self.kit.clone(), time), timers),
            self.keep(Crew::new(self.kit.clone(), consume), topics),
            self.keep(Crew::new(self.kit.clone(), watch), watches),
            self.shutdown.run_until_cancelled(self.step_canaries()),
        );
    }

    async fn keep<K: Stored>(&self, mut crew: Crew<K>, plain: Plain<K>) {
        let mut catalog = self.catalog.clone();
        while !self.shutdown.is_cancelled() {
            crew.follow(&catalog.borrow_and_update(), &plain.objects.all());
            let report = async {
                loop {
                    self.report(&crew, &plain, false).await;
                    sleep(STATUS_INTERVAL).await;
                }
            };
            tokio::select! {
                Ok(()) = catalog.changed() => {}
                () = plain.edited.notified() => {}
                () = self.shutdown.cancelled() => {}
                () = report => {}
            }
        }
        timeout(DRAIN_TIMEOUT, crew.stop()).await.ok();
        self.report(&crew, &plain, true).await;
    }

    async fn report<K: Stored>(&self, crew: &Crew<K>, plain: &Plain<K>, is_last: bool) {
        let (catalog, now) = (self.catalog.borrow().clone(), Timestamp::now());
        let due = crew.members.iter().filter(|_| self.term.is_current()).filter_map(|(key, member)| {
            let (object, function) = (plain.objects.get(&key.0, &key.1)?, &member.trigger.function().name);
            let missing = catalog.function(&key.0, function).is_none();
            let obstacle = missing.then(|| ("FunctionNotFound", format!("there is no Function {function}")));
            let old = object.status().cloned().unwrap_or_default();
            let new = member.record.status(&old, object.meta().generation, obstacle, now)?;
            (is_due(&old, &new, now) || (is_last && old != new)).then_some((key, object, old, new))
        });
        let writes =
            stream::iter(Vec::from_iter(due)).for_each_concurrent(PARALLEL_WRITES, async |(key, object, old, new)| {
                let Some(written) = put_status(&self.client, key, "/status", json!(new)).await else { return };
                plain.objects.put(written);
                if let Some(trouble) = condition::new_trouble(&old.conditions, &new.conditions) {
                    self.events().warning(object.object_ref(&()), &trouble.reason, &trouble.message);
                }
            });
        writes.await;
    }

    async fn step_canaries(&self) {
        let (routers, objects) = tokio::join!(
            Replicas::routers(&self.client, self.keyring.clone()),
            Cache::start(
                Watch::all(&self.client).within(&self.scope).reporting_as(COMPONENT),
                std::convert::identity,
                |_, _, _| {}
            ),
        );
        let (client, events) = (self.client.clone(), self.events());
        let mut canaries = Canaries { client, events, routers, objects, windows: Default::default() };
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
