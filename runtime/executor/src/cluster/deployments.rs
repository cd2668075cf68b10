//! newdeploy and container functions: a Deployment, a Service and an autoscaler for each revision.
//!
//! Routers go straight to the pods, so that they can balance by load and let a pod drain.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::api::{ObjectMeta, PartialObjectMeta, Patch, PatchParams};
use kube::{Api, Resource};
use meitner_catalog::Catalog;
use meitner_cluster::PodAddress;
use meitner_cluster::{Cache, Key, PodProblem, PodView, Watch, podspec};
use meitner_crds::owner::annotation;
use meitner_wire::fetcher::{Fault, Phase};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::plan::{Plan, Planner};
use super::{BackendContext, labels, listens, lock, refused};
use crate::{Instance, InstanceSnapshot, Notice, StartError};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// What was made this recently may be newer than the snapshot that does not show it.
const MIN_AGE: jiff::SignedDuration = jiff::SignedDuration::from_secs(3);

pub struct Deployments {
    context: BackendContext,
    known: Cache<Deployment, DeploymentView>,
    copies: Cache<PartialObjectMeta<ConfigMap>, ObjectMeta>,
    /// The size that each should have, where it was asked for. Whoever holds the turn writes the latest.
    sizes: Mutex<HashMap<Key, Arc<Size>>>,
}

#[derive(PartialEq)]
struct DeploymentView {
    metadata: ObjectMeta,
    replicas: u32,
}

#[derive(Default)]
struct Size {
    /// At least this many; or with `None`, the function's MinScale exactly.
    wanted: Mutex<Option<u32>>,
    turn: tokio::sync::Mutex<()>,
}

impl Deployments {
    pub async fn adopt(context: BackendContext) -> Arc<Self> {
        let view = |deployment: Deployment| DeploymentView {
            replicas: deployment.spec.and_then(|spec| spec.replicas?.try_into().ok()).unwrap_or(0),
            metadata: deployment.metadata,
        };
        let (known, copies) = tokio::join!(
            Cache::start(Watch::all(&context.client).labels(labels::OURS), view, |_, _, _| {}),
            Cache::start(
                Watch::all(&context.client).labels(labels::OURS),
                |copy: PartialObjectMeta<ConfigMap>| copy.metadata,
                |_, _, _| {}
            ),
        );
        let this = Self { context, known, copies, sizes: Mutex::default() };
        this.announce(|_| true);
        Arc::new(this)
    }

