//! The request slots that this router holds for one target, and the requests that wait for one.

use std::collections::VecDeque;
use std::sync::Arc;

use meitner_wire::link::{GrantId, GrantUsage, Refusal, Returned, SlotGrant, Target, ToExecutor};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::error::Error;
use crate::outbox::Outbox;
use crate::sticky;
use crate::upstream::Instance;
use crate::waiting::WaitingRoom;

/// What a waiting request is sent: an instance on which a slot has been taken for it, or why there is none.
type Turn = Result<Arc<Instance>, Error>;

/// The slots of one target.
pub(crate) struct Slots {
    target: Target,
    outbox: Arc<Outbox>,
    waiting_room: Arc<WaitingRoom>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    held: Vec<Held>,
    /// The requests that wait, oldest first, each with its number.
    waiting: VecDeque<(u64, oneshot::Sender<Turn>)>,
    /// An instance to fall back on while there is no executor.
    spare: Option<SlotGrant>,
    /// The demand that the executor was last told.
    announced: u32,
    /// Numbers waiters, and turns among equally loaded instances.
    counter: u64,
    /// Whether the target is no longer served.
    retired: bool,
}

/// The slots that the executor has granted on one instance.
struct Held {
    lease: SlotGrant,
    instance: Arc<Instance>,
    /// How many new requests may use. It is under `lease.slots` while some are on their way back.
    usable: u32,
    /// Why those go back.
    why: Returned,
    in_flight: u32,
    /// The most that were in flight since the last report.
    peak: u32,
}

/// The right to have one request in flight on an instance.
pub(crate) struct Slot {
    slots: Arc<Slots>,
    pub instance: Arc<Instance>,
}

/// A request's place in the queue, which it leaves when this is dropped.
struct Waiter<'a> {
    slots: &'a Slots,
    number: u64,
    answer: oneshot::Receiver<Turn>,
}

