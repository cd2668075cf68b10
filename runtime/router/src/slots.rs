//! The request slots that this router holds for one target, and the requests that wait for one.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use meitner_wire::link::{Lease, LeaseId, LeaseUsage, Refusal, Returned, Target, ToExecutor};
use tokio::sync::oneshot;

use crate::error::Error;
use crate::leases::Shared;
use crate::lock;
use crate::upstream::Instance;

type Turn = Result<Arc<Instance>, Error>;

pub(crate) struct Slots {
    target: Target,
    shared: Arc<Shared>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    held: Vec<Held>,
    waiting: VecDeque<(u64, oneshot::Sender<Turn>)>,
    spare: Option<Lease>,
    /// The demand that the executor was last told.
    announced: u32,
    /// Numbers waiters, and turns among equally loaded instances.
    counter: u64,
    retired: bool,
}

struct Held {
    lease: Lease,
    instance: Arc<Instance>,
    /// Under `lease.slots` while some are on their way back.
    usable: u32,
    why: Returned,
    in_flight: u32,
    peak: u32,
}

/// The right to have one request in flight on an instance.
pub(crate) struct Slot {
    slots: Arc<Slots>,
    pub instance: Arc<Instance>,
}

struct Waiter<'a> {
    slots: &'a Slots,
    number: u64,
    answer: oneshot::Receiver<Turn>,
}

