//! newdeploy and container functions: a Deployment, a Service and an autoscaler for each revision.
//!
//! Routers go straight to the pods, so that they can balance by load and let a pod drain.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::api::{ObjectMeta, PartialObjectMeta, Patch, PatchParams};
use meitner_catalog::Catalog;
use meitner_cluster::podspec::PodSpecBuilder;
use meitner_cluster::{Cache, Key, Namespaced, PodView, Watch, admission, key_in};
use meitner_crds::owner::annotation;
use meitner_wire::fetcher::{Fault, Phase};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep};
use tracing::{debug, warn};

use super::api::{apply, refused};
use super::context::{BackendContext, listens};
use super::holdup::{self, Holdup};
use super::plan::{Memo, Plan, Planner, PodPlan};
use super::pools::Pools;
use super::{labels, manifests, watches};
use crate::{FunctionSnapshot, Instance, InstanceSnapshot, Notice, StartError};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How often a start asks why its Deployment has no pod.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
const SCALE_DOWN_RETRY_DELAY: Duration = Duration::from_secs(5);
/// Nothing younger is deleted, as it may be newer than the snapshot that does not show it.
const MIN_AGE: SignedDuration = SignedDuration::from_secs(3);

pub struct Deployments {
    context: BackendContext,
    deployments: Cache<Deployment, DeploymentView>,
    /// The copies of ConfigMaps that the executor has made, for pools too.
    copies: Cache<PartialObjectMeta<ConfigMap>, ObjectMeta>,
    /// The size that each Deployment should have, where one was asked for.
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
    /// Held while the Deployment is written. Its holder writes the latest `wanted`, so an older one cannot win.
    writing: tokio::sync::Mutex<()>,
}

impl Deployments {
    /// Watches the Deployments that exist, and tells the ledger of their pods.
    pub async fn adopt(context: BackendContext) -> Arc<Self> {
        let view = |deployment: Deployment| DeploymentView {
            replicas: deployment.spec.and_then(|spec| spec.replicas?.try_into().ok()).unwrap_or(0),
            metadata: deployment.metadata,
        };
        let metadata = |copy: PartialObjectMeta<ConfigMap>| copy.metadata;
        let (deployments, copies) = tokio::join!(
            Cache::start(Watch::all(&context.client).labels(labels::OURS), view, |_, _, _| {}),
            Cache::start(Watch::all(&context.client).labels(labels::OURS), metadata, |_, _, _| {}),
        );
        let this = Self { context, deployments, copies, sizes: Mutex::default() };
        this.announce(|_| true);
        this.announce_terminating();
        Arc::new(this)
    }

