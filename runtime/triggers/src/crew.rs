//! Keeps one task running for each trigger of a kind.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use jiff::Timestamp;
use kube::Resource;
use kube::api::ObjectMeta;
use kube::core::object::HasSpec;
use meitner_catalog::{Catalog, Key};
use meitner_cluster::{SignedClient, key_of};
use meitner_crds::validate::Validate;
use meitner_crds::{Bundle, FunctionReference};
use meitner_wire::auth::{Keyring, Service};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::record::Record;

pub(crate) trait Trigger:
    Resource<DynamicType = ()> + HasSpec + Validate + Clone + PartialEq + Send + Sync + 'static
{
    fn all_in(bundle: &Bundle) -> &[Self];

    fn with_spec(metadata: ObjectMeta, spec: &Self::Spec) -> Self;

    fn function(&self) -> &FunctionReference;

    /// Whether it is another trigger once its plain object has been deleted and made again.
    fn depends_on_uid(&self) -> bool {
        false
    }
}

type Complain = dyn Fn(&str, &Key, &str) + Send + Sync;

/// What all triggers share.
#[derive(Clone)]
pub struct TriggerContext {
    pub(crate) routers: SignedClient,
    /// The routers' internal port, as a URL with no path.
    pub(crate) origin: String,
    pub(crate) calls: Family<[(&'static str, String); 3], Counter>,
    /// Calls that outlive their trigger's task.
    pub(crate) background: TaskTracker,
    complain: Arc<Complain>,
}

impl TriggerContext {
    /// `complain` hears of each failure, with the trigger's kind and key.
    pub fn new(
        keyring: Keyring,
        origin: String,
        registry: &mut Registry,
        complain: impl Fn(&str, &Key, &str) + Send + Sync + 'static,
    ) -> Self {
        let calls = Family::default();
        registry.register("meitner_trigger_calls", "Calls that triggers made, by their result", calls.clone());
        let routers = SignedClient::new(keyring, Service::RouterInternal);
        Self { routers, origin, calls, background: TaskTracker::new(), complain: Arc::new(complain) }
    }

    /// Resolves when the calls of timers that have stopped have ended too.
    pub async fn drained(&self) {
        self.background.close();
        self.background.wait().await;
    }
}

/// One trigger's work.
#[derive(Clone)]
pub(crate) struct Duty<K> {
    pub trigger: Arc<K>,
    pub kit: TriggerContext,
    pub record: Record,
    /// Begin nothing new, and end what has begun.
    pub stop: CancellationToken,
}

impl<K: Trigger> Duty<K> {
    pub fn key(&self) -> Key {
        key_of(&*self.trigger)
    }

    pub fn running(&self, message: String) {
        self.record.entries().state = Some(Ok(message));
    }

    pub fn failed(&self, message: &str) {
        (self.kit.complain)(&K::kind(&()), &self.key(), message);
        self.record.entries().last_error = Some((Timestamp::now(), message.to_owned()));
    }

    pub fn halted(&self, reason: &'static str, message: String) {
        self.failed(&message);
        self.not_running(reason, message);
    }

    /// Says why the trigger does not run, for a failure that has been reported already.
    pub fn not_running(&self, reason: &'static str, message: String) {
        self.record.entries().state = Some(Err((reason, message)));
    }
}

pub(crate) struct Member<K> {
    pub trigger: Arc<K>,
    pub record: Record,
    stop: Option<DropGuard>,
    task: JoinHandle<()>,
}

pub(crate) struct Crew<K> {
    pub members: BTreeMap<Key, Member<K>>,
    kit: TriggerContext,
    work: Box<dyn Fn(Duty<K>) -> BoxFuture<'static, ()> + Send + Sync>,
}

impl<K: Trigger> Crew<K> {
    pub fn new(kit: TriggerContext, work: impl Fn(Duty<K>) -> BoxFuture<'static, ()> + Send + Sync + 'static) -> Self {
        Self { members: BTreeMap::new(), kit, work: Box::new(work) }
    }

    /// A trigger that has not changed runs on. One that has starts once its predecessor has ended.
    pub fn follow(&mut self, catalog: &Catalog, plain: &[Arc<K>]) {
        let mut before = std::mem::take(&mut self.members);
        for (key, trigger) in wanted(catalog, plain) {
            let member = match before.remove(&key) {
                Some(member) if *member.trigger == trigger => member,
                predecessor => self.start(trigger.into(), predecessor.map(|member| member.task)),
            };
            self.members.insert(key, member);
        }
    }

    /// Leaves the records in place, for a last status.
    pub async fn stop(&mut self) {
        self.members.values_mut().for_each(|member| member.stop = None);
        for member in self.members.values_mut() {
            (&mut member.task).await.ok();
        }
    }

    fn start(&self, trigger: Arc<K>, predecessor: Option<JoinHandle<()>>) -> Member<K> {
        let (record, stop) = (Record::default(), CancellationToken::new());
        let duty = Duty { trigger: trigger.clone(), kit: self.kit.clone(), record: record.clone(), stop: stop.clone() };
        let work = trigger.validate().map_err(|message| duty.halted("Invalid", message)).map(|()| (self.work)(duty));
        let task = tokio::spawn(async move {
            if let Some(predecessor) = predecessor {
                predecessor.await.ok();
            }
            if let Ok(work) = work {
                work.await;
            }
        });
        Member { trigger, record, stop: Some(stop.drop_guard()), task }
    }
}

/// Those of the live Releases and the plain ones, each with only what decides how it runs.
fn wanted<K: Trigger>(catalog: &Catalog, plain: &[Arc<K>]) -> BTreeMap<Key, K> {
    let plain: BTreeMap<_, _> = plain.iter().map(|object| (key_of(&**object), &**object)).collect();
    let released = catalog.tracks.iter().flat_map(|track| K::all_in(&track.main.release.bundle));
    let mut all: BTreeMap<_, _> = released.map(|trigger| (key_of(trigger), trigger)).collect();
    for (key, object) in plain.iter().filter(|(_, object)| catalog.is_plain(object.meta())) {
        if meitner_crds::owner::is_detached(object.meta()) || !all.contains_key(key) {
            all.insert(key.clone(), object);
        }
    }
    let bare = all.into_iter().filter_map(|(key, trigger)| {
        let uid = if trigger.depends_on_uid() { plain.get(&key)?.meta().uid.clone() } else { None };
        let (namespace, name) = (Some(key.0.clone()), Some(key.1.clone()));
        Some((key, K::with_spec(ObjectMeta { namespace, name, uid, ..ObjectMeta::default() }, trigger.spec())))
    });
    bare.collect()
}
