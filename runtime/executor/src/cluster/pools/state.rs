//! Which pods hold what, and which to create and delete. No I/O.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use meitner_cluster::PodAddress;
use meitner_cluster::PodView;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::cluster::labels;
use crate::cluster::plan::{PodPlan, Tenancy};
use crate::{Instance, StartError};

/// Starting a pod takes CPU from the cold request that emptied its place, so the replacement waits for this long.
const REFILL_DELAY: Duration = Duration::from_millis(400);
/// Longer than the pause between two tries of a module that does not load, so that each does not start a pod.
const HOST_LINGER: Duration = Duration::from_secs(35);
const HOST_CAPACITY: usize = 2000;
/// For each pool, so that filling a large one does not hold up another tenant's cold start.
const CREATIONS_PER_PASS: usize = 16;

#[derive(Default)]
pub struct State {
    /// By the digest of their template.
    pub pools: HashMap<String, Pool>,
    /// By UID: the pods that hold functions. This is known before their labels say so.
    pub claimed: HashMap<String, Claimed>,
    /// By UID: the pods to delete.
    pub discarded: HashSet<String>,
    /// Those among them that the API server has been told of.
    pub deleted: HashSet<String>,
    /// By UID: pods that seem dead, and until when they are left for the kubelet to say why.
    pub suspects: HashMap<String, Instant>,
}

pub struct Pool {
    pub pods: Arc<PodPlan>,
    pub size: u32,
    /// The claims that wait for a pod.
    pub waiting: Vec<String>,
    /// No pod is made until then, after this many failures in a row.
    pub backoff: Option<(Instant, u32, StartError)>,
}

pub struct Claimed {
    /// Until then it counts as part of its pool. A host is kept until then, even if it is empty.
    pub fills_until: Instant,
    pub is_shared: bool,
    /// By the id of their claim.
    pub instances: HashMap<String, Instance>,
    /// The claims that a host is taking up or letting go.
    pub pending: HashSet<String>,
    /// Claims to one pod take turns at its key.
    pub turns: Arc<Semaphore>,
    pub archive_id: Option<String>,
}

impl Claimed {
    pub fn new(is_shared: bool) -> Self {
        let (instances, pending, archive_id) = Default::default();
        Self { fills_until: Instant::now(), is_shared, instances, pending, turns: Semaphore::new(3).into(), archive_id }
    }

    fn count(&self) -> usize {
        self.instances.len() + self.pending.len()
    }
}

pub struct Taken {
    pub pod: Arc<PodView>,
    pub address: PodAddress,
    pub turns: Arc<Semaphore>,
}

impl State {
    pub fn pool(&mut self, pods: &Arc<PodPlan>) -> &mut Pool {
        self.pools.entry(pods.digest.clone()).or_insert_with(|| Pool {
            pods: pods.clone(),
            size: 0,
            waiting: Vec::new(),
            backoff: None,
        })
    }

    /// A pool's pods that can yet be claimed, oldest first.
    pub fn free(&self, present: &[Arc<PodView>], pods: &PodPlan) -> Vec<Arc<PodView>> {
        let is_free = |pod: &&Arc<PodView>| {
            let is_open = pods.tenancy != Tenancy::Single
                || (pod.label(labels::FREE) == "true" && !self.claimed.contains_key(&pod.uid));
            pod.label(labels::POOL) == pods.digest && is_open && !pod.terminating && !self.discarded.contains(&pod.uid)
        };
        let mut free: Vec<_> = present.iter().filter(is_free).cloned().collect();
        free.sort_by_key(|pod| (!pod.running, pod.created));
        free
    }

    /// The oldest host fills first, so that the others empty when the load is over.
    pub fn take(&mut self, present: &[Arc<PodView>], pods: &PodPlan, claim: &str) -> Option<Taken> {
        let mut free = self.free(present, pods).into_iter();
        let pod = free.find(|pod| pod.running && pod.ip.is_some() && self.has_room(pod, pods, claim))?;
        let claimed =
            self.claimed.entry(pod.uid.clone()).or_insert_with(|| Claimed::new(pods.tenancy != Tenancy::Single));
        let is_host = pods.tenancy == Tenancy::Host;
        claimed.fills_until = Instant::now() + if is_host { HOST_LINGER } else { REFILL_DELAY };
        claimed.pending.extend(is_host.then(|| claim.to_owned()));
        Some(Taken { address: PodAddress::new(pod.ip?, &pod.uid), turns: claimed.turns.clone(), pod })
    }

