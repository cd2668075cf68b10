//! poolmgr: pods that wait, loaded with nothing, until a function claims one.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::PostParams;
use meitner_cluster::{PodView, Trouble};
use meitner_fetcher::PodAddress;
use meitner_wire::fetcher::{Fault, Phase};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tracing::warn;

use super::plan::{Plan, Pods};
use super::{Kit, labels, lock};
use crate::backend::Sharing;
use crate::{Failure, Instance, Notice};

/// Starting a pod takes CPU from the cold request that emptied its place, so the replacement waits for this long.
const REFILL_DELAY: Duration = Duration::from_millis(400);
/// How long the kubelet may take to say why a container ended.
const CAUSE_WAIT: Duration = Duration::from_secs(5);
const MAX_PLATFORM_FAILURES: u32 = 3;
const PARALLEL_CALLS: usize = 16;

pub struct Pools {
    kit: Kit,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By the digest of their template.
    pools: HashMap<String, Pool>,
    /// By UID: the pods that hold functions. This is known before their labels say so.
    claimed: HashMap<String, Claimed>,
    /// By UID: the pods to delete.
    doomed: HashSet<String>,
    /// Those among them that the API server has been told of.
    deleted: HashSet<String>,
    /// By UID: pods that seem dead, and until when they are left for the kubelet to say why.
    suspects: HashMap<String, Instant>,
}

struct Pool {
    pods: Arc<Pods>,
    size: u32,
    waiting: u32,
    /// No pod is made until then, after this many failures in a row.
    setback: Option<(Instant, u32, Failure)>,
}

struct Claimed {
    /// Until then it counts as part of its pool.
    fills_until: Instant,
    is_shared: bool,
    instances: Vec<Instance>,
    archive_id: Option<String>,
}

/// Makes the pool one larger while it lives.
struct Waiting<'a>(&'a Pools, &'a str);

impl Pools {
    /// Asks each pod what it holds. Labels are written after a claim, so they may not say.
    pub async fn adopt(kit: Kit) -> Arc<Self> {
        let this = Arc::new(Self { kit, state: Mutex::default() });
        let pods = this.kit.pods.all().into_iter().filter(|pod| labels::is_pooled(pod) && pod.running);
        stream::iter(pods).for_each_concurrent(4 * PARALLEL_CALLS, |pod| this.adopt_pod(pod)).await;
        this
    }

    pub fn want(&self, wanted: Vec<(Arc<Pods>, u32)>) {
        let mut state = lock(&self.state);
        state.pools.values_mut().for_each(|pool| pool.size = 0);
        for (pods, size) in wanted {
            let pool = state.pool(&pods);
            pool.size = pool.size.max(size);
        }
        self.kit.pods_changed.send_replace(());
    }

    pub async fn start(&self, plan: &Plan) -> Result<Instance, Failure> {
        let payload = plan.payload.as_ref().ok_or_else(|| Failure::broken("the function has no code"))?;
        let claim = payload.claim(&plan.function, &plan.inputs, plan.sharing == Sharing::One);
        let deadline = Instant::now() + plan.function.function.spec.start_timeout();
        let mut failures = 0;
        loop {
            let (pod, address) = self.take(&plan.pods, deadline).await?;
            if let Some(preview) = labels::preview_of(&plan.function) {
                self.kit.assign(&pod, preview).await.inspect_err(|_| self.doom(&pod))?;
            }
            let claimed = tokio::select! {
                claimed = self.kit.fetchers.claim(&address, &claim) => claimed,
                cause = self.end_of(&pod) => Err(meitner_wire::fetcher::Failure::code(cause)),
            };
            let Err(mut failure) = claimed else {
                let instance = labels::instance(&pod, &claim.labels)
                    .ok_or_else(|| Failure::unavailable("the pod has no address"))?;
                let mut state = lock(&self.state);
                state.pool(&plan.pods).setback = None;
                if let Some(claimed) = state.claimed.get_mut(&pod.uid) {
                    claimed.instances.push(instance.clone());
                    claimed.archive_id.clone_from(&plan.archive_id);
                }
                return Ok(instance);
            };
            match failure.fault {
                Fault::RuntimeDied => {
                    failure.message = timeout(CAUSE_WAIT, self.end_of(&pod)).await.unwrap_or(failure.message)
                }
                Fault::Platform => failures += 1,
                _ => failure = self.kit.explain(&pod, failure).await,
            }
            if failure.fault == Fault::Taken {
                self.adopt_pod(pod).await;
            } else if !plan.pods.is_shared || failure.fault == Fault::Refused {
                self.doom(&pod);
            }
            if !failure.is_retryable() || failures == MAX_PLATFORM_FAILURES || Instant::now() > deadline {
                return Err(failure.into());
            }
        }
    }

