//! PodPlan that functions claim: those that wait in poolmgr's pools, and the hosts of WebAssembly functions.

mod state;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::PostParams;
use meitner_cluster::PodAddress;
use meitner_cluster::{Events, PodProblem, PodView};
use meitner_wire::claim::{Claim, Work};
use meitner_wire::fetcher::{Fault, Phase};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tracing::warn;

use self::state::{Claimed, State, Taken};
use super::context::FIELD_MANAGER;
use super::plan::{Plan, PodPlan, Tenancy, claim_id};
use super::{BackendContext, labels, lock};
use crate::{Instance, Notice, StartError};

/// How long a failed start waits for the kubelet to say why a container ended.
const CAUSE_WAIT: Duration = Duration::from_secs(15);
/// The same for a pod that has stopped listening. No request waits for it, and a busy node is slow to tell.
const SUSPECT_WAIT: Duration = Duration::from_secs(30);
const MAX_PLATFORM_FAILURES: u32 = 3;
const PARALLEL_CALLS: usize = 16;

pub struct Pools {
    context: BackendContext,
    state: Mutex<State>,
}

/// Makes the pool one larger while it lives.
struct Waiting<'a> {
    pools: &'a Pools,
    pods: &'a Arc<PodPlan>,
    claim: &'a str,
}

impl Pools {
    /// Asks each pod what it holds. Labels are written after a claim, so they may not say.
    pub async fn adopt(context: BackendContext) -> Arc<Self> {
        let this = Arc::new(Self { context, state: Mutex::default() });
        let pods = this.context.pods.all().into_iter().filter(|pod| labels::is_pooled(pod) && pod.running);
        stream::iter(pods).for_each_concurrent(4 * PARALLEL_CALLS, |pod| this.adopt_pod(pod)).await;
        this
    }

    pub fn want(&self, wanted: Vec<(Arc<PodPlan>, u32)>) {
        let mut state = lock(&self.state);
        state.pools.values_mut().for_each(|pool| pool.size = 0);
        for (pods, size) in wanted {
            let pool = state.pool(&pods);
            pool.size = pool.size.max(size);
        }
        self.context.pods_changed.send_replace(());
    }

    pub async fn start(self: &Arc<Self>, plan: &Plan) -> Result<Instance, StartError> {
        let payload = plan.payload.as_ref().ok_or_else(|| StartError::broken("the function has no code"))?;
        let claim = payload.claim(&plan.function, &plan.inputs, plan.pods.tenancy);
        let deadline = Instant::now() + plan.function.function.spec.start_timeout();
        let mut failures = 0;
        loop {
            let Taken { pod, address, turns } = self.take(&plan.pods, &claim.id, deadline).await?;
            let is_host = plan.pods.tenancy == Tenancy::Host;
            if let Some(preview) = labels::preview_of(&plan.function).filter(|_| !is_host) {
                self.context.assign(&pod, preview).await.inspect_err(|_| self.discard(&pod))?;
            }
            let claimed = tokio::select! {
                claimed = async {
                    let _turn = turns.acquire().await;
                    self.context.fetchers.claim(&address, &claim).await
                } => claimed,
                cause = self.end_of(&pod) => Err(meitner_wire::fetcher::ClaimError::code(cause)),
                () = self.departure_of(&pod) => Err(meitner_wire::fetcher::ClaimError::platform("its pod was deleted")),
            };
            let Err(mut failure) = claimed else {
                let instance = labels::instance(&pod, &claim.labels)
                    .ok_or_else(|| StartError::unavailable("the pod has no address"))?;
                let mut state = lock(&self.state);
                state.pool(&plan.pods).backoff = None;
                if let Some(claimed) = state.claimed.get_mut(&pod.uid) {
                    claimed.pending.remove(&claim.id);
                    claimed.instances.insert(claim.id, instance.clone());
                    claimed.archive_id.clone_from(&plan.archive_id);
                }
                return Ok(instance);
            };
            match failure.fault {
                Fault::RuntimeDied => {
                    failure.message = timeout(CAUSE_WAIT, self.end_of(&pod)).await.unwrap_or(failure.message)
                }
                Fault::Platform => failures += 1,
                // A host's log is that of other functions too.
                _ if is_host => {}
                _ => failure = self.context.explain(&pod, failure).await,
            }
            if is_host {
                self.clone().forget(pod.clone(), claim.id.clone()).await;
            }
            if failure.fault == Fault::Taken {
                self.adopt_pod(pod).await;
            } else if plan.pods.tenancy == Tenancy::Single || failure.fault == Fault::Refused {
                self.discard(&pod);
            }
            if !failure.is_retryable() || failures == MAX_PLATFORM_FAILURES || Instant::now() > deadline {
                return Err(failure.into());
            }
        }
    }

