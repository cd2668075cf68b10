//! Which pods hold what, and which to create and delete. No I/O.

#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use meitner_cluster::{PodAddress, PodProblem, PodView, retry_delay, room};
use meitner_wire::claim::Archive;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::cluster::plan::{PodPlan, Tenancy};
use crate::cluster::{holdup, labels};
use crate::{Effect, Instance, StartError};

/// Starting a pod takes CPU from the cold request that emptied its place, so the replacement waits for this long.
const REFILL_DELAY: Duration = Duration::from_millis(400);
/// How long an empty host is kept. It is longer than the pause between two tries of a module that does not load, so
/// that each does not start a pod.
const HOST_LINGER: Duration = Duration::from_secs(35);
/// A pass is made this often even if nothing changes.
const PASS_INTERVAL: Duration = Duration::from_secs(1);
/// The most functions in one host.
const HOST_CAPACITY: usize = 2000;
/// The most pods to create for one pool, so that filling a large one does not hold up another tenant's cold start.
const CREATIONS_PER_PASS: usize = 16;
/// The most claims that are on their way to one pod. More would only use up each other's keys.
const PARALLEL_CLAIMS: usize = 3;
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(64);
/// A pool that has not failed for this long after its backoff begins again at the first delay.
const BACKOFF_RESET: Duration = Duration::from_secs(60);
/// How long new pods avoid a node that was found lost. By then the scheduler knows it too.
const LOST_NODE_TTL: Duration = Duration::from_secs(90);

#[derive(Default)]
pub struct State {
    /// The pools, by the digest of their template.
    pools: HashMap<String, Pool>,
    /// The pods that hold functions, by UID. This is known before their labels say so.
    pub claimed: HashMap<String, Claimed>,
    /// The UIDs of the pods to delete.
    pub discarded: HashSet<String>,
    /// Those among them whose deletion is under way or done.
    pub deleting: HashSet<String>,
    /// The pods that seem dead, by UID, and until when they are left for the kubelet to say why.
    pub suspects: HashMap<String, Instant>,
    /// The UIDs of the Deployments' pods that no router uses.
    pub unused: HashSet<String>,
    /// The checksum of the dependencies that each waiting pod was asked to unpack, by its UID.
    prefetched: HashMap<String, String>,
    /// The namespaces in which room is wanted, and until when their pools keep no waiting pods.
    crowded: HashMap<String, Instant>,
    /// The nodes that were found lost, and until when they are avoided.
    lost_nodes: HashMap<String, Instant>,
}

pub struct Pool {
    pods: Arc<PodPlan>,
    /// How many free pods it should have.
    size: u32,
    /// The ids of the claims that wait for a pod.
    pub waiting: Vec<String>,
    pub backoff: Option<Backoff>,
    /// The dependencies that a function last loaded in one of its pods. The next will probably need them too.
    pub last_dependencies: Option<Archive>,
}

/// A pause in making a pool's pods.
pub struct Backoff {
    until: Instant,
    /// How many failures in a row came before this one.
    earlier_failures: u32,
    error: StartError,
}

/// What a pod holds.
pub struct Claimed {
    /// Until then it counts as part of its pool. A host is kept until then, even if it is empty.
    pub fills_until: Instant,
    /// Whether it takes more than one function.
    pub is_shared: bool,
    /// The loaded functions, by the id of their claim.
    pub instances: HashMap<String, Instance>,
    /// The claims that a host is taking up or letting go.
    pub pending: HashSet<String>,
    /// Claims to one pod take turns at its key.
    pub turns: Arc<Semaphore>,
    pub archive_id: Option<String>,
}

/// A pod that was chosen for a claim.
pub struct Taken {
    pub pod: Arc<PodView>,
    pub address: PodAddress,
    pub turns: Arc<Semaphore>,
}

/// What one pass should do.
#[derive(Default)]
pub struct Changes {
    pub create: Vec<Arc<PodPlan>>,
    /// Each is given once, unless it is taken out of [`State::deleting`].
    pub delete: Vec<Arc<PodView>>,
    /// The waiting pods that should unpack dependencies. Each is given once for each archive.
    pub prefetch: Vec<(Arc<PodView>, Archive)>,
}