impl Slots {
    pub fn new(target: Target, shared: Arc<Shared>) -> Self {
        Self { target, shared, state: Mutex::default() }
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Takes the least loaded instance's slot, or waits in line. The caller bounds the wait.
    pub async fn take(self: &Arc<Self>) -> Result<Slot, Error> {
        let mut waiter = {
            let mut state = lock(&self.state);
            if state.retired {
                return Err(Error::Rerouted);
            }
            if let Some(instance) = state.occupy() {
                return Ok(Slot { slots: self.clone(), instance });
            }
            let room = &self.shared.waiting;
            if state.waiting.len() >= room.queue_depth || !room.enter(&self.target.namespace) {
                return Err(Error::QueueFull);
            }
            let (sender, answer) = oneshot::channel();
            state.counter += 1;
            let number = state.counter;
            state.waiting.push_back((number, sender));
            self.settle(&mut state);
            Waiter { slots: self, number, answer }
        };
        let instance = (&mut waiter.answer).await.unwrap_or(Err(Error::Rerouted))?;
        Ok(Slot { slots: self.clone(), instance })
    }

    pub fn grant(&self, lease: Lease) {
        self.change(|state| state.hold(lease));
    }

    pub fn set_spare(&self, lease: Option<Lease>) {
        lock(&self.state).spare = lease;
    }

    pub fn recall(&self, id: LeaseId, keep: u32) {
        self.change(|state| {
            state
                .held
                .iter_mut()
                .filter(|held| held.lease.id == id)
                .for_each(|held| held.shrink(keep, Returned::Recalled))
        });
    }

    pub fn revoke(&self, id: LeaseId, cause: &str) {
        self.change(|state| {
            for held in state.held.extract_if(.., |held| held.lease.id == id) {
                held.instance.set_cause(cause);
            }
        });
    }

    /// Fails the waiting requests, unless a slot will come free for them.
    pub fn refuse(&self, why: Refusal, message: &str) {
        self.change(|state| {
            if state.held.iter().all(|held| held.usable == 0) {
                for (_, waiter) in state.waiting.drain(..) {
                    waiter.send(Err(Error::Refused(why, message.to_owned()))).ok();
                }
            }
        });
    }

    /// With no executor to ask, a warm instance that another router holds is better than none.
    pub fn use_spare(&self) {
        self.change(|state| {
            if let Some(spare) = state.spare.take_if(|_| state.held.iter().all(|held| held.usable == 0)) {
                state.hold(spare);
            }
        });
    }

    /// The target has left the table, or has come back while its last requests were ending.
    pub fn set_retired(&self, retired: bool) {
        if lock(&self.state).retired != retired {
            self.change(|state| state.retired = retired);
        }
    }

    /// What a new executor must know. It hears of the demand from [`Self::announce`].
    pub fn leases(&self) -> Vec<Lease> {
        lock(&self.state).held.iter().map(|held| held.lease.clone()).collect()
    }

    pub fn announce(&self) {
        self.change(|state| state.announced = 0);
    }

    /// Adds the usage since the last call, and closes old connections. Returns whether the target still matters.
    pub fn sweep(&self, usage: &mut Vec<LeaseUsage>) -> bool {
        let mut state = lock(&self.state);
        for held in &mut state.held {
            held.instance.close_stale_connections();
            usage.extend(held.take_usage());
        }
        !state.retired || !state.held.is_empty()
    }

    fn release(&self, instance: &Arc<Instance>) {
        self.change(|state| {
            if let Some(held) = state.held_by(instance) {
                held.in_flight -= 1;
            }
        });
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
        change(&mut state);
        self.settle(&mut state);
    }

    /// Hands free slots to waiters, gives back what is not to be kept, and tells the executor what is needed.
    fn settle(&self, state: &mut State) {
        if state.retired {
            state.waiting.clear();
            state.held.iter_mut().for_each(|held| held.shrink(0, Returned::Unneeded));
        }
        while !state.waiting.is_empty() {
            let Some(instance) = state.occupy() else { break };
            if let Some((_, waiter)) = state.waiting.pop_front() {
                // A waiter leaves the queue before it drops its receiver, so this arrives.
                waiter.send(Ok(instance)).ok();
            }
        }
        let in_flight: u32 = state.held.iter().map(|held| held.in_flight).sum();
        let demand = if state.waiting.is_empty() { 0 } else { in_flight + state.waiting.len() as u32 };
        // Small drops are not worth a message each.
        if demand != state.announced && (demand > state.announced || demand <= state.announced / 2) {
            state.announced = demand;
            self.shared.send(ToExecutor::Demand { target: self.target.clone(), slots: demand });
        }
        state.held.retain_mut(|held| {
            let keep = held.usable.max(held.in_flight);
            if keep < held.lease.slots {
                held.lease.slots = keep;
                // Or the executor would stop an instance for being idle that has just answered.
                if let Some(usage) = held.take_usage() {
                    self.shared.send(ToExecutor::Usage { leases: vec![usage], releases: Vec::new() });
                }
                self.shared.send(ToExecutor::Return { lease: held.lease.id, keep, why: held.why });
            }
            keep > 0
        });
    }
}

impl State {
    fn occupy(&mut self) -> Option<Arc<Instance>> {
        // A Deployment's pods take turns. Pooled ones do not, so that those which are not needed fall idle.
        let takes_turns = self.held.first()?.lease.slots == Lease::UNLIMITED;
        self.counter += 1;
        let (count, start) = (self.held.len(), if takes_turns { self.counter as usize } else { 0 });
        let free =
            (start..start + count).map(|at| at % count).filter(|at| self.held[*at].in_flight < self.held[*at].usable);
        let index = free.min_by_key(|at| self.held[*at].in_flight)?;
        let held = &mut self.held[index];
        held.in_flight += 1;
        held.peak = held.peak.max(held.in_flight);
        if held.lease.once {
            held.shrink(0, Returned::Spent);
        }
        Some(held.instance.clone())
    }

    fn hold(&mut self, lease: Lease) {
        match self.held.iter_mut().find(|held| held.lease.id == lease.id) {
            Some(held) if held.lease.once => {}
            Some(held) => (held.usable, held.lease) = (lease.slots, lease),
            None => self.held.push(Held {
                instance: Arc::new(Instance::new(lease.address)),
                usable: lease.slots,
                why: Returned::Recalled,
                in_flight: 0,
                peak: 0,
                lease,
            }),
        }
    }

    fn held_by(&mut self, instance: &Arc<Instance>) -> Option<&mut Held> {
        self.held.iter_mut().find(|held| Arc::ptr_eq(&held.instance, instance))
    }
}

impl Held {
    fn shrink(&mut self, keep: u32, why: Returned) {
        if keep < self.usable {
            (self.usable, self.why) = (keep, why);
        }
    }

    fn take_usage(&mut self) -> Option<LeaseUsage> {
        let peak = std::mem::replace(&mut self.peak, self.in_flight);
        (peak > 0).then_some(LeaseUsage { lease: self.lease.id, peak })
    }
}

impl Slot {
    /// Gives the whole lease back, as the instance takes no connections.
    pub fn unreachable(self) {
        if let Some(held) = lock(&self.slots.state).held_by(&self.instance) {
            held.shrink(0, Returned::Unreachable);
        }
    }

