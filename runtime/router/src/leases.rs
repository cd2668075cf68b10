//! The router's side of its link with the executor: the slots of every target, and the reports on their use.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use meitner_catalog::Catalog;
use meitner_wire::link::{Channel, Refusal, ReleaseId, ReleaseUsage, Returned, Target, ToExecutor, ToRouter};
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;

use crate::behind::Behind;
use crate::gate::KeyStore;
use crate::outbox::Outbox;
use crate::slots::Slots;
use crate::waiting::WaitingRoom;

/// How long the executor is gone before spare instances are used. One that is only being replaced is back sooner.
const SECONDS_BEFORE_SPARES: u32 = 3;
/// How long it is gone before requests with no instance are refused. That is longer than a failover.
const SECONDS_BEFORE_REFUSING: u32 = 30;
/// How long the slots of a target that no table has are held after its last call.
const SECONDS_BORROWED: u32 = 30;

/// All slots that this router holds.
pub(crate) struct Leases {
    outbox: Arc<Outbox>,
    waiting_room: Arc<WaitingRoom>,
    state: Mutex<State>,
    pub behind: Behind,
}

#[derive(Default)]
struct State {
    targets: HashMap<Target, Arc<Slots>>,
    tallies: HashMap<ReleaseId, Arc<Tally>>,
    /// The targets that no table has and a call has named, each with the seconds since that call.
    borrowed: HashMap<Target, u32>,
    /// The live Releases of the present snapshot.
    serving: Vec<ReleaseId>,
    seconds_disconnected: u32,
}

/// The answers that a Release's functions are responsible for, since the last report.
#[derive(Default)]
pub(crate) struct Tally {
    requests: AtomicU64,
    errors: AtomicU64,
}

impl Tally {
    pub fn count(&self, status: http::StatusCode) {
        self.requests.fetch_add(1, Relaxed);
        if status.is_server_error() {
            self.errors.fetch_add(1, Relaxed);
        }
    }

    /// Takes what has been counted, if anything.
    fn take(&self, release: &ReleaseId) -> Option<ReleaseUsage> {
        let errors = self.errors.swap(0, Relaxed);
        let requests = self.requests.swap(0, Relaxed);
        if requests + errors > 0 { Some(ReleaseUsage { release: release.clone(), requests, errors }) } else { None }
    }
}

impl Leases {
    pub fn new(queue_depth: usize) -> Self {
        Self {
            outbox: Arc::default(),
            waiting_room: Arc::new(WaitingRoom::new(queue_depth)),
            state: Mutex::default(),
            behind: Behind::default(),
        }
    }

    /// The slots of a target that is about to be served.
    pub fn slots(&self, target: &Target) -> Arc<Slots> {
        let mut state = self.state.lock();
        let new = || Arc::new(Slots::new(target.clone(), self.outbox.clone(), self.waiting_room.clone()));
        let slots = state.targets.entry(target.clone()).or_insert_with(new);
        slots.set_retired(false);
        slots.clone()
    }

    /// Notes a call of a target that may be in no table, so that its slots are given back once such calls end.
    pub fn borrow(&self, target: &Target) {
        let mut state = self.state.lock();
        if state.borrowed.contains_key(target) || state.targets.get(target).is_none_or(|slots| slots.is_retired()) {
            state.borrowed.insert(target.clone(), 0);
        }
    }

    pub fn tell_executor(&self, message: ToExecutor) {
        self.outbox.send(message);
    }

    pub fn tally(&self, release: &ReleaseId) -> Arc<Tally> {
        self.state.lock().tallies.entry(release.clone()).or_default().clone()
    }

    /// Lets go of what the catalog does not serve, and acknowledges what it does.
    pub fn keep_only(&self, catalog: &Catalog) {
        let served: HashSet<_> = catalog.all_functions().map(|function| &function.target).collect();
        let live = catalog.live.iter().filter(|release| release.rollout.is_none());
        let releases: Vec<_> = live.map(|release| release.id.clone()).collect();
        let mut state = self.state.lock();
        for (target, slots) in &state.targets {
            slots.set_retired(!served.contains(target));
        }
        state.borrowed.clear();
        state.tallies.retain(|release, _| catalog.live.iter().any(|served| served.id == *release));
        state.serving.clone_from(&releases);
        self.outbox.send(ToExecutor::Serving { releases });
    }

