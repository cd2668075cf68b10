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
use meitner_cluster::{Cache, Key, Namespaced, PodProblem, PodView, Watch, key_in, podspec};
use meitner_crds::owner::annotation;
use meitner_wire::fetcher::{Fault, Phase};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep};
use tracing::{debug, warn};

use super::api::{apply, refused};
use super::context::{BackendContext, listens};
use super::plan::{Memo, Plan, Planner, PodPlan};
use super::{labels, manifests};
use crate::{FunctionSnapshot, Instance, InstanceSnapshot, Notice, StartError};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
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
        Arc::new(this)
    }

    /// Gives the function's Deployment at least `size` pods, and returns the first that answers.
    pub async fn start(&self, plan: &Plan, size: u32) -> Result<Instance, StartError> {
        let deadline = Instant::now() + plan.function.function.spec.start_timeout();
        let PodPlan { namespace, stem: name, .. } = &*plan.pods;
        self.resize(plan, &self.want_size(plan, Some(size))).await?;
        debug!(deployment = name, "waiting for a pod of the Deployment");
        loop {
            if self.deployments.get(namespace, name).is_none() {
                return Err(StartError::unavailable(format!("Deployment {name} was deleted")));
            }
            let mut pods = self.context.pods.in_namespace(namespace);
            pods.retain(|pod| pod.label(labels::DEPLOYMENT) == name && !pod.terminating);
            let mut errors = Vec::new();
            for pod in &pods {
                match self.instance_in(pod).await {
                    Ok(Some(instance)) => return Ok(instance),
                    Ok(None) => {}
                    Err(error) => errors.push(error),
                }
            }
            if errors.len() == pods.len()
                && let Some(error) = errors.pop()
            {
                return Err(error);
            }
            if Instant::now() > deadline {
                let problem = pods.iter().find_map(|pod| pod.problem.as_ref()).map(PodProblem::message);
                let cause = problem.unwrap_or_else(|| format!("see Deployment {name}"));
                return Err(StartError::timed_out(format!("no pod became ready in time: {cause}")));
            }
            sleep(POLL_INTERVAL).await;
        }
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
        if pod.label(labels::EXECUTOR) == "container" || !pod.image_ids.contains_key(podspec::FETCHER) {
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
        for copy in self.copies.all().iter().filter(|copy| is_old_enough(copy) && self.context.term.is_current()) {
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
            return Err(StartError::unavailable("the executor cannot reach the API server"));
        }
        self.context.create_copies(pods).await?;
        let deployment: Deployment = self.apply(pods, manifests::deployment(pods, None)).await?;
        let autoscaler = manifests::autoscaler(pods, &plan.function.function.spec, &deployment);
        tokio::try_join!(
            self.apply::<Service>(pods, manifests::service(pods, &deployment)),
            self.apply::<HorizontalPodAutoscaler>(pods, autoscaler),
        )?;
        self.deployments.put(self.apply(pods, manifests::deployment(pods, Some(&pods.digest))).await?);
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
    let is_current = function.is_wanted && function.inputs.as_ref().is_none_or(|current| current == inputs);
    is_current || function.instances.iter().any(|instance| instance.inputs == inputs)
}

fn is_old_enough(object: &ObjectMeta) -> bool {
    object.creation_timestamp.as_ref().is_some_and(|created| Timestamp::now().duration_since(created.0) > MIN_AGE)
}