impl Claimed {
    pub fn new(is_shared: bool, now: Instant) -> Self {
        Self {
            fills_until: now,
            is_shared,
            instances: HashMap::new(),
            pending: HashSet::new(),
            turns: Semaphore::new(PARALLEL_CLAIMS).into(),
            archive_id: None,
        }
    }

    fn count(&self) -> usize {
        self.instances.len() + self.pending.len()
    }
}

impl State {
    /// The pool of such pods, which is made with size zero if there is none.
    pub fn pool(&mut self, pods: &Arc<PodPlan>) -> &mut Pool {
        let new = || Pool { pods: pods.clone(), size: 0, waiting: Vec::new(), backoff: None, last_dependencies: None };
        self.pools.entry(pods.digest.clone()).or_insert_with(new)
    }

    /// A pool that is listed twice gets the larger size, and one that is not listed gets zero.
    pub fn set_sizes(&mut self, wanted: Vec<(Arc<PodPlan>, u32)>) {
        for pool in self.pools.values_mut() {
            pool.size = 0;
        }
        for (pods, size) in wanted {
            let pool = self.pool(&pods);
            pool.size = pool.size.max(size);
        }
    }

    /// Notes that room is wanted in a namespace.
    pub fn crowd(&mut self, namespace: &str, now: Instant) {
        self.crowded.insert(namespace.to_owned(), now + 2 * room::INTERVAL);
    }

    pub fn is_crowded(&self, namespace: &str, now: Instant) -> bool {
        self.crowded.get(namespace).is_some_and(|until| now < *until)
    }

    /// Notes that a node is lost, and these pods with it.
    pub fn lose_node(&mut self, node: &str, pods: &[Arc<PodView>], now: Instant) {
        self.lost_nodes.insert(node.to_owned(), now + LOST_NODE_TTL);
        self.discarded.extend(pods.iter().map(|pod| pod.uid.clone()));
        // The caller deletes them. One that it fails to delete is stranded, and so is found again.
        self.deleting.extend(pods.iter().map(|pod| pod.uid.clone()));
    }

    /// Sorted, so that equal lists give equal pod specs.
    pub fn lost_nodes(&self, now: Instant) -> Vec<String> {
        let mut nodes =
            Vec::from_iter(self.lost_nodes.iter().filter(|(_, until)| now < **until).map(|it| it.0.clone()));
        nodes.sort();
        nodes
    }

    /// Whether one of these pods has loaded the claim, and is to stay.
    pub fn is_loaded(&self, present: &[Arc<PodView>], claim: &str) -> bool {
        let mut staying = present.iter().filter(|pod| !pod.terminating && !self.discarded.contains(&pod.uid));
        staying.any(|pod| self.claimed.get(&pod.uid).is_some_and(|claimed| claimed.instances.contains_key(claim)))
    }

    /// A pool's pods that can yet be claimed: those that run on a ready node first, and then the oldest.
    pub fn free(&self, present: &[Arc<PodView>], pods: &PodPlan) -> Vec<Arc<PodView>> {
        let is_free = |pod: &&Arc<PodView>| {
            let is_open = pods.tenancy != Tenancy::Single
                || (pod.label(labels::FREE) == "true" && !self.claimed.contains_key(&pod.uid));
            pod.label(labels::POOL) == pods.digest && is_open && !pod.terminating && !self.discarded.contains(&pod.uid)
        };
        let mut free: Vec<_> = present.iter().filter(is_free).cloned().collect();
        free.sort_by_key(|pod| (!pod.running, pod.is_node_unready, pod.node.is_empty(), pod.created));
        free
    }

    /// Chooses a pod for a claim. The oldest host fills first, so that the others empty when the load is over.
    pub fn take(&mut self, present: &[Arc<PodView>], pods: &PodPlan, claim: &str, now: Instant) -> Option<Taken> {
        let mut free = self.free(present, pods).into_iter();
        let pod = free.find(|pod| pod.running && pod.ip.is_some() && self.has_room(pod, pods, claim))?;
        let is_shared = pods.tenancy != Tenancy::Single;
        let claimed = self.claimed.entry(pod.uid.clone()).or_insert_with(|| Claimed::new(is_shared, now));
        if pods.tenancy == Tenancy::Host {
            claimed.fills_until = now + HOST_LINGER;
            claimed.pending.insert(claim.to_owned());
        } else {
            claimed.fills_until = now + REFILL_DELAY;
        }
        Some(Taken { address: labels::fetcher_address(&pod, pod.ip?), turns: claimed.turns.clone(), pod })
    }