    pub fn release(self: &Arc<Self>, pod: &Arc<PodView>, instance: &Instance) {
        let (mut state, claim) = (lock(&self.state), claim_id(&instance.target, &instance.inputs));
        match state.claimed.get_mut(&pod.uid) {
            Some(claimed) if claimed.is_shared => {
                if claimed.instances.remove(&claim).is_some() && labels::is_wasm_host(pod) {
                    claimed.pending.insert(claim.clone());
                    tokio::spawn(self.clone().forget(pod.clone(), claim));
                }
            }
            _ => _ = state.discarded.insert(pod.uid.clone()),
        }
        self.context.pods_changed.send_replace(());
    }

    pub fn suspect(&self, pod: &PodView) {
        lock(&self.state).suspects.insert(pod.uid.clone(), Instant::now() + SUSPECT_WAIT);
    }

    pub fn discard(&self, pod: &PodView) {
        lock(&self.state).discarded.insert(pod.uid.clone());
        self.context.pods_changed.send_replace(());
    }

    /// The one function that a pod holds, and its stored archive.
    pub fn holding(&self, pod: &PodView) -> Option<(Instance, Option<String>)> {
        let state = lock(&self.state);
        let claimed = state.claimed.get(&pod.uid).filter(|claimed| !claimed.is_shared)?;
        Some((claimed.instances.values().next()?.clone(), claimed.archive_id.clone()))
    }

    /// Why a pool has no pod to offer, and will have none soon.
    pub fn pool_error(&self, pods: &PodPlan) -> Option<StartError> {
        let state = lock(&self.state);
        let free = state.free(&self.context.pods.in_namespace(&pods.namespace), pods);
        let causes: Option<Vec<_>> = free.iter().map(|pod| pod.start_error(Timestamp::now())).collect();
        let backoff = || state.pools.get(&pods.digest)?.backoff.clone().filter(|(until, ..)| Instant::now() < *until);
        causes?.pop().map(StartError::broken).or_else(|| Some(backoff()?.2))
    }

    /// Creates and deletes pods until each pool has its size. Never returns.
    pub async fn maintain(&self) {
        let mut changes = self.context.pods_changed.subscribe();
        loop {
            changes.mark_unchanged();
            if self.context.term.is_current() {
                let (create, delete) = lock(&self.state).decide(&self.context.pods.all(), Instant::now());
                let creations = stream::iter(create).for_each_concurrent(PARALLEL_CALLS, |pods| self.create(pods));
                let deletions = stream::iter(delete).for_each_concurrent(PARALLEL_CALLS, |pod| self.delete(pod));
                timeout(Duration::from_secs(30), async { tokio::join!(creations, deletions) }).await.ok();
            }
            let now = Instant::now();
            let refill =
                lock(&self.state).claimed.values().map(|claimed| claimed.fills_until).filter(|at| *at > now).min();
            tokio::select! {
                _ = changes.changed() => {}
                () = sleep_until(refill.unwrap_or(now + Duration::from_secs(1))) => {}
            }
        }
    }

    /// The host takes no claim of this id until it has answered, or the two could cross.
    async fn forget(self: Arc<Self>, pod: Arc<PodView>, id: String) {
        let turns = lock(&self.state).claimed.get(&pod.uid).map(|claimed| claimed.turns.clone());
        let claim = Claim { id, labels: BTreeMap::new(), work: Work::Forget };
        let told = async {
            let (_turn, address) = (turns.as_ref()?.acquire().await, PodAddress::new(pod.ip?, &pod.uid));
            self.context.fetchers.claim(&address, &claim).await.err()
        };
        tokio::select! {
            biased;
            () = self.departure_of(&pod) => {}
            failure = told => if let Some(failure) = failure {
                warn!(namespace = pod.namespace, pod = pod.name, %failure, "cannot unload a function");
            },
        }
        lock(&self.state).claimed.entry(pod.uid.clone()).and_modify(|claimed| _ = claimed.pending.remove(&claim.id));
        self.context.pods_changed.send_replace(());
    }

    async fn take(&self, pods: &Arc<PodPlan>, claim: &str, deadline: Instant) -> Result<Taken, StartError> {
        let mut changes = self.context.pods_changed.subscribe();
        let mut waiting = None;
        loop {
            let present = self.context.pods.in_namespace(&pods.namespace);
            if let Some(taken) = lock(&self.state).take(&present, pods, claim) {
                return Ok(taken);
            }
            if let Some(failure) = self.pool_error(pods) {
                return Err(failure);
            }
            waiting.get_or_insert_with(|| Waiting::new(self, pods, claim));
            if timeout_at(deadline, timeout(Duration::from_secs(1), changes.changed())).await.is_err() {
                let free = lock(&self.state).free(&present, pods);
                let cause = free
                    .iter()
                    .find_map(|pod| pod.problem.as_ref())
                    .map_or("none was made".into(), PodProblem::message);
                return Err(StartError::timed_out(format!("no pod started in time: {cause}")));
            }
        }
    }

    /// Resolves when the pod has ended, with its last words.
    async fn end_of(&self, pod: &PodView) -> String {
        self.watch(pod, |now| Some(now.filter(|pod| pod.has_ended())?.problem.as_ref()?.message())).await
    }

