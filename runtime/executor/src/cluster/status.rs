//! Writes what the executor knows where `kubectl` shows it. No request waits for any of this.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use meitner_catalog::{Catalog, ServedFunction};
use meitner_cluster::{Cache, Events, Key, Namespaced, PodView, Scope, Term, Watch, put_status};
use meitner_crds::condition::{self, Condition, Health, Statement};
use meitner_crds::{Environment, EnvironmentStatus, Function, FunctionStatus, HTTPTrigger, TriggerStatus, names};
use meitner_wire::link::Refusal;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::context::FIELD_MANAGER;
use super::{Cluster, ingress, labels};
use crate::{FunctionSnapshot, InstanceSnapshot, StartError};

const PARALLEL_WRITES: usize = 4;
/// What is left is written in the next pass, so that a large deploy does not hold up the rest of the tidying.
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

pub struct Writer {
    client: Client,
    term: Term,
    events: Events,
    functions: Cache<Function, StatusView<FunctionStatus>>,
    triggers: Cache<HTTPTrigger, StatusView<TriggerStatus>>,
    environments: Cache<Environment, StatusView<EnvironmentStatus>>,
    changed: Arc<Notify>,
}

impl<S: Default> StatusView<S> {
    fn new(metadata: kube::api::ObjectMeta, status: Option<S>) -> Self {
        let key = (metadata.namespace.unwrap_or_default(), metadata.name.unwrap_or_default());
        Self {
            key,
            uid: metadata.uid.unwrap_or_default(),
            generation: metadata.generation,
            status: status.unwrap_or_default(),
        }
    }
}