    /// Why a pool has no pod to offer. `None` while one of its pods may start, or another may be made.
    pub fn pool_error(&self, present: &[Arc<PodView>], pods: &PodPlan, now: Instant) -> Option<StartError> {
        let mut last_cause = None;
        for pod in self.free(present, pods) {
            last_cause = Some(holdup::failed(&pod, pod.start_error(Timestamp::now())?));
        }
        match last_cause {
            Some(cause) => Some(cause),
            None => Some(self.pools.get(&pods.digest)?.backoff_at(now)?.error.clone()),
        }
    }

    /// When a pass is due if nothing changes. That is sooner if a claimed pod stops counting as part of its pool.
    pub fn next_pass(&self, now: Instant) -> Instant {
        let refills = self.claimed.values().map(|claimed| claimed.fills_until).filter(|at| *at > now);
        refills.fold(now + PASS_INTERVAL, Instant::min)
    }

    /// Decides which pods to create and which to delete, given all that are `present`.
    pub fn decide(&mut self, present: &[Arc<PodView>], now: Instant) -> Changes {
        self.forget_absent(present, now);
        let mut by_pool: HashMap<_, Vec<_>> = HashMap::new();
        for pod in present.iter().filter(|pod| labels::is_pooled(pod)) {
            self.discard_if_useless(pod, now);
            by_pool.entry(pod.label(labels::POOL)).or_default().push(pod.clone());
        }

        let stopped = present.iter().filter(|pod| pod.terminating && self.unused.contains(&pod.uid));
        self.discarded.extend(stopped.map(|pod| pod.uid.clone()));

        let mut changes = Changes::default();
        for pool in self.pools.values() {
            let members = by_pool.remove(pool.pods.digest.as_str()).unwrap_or_default();
            let free = self.free(&members, &pool.pods);
            let wanted = self.wanted(pool, &free, now);
            let mut filled = free.len();
            if pool.waiting.is_empty() {
                filled += members.iter().filter(|pod| self.is_just_claimed(pod, now)).count();
            }
            if pool.backoff_at(now).is_none() {
                let most = if pool.had_no_room() { 1 } else { CREATIONS_PER_PASS };
                changes.create.extend((filled..wanted).take(most).map(|_| pool.pods.clone()));
            }
            let surplus = free.iter().skip(wanted).filter(|pod| !self.claimed.contains_key(&pod.uid));
            self.discarded.extend(surplus.map(|pod| pod.uid.clone()));
            if let Some(dependencies) = pool.to_prefetch()
                && let Some(sha256) = &dependencies.sha256
            {
                for pod in free.iter().take(wanted).filter(|pod| pod.running && pod.ip.is_some()) {
                    if self.prefetched.insert(pod.uid.clone(), sha256.clone()).as_ref() != Some(sha256) {
                        changes.prefetch.push((pod.clone(), dependencies.clone()));
                    }
                }
            }
        }

        for pod in present.iter().filter(|pod| self.discarded.contains(&pod.uid)) {
            let awaits_cause = !pod.has_ended() && self.suspects.get(&pod.uid).is_some_and(|until| now < *until);
            if !awaits_cause && self.deleting.insert(pod.uid.clone()) {
                changes.delete.push(pod.clone());
            }
        }
        changes
    }

    /// Forgets the pods that are gone, and the pools that nothing asks for.
    fn forget_absent(&mut self, present: &[Arc<PodView>], now: Instant) {
        let uids: HashSet<_> = present.iter().map(|pod| &pod.uid).collect();
        self.claimed.retain(|uid, _| uids.contains(uid));
        self.discarded.retain(|uid| uids.contains(uid));
        self.deleting.retain(|uid| uids.contains(uid));
        self.suspects.retain(|uid, _| uids.contains(uid));
        self.unused.retain(|uid| uids.contains(uid));
        self.prefetched.retain(|uid, _| uids.contains(uid));
        self.crowded.retain(|_, until| now < *until);
        self.lost_nodes.retain(|_, until| now < *until);
        self.pools.retain(|_, pool| pool.size > 0 || !pool.waiting.is_empty() || pool.backoff_at(now).is_some());
    }