    /// Gives the function's Deployment at least `size` pods, and returns the first that answers.
    pub async fn start(&self, plan: &Plan, size: u32, pools: &Pools) -> Result<Instance, StartError> {
        let time_limit = plan.function.function.spec.start_timeout();
        let mut deadline = Instant::now() + time_limit;
        let mut has_run = false;
        let mut holdup = Holdup::new(&self.context, &plan.function.target);
        let mut retried_at = Instant::now();
        let PodPlan { namespace, stem: name, .. } = &*plan.pods;
        let mut cause = StartError::waits(format!("Deployment {name} has made no pod yet"));
        self.resize(plan, &self.want_size(plan, Some(size))).await?;
        debug!(deployment = name, "waiting for a pod of the Deployment");
        loop {
            if self.deployments.get(namespace, name).is_none() {
                return Err(StartError::waits(format!("Deployment {name} was deleted")));
            }
            let mut pods = self.context.pods.in_namespace(namespace);
            pods.retain(|pod| pod.label(labels::DEPLOYMENT) == name && !pod.terminating && !pod.was_evicted());
            if let Some(instance) = self.first_instance(&pods).await? {
                return Ok(instance);
            }
            if let Some(running) = pods.iter().find(|pod| pod.running && !pod.is_node_unready) {
                // The function's time counts from here.
                if !has_run {
                    has_run = true;
                    deadline = Instant::now() + time_limit;
                }
                if Instant::now() > deadline {
                    return Err(self.why_not_ready(running).await);
                }
            } else {
                cause = holdup::waits_for(pods.iter().map(Arc::as_ref)).unwrap_or(cause);
                let lost = pools.lost_nodes();
                if retried_at.elapsed() > RETRY_INTERVAL && pods.iter().all(|pod| lost.contains(&pod.node)) {
                    retried_at = Instant::now();
                    match self.retry(&plan.pods, &lost).await {
                        Ok(()) => {}
                        Err(error) if error.is_the_platforms() => cause = error,
                        Err(error) => return Err(error),
                    }
                }
                holdup.report(&cause);
                if Instant::now() > deadline {
                    return Err(holdup::timed_out(cause));
                }
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// The instance of the first pod that answers, `None` if one may yet, or why none will.
    async fn first_instance(&self, pods: &[Arc<PodView>]) -> Result<Option<Instance>, StartError> {
        let mut errors = Vec::new();
        for pod in pods {
            match self.instance_in(pod).await {
                Ok(Some(instance)) => return Ok(Some(instance)),
                Ok(None) => {}
                Err(error) => errors.push(error),
            }
        }
        if errors.len() == pods.len()
            && let Some(error) = errors.pop()
        {
            return Err(error);
        }
        Ok(None)
    }

    /// The error of a pod that has run for the function's whole time limit, and does not answer.
    async fn why_not_ready(&self, pod: &PodView) -> StartError {
        if labels::has_fetcher(pod)
            && let Some(ip) = pod.ip
        {
            let state = self.context.fetchers.state(&labels::fetcher_address(pod, ip)).await;
            if let Err(error) | Ok(Some(Phase::Failed(error))) = state.map(|mut it| it.holds.pop().map(|it| it.phase)) {
                return holdup::timed_out(error.into());
            }
        }
        StartError::timed_out(format!("no pod became ready in time: see pod {}", pod.name))
    }

    /// Finds out why a Deployment has no pod that can start. If nothing is in the way now, has it try again.
    ///
    /// Its ReplicaSet would wait ever longer after each refusal, and would put the next pod on a lost node too.
    async fn retry(&self, pods: &PodPlan, lost_nodes: &[String]) -> Result<(), StartError> {
        let (mut spec, verdict) = self.try_pod(pods).await;
        verdict.map_err(|error| refused("a pod", &error))?;
        spec.avoid_nodes(lost_nodes);
        let mut manifest = manifests::deployment(pods, &spec, Some(&pods.digest));
        manifest["metadata"]["annotations"][labels::RETRIED] = json!(Timestamp::now());
        if self.context.term.is_current() {
            self.deployments.put(self.apply(pods, manifest).await?);
        }
        Ok(())
    }

    /// The spec that such a pod needs in its namespace, and whether one could be created now.
    async fn try_pod(&self, pods: &PodPlan) -> (PodSpecBuilder, kube::Result<()>) {
        let mut spec = pods.template.spec.clone();
        let verdict =
            admission::try_pod(&self.context.client, &pods.namespace, &manifests::single_pod(pods), &mut spec).await;
        (spec, verdict)
    }

    /// The pod's instance if it answers, `None` if it may yet, or why it will not.
    async fn instance_in(&self, pod: &PodView) -> Result<Option<Instance>, StartError> {
        if pod.running
            && let Some(instance) = labels::instance_of(pod)
        {
            return Ok(if self.answers(pod, &instance).await? { Some(instance) } else { None });
        }
        // One crash is given its restart.
        if pod.has_ended() && pod.restarts == 0 {
            return Ok(None);
        }
        match pod.start_error(Timestamp::now()) {
            Some(cause) => Err(StartError::broken(cause)),
            None => Ok(None),
        }
    }

    /// Whether the instance takes requests. Its fetcher knows sooner than the kubelet's probe, and knows why not.
    pub async fn answers(&self, pod: &PodView, instance: &Instance) -> Result<bool, StartError> {
        if !labels::has_fetcher(pod) {
            return Ok(pod.ready && listens(instance).await);
        }
        let state = self.context.fetchers.state(&labels::fetcher_address(pod, instance.address.ip())).await;
        let state = state.inspect_err(|error| debug!(pod = pod.name, %error, "cannot ask the fetcher"));
        match state.ok().and_then(|mut state| state.holds.pop()).map(|held| held.phase) {
            Some(Phase::Done) => Ok(listens(instance).await),
            Some(Phase::Failed(error)) if matches!(error.fault, Fault::Code | Fault::LostArchive) => {
                Err(self.context.explain(pod, error).await.into())
            }
            _ => Ok(false),
        }
    }

    /// Takes the Deployment back to the function's MinScale, in the background.
    pub fn scale_down(self: &Arc<Self>, plan: &Arc<Plan>) {
        let size = self.want_size(plan, None);
        let this = self.clone();
        let plan = plan.clone();
        tokio::spawn(async move {
            while this.deployments.get(&plan.pods.namespace, &plan.pods.stem).is_some() {
                let Err(error) = this.resize(&plan, &size).await else { return };
                warn!(deployment = plan.pods.stem, %error, "cannot scale down");
                sleep(SCALE_DOWN_RETRY_DELAY).await;
            }
        });
    }

    /// Deletes what nothing needs, updates what an upgrade has outdated, and tells of pods that the ledger lacks.
    pub async fn reconcile(&self, snapshot: &InstanceSnapshot, catalog: &Catalog, planner: &Planner) {
        for deployment in self.deployments.all() {
            let metadata = &deployment.metadata;
            if !is_old_enough(metadata) || !self.context.term.is_current() {
                continue;
            }
            let namespace = metadata.namespace.as_deref().unwrap_or_default();
            let Some((target, inputs)) = metadata.annotations.as_ref().and_then(|it| labels::target_of(namespace, it))
            else {
                continue;
            };
            if !snapshot.functions.get(&target).is_some_and(|function| needs(function, &inputs)) {
                self.delete::<Deployment>(metadata).await;
            } else if let Some(function) = catalog.function(namespace, &target.name)
                && function.target == target
                && let Ok(plan) = planner.plan(function, &mut Memo::default())
                && plan.inputs == inputs
                && let Err(error) = self.ensure(&plan).await
            {
                warn!(function = %target, %error, "cannot update the Deployment");
            }
        }
        self.sizes.lock().retain(|(namespace, name), size| {
            Arc::strong_count(size) > 1 || self.deployments.get(namespace, name).is_some()
        });
        self.announce(|instance| {
            snapshot.functions.get(&instance.target).is_some_and(|it| it.is_wanted && !it.instances.contains(instance))
        });
        self.delete_unused_copies().await;
    }

    async fn delete_unused_copies(&self) {
        let copies = self.copies.all();
        if copies.is_empty() {
            return;
        }
        let pods = self.context.pods.all();
        let deployments = self.deployments.all();
        let of_pods = pods.iter().map(|pod| (pod.namespace.as_str(), pod.annotation(labels::COPIES)));
        let of_deployments = deployments
            .iter()
            .filter_map(|it| Some((it.metadata.namespace.as_deref()?, annotation(&it.metadata, labels::COPIES)?)));
        let used: HashSet<_> = of_pods
            .chain(of_deployments)
            .flat_map(|(namespace, all)| all.split(',').map(move |name| (namespace, name)))
            .collect();
        for copy in copies.iter().filter(|copy| is_old_enough(copy) && self.context.term.is_current()) {
            let key = key_in(copy);
            if !used.contains(&(&key.0, &key.1)) && !self.context.is_recent_copy(&key) {
                self.delete::<ConfigMap>(copy).await;
            }
        }
    }

    /// Tells the ledger of each ready pod that `is_new` to it, unless its Deployment is being scaled or has no pods.
    fn announce(&self, is_new: impl Fn(&Instance) -> bool) {
        for pod in self.context.pods.all().iter().filter(|pod| pod.ready && !pod.terminating && !labels::is_pooled(pod))
        {
            let key = (pod.namespace.clone(), pod.label(labels::DEPLOYMENT).to_owned());
            let is_scaling = self.sizes.lock().get(&key).is_some_and(|size| size.writing.try_lock().is_err());
            let has_pods = self.deployments.get(&key.0, &key.1).is_some_and(|deployment| deployment.replicas > 0);
            if has_pods
                && !is_scaling
                && let Some(instance) = labels::instance_of(pod)
                && is_new(&instance)
            {
                self.context.notices.send(Notice::Found(instance)).ok();
            }
        }
    }

    /// Tells a new ledger of the pods that were evicted under the last one, as routers may still use them.
    fn announce_terminating(&self) {
        for pod in self.context.pods.all().iter().filter(|pod| pod.ready && pod.terminating) {
            let deployment = self.deployments.get(&pod.namespace, pod.label(labels::DEPLOYMENT));
            if deployment.is_some_and(|deployment| deployment.replicas > 0)
                && let Some(instance) = labels::instance_of(pod)
            {
                self.context.notices.send(Notice::Found(instance)).ok();
                self.context.notices.send(watches::termination(pod, Timestamp::now())).ok();
            }
        }
    }

    fn want_size(&self, plan: &Plan, wanted: Option<u32>) -> Arc<Size> {
        let size = self.sizes.lock().entry((plan.pods.namespace.clone(), plan.pods.stem.clone())).or_default().clone();
        *size.wanted.lock() = wanted;
        size
    }

    /// Makes the Deployment if need be, and gives it the size that was last asked for.
    async fn resize(&self, plan: &Plan, size: &Size) -> Result<(), StartError> {
        let _writing = size.writing.lock().await;
        let present = self.ensure(plan).await?;
        let (min, max) = plan.function.function.spec.scale();
        let replicas = size.wanted.lock().map_or(min, |wanted| wanted.clamp(min.max(1), max).max(present));
        if replicas != present {
            let api = self.context.api::<Deployment>(&plan.pods.namespace);
            let patch = Patch::Merge(json!({"spec": {"replicas": replicas}}));
            let scaled = api.patch(&plan.pods.stem, &PatchParams::default(), &patch).await;
            self.deployments.put(scaled.map_err(|error| refused("a Deployment", &error))?);
        }
        Ok(())
    }

    /// Makes or updates the plan's objects, and returns the number of replicas.
    ///
    /// The digest is written last, so that a half-made set is made again.
    async fn ensure(&self, plan: &Plan) -> Result<u32, StartError> {
        let pods = &*plan.pods;
        if let Some(known) = self.deployments.get(&pods.namespace, &pods.stem)
            && annotation(&known.metadata, labels::TEMPLATE) == Some(&pods.digest)
        {
            return Ok(known.replicas);
        }
        if !self.context.term.is_current() {
            return Err(StartError::waits("the executor cannot reach the API server"));
        }
        self.context.create_copies(pods).await?;
        // A refusal is told by the start that finds no pod.
        let (spec, _) = self.try_pod(pods).await;
        let deployment: Deployment = self.apply(pods, manifests::deployment(pods, &spec, None)).await?;
        let autoscaler = manifests::autoscaler(pods, &plan.function.function.spec, &deployment);
        tokio::try_join!(
            self.apply::<Service>(pods, manifests::service(pods, &deployment)),
            self.apply::<HorizontalPodAutoscaler>(pods, autoscaler),
        )?;
        self.deployments.put(self.apply(pods, manifests::deployment(pods, &spec, Some(&pods.digest))).await?);
        Ok(self.deployments.get(&pods.namespace, &pods.stem).map_or(0, |known| known.replicas))
    }

    async fn apply<K: Namespaced>(
        &self,
        pods: &PodPlan,
        manifest: impl Serialize + std::fmt::Debug,
    ) -> Result<K, StartError> {
        let applied = apply(&self.context.client, &pods.namespace, &pods.stem, &manifest).await;
        applied.map_err(|error| refused(&format!("a {}", K::kind(&())), &error))
    }

    async fn delete<K: Namespaced>(&self, object: &ObjectMeta) {
        let (namespace, name) = key_in(object);
        let api = self.context.api::<K>(&namespace);
        if let Err(error) = meitner_cluster::delete(&api, &name, object.uid.as_deref(), None).await {
            warn!(kind = %K::kind(&()), namespace, name, %error, "cannot delete it");
        }
    }
}

/// Whether a function needs its Deployment of these `inputs`: for new instances, or for one that still serves.
fn needs(function: &FunctionSnapshot, inputs: &str) -> bool {
    let gets_instances = function.is_wanted || function.is_starting;
    let is_current = gets_instances && function.inputs.as_ref().is_none_or(|current| current == inputs);
    is_current || function.instances.iter().any(|instance| instance.inputs == inputs)
}

fn is_old_enough(object: &ObjectMeta) -> bool {
    object.creation_timestamp.as_ref().is_some_and(|created| Timestamp::now().duration_since(created.0) > MIN_AGE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_on_standby_keeps_its_deployment_only_while_it_starts_or_serves() {
        let idle = FunctionSnapshot {
            inputs: Some("a".into()),
            instances: Vec::new(),
            failure: None,
            is_wanted: false,
            is_starting: false,
            provisioned: None,
            version: 0,
        };
        assert!(!needs(&idle, "a"));
        let starting = FunctionSnapshot { is_starting: true, ..idle };
        assert!(needs(&starting, "a") && !needs(&starting, "b"));
    }
}