    /// Thousands of claims can be in line for a host, and none should wait out a call to an address that is dead.
    async fn departure_of(&self, pod: &PodView) {
        self.watch(pod, |now| now.is_none_or(|pod| pod.terminating).then_some(())).await
    }

    async fn watch<T>(&self, pod: &PodView, verdict: impl Fn(Option<&PodView>) -> Option<T>) -> T {
        let mut changes = self.context.pods_changed.subscribe();
        loop {
            if let Some(verdict) = verdict(self.context.pods.get(&pod.namespace, &pod.name).as_deref()) {
                return verdict;
            }
            changes.changed().await.ok();
        }
    }

    async fn adopt_pod(&self, pod: Arc<PodView>) {
        let Some(ip) = pod.ip else { return };
        let (held, is_used) = match self.context.fetchers.state(&PodAddress::new(ip, &pod.uid)).await {
            Ok(state) => {
                let loaded = state.holds.iter().filter(|held| held.phase == Phase::Done);
                (loaded.filter_map(|held| labels::instance(&pod, &held.labels)).collect(), !state.holds.is_empty())
            }
            Err(_) => (Vec::from_iter(labels::instance_of(&pod)), pod.label(labels::FREE) == "false"),
        };
        let is_shared = pod.annotation(labels::SHARED) == "true";
        if held.is_empty() && is_used && !is_shared {
            return self.discard(&pod);
        }
        if !held.is_empty() {
            let instances = HashMap::from_iter(held.iter().map(|it| (claim_id(&it.target, &it.inputs), it.clone())));
            let claimed = Claimed { instances, ..Claimed::new(is_shared) };
            lock(&self.state).claimed.insert(pod.uid.clone(), claimed);
        }
        let leaving =
            pod.terminating.then(|| Notice::Leaving { namespace: pod.namespace.clone(), name: pod.name.clone() });
        held.into_iter().map(Notice::Found).chain(leaving).for_each(|notice| _ = self.context.notices.send(notice));
    }

    async fn create(&self, pods: Arc<PodPlan>) {
        let mut pod = json!({"metadata": {"labels": pods.template.labels, "annotations": pods.template.annotations}, "spec": pods.template.spec});
        pod["metadata"]["generateName"] = json!(format!("{}-", pods.stem));
        pod["metadata"]["labels"][labels::POOL] = json!(pods.digest);
        pod["metadata"]["labels"][labels::FREE] = json!("true");
        if pods.tenancy != Tenancy::Single {
            pod["metadata"]["annotations"][labels::SHARED] = json!("true");
        }
        let made = async {
            let pod: Pod = serde_json::from_value(pod)
                .map_err(|error| StartError::broken(format!("the pod spec is not valid: {error}")))?;
            self.context.create_copies(&pods).await?;
            let api = Api::<Pod>::namespaced(self.context.client.clone(), &pods.namespace);
            api.create(&PostParams::default(), &pod).await.map_err(|error| super::refused("a pod", &error))
        };
        match made.await {
            Ok(pod) => self.context.pods.put(pod),
            Err(failure) => {
                if !failure.message.ends_with("because it is being terminated") {
                    warn!(namespace = pods.namespace, pool = pods.stem, %failure, "cannot fill the pool");
                }
                lock(&self.state).pool(&pods).fail(failure, Instant::now());
                self.context.pods_changed.send_replace(());
            }
        }
    }

    async fn delete(&self, pod: Arc<PodView>) {
        if let Some((instance, _)) = self.holding(&pod) {
            self.context.terminated_logs.keep(&self.context.client, &pod, &instance.target.name).await;
        } else if labels::is_wasm_host(&pod) {
            self.context.terminated_logs.keep(&self.context.client, &pod, "").await;
        }
        let api = Api::<Pod>::namespaced(self.context.client.clone(), &pod.namespace);
        if let Err(error) = meitner_cluster::delete(&api, &pod.name, Some(&pod.uid), Some(1)).await {
            warn!(namespace = pod.namespace, pod = pod.name, %error, "cannot delete the pod");
            return sleep(Duration::from_secs(1)).await;
        }
        let mut state = lock(&self.state);
        state.deleted.insert(pod.uid.clone());
        let is_unexplained = state.suspects.remove(&pod.uid).is_some() && !pod.has_ended();
        if let Some(function) = labels::function_of(&pod).filter(|_| is_unexplained) {
            let note = format!("pod {}: its process takes no connections", pod.name);
            Events::new(self.context.client.clone(), FIELD_MANAGER).warning(function, "InstanceDied", &note);
        }
    }
}

impl<'a> Waiting<'a> {
    fn new(pools: &'a Pools, pods: &'a Arc<PodPlan>, claim: &'a str) -> Self {
        lock(&pools.state).pool(pods).waiting.push(claim.to_owned());
        pools.context.pods_changed.send_replace(());
        Self { pools, pods, claim }
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.pools.state);
        let waiting = &mut state.pool(self.pods).waiting;
        waiting.iter().position(|claim| claim == self.claim).map(|at| waiting.swap_remove(at));
    }
}
