//! Writes what the executor knows where `kubectl` shows it. No request waits for any of this.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use kube::api::{ObjectMeta, Patch, PatchParams};
use meitner_catalog::{Catalog, NotAdmitted, ServedFunction, ServedRoute};
use meitner_cluster::{Cache, Events, Key, Namespaced, PodView, Scope, Term, Watch, key_in, put_status};
use meitner_crds::condition::{self, Condition, Health, Statement};
use meitner_crds::{
    Environment, EnvironmentStatus, Function, FunctionStatus, HTTPTrigger, HTTPTriggerSpec, TriggerStatus, names,
};
use meitner_wire::link::Refusal;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};
use tracing::{debug, warn};

use super::api::FIELD_MANAGER;
use super::backend::Cluster;
use super::debounce::Debounce;
use super::due::{Backlog, Due};
use super::ingress::Refusals;
use super::pools::HeldFunction;
use super::tools::ToolConditions;
use super::{labels, provisioned};
use crate::{Effect, FunctionSnapshot, InstanceSnapshot, StartError};

/// A Function has this condition while its autoscaler cannot work. An autoscaler's own has the same name.
const SCALING_ACTIVE: &str = "ScalingActive";
/// The condition that an HTTPTrigger has, as False, while its Ingress or HTTPRoute is refused.
const PUBLISHED: &str = "Published";
const PARALLEL_WRITES: usize = 4;
/// What is left is written in the next pass, so that a large deploy does not hold up the rest of the housekeeping.
const WRITES_PER_PASS: usize = 200;
const PASS_TIMEOUT: Duration = Duration::from_secs(20);

/// An object, less its spec.
#[derive(PartialEq)]
struct StatusView<S> {
    key: Key,
    uid: String,
    generation: Option<i64>,
    status: S,
}

/// Keeps the statuses of Functions, HTTPTriggers and Environments, and the labels of pods, up to date.
pub struct StatusWriter {
    client: Client,
    term: Term,
    events: Events,
    functions: Cache<Function, StatusView<FunctionStatus>>,
    triggers: Cache<HTTPTrigger, StatusView<TriggerStatus>>,
    environments: Cache<Environment, StatusView<EnvironmentStatus>>,
    changed: Arc<Notify>,
    backlog: Arc<Mutex<Backlog>>,
    debounce: Mutex<Debounce>,
    /// The versions of what labels are made from, when no pod was last found to need any.
    labelled: Mutex<Option<[u64; 4]>>,
    tool_conditions: ToolConditions,
    /// Where the publisher of Ingresses and HTTPRoutes says which it could not publish.
    pub unpublished: watch::Sender<Refusals>,
}

impl<S: Default> StatusView<S> {
    fn new(metadata: ObjectMeta, status: Option<S>) -> Self {
        Self {
            key: key_in(&metadata),
            uid: metadata.uid.unwrap_or_default(),
            generation: metadata.generation,
            status: status.unwrap_or_default(),
        }
    }
}

