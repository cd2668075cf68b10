//! Pods that functions claim: those that wait in poolmgr's pools, and the hosts of WebAssembly and static sites.
//!
//! This file is the cold start. [`maintain`] creates and deletes the pods, and [`state`] decides which. [`nodes`] gives up
//! those on a lost node.

mod maintain;
mod nodes;
mod prefetch;
mod proofs;
mod state;
mod variables;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ObjectMeta;
use kube::api::{Patch, PatchParams};
use meitner_cluster::{PodProblem, PodView, admission};
use meitner_crds::names;
use meitner_wire::claim::{Claim, Work};
use meitner_wire::fetcher::{ClaimError, Fault, Phase};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{debug, warn};

use self::state::{Claimed, State, Taken};
use super::api::refused;
use super::context::BackendContext;
use super::holdup::{self, Holdup};
use super::plan::{Plan, PodPlan, Tenancy, claim_id};
use super::{labels, watches};
use crate::{Effect, Instance, Notice, StartError};

/// How long a failed start waits for the kubelet to say why a container ended.
const CAUSE_WAIT: Duration = Duration::from_secs(15);
/// The same for a pod that has stopped listening. No request waits for it, and a busy node is slow to tell.
const SUSPECT_WAIT: Duration = Duration::from_secs(30);
const MAX_PLATFORM_FAILURES: u32 = 3;
const PARALLEL_ADOPTIONS: usize = 64;

pub struct Pools {
    context: BackendContext,
    state: Mutex<State>,
    inspections: nodes::Inspections,
}

/// The one function that a pod holds.
pub struct HeldFunction {
    pub instance: Instance,
    /// Its archive in storagesvc, if it has one there.
    pub archive_id: Option<String>,
}

/// A claim that waits for a pod. It makes the pool one larger until it is dropped.
struct Waiting<'a> {
    pools: &'a Pools,
    pods: &'a Arc<PodPlan>,
    claim: &'a str,
}

impl Pools {
    /// Asks each pod what it holds. Labels are written after a claim, so they may not say.
    pub async fn adopt(context: BackendContext) -> Arc<Self> {
        let this = Arc::new(Self { context, state: Mutex::default(), inspections: Mutex::default() });
        let pods = this.context.pods.all().into_iter().filter(|pod| labels::is_pooled(pod) && pod.running);
        stream::iter(pods).for_each_concurrent(PARALLEL_ADOPTIONS, |pod| this.adopt_pod(pod)).await;
        this
    }

    /// Sets the size of every pool. One that is not listed is emptied.
    pub fn want(&self, wanted: Vec<(Arc<PodPlan>, u32)>) {
        self.state.lock().set_sizes(wanted);
        self.context.pods_changed.send_replace(());
    }

    /// Loads the function into a pod of its pool, and tries another pod where that may help.
    pub async fn start(self: &Arc<Self>, plan: &Plan) -> Result<Instance, StartError> {
        let payload = plan.payload.as_ref().ok_or_else(|| StartError::broken("the function has no code"))?;
        let claim = payload.claim(&plan.function, &plan.inputs, plan.pods.tenancy);
        let deadline = Instant::now() + plan.function.function.spec.start_timeout();
        let mut platform_failures = 0;
        loop {
            let taken = self.take(plan, &claim.id, deadline).await?;
            debug!(pod = taken.pod.name, "took a pod");
            if plan.pods.tenancy != Tenancy::Host
                && let Some(preview) = labels::preview_of(&plan.function)
            {
                self.assign(&taken.pod, preview).await.inspect_err(|_| self.discard(&taken.pod))?;
            }
            if plan.pods.tenancy == Tenancy::Single
                && let Some(uid) = labels::uid_for_fission_cli(&plan.function)
            {
                self.label_in_background(&taken.pod, uid);
            }
            let sent = self.send_claim(&taken, &claim).await;
            // The output of a function that does not load says why. A pod that was taken has another function's.
            if !sent.as_ref().is_err_and(|error| error.fault == Fault::Taken) {
                self.context.collector.collect(&taken.pod, &plan.function.target, labels::preview_of(&plan.function));
            }
            let error = match sent {
                Ok(()) => return self.record_instance(plan, &taken.pod, claim),
                Err(error) => self.explain(plan, &taken.pod, error).await,
            };
            debug!(pod = taken.pod.name, fault = ?error.fault, "the claim failed");
            // A pod that was deleted is silent too, and that says nothing about its node.
            let is_taken_away = self.is_taken_away(&taken.pod)
                || (error.fault == Fault::Platform && self.is_node_lost(&taken.pod.node).await);
            let error = if is_taken_away { ClaimError::platform(error.message) } else { error };
            self.give_up_pod(plan, taken.pod, &claim.id, error.fault).await;
            if error.fault == Fault::Platform && !is_taken_away {
                platform_failures += 1;
            }
            if !error.is_retryable() || platform_failures == MAX_PLATFORM_FAILURES || Instant::now() > deadline {
                return Err(error.into());
            }
        }
    }