    pub async fn start(&self, plan: &Plan, size: u32) -> Result<Instance, StartError> {
        let deadline = Instant::now() + plan.function.function.spec.start_timeout();
        self.settle(plan, &self.ask(plan, Some(size))).await?;
        loop {
            if self.known.get(&plan.pods.namespace, &plan.pods.stem).is_none() {
                return Err(StartError::unavailable(format!("Deployment {} was deleted", plan.pods.stem)));
            }
            let mut pods = self.context.pods.in_namespace(&plan.pods.namespace);
            pods.retain(|pod| pod.label(labels::DEPLOYMENT) == plan.pods.stem && !pod.terminating);
            let mut failures = Vec::new();
            for pod in &pods {
                match labels::instance_of(pod).filter(|_| pod.running) {
                    Some(instance) => match self.answers(pod, &instance).await {
                        Ok(true) => return Ok(instance),
                        Ok(false) => {}
                        Err(failure) => failures.push(failure),
                    },
                    // One crash is given its restart.
                    None if pod.has_ended() && pod.restarts == 0 => {}
                    None => failures.extend(pod.start_error(Timestamp::now()).map(StartError::broken)),
                }
            }
            if let Some(failure) = (failures.len() == pods.len()).then(|| failures.pop()).flatten() {
                return Err(failure);
            }
            if Instant::now() > deadline {
                let problem = pods.iter().find_map(|pod| pod.problem.as_ref()).map(PodProblem::message);
                let cause = problem.unwrap_or_else(|| format!("see Deployment {}", plan.pods.stem));
                return Err(StartError::timed_out(format!("no pod became ready in time: {cause}")));
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// The fetcher knows sooner than the kubelet's probe, and knows why not.
    pub async fn answers(&self, pod: &PodView, instance: &Instance) -> Result<bool, StartError> {
        if pod.label("executorType") == "container" || !pod.image_ids.contains_key(podspec::FETCHER) {
            return Ok(pod.ready && listens(instance).await);
        }
        let state = self.context.fetchers.state(&PodAddress::new(instance.address.ip(), &pod.uid)).await;
        match state.ok().and_then(|mut state| state.holds.pop()).map(|held| held.phase) {
            Some(Phase::Done) => Ok(listens(instance).await),
            Some(Phase::Failed(failure)) if matches!(failure.fault, Fault::Code | Fault::LostArchive) => {
                Err(self.context.explain(pod, failure).await.into())
            }
            _ => Ok(false),
        }
    }

    pub fn scale_down(self: &Arc<Self>, plan: &Arc<Plan>) {
        let (this, plan, size) = (self.clone(), plan.clone(), self.ask(plan, None));
        tokio::spawn(async move {
            while this.known.get(&plan.pods.namespace, &plan.pods.stem).is_some() {
                let Err(failure) = this.settle(&plan, &size).await else { return };
                warn!(deployment = plan.pods.stem, %failure, "cannot scale down");
                sleep(Duration::from_secs(5)).await;
            }
        });
    }

    /// Deletes what nothing needs, updates what an upgrade has outdated, and tells of pods that the ledger lacks.
    pub async fn reconcile(&self, snapshot: &InstanceSnapshot, catalog: &Catalog, planner: &Planner) {
        let is_old = |object: &ObjectMeta| {
            object.creation_timestamp.as_ref().is_some_and(|at| Timestamp::now().duration_since(at.0) > MIN_AGE)
        };
        for deployment in self.known.all().iter().filter(|it| is_old(&it.metadata) && self.context.term.is_current()) {
            let metadata = &deployment.metadata;
            let namespace = metadata.namespace.as_deref().unwrap_or_default();
            let Some((target, inputs)) = metadata.annotations.as_ref().and_then(|it| labels::target_of(namespace, it))
            else {
                continue;
            };
            let is_needed = snapshot.functions.get(&target).is_some_and(|function| {
                let is_current =
                    function.is_wanted && function.inputs.as_ref().is_none_or(|current| *current == inputs);
                is_current || function.instances.iter().any(|instance| instance.inputs == inputs)
            });
            if !is_needed {
                self.delete::<Deployment>(metadata).await;
                continue;
            }
            let plan = catalog
                .function(namespace, &target.name)
                .filter(|it| it.target == target)
                .and_then(|it| planner.plan(it, &mut Default::default()).ok());
            if let Some(plan) = plan.filter(|plan| plan.inputs == inputs) {
                self.apply(&plan)
                    .await
                    .inspect_err(|failure| warn!(function = %target, %failure, "cannot update the Deployment"))
                    .ok();
            }
        }
        lock(&self.sizes)
            .retain(|(namespace, name), size| Arc::strong_count(size) > 1 || self.known.get(namespace, name).is_some());
        self.announce(|instance| {
            snapshot.functions.get(&instance.target).is_some_and(|it| it.is_wanted && !it.instances.contains(instance))
        });
        self.delete_unused_copies(is_old).await;
    }

    async fn delete_unused_copies(&self, is_old: impl Fn(&ObjectMeta) -> bool) {
        let (pods, deployments) = (self.context.pods.all(), self.known.all());
        let of_pods = pods.iter().map(|pod| (pod.namespace.as_str(), pod.annotation(labels::COPIES)));
        let of_deployments = deployments
            .iter()
            .filter_map(|it| Some((it.metadata.namespace.as_deref()?, annotation(&it.metadata, labels::COPIES)?)));
        let used: HashSet<_> = of_pods
            .chain(of_deployments)
            .flat_map(|(namespace, all)| all.split(',').map(move |name| (namespace, name)))
            .collect();
        for copy in self.copies.all().iter().filter(|copy| is_old(copy) && self.context.term.is_current()) {
            let key = (copy.namespace.clone().unwrap_or_default(), copy.name.clone().unwrap_or_default());
            if !used.contains(&(&key.0, &key.1)) && !self.context.has_just_made(&key) {
                self.delete::<ConfigMap>(copy).await;
            }
        }
    }

    fn announce(&self, is_news: impl Fn(&Instance) -> bool) {
        for pod in self.context.pods.all().iter().filter(|pod| pod.ready && !pod.terminating && !labels::is_pooled(pod))
        {
            let key = (pod.namespace.clone(), pod.label(labels::DEPLOYMENT).to_owned());
            let is_scaling = lock(&self.sizes).get(&key).is_some_and(|size| size.turn.try_lock().is_err());
            let has_pods = self.known.get(&key.0, &key.1).is_some_and(|deployment| deployment.replicas > 0);
            if let Some(instance) = labels::instance_of(pod).filter(|it| has_pods && !is_scaling && is_news(it)) {
                self.context.notices.send(Notice::Found(instance)).ok();
            }
        }
    }

    fn ask(&self, plan: &Plan, wanted: Option<u32>) -> Arc<Size> {
        let size = lock(&self.sizes).entry((plan.pods.namespace.clone(), plan.pods.stem.clone())).or_default().clone();
        *lock(&size.wanted) = wanted;
        size
    }

    async fn settle(&self, plan: &Plan, size: &Size) -> Result<(), StartError> {
        let _turn = size.turn.lock().await;
        let present = self.apply(plan).await?;
        let (least, most) = plan.function.function.spec.scale();
        let replicas = lock(&size.wanted).map_or(least, |wanted| wanted.clamp(least.max(1), most).max(present));
        if replicas != present {
            let api = Api::<Deployment>::namespaced(self.context.client.clone(), &plan.pods.namespace);
            let patch = Patch::Merge(json!({"spec": {"replicas": replicas}}));
            let scaled = api.patch(&plan.pods.stem, &PatchParams::default(), &patch).await;
            self.known.put(scaled.map_err(|error| refused("a Deployment", &error))?);
        }
        Ok(())
    }

    /// Returns the number of replicas. The digest is written last, so that a half-made set is made again.
    async fn apply(&self, plan: &Plan) -> Result<u32, StartError> {
        let (pods, known) = (&plan.pods, self.known.get(&plan.pods.namespace, &plan.pods.stem));
        if let Some(known) = known.filter(|known| annotation(&known.metadata, labels::TEMPLATE) == Some(&pods.digest)) {
            return Ok(known.replicas);
        }
        if !self.context.term.is_current() {
            return Err(StartError::unavailable("the executor cannot reach the API server"));
        }
        self.context.create_copies(pods).await?;
        let mut manifest = deployment(plan);
        let made: Deployment = self.context.apply(&pods.namespace, &manifest).await?;
        let owned = |mut manifest: Value| {
            let metadata =
                json!({"name": pods.stem, "labels": pods.template.labels, "ownerReferences": [made.owner_ref(&())]});
            manifest["metadata"] = metadata;
            manifest
        };
        let (service, autoscaler) = (owned(service(plan)), owned(autoscaler(plan)));
        tokio::try_join!(
            self.context.apply::<Service>(&pods.namespace, &service),
            self.context.apply::<HorizontalPodAutoscaler>(&pods.namespace, &autoscaler)
        )?;
        manifest["metadata"]["annotations"][labels::TEMPLATE] = json!(pods.digest);
        self.known.put(self.context.apply(&pods.namespace, &manifest).await?);
        Ok(self.known.get(&pods.namespace, &pods.stem).map_or(0, |known| known.replicas))
    }

    async fn delete<K: super::Namespaced>(&self, object: &ObjectMeta) {
        let (namespace, name) =
            (object.namespace.as_deref().unwrap_or_default(), object.name.as_deref().unwrap_or_default());
        let api = Api::<K>::namespaced(self.context.client.clone(), namespace);
        if let Err(error) = meitner_cluster::delete(&api, name, object.uid.as_deref(), None).await {
            warn!(kind = %K::kind(&()), namespace, name, %error, "cannot delete it");
        }
    }
}

/// It has no `replicas`, which belongs to the autoscaler and to [`Deployments::settle`].
fn deployment(plan: &Plan) -> Value {
    let template = &plan.pods.template;
    json!({
        "metadata": {"name": plan.pods.stem, "labels": template.labels, "annotations": template.annotations},
        "spec": {
            "selector": {"matchLabels": {labels::DEPLOYMENT: plan.pods.stem}},
            "revisionHistoryLimit": 1,
            "strategy": {"rollingUpdate": {"maxUnavailable": 0}},
            "template": {"metadata": {"labels": template.labels, "annotations": template.annotations}, "spec": template.spec},
        },
    })
}

fn service(plan: &Plan) -> Value {
    let port = plan.pods.template.annotations.get(labels::PORT).and_then(|port| port.parse::<u16>().ok());
    json!({"spec": {"selector": {labels::DEPLOYMENT: plan.pods.stem}, "ports": [{"name": "http-env", "port": 80, "targetPort": port}]}})
}

fn autoscaler(plan: &Plan) -> Value {
    let spec = &plan.function.function.spec;
    let (strategy, (least, most)) = (&spec.invoke_strategy.execution_strategy, spec.scale());
    let percent = Some(strategy.target_cpu_percent).filter(|percent| (1..100).contains(percent));
    let cpu = percent.or(strategy.hpa_metrics.is_empty().then_some(80)).map(|percent| {
        let (container, target) = (&plan.pods.template.spec["containers"][0]["name"], json!({"type": "Utilization", "averageUtilization": percent}));
        json!({"type": "ContainerResource", "containerResource": {"name": "cpu", "container": container, "target": target}})
    });
    json!({"spec": {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": plan.pods.stem},
        "minReplicas": least.max(1),
        "maxReplicas": most,
        "metrics": Vec::from_iter(cpu.into_iter().chain(strategy.hpa_metrics.iter().map(|metric| json!(metric)))),
        "behavior": Some(&strategy.hpa_behavior).filter(|behavior| !behavior.is_empty()),
    }})
}