    pub fn release(&self, pod: &PodView, instance: &Instance) {
        let mut state = lock(&self.state);
        match state.claimed.get_mut(&pod.uid) {
            Some(claimed) if claimed.is_shared => claimed.instances.retain(|held| held != instance),
            _ => _ = state.doomed.insert(pod.uid.clone()),
        }
        self.kit.pods_changed.send_replace(());
    }

    pub fn suspect(&self, pod: &PodView) {
        lock(&self.state).suspects.insert(pod.uid.clone(), Instant::now() + CAUSE_WAIT);
    }

    pub fn doom(&self, pod: &PodView) {
        lock(&self.state).doomed.insert(pod.uid.clone());
        self.kit.pods_changed.send_replace(());
    }

    /// The one function that a pod holds, and its stored archive.
    pub fn holding(&self, pod: &PodView) -> Option<(Instance, Option<String>)> {
        let state = lock(&self.state);
        let claimed = state.claimed.get(&pod.uid).filter(|claimed| !claimed.is_shared)?;
        Some((claimed.instances.first()?.clone(), claimed.archive_id.clone()))
    }

    /// Why a pool has no pod to offer, and will have none soon.
    pub fn obstacle(&self, pods: &Pods) -> Option<Failure> {
        let state = lock(&self.state);
        let free = state.free(&self.kit.pods.in_namespace(&pods.namespace), pods);
        let causes: Option<Vec<_>> = free.iter().map(|pod| pod.hopeless(Timestamp::now())).collect();
        let setback = || state.pools.get(&pods.digest)?.setback.clone().filter(|(until, ..)| Instant::now() < *until);
        causes?.pop().map(Failure::broken).or_else(|| Some(setback()?.2))
    }

