//! The router's side of its conversation with the executor.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use meitner_catalog::Catalog;
use meitner_wire::link::{Channel, Refusal, ReleaseId, ReleaseUsage, Returned, Target, ToExecutor, ToRouter};
use tokio::sync::mpsc::UnboundedSender;

use crate::lock;
use crate::slots::Slots;
use crate::waiting::WaitingRoom;

/// An executor that is only being replaced is back sooner.
const SECONDS_BEFORE_SPARES: u32 = 3;
/// Longer than a failover.
const SECONDS_BEFORE_REFUSING: u32 = 30;

pub(crate) struct Leases {
    shared: Arc<Shared>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    targets: HashMap<Target, Arc<Slots>>,
    tallies: HashMap<ReleaseId, Arc<Tally>>,
    serving: Vec<ReleaseId>,
    seconds_alone: u32,
}

/// What every target's [`Slots`] use.
pub(crate) struct Shared {
    pub executor: Mutex<Option<UnboundedSender<ToExecutor>>>,
    pub waiting: WaitingRoom,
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
}

impl Shared {
    pub fn new(queue_depth: usize) -> Self {
        Self { executor: Mutex::default(), waiting: WaitingRoom::new(queue_depth) }
    }

    /// With no executor the message is dropped: the next one is told the whole state.
    pub fn send(&self, message: ToExecutor) {
        if let Some(executor) = &*lock(&self.executor) {
            executor.send(message).ok();
        }
    }
}

impl Leases {
    pub fn new(queue_depth: usize) -> Self {
        Self { shared: Arc::new(Shared::new(queue_depth)), state: Mutex::default() }
    }

    pub fn slots(&self, target: &Target) -> Arc<Slots> {
        let mut state = lock(&self.state);
        let new = || Arc::new(Slots::new(target.clone(), self.shared.clone()));
        let slots = state.targets.entry(target.clone()).or_insert_with(new);
        slots.set_retired(false);
        slots.clone()
    }

    pub fn tally(&self, release: &ReleaseId) -> Arc<Tally> {
        lock(&self.state).tallies.entry(release.clone()).or_default().clone()
    }

    /// Lets go of what the catalog does not serve, and acknowledges what it does.
    pub fn keep_only(&self, catalog: &Catalog) {
        let served: HashSet<_> = catalog.all_functions().map(|function| &function.target).collect();
        let releases: Vec<_> = catalog.live.iter().map(|release| release.id.clone()).collect();
        let mut state = lock(&self.state);
        state.targets.iter().for_each(|(target, slots)| slots.set_retired(!served.contains(target)));
        state.tallies.retain(|release, _| releases.contains(release));
        state.serving.clone_from(&releases);
        self.shared.send(ToExecutor::Serving { releases });
    }

    pub fn each_second(&self) {
        let mut state = lock(&self.state);
        let mut leases = Vec::new();
        state.targets.retain(|_, slots| slots.sweep(&mut leases));
        if lock(&self.shared.executor).is_none() {
            state.seconds_alone = state.seconds_alone.saturating_add(1);
            for slots in state.targets.values().filter(|_| state.seconds_alone >= SECONDS_BEFORE_SPARES) {
                slots.use_spare();
                if state.seconds_alone >= SECONDS_BEFORE_REFUSING {
                    slots.refuse(Refusal::Unavailable, "the function has no warm instance, and the executor is down");
                }
            }
            return;
        }
        state.seconds_alone = 0;
        let usage = state.tallies.iter().map(|(release, tally)| ReleaseUsage {
            release: release.clone(),
            errors: tally.errors.swap(0, Relaxed),
            requests: tally.requests.swap(0, Relaxed),
        });
        let releases: Vec<_> = usage.filter(|usage| usage.requests + usage.errors > 0).collect();
        if !leases.is_empty() || !releases.is_empty() {
            self.shared.send(ToExecutor::Usage { leases, releases });
        }
    }

    pub async fn serve_link(&self, name: &str, mut channel: Channel<ToExecutor, ToRouter>) {
        self.greet(name, channel.sender);
        while let Some(message) = channel.receiver.recv().await {
            self.receive(message);
        }
        *lock(&self.shared.executor) = None;
    }

    fn greet(&self, name: &str, executor: UnboundedSender<ToExecutor>) {
        let state = lock(&self.state);
        // A lease that ends while the greeting is put together must be heard of after it.
        let (early, mut held_back) = tokio::sync::mpsc::unbounded_channel();
        *lock(&self.shared.executor) = Some(early);
        let leases = state.targets.values().flat_map(|slots| slots.leases()).collect();
        executor.send(ToExecutor::Hello { router: name.to_owned(), leases }).ok();
        executor.send(ToExecutor::Serving { releases: state.serving.clone() }).ok();
        let mut current = lock(&self.shared.executor);
        while let Ok(message) = held_back.try_recv() {
            executor.send(message).ok();
        }
        *current = Some(executor);
        drop(current);
        for slots in state.targets.values() {
            slots.set_spare(None);
            slots.announce();
        }
    }

    fn receive(&self, message: ToRouter) {
        let slots = |target: &Target| lock(&self.state).targets.get(target).cloned();
        match message {
            ToRouter::Grant(lease) => match slots(&lease.target) {
                Some(slots) => slots.grant(lease),
                None => self.shared.send(ToExecutor::Return { lease: lease.id, keep: 0, why: Returned::Unneeded }),
            },
            ToRouter::Spare { target, lease } => slots(&target).into_iter().for_each(|it| it.set_spare(lease.clone())),
            ToRouter::Recall { target, lease, keep } => {
                slots(&target).into_iter().for_each(|it| it.recall(lease, keep))
            }
            ToRouter::Revoke { target, lease, cause } => {
                slots(&target).into_iter().for_each(|it| it.revoke(lease, &cause))
            }
            ToRouter::Refuse { target, why, message } => {
                slots(&target).into_iter().for_each(|it| it.refuse(why, &message))
            }
        }
    }
}