impl StatusWriter {
    pub async fn start(client: &Client, scope: &Scope, term: &Term, serves_mcp: bool) -> Self {
        fn watch<K: Namespaced + Send + 'static>(client: &Client, scope: &Scope) -> Watch<K> {
            Watch::all(client).within(scope).reporting_as(FIELD_MANAGER)
        }
        let changed = Arc::new(Notify::new());
        let backlog = Arc::new(Mutex::new(Backlog::default()));
        fn observer<T>(
            changed: &Arc<Notify>,
            backlog: &Arc<Mutex<Backlog>>,
            note: fn(&mut Due, &Key),
        ) -> impl Fn(&Key, Option<&T>, Option<&T>) + use<T> {
            let (changed, backlog) = (changed.clone(), backlog.clone());
            move |key, _, _| {
                note(&mut backlog.lock().noted, key);
                changed.notify_one();
            }
        }
        let (functions, triggers, environments) = tokio::join!(
            Cache::start(
                watch(client, scope),
                |it: Function| StatusView::new(it.metadata, it.status),
                observer(&changed, &backlog, |due, key| _ = due.functions.insert(key.clone())),
            ),
            Cache::start(
                watch(client, scope),
                |it: HTTPTrigger| StatusView::new(it.metadata, it.status),
                observer(&changed, &backlog, |due, _| due.routes = true),
            ),
            Cache::start(
                watch(client, scope),
                |it: Environment| StatusView::new(it.metadata, it.status),
                observer(&changed, &backlog, |_, _| {}),
            ),
        );
        let events = Events::new(client.clone(), FIELD_MANAGER);
        let unpublished = Default::default();
        Self {
            client: client.clone(),
            term: term.clone(),
            events,
            functions,
            triggers,
            environments,
            changed,
            backlog,
            debounce: Mutex::default(),
            labelled: Mutex::default(),
            tool_conditions: ToolConditions::new(serves_mcp),
            unpublished,
        }
    }

    /// Resolves when one of the objects has changed.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// Writes what is out of date, up to [`WRITES_PER_PASS`] objects.
    pub async fn write_due(&self, catalog: &Arc<Catalog>, snapshot: &InstanceSnapshot, cluster: &Cluster) {
        if !self.term.is_current() {
            return;
        }
        let now = Timestamp::now();
        let mut writes = Vec::new();
        let pods = &cluster.context.pods;
        let versions = [pods.changes(), self.functions.changes(), self.environments.changes(), snapshot.version];
        if *self.labelled.lock() != Some(versions) {
            for pod in pods.all() {
                writes.extend(self.label(pod, snapshot, cluster));
            }
            *self.labelled.lock() = if writes.is_empty() { Some(versions) } else { None };
        }
        // What needs a write stays due, as the write may fail or find no room in this pass.
        let due = self.backlog.lock().take(catalog, snapshot, Instant::now());
        let tools = if due.functions.is_empty() { Default::default() } else { catalog.tools() };
        for key in due.functions {
            let Some(object) = self.functions.get(&key.0, &key.1) else { continue };
            let Some(served) = catalog.functions.get(&key) else { continue };
            let Some(function) = snapshot.functions.get(&served.target) else { continue };
            let mut status = function_status(&object, served, function, cluster, now);
            self.tool_conditions.state(&mut status.conditions, served, &tools, object.generation, now);
            if status == object.status {
                continue;
            }
            let version = (object.generation, function.version);
            if served.release.is_some() || self.debounce.lock().is_due(&key, version, Instant::now()) {
                writes.extend(self.write(&self.functions, &object, status));
            } else {
                // Asks for another pass, as nothing else may happen before the write is due.
                self.changed.notify_one();
            }
            self.backlog.lock().noted.functions.insert(key);
        }
        self.debounce.lock().retain(&self.backlog.lock().noted.functions);
        let routes = if due.routes { catalog.routes() } else { Vec::new() };
        for ((namespace, name), verdict) in routes {
            let Some(object) = self.triggers.get(namespace, name) else { continue };
            let verdict = verdict.and_then(|route| with_keys(route, cluster));
            let status = trigger_status(&object, verdict, self.unpublished.borrow().of_trigger(&object.key), now);
            if let Some(write) = self.write(&self.triggers, &object, status) {
                writes.push(write);
                self.backlog.lock().noted.routes = true;
            }
        }
        for object in self.environments.all() {
            let (namespace, name) = &object.key;
            let error = match cluster.planner.pool_of(catalog, namespace, name) {
                Ok(pods) => pods.and_then(|pods| cluster.pools.pool_error(&pods)),
                Err(error) => Some(error),
            };
            writes.extend(self.write(&self.environments, &object, environment_status(&object, error.as_ref(), now)));
        }
        let pass = stream::iter(writes).take(WRITES_PER_PASS).for_each_concurrent(PARALLEL_WRITES, |write| write);
        if timeout(PASS_TIMEOUT, pass).await.is_err() {
            warn!("cannot write the statuses in time");
        }
    }

    /// The write of a status, and of an Event for a problem that is new. `None` if the object has that status.
    fn write<'a, K, S>(
        &'a self,
        cache: &'a Cache<K, StatusView<S>>,
        object: &StatusView<S>,
        status: S,
    ) -> Option<BoxFuture<'a, ()>>
    where
        K: Namespaced + Send + 'static,
        S: Serialize + PartialEq + Send + Sync + 'static,
    {
        if status == object.status {
            return None;
        }
        let key = object.key.clone();
        let old = json!(object.status);
        let new = json!(status);
        let write = async move {
            let [before, after] = [&old, &new].map(|it| Vec::deserialize(&it["conditions"]).unwrap_or_default());
            let Some(written) = put_status::<K>(&self.client, &key, "/status", new).await else { return };
            if let Some(problem) = condition::new_trouble(&before, &after) {
                self.events.warning(written.object_ref(&()), &problem.reason, &problem.message);
            }
            cache.put(written);
        };
        Some(write.boxed())
    }

    /// The write of the labels by which Fission's tools find a function's pods. `None` if the pod has them.
    fn label<'a>(
        &'a self,
        pod: Arc<PodView>,
        snapshot: &InstanceSnapshot,
        cluster: &'a Cluster,
    ) -> Option<BoxFuture<'a, ()>> {
        let mut wanted = HashMap::new();
        let mut unwanted = None;
        let mut annotations = HashMap::new();
        if let Some(HeldFunction { instance, archive_id }) = cluster.pools.held_function(&pod) {
            if provisioned::is_kept(&instance, snapshot) {
                wanted.insert(provisioned::LABEL, "true".to_owned());
            } else if pod.has_label(provisioned::LABEL) {
                unwanted = Some(provisioned::LABEL);
            }
            annotations.extend(labels::identity(&instance.target, &instance.inputs));
            annotations.extend(archive_id.map(|id| (names::ARCHIVE.to_owned(), id)));
            wanted.insert(labels::FREE, "false".to_owned());
            wanted.insert(labels::FUNCTION_NAMESPACE, pod.namespace.clone());
            wanted.insert(labels::FUNCTION_NAME, instance.target.name);
        }
        if let Some(name) = wanted.get(labels::FUNCTION_NAME).or(pod.labels.get(labels::FUNCTION_NAME))
            && let Some(function) = self.functions.get(&pod.namespace, name)
        {
            wanted.insert(labels::FUNCTION_UID, function.uid.clone());
        }
        if let Some(environment) = self.environments.get(&pod.namespace, pod.label(labels::ENVIRONMENT_NAME)) {
            wanted.insert("environmentUid", environment.uid.clone());
        }
        if pod.terminating || (unwanted.is_none() && wanted.iter().all(|(key, value)| pod.label(key) == value)) {
            return None;
        }
        let mut changes = json!(wanted);
        if let Some(key) = unwanted {
            changes[key] = json!(null);
        }
        let patch = Patch::Merge(json!({"metadata": {"labels": changes, "annotations": annotations}}));
        let write = async move {
            match cluster.context.api::<Pod>(&pod.namespace).patch(&pod.name, &PatchParams::default(), &patch).await {
                Ok(written) => cluster.context.pods.put(written),
                Err(error) => debug!(namespace = pod.namespace, pod = pod.name, %error, "cannot label the pod"),
            }
        };
        Some(write.boxed())
    }
}