    /// Stops an instance. Its pod is deleted, unless other functions share it.
    pub fn release(self: &Arc<Self>, pod: &Arc<PodView>, instance: &Instance) {
        let claim = claim_id(&instance.target, &instance.inputs);
        let mut state = self.state.lock();
        match state.claimed.get_mut(&pod.uid) {
            Some(claimed) if claimed.is_shared => {
                if claimed.instances.remove(&claim).is_some() && labels::is_host(pod) {
                    claimed.pending.insert(claim.clone());
                    tokio::spawn(self.clone().unload_as_leader(pod.clone(), claim));
                }
            }
            _ => {
                state.discarded.insert(pod.uid.clone());
            }
        }
        self.context.pods_changed.send_replace(());
    }

    /// Notes that a pod seems dead, so that it is not deleted before the kubelet has said why.
    pub fn suspect(&self, pod: &PodView) {
        self.state.lock().suspects.insert(pod.uid.clone(), Instant::now() + SUSPECT_WAIT);
    }

    /// Notes whether no router uses a Deployment's pod. If it is then deleted, it need not wait for their requests.
    pub fn set_unused(&self, pod: &PodView, is_unused: bool) {
        if is_unused {
            self.state.lock().unused.insert(pod.uid.clone());
            self.context.pods_changed.send_replace(());
        } else {
            self.state.lock().unused.remove(&pod.uid);
        }
    }

    /// Has a pod deleted.
    pub fn discard(&self, pod: &PodView) {
        self.state.lock().discarded.insert(pod.uid.clone());
        self.context.pods_changed.send_replace(());
    }

    /// `None` for a pod that is free, or that functions share.
    pub fn held_function(&self, pod: &PodView) -> Option<HeldFunction> {
        let state = self.state.lock();
        let claimed = state.claimed.get(&pod.uid).filter(|claimed| !claimed.is_shared)?;
        let instance = claimed.instances.values().next()?.clone();
        Some(HeldFunction { instance, archive_id: claimed.archive_id.clone() })
    }

    /// Why a pool has no pod to offer, and will have none soon.
    pub fn pool_error(&self, pods: &PodPlan) -> Option<StartError> {
        self.state.lock().pool_error(&self.context.pods.in_namespace(&pods.namespace), pods, Instant::now())
    }

    /// Takes a pod for a claim, and waits for one if the pool has none.
    ///
    /// Only a function's first instance waits for room and has others give way. A further one takes what is left.
    async fn take(&self, plan: &Plan, claim: &str, deadline: Instant) -> Result<Taken, StartError> {
        let pods = &plan.pods;
        let mut changes = self.context.pods_changed.subscribe();
        let mut holdup = Holdup::new(&self.context, &plan.function.target);
        let mut cause = StartError::waits("no pod has been made yet");
        let mut waiting = None;
        let began = Instant::now();
        loop {
            let present = self.context.pods.in_namespace(&pods.namespace);
            let is_first = {
                let mut state = self.state.lock();
                let now = Instant::now();
                let is_first = !state.is_loaded(&present, claim);
                if !is_first && state.is_crowded(&pods.namespace, now) {
                    return Err(StartError::no_room("other pods of the namespace are waiting for room"));
                }
                if let Some(taken) = state.take(&present, pods, claim, now) {
                    return Ok(taken);
                }
                cause = match state.pool_error(&present, pods, now) {
                    Some(error) if is_first && error.effect == Effect::NoRoom => error,
                    Some(error) => return Err(error),
                    None => holdup::waits_for(state.free(&present, pods).iter().map(Arc::as_ref)).unwrap_or(cause),
                };
                is_first
            };
            if claim == proofs::CLAIM_ID && proofs::gives_up(&cause, began.elapsed()) {
                return Err(cause);
            }
            waiting.get_or_insert_with(|| Waiting::new(self, pods, claim));
            if is_first {
                holdup.report(&cause);
            }
            if timeout_at(deadline, timeout(Duration::from_secs(1), changes.changed())).await.is_err() {
                return Err(holdup::timed_out(cause));
            }
        }
    }

    /// Labels a pod as one preview's before it has any code, as routers tell by that whose calls the pod's are.
    async fn assign(&self, pod: &PodView, preview: &str) -> Result<(), StartError> {
        let patch = Patch::Merge(json!({"metadata": {"labels": {names::SANDBOX: preview}}}));
        let patched = self.context.api::<Pod>(&pod.namespace).patch(&pod.name, &PatchParams::default(), &patch).await;
        patched.map(drop).map_err(|error| refused("a label", &error))
    }