impl Writer {
    pub async fn start(client: &Client, scope: &Scope, term: &Term) -> Self {
        fn wake<T>(changed: &Arc<Notify>) -> impl Fn(&Key, Option<&T>, Option<&T>) + use<T> {
            let changed = changed.clone();
            move |_, _, _| changed.notify_one()
        }
        let changed = Arc::new(Notify::new());
        let (functions, triggers, environments) = tokio::join!(
            Cache::start(
                Watch::all(client).within(scope).reporting_as(FIELD_MANAGER),
                |it: Function| StatusView::new(it.metadata, it.status),
                wake(&changed)
            ),
            Cache::start(
                Watch::all(client).within(scope).reporting_as(FIELD_MANAGER),
                |it: HTTPTrigger| StatusView::new(it.metadata, it.status),
                wake(&changed)
            ),
            Cache::start(
                Watch::all(client).within(scope).reporting_as(FIELD_MANAGER),
                |it: Environment| StatusView::new(it.metadata, it.status),
                wake(&changed)
            ),
        );
        let events = Events::new(client.clone(), FIELD_MANAGER);
        Self { client: client.clone(), term: term.clone(), events, functions, triggers, environments, changed }
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    pub async fn write_all(&self, catalog: &Catalog, snapshot: &InstanceSnapshot, cluster: &Cluster) {
        if !self.term.is_current() {
            return;
        }
        let now = Timestamp::now();
        let mut writes: Vec<_> =
            cluster.context.pods.all().into_iter().filter_map(|pod| self.label(pod, cluster)).collect();
        for object in self.functions.all() {
            let Some(served) = catalog.functions.get(&object.key) else { continue };
            let Some(counted) = snapshot.functions.get(&served.target) else { continue };
            writes.extend(self.write(&self.functions, &object, function_status(&object, served, counted, now)));
        }
        for (key, verdict) in catalog.routes() {
            let Some(object) = self.triggers.get(&key.0, &key.1) else { continue };
            let (holds, reason, message) = match verdict {
                Ok(served) => match served.shadowed {
                    Some(conflict) => (false, "RouteConflict", conflict),
                    None => (
                        true,
                        "Admitted",
                        format!("{}{}", served.route, ingress::remarks(&served.trigger.trigger.spec)),
                    ),
                },
                Err(refusal) => (false, refusal.reason, refusal.message),
            };
            let health = if holds { Health::Ready } else { Health::Stalled };
            let mut conditions = conditions(&object, &object.status.conditions, (health, reason, &message), now);
            let admitted = Statement { kind: "RouteAdmitted", holds: Some(holds), reason, message: &message };
            condition::set(&mut conditions, admitted, object.generation, now);
            writes.extend(self.write(
                &self.triggers,
                &object,
                TriggerStatus { observed_generation: object.generation, conditions },
            ));
        }
        for object in self.environments.all() {
            let pool = cluster.planner.pool_of(catalog, &object.key.0, &object.key.1);
            let failure = pool.map_or_else(Some, |pods| cluster.pools.pool_error(&*pods?));
            let verdict = failure
                .as_ref()
                .map_or((Health::Ready, "Available", ""), |failure| (health(failure), "PoolFailed", &failure.message));
            let conditions = conditions(&object, &object.status.conditions, verdict, now);
            writes.extend(self.write(
                &self.environments,
                &object,
                EnvironmentStatus { observed_generation: object.generation, conditions },
            ));
        }
        let pass = stream::iter(writes).take(WRITES_PER_PASS).for_each_concurrent(PARALLEL_WRITES, |write| write);
        timeout(PASS_TIMEOUT, pass).await.ok();
    }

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
        let (key, [old, new]) =
            (status != object.status).then(|| (object.key.clone(), [json!(object.status), json!(status)]))?;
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

    /// Fission's tools find a function's pods by these.
    fn label<'a>(&'a self, pod: Arc<PodView>, cluster: &'a Cluster) -> Option<BoxFuture<'a, ()>> {
        let (mut wanted, mut annotations) = (HashMap::new(), HashMap::new());
        let mut function = pod.labels.get(labels::FUNCTION_NAME).cloned();
        if let Some((instance, archive_id)) = cluster.pools.holding(&pod) {
            annotations.extend(labels::identity(&instance.target, &instance.inputs));
            annotations.extend(archive_id.map(|id| (names::ARCHIVE.to_owned(), id)));
            wanted.extend([(labels::FREE, "false".to_owned()), ("functionNamespace", pod.namespace.clone())]);
            wanted.insert(labels::FUNCTION_NAME, function.insert(instance.target.name).clone());
        }
        wanted.extend(
            function
                .and_then(|name| self.functions.get(&pod.namespace, &name))
                .map(|it| (labels::FUNCTION_UID, it.uid.clone())),
        );
        wanted.extend(
            self.environments
                .get(&pod.namespace, pod.label("environmentName"))
                .map(|it| ("environmentUid", it.uid.clone())),
        );
        if pod.terminating || wanted.iter().all(|(key, value)| pod.label(key) == value) {
            return None;
        }
        let patch = Patch::Merge(json!({"metadata": {"labels": wanted, "annotations": annotations}}));
        let api = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace);
        Some(
            async move {
                api.patch(&pod.name, &PatchParams::default(), &patch)
                    .await
                    .into_iter()
                    .for_each(|it| cluster.context.pods.put(it))
            }
            .boxed(),
        )
    }
}

fn function_status(
    object: &StatusView<FunctionStatus>,
    served: &ServedFunction,
    counted: &FunctionSnapshot,
    now: Timestamp,
) -> FunctionStatus {
    let old = &object.status;
    let revision = counted
        .inputs
        .as_ref()
        .map_or_else(|| old.revision.clone(), |inputs| format!("{:.10}{inputs:.10}", served.target.revision));
    let verdict = match &counted.failure {
        Some(failure) if counted.inputs.is_none() => (health(failure), "Unresolved", failure.message.as_str()),
        Some(failure) => (health(failure), "StartFailed", failure.message.as_str()),
        None => (Health::Ready, "Available", ""),
    };
    FunctionStatus {
        observed_generation: object.generation,
        active_pods: counted.instances.len() as u32,
        last_deployment: if revision == old.revision {
            old.last_deployment.clone()
        } else {
            Some(condition::time(now))
        },
        revision,
        ignored_fields: served.function.spec.ignored_fields().into_iter().map(str::to_owned).collect(),
        conditions: conditions(object, &old.conditions, verdict, now),
    }
}

fn conditions<S>(
    object: &StatusView<S>,
    old: &[Condition],
    (health, reason, message): (Health, &str, &str),
    now: Timestamp,
) -> Vec<Condition> {
    let mut conditions = old.to_vec();
    health.state(&mut conditions, reason, message, object.generation, now);
    conditions
}

fn health(failure: &StartError) -> Health {
    if failure.why == Refusal::Broken { Health::Stalled } else { Health::Reconciling }
}