fn function_status(
    object: &StatusView<FunctionStatus>,
    served: &ServedFunction,
    function: &FunctionSnapshot,
    cluster: &Cluster,
    now: Timestamp,
) -> FunctionStatus {
    let mut status = FunctionStatus {
        observed_generation: object.generation,
        active_pods: function.instances.len() as u32,
        ignored_fields: served.function.spec.ignored_fields().into_iter().map(str::to_owned).collect(),
        ..object.status.clone()
    };
    if let Some(inputs) = &function.inputs {
        status.revision = format!("{:.10}{inputs:.10}", served.target.revision);
    }
    if status.revision != object.status.revision {
        status.last_deployment = Some(condition::time(now));
    }
    let reason = match &function.failure {
        _ if function.inputs.is_none() => "Unresolved",
        Some(error) if error.effect == Effect::NoRoom => "NoRoom",
        _ => "StartFailed",
    };
    // Only a pod tells whether a LimitRange has given it a request.
    let pod = function.instances.iter().find_map(|it| cluster.context.pods.get(&served.target.namespace, &it.name));
    if !served.function.spec.scales_by_cpu() || pod.as_ref().is_some_and(|pod| pod.requests_cpu) {
        condition::remove(&mut status.conditions, SCALING_ACTIVE);
    } else if pod.is_some() {
        let message = "it requests no CPU, so it cannot scale up to MaxScale; set resources.requests.cpu";
        let statement = Statement { kind: SCALING_ACTIVE, holds: Some(false), reason: "NoCpuRequest", message };
        condition::set(&mut status.conditions, statement, object.generation, now);
    }
    state_health(&mut status.conditions, function.failure.as_ref(), reason, object.generation, now);
    provisioned::state(&mut status, function.provisioned.as_ref(), now);
    status
}