    /// Writes the label by which `fission function logs` finds a pod, as that may follow the first answer at once.
    ///
    /// Other pods get it with the next housekeeping, which takes no CPU from their cold start. That also mends a failure here.
    fn label_in_background(&self, pod: &PodView, function_uid: &str) {
        let patch = Patch::Merge(json!({"metadata": {"labels": {labels::FUNCTION_UID: function_uid}}}));
        let (api, name) = (self.context.api::<Pod>(&pod.namespace), pod.name.clone());
        tokio::spawn(async move {
            if let Err(error) = api.patch(&name, &PatchParams::default(), &patch).await {
                debug!(pod = name, %error, "cannot label the pod");
            }
        });
    }

    /// Returns when the function is loaded, or the pod has ended or gone.
    async fn send_claim(&self, Taken { pod, address, turns }: &Taken, claim: &Claim) -> Result<(), ClaimError> {
        let send = async {
            let _turn = turns.acquire().await;
            self.context.fetchers.claim(address, claim).await
        };
        tokio::select! {
            result = send => result,
            cause = self.wait_for_end(pod) => Err(ClaimError::code(cause)),
            () = self.wait_for_deletion(pod) => Err(ClaimError::platform("its pod was deleted")),
        }
    }

    fn record_instance(&self, plan: &Plan, pod: &PodView, claim: Claim) -> Result<Instance, StartError> {
        let instance =
            labels::instance(pod, &claim.labels).ok_or_else(|| StartError::waits("the pod has no address"))?;
        let mut state = self.state.lock();
        let pool = state.pool(&plan.pods);
        pool.backoff = None;
        // Previews share their waiting pods, and a fork must not find another branch's private dependencies in one.
        if labels::preview_of(&plan.function).is_none()
            && let Some(dependencies) = plan.payload.as_ref().and_then(|payload| payload.dependencies())
        {
            pool.last_dependencies = Some(dependencies.clone());
        }
        if let Some(claimed) = state.claimed.get_mut(&pod.uid) {
            claimed.pending.remove(&claim.id);
            claimed.instances.insert(claim.id, instance.clone());
            claimed.archive_id.clone_from(&plan.archive_id);
        }
        Ok(instance)
    }

    /// Adds to a claim's error what the kubelet or the pod's log says.
    async fn explain(&self, plan: &Plan, pod: &PodView, mut error: ClaimError) -> ClaimError {
        if error.fault == Fault::RuntimeDied {
            if let Ok(cause) = timeout(CAUSE_WAIT, self.wait_for_end(pod)).await {
                error.message = cause;
            }
            return error;
        }
        // A host's log is that of other functions too.
        if plan.pods.tenancy == Tenancy::Host { error } else { self.context.explain(pod, error).await }
    }

    /// Deals with the pod of a claim that has failed.
    async fn give_up_pod(self: &Arc<Self>, plan: &Plan, pod: Arc<PodView>, claim: &str, fault: Fault) {
        if plan.pods.tenancy == Tenancy::Host {
            self.clone().unload(pod.clone(), claim.to_owned()).await;
        }
        if fault == Fault::Taken {
            self.adopt_pod(pod).await;
        } else if plan.pods.tenancy == Tenancy::Single || fault == Fault::Refused {
            self.discard(&pod);
        }
    }

    /// Whether a pod was deleted or evicted, so that whatever has failed in it says nothing about its function.
    fn is_taken_away(&self, pod: &PodView) -> bool {
        self.context.pods.get(&pod.namespace, &pod.name).is_none_or(|pod| pod.terminating || pod.was_evicted())
    }

    /// Unloads a function once this process is sure of its Lease. A successor may have leased the instance anew.
    async fn unload_as_leader(self: Arc<Self>, pod: Arc<PodView>, id: String) {
        while !self.context.term.is_current() {
            sleep(Duration::from_secs(1)).await;
        }
        self.unload(pod, id).await;
    }

    /// Has a host let go of a claim. It gets no claim of this id until it has answered, or the two could cross.
    async fn unload(self: Arc<Self>, pod: Arc<PodView>, id: String) {
        let turns = self.state.lock().claimed.get(&pod.uid).map(|claimed| claimed.turns.clone());
        let claim = Claim { id, labels: BTreeMap::new(), work: Work::Forget };
        if let (Some(turns), Some(ip)) = (turns, pod.ip) {
            let send = async {
                let _turn = turns.acquire().await;
                self.context.fetchers.claim(&labels::fetcher_address(&pod, ip), &claim).await
            };
            tokio::select! {
                biased;
                () = self.wait_for_deletion(&pod) => {}
                result = send => if let Err(error) = result {
                    warn!(namespace = pod.namespace, pod = pod.name, %error, "cannot unload a function");
                },
            }
        }
        if let Some(claimed) = self.state.lock().claimed.get_mut(&pod.uid) {
            claimed.pending.remove(&claim.id);
        }
        self.context.pods_changed.send_replace(());
    }