impl Slots {
    pub fn new(target: Target, outbox: Arc<Outbox>, waiting_room: Arc<WaitingRoom>) -> Self {
        Self { target, outbox, waiting_room, state: Mutex::default() }
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Takes a slot on the least loaded instance, if one is free now.
    pub fn try_take(self: &Arc<Self>) -> Option<Slot> {
        let mut state = self.state.lock();
        if state.retired {
            return None;
        }
        Some(Slot { instance: state.occupy()?, slots: self.clone() })
    }

    /// Takes a slot on the instance that ranks highest for a sticky key, among those that have one free now.
    pub fn try_take_for(self: &Arc<Self>, key: u64) -> Option<Slot> {
        let mut state = self.state.lock();
        if state.retired {
            return None;
        }
        let free = state.held.iter_mut().filter(|held| held.in_flight < held.usable);
        let held = free.max_by_key(|held| sticky::rank(key, &held.lease.instance))?;
        Some(Slot { instance: held.occupy(), slots: self.clone() })
    }

    /// Whether this router has no instance of the target, so that a request must wait for the executor.
    pub fn is_cold(&self) -> bool {
        self.state.lock().held.is_empty()
    }

    /// Takes a slot on the least loaded instance, or waits in line. The caller bounds the wait.
    pub async fn take(self: &Arc<Self>) -> Result<Slot, Error> {
        let mut waiter = {
            let mut state = self.state.lock();
            if state.retired {
                return Err(Error::Rerouted);
            }
            if let Some(instance) = state.occupy() {
                return Ok(Slot { slots: self.clone(), instance });
            }
            let room = &self.waiting_room;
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

    pub fn grant(&self, lease: SlotGrant) {
        self.change(|state| state.hold(lease));
    }

    pub fn set_spare(&self, lease: Option<SlotGrant>) {
        self.state.lock().spare = lease;
    }

    /// Starts no request past `keep` slots, and returns the others as they fall idle.
    pub fn recall(&self, id: GrantId, keep: u32) {
        self.change(|state| {
            if let Some(held) = state.held.iter_mut().find(|held| held.lease.id == id) {
                held.shrink(keep, Returned::Recalled);
            }
        });
    }

    /// Forgets an instance that has died, and tells its requests why.
    pub fn revoke(&self, id: GrantId, cause: &str) {
        self.change(|state| {
            for held in state.held.extract_if(.., |held| held.lease.id == id) {
                held.instance.set_cause(cause);
            }
        });
    }

    /// Fails the waiting requests, unless a slot will come free for them.
    pub fn refuse(&self, why: Refusal, message: &str) {
        self.change(|state| {
            if !state.has_usable_slots() {
                for (_, waiter) in state.waiting.drain(..) {
                    waiter.send(Err(Error::Refused(why, message.to_owned()))).ok();
                }
            }
        });
    }

    /// Falls back on the spare instance. With no executor to ask, a warm instance that another router holds is better than none.
    pub fn use_spare(&self) {
        self.change(|state| {
            if !state.has_usable_slots()
                && let Some(spare) = state.spare.take()
            {
                state.hold(spare);
            }
        });
    }

    /// Notes that the target is no longer served, or has come back while its last requests were ending.
    pub fn set_retired(&self, retired: bool) {
        if self.state.lock().retired != retired {
            self.change(|state| state.retired = retired);
        }
    }

    pub fn is_retired(&self) -> bool {
        self.state.lock().retired
    }

    /// What a new executor must know. It hears of the demand from [`Self::announce`].
    pub fn leases(&self) -> Vec<SlotGrant> {
        self.state.lock().held.iter().map(|held| held.lease.clone()).collect()
    }

    /// Tells a new executor the demand.
    pub fn announce(&self) {
        self.change(|state| state.announced = 0);
    }

    /// Adds the usage since the last call, and closes old connections. Returns whether the target still matters.
    pub fn sweep(&self, usage: &mut Vec<GrantUsage>) -> bool {
        let mut state = self.state.lock();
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
        let mut state = self.state.lock();
        change(&mut state);
        self.settle(&mut state);
    }

    /// Hands free slots to waiters, gives back what is not to be kept, and tells the executor what is needed.
    fn settle(&self, state: &mut State) {
        if state.retired {
            // A waiter whose sender is dropped is routed again.
            state.waiting.clear();
            for held in &mut state.held {
                held.shrink(0, Returned::Unneeded);
            }
        }
        state.serve_waiters();
        self.send_demand(state);
        self.return_unwanted(state);
    }

    fn send_demand(&self, state: &mut State) {
        let demand = state.demand();
        // Small drops are not worth a message each.
        if demand != state.announced && (demand > state.announced || demand <= state.announced / 2) {
            state.announced = demand;
            self.outbox.send(ToExecutor::Demand { target: self.target.clone(), slots: demand });
        }
    }

    fn return_unwanted(&self, state: &mut State) {
        state.held.retain_mut(|held| {
            let keep = held.usable.max(held.in_flight);
            if keep < held.lease.slots {
                held.lease.slots = keep;
                // Without this the executor would stop, for being idle, an instance that has just answered.
                if let Some(usage) = held.take_usage() {
                    self.outbox.send(ToExecutor::Usage { leases: vec![usage], releases: Vec::new() });
                }
                self.outbox.send(ToExecutor::Return { lease: held.lease.id, keep, why: held.why });
            }
            keep > 0
        });
    }
}

impl State {
    fn has_usable_slots(&self) -> bool {
        self.held.iter().any(|held| held.usable > 0)
    }

    /// How many slots could be used in all, or zero while no request waits.
    fn demand(&self) -> u32 {
        if self.waiting.is_empty() {
            return 0;
        }
        self.held.iter().map(|held| held.in_flight).sum::<u32>() + self.waiting.len() as u32
    }

    fn serve_waiters(&mut self) {
        while !self.waiting.is_empty() {
            let Some(instance) = self.occupy() else { break };
            if let Some((_, waiter)) = self.waiting.pop_front() {
                // A waiter leaves the queue before it drops its receiver, so this arrives.
                waiter.send(Ok(instance)).ok();
            }
        }
    }

    /// Counts one more request on the least loaded instance that has room.
    fn occupy(&mut self) -> Option<Arc<Instance>> {
        // A Deployment's pods take turns. Pooled ones do not, so that those which are not needed fall idle.
        let takes_turns = self.held.first()?.lease.slots == SlotGrant::UNLIMITED;
        self.counter += 1;
        let count = self.held.len();
        let start = if takes_turns { self.counter as usize } else { 0 };
        let free =
            (start..start + count).map(|at| at % count).filter(|at| self.held[*at].in_flight < self.held[*at].usable);
        let index = free.min_by_key(|at| self.held[*at].in_flight)?;
        Some(self.held[index].occupy())
    }

    fn hold(&mut self, lease: SlotGrant) {
        match self.held.iter_mut().find(|held| held.lease.id == lease.id) {
            Some(held) if held.lease.once => {}
            Some(held) => {
                held.usable = lease.slots;
                held.lease = lease;
            }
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
    /// Counts one more request.
    fn occupy(&mut self) -> Arc<Instance> {
        self.in_flight += 1;
        self.peak = self.peak.max(self.in_flight);
        if self.lease.once {
            self.shrink(0, Returned::Spent);
        }
        self.instance.clone()
    }

    fn shrink(&mut self, keep: u32, why: Returned) {
        if keep < self.usable {
            self.usable = keep;
            self.why = why;
        }
    }

    fn take_usage(&mut self) -> Option<GrantUsage> {
        let peak = std::mem::replace(&mut self.peak, self.in_flight);
        if peak > 0 { Some(GrantUsage { lease: self.lease.id, peak }) } else { None }
    }
}

impl Slot {
    /// Gives the whole lease back, as the instance takes no connections.
    pub fn report_unreachable(self) {
        if let Some(held) = self.slots.state.lock().held_by(&self.instance) {
            held.shrink(0, Returned::Unreachable);
        }
    }

    /// Has the instance replaced, unless a Deployment looks after it.
    pub fn report_stuck(self) {
        let mut state = self.slots.state.lock();
        if let Some(held) = state.held_by(&self.instance).filter(|held| held.lease.slots != SlotGrant::UNLIMITED) {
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
        self.slots.waiting_room.leave(&self.slots.target.namespace);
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
mod tests;