    /// A host holds a function once: a second instance is wanted for the sake of a second pod.
    fn has_room(&self, pod: &PodView, pods: &PodPlan, claim: &str) -> bool {
        let fits = |it: &Claimed| {
            it.count() < HOST_CAPACITY && !it.instances.contains_key(claim) && !it.pending.contains(claim)
        };
        pods.tenancy != Tenancy::Host || self.claimed.get(&pod.uid).is_none_or(fits)
    }

    fn is_in_use(&self, pod: &PodView, now: Instant) -> bool {
        let lingers = |it: &Claimed| labels::is_wasm_host(pod) && now < it.fills_until;
        self.claimed.get(&pod.uid).is_some_and(|it| !it.is_shared || it.count() > 0 || lingers(it))
    }

    /// How many pods a pool should have on offer.
    fn wanted(&self, pool: &Pool, free: &[Arc<PodView>]) -> usize {
        let is_homeless = |claim: &String| !free.iter().any(|pod| self.has_room(pod, &pool.pods, claim));
        match pool.pods.tenancy {
            Tenancy::Single => pool.size as usize + pool.waiting.len(),
            Tenancy::Infinite => 1,
            Tenancy::Host => free.len() + usize::from(pool.waiting.iter().any(is_homeless)),
        }
    }

    /// The pods to create, and those to delete.
    pub fn decide(&mut self, present: &[Arc<PodView>], now: Instant) -> (Vec<Arc<PodPlan>>, Vec<Arc<PodView>>) {
        let uids: HashSet<_> = present.iter().map(|pod| &pod.uid).collect();
        self.claimed.retain(|uid, _| uids.contains(uid));
        self.discarded.retain(|uid| uids.contains(uid));
        self.deleted.retain(|uid| uids.contains(uid));
        self.suspects.retain(|uid, _| uids.contains(uid));
        self.pools.retain(|_, pool| {
            pool.size > 0 || !pool.waiting.is_empty() || pool.backoff.as_ref().is_some_and(|it| now < it.0)
        });
        let mut by_pool: HashMap<_, Vec<_>> = HashMap::new();
        for pod in present.iter().filter(|pod| labels::is_pooled(pod)) {
            let is_in_use = self.is_in_use(pod, now);
            let pool = self.pools.get_mut(pod.label(labels::POOL));
            let is_unwanted = pod.has_ended() || pod.terminating || pod.label(labels::FREE) != "true" || pool.is_none();
            let is_dead_host = labels::is_wasm_host(pod) && pod.has_ended();
            if (is_dead_host || (!is_in_use && is_unwanted))
                && self.discarded.insert(pod.uid.clone())
                && pod.has_ended()
                && !pod.terminating
            {
                pool.into_iter().for_each(|pool| {
                    pool.fail(StartError::broken(pod.start_error(pod.created).unwrap_or_default()), now)
                });
            }
            by_pool.entry(pod.label(labels::POOL)).or_default().push(pod.clone());
        }
        let (mut create, mut surplus) = (Vec::new(), Vec::new());
        for pool in self.pools.values() {
            let members = by_pool.remove(pool.pods.digest.as_str()).unwrap_or_default();
            let free = self.free(&members, &pool.pods);
            let just_claimed =
                members.iter().filter(|pod| self.claimed.get(&pod.uid).is_some_and(|it| now < it.fills_until));
            let wanted = self.wanted(pool, &free);
            let filled = free.len() + if pool.waiting.is_empty() { just_claimed.count() } else { 0 };
            if pool.backoff.as_ref().is_none_or(|(until, ..)| now >= *until) {
                create.extend((filled..wanted).take(CREATIONS_PER_PASS).map(|_| pool.pods.clone()));
            }
            surplus.extend(
                free.iter().skip(wanted).filter(|pod| !self.claimed.contains_key(&pod.uid)).map(|pod| pod.uid.clone()),
            );
        }
        self.discarded.extend(surplus);
        let is_spared =
            |pod: &PodView| !pod.has_ended() && self.suspects.get(&pod.uid).is_some_and(|until| now < *until);
        let present = present.iter().filter(|pod| !is_spared(pod));
        let delete = present.filter(|pod| self.discarded.contains(&pod.uid) && !self.deleted.contains(&pod.uid));
        (create, delete.cloned().collect())
    }
}

impl Pool {
    pub fn fail(&mut self, failure: StartError, now: Instant) {
        let count = match &self.backoff {
            Some((until, ..)) if now < *until => return,
            Some((until, count, _)) if now < *until + Duration::from_secs(60) => count + 1,
            _ => 0,
        };
        self.backoff = Some((now + Duration::from_secs(1 << count.min(6)), count, failure));
    }
}