    /// Has the instance replaced, unless a Deployment looks after it.
    pub fn stuck(self) {
        let mut state = lock(&self.slots.state);
        if let Some(held) = state.held_by(&self.instance).filter(|held| held.lease.slots != Lease::UNLIMITED) {
            held.shrink(0, Returned::Spent);
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.slots.release(&self.instance);
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.slots.shared.waiting.leave(&self.slots.target.namespace);
        self.slots.change(|state| {
            if let Ok(at) = state.waiting.binary_search_by_key(&self.number, |(number, _)| *number) {
                state.waiting.remove(at);
            }
        });
        if let Ok(Ok(instance)) = self.answer.try_recv() {
            self.slots.release(&instance);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

    use super::*;

    fn slots(queue_depth: usize) -> (Arc<Slots>, UnboundedReceiver<ToExecutor>) {
        let (sender, sent) = unbounded_channel();
        let shared = Shared::new(queue_depth);
        *lock(&shared.executor) = Some(sender);
        let target = Target { namespace: "n".into(), name: "f".into(), revision: "r".into() };
        (Arc::new(Slots::new(target, Arc::new(shared))), sent)
    }

    fn grant(slots: &Slots, id: u16, count: u32, once: bool) {
        let (target, address) = (slots.target.clone(), ([127, 0, 0, 1], id).into());
        slots.grant(Lease { id: LeaseId(id.into()), target, instance: id.to_string(), address, slots: count, once });
    }

    fn take(slots: &Arc<Slots>) -> Slot {
        slots.take().now_or_never().unwrap().unwrap()
    }

    fn returns(sent: &mut UnboundedReceiver<ToExecutor>) -> Vec<(u32, Returned)> {
        let all = std::iter::from_fn(|| sent.try_recv().ok());
        all.filter_map(|it| if let ToExecutor::Return { keep, why, .. } = it { Some((keep, why)) } else { None })
            .collect()
    }

    #[test]
    fn the_least_loaded_instance_is_taken() {
        let (slots, _) = slots(1);
        grant(&slots, 1, 5, false);
        grant(&slots, 2, 5, false);
        let taken = [take(&slots), take(&slots), take(&slots)];
        assert_eq!(taken.each_ref().map(|slot| slot.instance.address.port()), [1, 2, 1]);
    }

    #[test]
    fn a_recalled_slot_goes_back_only_when_its_request_has_ended() {
        let (slots, mut sent) = slots(1);
        grant(&slots, 1, 3, false);
        let slot = take(&slots);
        slots.recall(LeaseId(1), 0);
        assert_eq!(returns(&mut sent), [(1, Returned::Recalled)]);
        drop(slot);
        assert_eq!(returns(&mut sent), [(0, Returned::Recalled)]);
    }

    #[test]
    fn a_lease_for_one_request_serves_one() {
        let (slots, mut sent) = slots(1);
        grant(&slots, 1, 1, true);
        drop(take(&slots));
        assert_eq!(returns(&mut sent), [(0, Returned::Spent)]);
        assert!(slots.take().now_or_never().is_none());
    }

    #[test]
    fn a_full_queue_refuses_at_once_and_a_client_that_leaves_frees_its_place() {
        let (slots, _) = slots(1);
        let mut first = Box::pin(slots.take());
        assert!((&mut first).now_or_never().is_none());
        assert!(matches!(slots.take().now_or_never(), Some(Err(Error::QueueFull))));
        drop(first);
        assert!(slots.take().now_or_never().is_none());
    }

    #[test]
    fn a_slot_that_reaches_a_client_as_it_leaves_is_not_lost() {
        let (slots, _) = slots(1);
        let mut waiting = Box::pin(slots.take());
        assert!((&mut waiting).now_or_never().is_none());
        grant(&slots, 1, 1, false);
        drop(waiting);
        assert_eq!(take(&slots).instance.address.port(), 1);
    }

    #[test]
    fn requests_that_wait_for_a_replaced_target_are_routed_again() {
        let (slots, _) = slots(1);
        let mut waiting = Box::pin(slots.take());
        assert!((&mut waiting).now_or_never().is_none());
        slots.set_retired(true);
        assert!(matches!(waiting.now_or_never(), Some(Err(Error::Rerouted))));
    }
}