    /// Resolves when the pod has ended, with the cause and the end of its log.
    async fn wait_for_end(&self, pod: &PodView) -> String {
        let mut changes = self.context.pods_changed.subscribe();
        loop {
            if let Some(current) = self.context.pods.get(&pod.namespace, &pod.name)
                && let Some(problem @ PodProblem::Ended { .. }) = &current.problem
            {
                return problem.message();
            }
            changes.changed().await.ok();
        }
    }

    /// Resolves when the pod is deleted. Thousands of claims can be in line for a host, and none should wait out a call
    /// to an address that is dead.
    async fn wait_for_deletion(&self, pod: &PodView) {
        let mut changes = self.context.pods_changed.subscribe();
        while self.context.pods.get(&pod.namespace, &pod.name).is_some_and(|current| !current.terminating) {
            changes.changed().await.ok();
        }
    }

    /// Learns what a pod holds, and tells the ledger.
    async fn adopt_pod(&self, pod: Arc<PodView>) {
        let Some(ip) = pod.ip else { return };
        let mut held = Vec::new();
        let mut can_call = true;
        let was_claimed = match self.context.fetchers.state(&labels::fetcher_address(&pod, ip)).await {
            Ok(state) => {
                let loaded = state.holds.iter().filter(|claim| claim.phase == Phase::Done);
                held.extend(loaded.filter_map(|claim| labels::instance(&pod, &claim.labels)));
                if let Some(grant) = &state.grant {
                    can_call = self.context.renew_grant(&labels::fetcher_address(&pod, ip), grant).await;
                }
                !state.holds.is_empty()
            }
            Err(error) => {
                debug!(namespace = pod.namespace, pod = pod.name, %error, "adopting a pod by its labels");
                held.extend(labels::instance_of(&pod));
                pod.label(labels::FREE) == "false"
            }
        };
        let is_shared = pod.annotation(labels::SHARED) == "true";
        if !held.is_empty() {
            let instances = held.iter().map(|it| (claim_id(&it.target, &it.inputs), it.clone())).collect();
            let claimed = Claimed { instances, ..Claimed::new(is_shared, Instant::now()) };
            self.state.lock().claimed.insert(pod.uid.clone(), claimed);
        } else if was_claimed && !is_shared {
            return self.discard(&pod);
        }
        for instance in held {
            self.context.collector.adopt(&pod, &instance.target);
            self.context.notices.send(Notice::Found(instance)).ok();
        }
        if !pod.is_owned {
            self.make_drainable(&pod).await;
        }
        if pod.terminating {
            self.context.notices.send(watches::termination(&pod, Timestamp::now())).ok();
        }
        if !can_call {
            self.context
                .notices
                .send(Notice::Leaving { namespace: pod.namespace.clone(), name: pod.name.clone() })
                .ok();
        }
    }

    /// Gives a pod of an earlier version of Meitner what a drain and the cluster autoscaler look for.
    async fn make_drainable(&self, pod: &PodView) {
        let mut metadata = ObjectMeta { annotations: Some(pod.annotations.clone()), ..ObjectMeta::default() };
        admission::allow_eviction(&mut metadata);
        let api = self.context.api::<Pod>(&pod.namespace);
        let write = async {
            admission::set_controller(&self.context.client, &pod.namespace, &mut metadata).await;
            api.patch(&pod.name, &PatchParams::default(), &Patch::Merge(json!({"metadata": metadata}))).await
        };
        if !matches!(timeout(CAUSE_WAIT, write).await, Ok(Ok(_))) {
            warn!(namespace = pod.namespace, pod = pod.name, "cannot give the pod an owner, which a drain needs");
        }
    }
}

impl<'a> Waiting<'a> {
    fn new(pools: &'a Pools, pods: &'a Arc<PodPlan>, claim: &'a str) -> Self {
        debug!("waiting for a pod");
        pools.state.lock().pool(pods).wait(claim, Instant::now());
        pools.context.pods_changed.send_replace(());
        Self { pools, pods, claim }
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let mut state = self.pools.state.lock();
        let waiting = &mut state.pool(self.pods).waiting;
        if let Some(index) = waiting.iter().position(|claim| claim == self.claim) {
            waiting.swap_remove(index);
        }
    }
}