    /// Reports the last second's use to the executor, or gets by without one.
    pub fn each_second(&self) {
        let mut state = self.state.lock();
        let mut leases = Vec::new();
        state.age_borrowed();
        state.targets.retain(|_, slots| slots.sweep(&mut leases));
        if !self.outbox.is_connected() {
            state.serve_without_executor();
            return;
        }
        state.seconds_disconnected = 0;
        let releases: Vec<_> = state.tallies.iter().filter_map(|(release, tally)| tally.take(release)).collect();
        if !leases.is_empty() || !releases.is_empty() {
            self.outbox.send(ToExecutor::Usage { leases, releases });
        }
    }

    /// Talks to an executor, as the router `name`, until the channel closes. What it says of API keys goes to `keys`.
    pub async fn serve_link(&self, name: &str, mut channel: Channel<ToExecutor, ToRouter>, keys: &KeyStore) {
        self.greet(name, channel.sender);
        while let Some(message) = channel.receiver.recv().await {
            match message {
                ToRouter::ApiKeys { source, keys: sent } => keys.set(source, sent),
                ToRouter::KeySources { in_use } => keys.keep_only(&in_use),
                ToRouter::Behind => self.behind.set(true),
                message => self.receive(message),
            }
        }
        self.outbox.disconnect();
    }

    /// Tells a new executor what this router holds, serves and needs.
    fn greet(&self, name: &str, executor: UnboundedSender<ToExecutor>) {
        let state = self.state.lock();
        self.outbox.connect(executor, || {
            let leases = state.targets.values().flat_map(|slots| slots.leases()).collect();
            vec![
                ToExecutor::Hello { router: name.to_owned(), leases },
                ToExecutor::Serving { releases: state.serving.clone() },
            ]
        });
        for slots in state.targets.values() {
            slots.set_spare(None);
            slots.announce();
        }
    }

    fn receive(&self, message: ToRouter) {
        let target = match &message {
            ToRouter::Grant(lease) => &lease.target,
            ToRouter::Spare { target, .. }
            | ToRouter::Recall { target, .. }
            | ToRouter::Revoke { target, .. }
            | ToRouter::Refuse { target, .. } => target,
            ToRouter::ApiKeys { .. } | ToRouter::KeySources { .. } | ToRouter::Behind => return,
        };
        let Some(slots) = self.state.lock().targets.get(target).cloned() else {
            // The target has left since the executor last heard from this router.
            if let ToRouter::Grant(lease) = message {
                self.outbox.send(ToExecutor::Return { lease: lease.id, keep: 0, why: Returned::Unneeded });
            }
            return;
        };
        match message {
            ToRouter::Grant(lease) => slots.grant(lease),
            ToRouter::Spare { lease, .. } => slots.set_spare(lease),
            ToRouter::Recall { lease, keep, .. } => slots.recall(lease, keep),
            ToRouter::Revoke { lease, cause, .. } => slots.revoke(lease, &cause),
            ToRouter::Refuse { why, message, .. } => slots.refuse(why, &message),
            ToRouter::ApiKeys { .. } | ToRouter::KeySources { .. } | ToRouter::Behind => {}
        }
    }
}

impl State {
    /// Passes one more second for the borrowed targets, and lets go of those that are no longer called.
    fn age_borrowed(&mut self) {
        self.borrowed.values_mut().for_each(|seconds| *seconds += 1);
        for (target, _) in self.borrowed.extract_if(|_, seconds| *seconds > SECONDS_BORROWED) {
            if let Some(slots) = self.targets.get(&target) {
                slots.set_retired(true);
            }
        }
    }

    /// Passes one more second with no executor.
    fn serve_without_executor(&mut self) {
        self.seconds_disconnected = self.seconds_disconnected.saturating_add(1);
        if self.seconds_disconnected < SECONDS_BEFORE_SPARES {
            return;
        }
        for slots in self.targets.values() {
            slots.use_spare();
            if self.seconds_disconnected >= SECONDS_BEFORE_REFUSING {
                slots.refuse(Refusal::Unavailable, "the function has no warm instance, and the executor is down");
            }
        }
    }
}

#[cfg(test)]
mod tests;