/// The route, unless it takes API keys and its Secret gives none.
fn with_keys(route: ServedRoute, cluster: &Cluster) -> Result<ServedRoute, NotAdmitted> {
    match route.trigger.key_source().and_then(|source| cluster.planner.api_keys(&source)) {
        Some(Err(cause)) => Err(NotAdmitted { reason: "NoApiKeys", message: format!("{cause}, so no API key passes") }),
        _ => Ok(route),
    }
}

fn trigger_status(
    object: &StatusView<TriggerStatus>,
    verdict: Result<ServedRoute, NotAdmitted>,
    unpublished: Option<&str>,
    now: Timestamp,
) -> TriggerStatus {
    let cors = verdict.as_ref().ok().and_then(|served| served.trigger.trigger.spec.cors_config.as_ref());
    let bad_origin = cors.and_then(|cors| cors.origin_problems().into_iter().next());
    let (is_admitted, reason, mut message) = match verdict {
        Ok(ServedRoute { shadowed: Some(conflict), .. }) => (false, "RouteConflict", conflict),
        Ok(served) => (true, "Admitted", format!("{}{}", served.route, ignored_fields(&served.trigger.trigger.spec))),
        Err(refusal) => (false, refusal.reason, refusal.message),
    };
    let mut conditions = object.status.conditions.clone();
    if let Some(cause) = unpublished {
        message = format!("{message}; not published: {cause}");
        let statement = Statement { kind: PUBLISHED, holds: Some(false), reason: "NotPublished", message: cause };
        condition::set(&mut conditions, statement, object.generation, now);
    } else {
        conditions.retain(|condition| condition.type_ != PUBLISHED);
    }
    let health = if is_admitted { Health::Ready } else { Health::Stalled };
    health.state(&mut conditions, reason, &message, object.generation, now);
    let mut admitted = Statement { kind: "RouteAdmitted", holds: Some(is_admitted), reason, message: &message };
    // The route is served all the same, so it stays ready.
    if is_admitted && let Some((_, problem)) = &bad_origin {
        admitted = Statement { holds: Some(false), reason: "InvalidCorsConfig", message: problem, ..admitted };
    }
    condition::set(&mut conditions, admitted, object.generation, now);
    TriggerStatus { observed_generation: object.generation, conditions }
}

/// What a trigger's status adds to its route: the fields and annotations that have no effect.
fn ignored_fields(spec: &HTTPTriggerSpec) -> String {
    let mut ignored = spec.ignored_fields();
    ignored.extend(spec.ignored_annotations().into_iter().map(|(_, name)| name));
    if ignored.is_empty() { String::new() } else { format!("; not acted on: {}", ignored.join(", ")) }
}

fn environment_status(
    object: &StatusView<EnvironmentStatus>,
    error: Option<&StartError>,
    now: Timestamp,
) -> EnvironmentStatus {
    let mut conditions = object.status.conditions.clone();
    state_health(&mut conditions, error, "PoolFailed", object.generation, now);
    EnvironmentStatus { observed_generation: object.generation, conditions }
}

/// States that the object is available, or else its error under `reason`.
fn state_health(
    conditions: &mut Vec<Condition>,
    error: Option<&StartError>,
    reason: &str,
    generation: Option<i64>,
    now: Timestamp,
) {
    let Some(error) = error else { return Health::Ready.state(conditions, "Available", "", generation, now) };
    let health = if error.why == Refusal::Broken { Health::Stalled } else { Health::Reconciling };
    health.state(conditions, reason, &error.message, generation, now);
}