    /// Discards a pod that serves no function and can take none. If it ended by itself, its pool backs off.
    fn discard_if_useless(&mut self, pod: &PodView, now: Instant) {
        let is_dead_host = pod.has_ended() && labels::is_host(pod);
        if !is_dead_host && self.is_in_use(pod, now) {
            return;
        }
        let pool = self.pools.get_mut(pod.label(labels::POOL));
        let is_on_offer = pool.is_some() && pod.label(labels::FREE) == "true" && !pod.has_ended() && !pod.terminating;
        if is_on_offer {
            return;
        }
        let is_new = self.discarded.insert(pod.uid.clone());
        if is_new
            && !pod.terminating
            && let Some(problem @ PodProblem::Ended { .. }) = &pod.problem
            && let Some(pool) = pool
        {
            pool.fail(holdup::failed(pod, problem.message()), now);
        }
    }

    /// A host holds a function once: a second instance is wanted for the sake of a second pod.
    fn has_room(&self, pod: &PodView, pods: &PodPlan, claim: &str) -> bool {
        let fits = |it: &Claimed| {
            it.count() < HOST_CAPACITY && !it.instances.contains_key(claim) && !it.pending.contains(claim)
        };
        pods.tenancy != Tenancy::Host || self.claimed.get(&pod.uid).is_none_or(fits)
    }

    fn is_just_claimed(&self, pod: &PodView, now: Instant) -> bool {
        self.claimed.get(&pod.uid).is_some_and(|claimed| now < claimed.fills_until)
    }

    fn is_in_use(&self, pod: &PodView, now: Instant) -> bool {
        let holds_any = self.claimed.get(&pod.uid).is_some_and(|claimed| !claimed.is_shared || claimed.count() > 0);
        holds_any || (labels::is_host(pod) && self.is_just_claimed(pod, now))
    }

    /// How many pods a pool should have on offer.
    fn wanted(&self, pool: &Pool, free: &[Arc<PodView>], now: Instant) -> usize {
        let fits_nowhere = |claim: &String| !free.iter().any(|pod| self.has_room(pod, &pool.pods, claim));
        match pool.pods.tenancy {
            Tenancy::Single if self.is_crowded(&pool.pods.namespace, now) => pool.waiting.len(),
            Tenancy::Single => pool.size as usize + pool.waiting.len(),
            Tenancy::Infinite => 1,
            Tenancy::Host => free.len() + usize::from(pool.waiting.iter().any(fits_nowhere)),
        }
    }
}

impl Pool {
    /// Adds a claim that waits for a pod. There may be room by now, so a pause for the lack of it is cut short.
    pub fn wait(&mut self, claim: &str, now: Instant) {
        self.waiting.push(claim.to_owned());
        if self.had_no_room()
            && let Some(backoff) = &mut self.backoff
        {
            backoff.until = backoff.until.min(now + FIRST_RETRY_DELAY);
        }
    }

    /// What its free pods should unpack. While a claim waits, a pod is taken as soon as it runs.
    fn to_prefetch(&self) -> Option<&Archive> {
        if self.pods.tenancy == Tenancy::Single && self.waiting.is_empty() {
            self.last_dependencies.as_ref()
        } else {
            None
        }
    }

    fn had_no_room(&self) -> bool {
        self.backoff.as_ref().is_some_and(|backoff| backoff.error.effect == Effect::NoRoom)
    }

    /// Pauses the making of pods. Failures during a pause count as the one that began it.
    pub fn fail(&mut self, error: StartError, now: Instant) {
        let earlier_failures = match &self.backoff {
            Some(backoff) if now < backoff.until => return,
            _ if error.effect == Effect::NoRoom && !self.waiting.is_empty() => 0,
            Some(backoff) if now < backoff.until + BACKOFF_RESET => backoff.earlier_failures + 1,
            _ => 0,
        };
        let until = now + retry_delay(FIRST_RETRY_DELAY, MAX_RETRY_DELAY, earlier_failures);
        self.backoff = Some(Backoff { until, earlier_failures, error });
    }

    fn backoff_at(&self, now: Instant) -> Option<&Backoff> {
        self.backoff.as_ref().filter(|backoff| now < backoff.until)
    }
}