    /// Creates and deletes pods until each pool has its size. Never returns.
    pub async fn maintain(&self) {
        let mut changes = self.kit.pods_changed.subscribe();
        loop {
            changes.mark_unchanged();
            if self.kit.term.is_current() {
                let (create, delete) = lock(&self.state).decide(&self.kit.pods.all(), Instant::now());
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

    async fn take(&self, pods: &Arc<Pods>, deadline: Instant) -> Result<(Arc<PodView>, PodAddress), Failure> {
        let mut changes = self.kit.pods_changed.subscribe();
        let mut waiting = None;
        loop {
            let present = self.kit.pods.in_namespace(&pods.namespace);
            if let Some(taken) = lock(&self.state).take(&present, pods) {
                return Ok(taken);
            }
            if let Some(failure) = self.obstacle(pods) {
                return Err(failure);
            }
            waiting.get_or_insert_with(|| Waiting::new(self, pods));
            if timeout_at(deadline, timeout(Duration::from_secs(1), changes.changed())).await.is_err() {
                let free = lock(&self.state).free(&present, pods);
                let cause =
                    free.iter().find_map(|pod| pod.trouble.as_ref()).map_or("none was made".into(), Trouble::message);
                return Err(Failure::timed_out(format!("no pod started in time: {cause}")));
            }
        }
    }

    /// Resolves when the pod has ended, with its last words.
    async fn end_of(&self, pod: &PodView) -> String {
        let mut changes = self.kit.pods_changed.subscribe();
        loop {
            let now = self.kit.pods.get(&pod.namespace, &pod.name);
            if let Some(trouble) = now.as_ref().filter(|pod| pod.has_ended()).and_then(|pod| pod.trouble.as_ref()) {
                return trouble.message();
            }
            changes.changed().await.ok();
        }
    }

    async fn adopt_pod(&self, pod: Arc<PodView>) {
        let Some(ip) = pod.ip else { return };
        let (held, is_used) = match self.kit.fetchers.state(&PodAddress::new(ip, &pod.uid)).await {
            Ok(state) => {
                let loaded = state.holds.iter().filter(|held| held.phase == Phase::Done);
                (loaded.filter_map(|held| labels::instance(&pod, &held.labels)).collect(), !state.holds.is_empty())
            }
            Err(_) => (Vec::from_iter(labels::instance_of(&pod)), pod.label(labels::FREE) == "false"),
        };
        let is_shared = pod.annotation(labels::SHARED) == "true";
        if held.is_empty() && is_used && !is_shared {
            return self.doom(&pod);
        }
        if !held.is_empty() {
            let claimed = Claimed { fills_until: Instant::now(), is_shared, instances: held.clone(), archive_id: None };
            lock(&self.state).claimed.insert(pod.uid.clone(), claimed);
        }
        let leaving =
            pod.terminating.then(|| Notice::Leaving { namespace: pod.namespace.clone(), name: pod.name.clone() });
        held.into_iter().map(Notice::Found).chain(leaving).for_each(|notice| _ = self.kit.notices.send(notice));
    }

    async fn create(&self, pods: Arc<Pods>) {
        let mut pod = json!({"metadata": {"labels": pods.template.labels, "annotations": pods.template.annotations}, "spec": pods.template.spec});
        pod["metadata"]["generateName"] = json!(format!("{}-", pods.stem));
        pod["metadata"]["labels"][labels::POOL] = json!(pods.digest);
        pod["metadata"]["labels"][labels::FREE] = json!("true");
        if pods.is_shared {
            pod["metadata"]["annotations"][labels::SHARED] = json!("true");
        }
        let made = async {
            let pod: Pod = serde_json::from_value(pod)
                .map_err(|error| Failure::broken(format!("the pod spec is not valid: {error}")))?;
            self.kit.create_copies(&pods).await?;
            let api = Api::<Pod>::namespaced(self.kit.client.clone(), &pods.namespace);
            api.create(&PostParams::default(), &pod).await.map_err(|error| super::refused("a pod", &error))
        };
        match made.await {
            Ok(pod) => self.kit.pods.put(pod),
            Err(failure) => {
                if !failure.message.ends_with("because it is being terminated") {
                    warn!(namespace = pods.namespace, pool = pods.stem, %failure, "cannot fill the pool");
                }
                lock(&self.state).pool(&pods).fail(failure, Instant::now());
                self.kit.pods_changed.send_replace(());
            }
        }
    }

    async fn delete(&self, pod: Arc<PodView>) {
        if let Some((instance, _)) = self.holding(&pod) {
            self.kit.morgue.keep(&self.kit.client, &pod, &instance.target.name).await;
        }
        let api = Api::<Pod>::namespaced(self.kit.client.clone(), &pod.namespace);
        if let Err(error) = meitner_cluster::delete(&api, &pod.name, Some(&pod.uid), Some(1)).await {
            warn!(namespace = pod.namespace, pod = pod.name, %error, "cannot delete the pod");
            return sleep(Duration::from_secs(1)).await;
        }
        lock(&self.state).deleted.insert(pod.uid.clone());
    }
}

impl State {
    fn pool(&mut self, pods: &Arc<Pods>) -> &mut Pool {
        self.pools.entry(pods.digest.clone()).or_insert_with(|| Pool {
            pods: pods.clone(),
            size: 0,
            waiting: 0,
            setback: None,
        })
    }

    /// A pool's pods that can yet be claimed, oldest first.
    fn free(&self, present: &[Arc<PodView>], pods: &Pods) -> Vec<Arc<PodView>> {
        let is_free = |pod: &&Arc<PodView>| {
            let is_open = pods.is_shared || (pod.label(labels::FREE) == "true" && !self.claimed.contains_key(&pod.uid));
            pod.label(labels::POOL) == pods.digest && is_open && !pod.terminating && !self.doomed.contains(&pod.uid)
        };
        let mut free: Vec<_> = present.iter().filter(is_free).cloned().collect();
        free.sort_by_key(|pod| (!pod.running, pod.created));
        free
    }

    fn take(&mut self, present: &[Arc<PodView>], pods: &Pods) -> Option<(Arc<PodView>, PodAddress)> {
        let pod = self.free(present, pods).into_iter().find(|pod| pod.running && pod.ip.is_some())?;
        let fills_until = Instant::now() + REFILL_DELAY;
        let claimed = Claimed { fills_until, is_shared: pods.is_shared, instances: Vec::new(), archive_id: None };
        self.claimed.entry(pod.uid.clone()).or_insert(claimed);
        Some((pod.clone(), PodAddress::new(pod.ip?, &pod.uid)))
    }

    /// The pods to create, and those to delete.
    fn decide(&mut self, present: &[Arc<PodView>], now: Instant) -> (Vec<Arc<Pods>>, Vec<Arc<PodView>>) {
        let uids: HashSet<_> = present.iter().map(|pod| &pod.uid).collect();
        self.claimed.retain(|uid, _| uids.contains(uid));
        self.doomed.retain(|uid| uids.contains(uid));
        self.deleted.retain(|uid| uids.contains(uid));
        self.pools.retain(|_, pool| pool.size + pool.waiting > 0 || pool.setback.as_ref().is_some_and(|it| now < it.0));
        let mut by_pool: HashMap<_, Vec<_>> = HashMap::new();
        for pod in present.iter().filter(|pod| labels::is_pooled(pod)) {
            let is_in_use = self.claimed.get(&pod.uid).is_some_and(|it| !it.is_shared || !it.instances.is_empty());
            let pool = self.pools.get_mut(pod.label(labels::POOL));
            let is_unwanted = pod.has_ended() || pod.terminating || pod.label(labels::FREE) != "true" || pool.is_none();
            if !is_in_use && is_unwanted && self.doomed.insert(pod.uid.clone()) && pod.has_ended() && !pod.terminating {
                pool.into_iter()
                    .for_each(|pool| pool.fail(Failure::broken(pod.hopeless(pod.created).unwrap_or_default()), now));
            }
            by_pool.entry(pod.label(labels::POOL)).or_default().push(pod.clone());
        }
        let (mut create, mut surplus) = (Vec::new(), Vec::new());
        for pool in self.pools.values() {
            let members = by_pool.remove(pool.pods.digest.as_str()).unwrap_or_default();
            let free = self.free(&members, &pool.pods);
            let just_claimed =
                members.iter().filter(|pod| self.claimed.get(&pod.uid).is_some_and(|it| now < it.fills_until));
            let wanted = if pool.pods.is_shared { 1 } else { (pool.size + pool.waiting) as usize };
            let filled = free.len() + if pool.waiting == 0 { just_claimed.count() } else { 0 };
            if pool.setback.as_ref().is_none_or(|(until, ..)| now >= *until) {
                create.extend((filled..wanted).map(|_| pool.pods.clone()));
            }
            surplus.extend(
                free.iter().skip(wanted).filter(|pod| !self.claimed.contains_key(&pod.uid)).map(|pod| pod.uid.clone()),
            );
        }
        self.doomed.extend(surplus);
        self.suspects.retain(|_, until| now < *until);
        let present = present.iter().filter(|pod| pod.has_ended() || !self.suspects.contains_key(&pod.uid));
        let delete = present.filter(|pod| self.doomed.contains(&pod.uid) && !self.deleted.contains(&pod.uid));
        (create, delete.cloned().collect())
    }
}

impl Pool {
    fn fail(&mut self, failure: Failure, now: Instant) {
        let count = match &self.setback {
            Some((until, ..)) if now < *until => return,
            Some((until, count, _)) if now < *until + Duration::from_secs(60) => count + 1,
            _ => 0,
        };
        self.setback = Some((now + Duration::from_secs(1 << count.min(6)), count, failure));
    }
}

impl<'a> Waiting<'a> {
    fn new(pools: &'a Pools, pods: &'a Arc<Pods>) -> Self {
        lock(&pools.state).pool(pods).waiting += 1;
        pools.kit.pods_changed.send_replace(());
        Self(pools, &pods.digest)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        lock(&self.0.state).pools.entry(self.1.to_owned()).and_modify(|pool| pool.waiting -= 1);
    }
}
