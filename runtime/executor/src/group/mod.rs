//! The instances of one target, who holds their slots, and what to do next. No I/O, and time is passed in.

mod leasing;
mod scaling;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use meitner_crds::FunctionSpec;
use meitner_wire::link::{GrantId, Returned, SlotGrant, Target, ToRouter};

use crate::backend::Sharing;
use crate::{Instance, StartError};

#[derive(Debug, PartialEq)]
pub(crate) enum Action {
    Send(String, ToRouter),
    Start { target: Target, size: u32 },
    Check(Instance),
    Stop(Instance),
    ScaleDown(Target),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub sharing: Sharing,
    pub slots: u32,
    pub once: bool,
    pub max: u32,
    /// Started without a request.
    pub min: u32,
    /// Kept, however idle.
    pub retain: u32,
    pub idle: Duration,
}

impl Policy {
    pub fn of(spec: &FunctionSpec, sharing: Sharing) -> Self {
        let unlimited = Self {
            sharing,
            slots: SlotGrant::UNLIMITED,
            once: false,
            max: 1,
            min: 0,
            retain: 0,
            idle: spec.idle_timeout(),
        };
        match sharing {
            Sharing::One => Self { retain: 1, ..unlimited },
            Sharing::Scaled => Self { min: spec.scale().0.min(1), ..unlimited },
            Sharing::Slots | Sharing::Resident => Self {
                min: (sharing == Sharing::Resident).into(),
                slots: spec.slots_per_pod(),
                once: spec.is_once_only(),
                max: spec.max_pods(),
                retain: spec.retain_pods.try_into().unwrap_or(0),
                ..unlimited
            },
        }
    }
}

/// What every group needs to know of the world.
pub(crate) struct Context<'a> {
    pub now: Instant,
    pub connected: &'a BTreeSet<String>,
    /// False while a router that may hold leases from an earlier executor has not spoken.
    pub may_grant: bool,
    pub may_stop: bool,
}

pub(crate) struct Group {
    pub target: Target,
    pub policy: Policy,
    /// What a new instance would be made of, or since when and why there can be none.
    pub inputs: Result<String, (Instant, StartError)>,
    /// Since when no Release or Function names the target.
    pub departed: Option<Instant>,
    /// How many instances a warming Release wants.
    pub warm: u32,
    /// Its instances were started as a proof, and need not wait for a request.
    pub expendable: bool,
    pub backoff: Option<Backoff>,
    members: Vec<Member>,
    starting: u32,
    demands: BTreeMap<String, Demand>,
    spare: Option<GrantId>,
    /// The routers that have been given a share unasked, and of what.
    offered: BTreeSet<(String, GrantId)>,
    /// The last request, unless the group has been told to rest since.
    active: Option<Instant>,
}

pub(crate) struct Backoff {
    pub failure: StartError,
    retry_at: Instant,
    count: u32,
}

struct Demand {
    slots: u32,
    since: Instant,
    last_grant: Option<Instant>,
}

struct Member {
    instance: Instance,
    id: GrantId,
    state: State,
    holders: BTreeMap<String, Hold>,
    joined: Instant,
    used: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Ready,
    Checking,
    /// Draining, unless it turns out to be in use.
    Idle,
    Draining,
}

#[derive(Clone, Copy, Default)]
struct Hold {
    slots: u32,
    /// How many the router was asked to keep, and when.
    recall: Option<(u32, Instant)>,
}

impl Hold {
    fn kept(&self) -> u32 {
        self.recall.map_or(self.slots, |(keep, _)| keep)
    }
}

impl Group {
    /// A group for a target that the catalog does not have, or not yet.
    pub fn unknown(target: Target, now: Instant) -> Self {
        let failure = StartError::unavailable(format!("the executor does not know the function {target}"));
        Self {
            target,
            policy: Policy::of(&FunctionSpec::default(), Sharing::Slots),
            inputs: Err((now, failure)),
            departed: Some(now),
            warm: 0,
            expendable: false,
            backoff: None,
            members: Vec::new(),
            starting: 0,
            demands: BTreeMap::new(),
            spare: None,
            offered: BTreeSet::new(),
            active: None,
        }
    }

    pub fn set_inputs(&mut self, inputs: Result<String, StartError>, now: Instant) {
        if self.inputs.as_ref().ok() != inputs.as_ref().ok() {
            // Starts that are under way will give outdated instances, so they do not count as replacements.
            (self.backoff, self.starting) = (None, 0);
        }
        let since = self.inputs.as_ref().err().map_or(now, |(since, _)| *since);
        self.inputs = inputs.map_err(|failure| (since, failure));
    }

    pub fn step(&mut self, context: &Context<'_>, actions: &mut Vec<Action>) {
        self.choose_what_drains(context.now);
        self.drain(context, actions);
        if context.may_grant {
            self.grant(context, actions);
            self.offer_shares(context, actions);
            self.rebalance(context, actions);
            self.grow(context.now, actions);
        }
        self.offer_spare(context.connected, actions);
    }

    pub fn instances(&self) -> impl Iterator<Item = &Instance> {
        self.members.iter().map(|member| &member.instance)
    }

    pub fn leases(&self) -> impl Iterator<Item = GrantId> {
        self.members.iter().map(|member| member.id)
    }

    /// The ready instances that are made of the present inputs.
    pub fn fresh(&self) -> u32 {
        self.ready().filter(|member| !self.is_stale(member)).count() as u32
    }

    /// The ready instances that have had a request lately.
    pub fn busy(&self, now: Instant, window: Duration) -> u32 {
        self.ready().filter(|member| member.used > member.joined && now - member.used < window).count() as u32
    }

    pub fn has_demand(&self) -> bool {
        !self.demands.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty() && self.starting == 0 && self.demands.is_empty()
    }

    pub fn demand(&mut self, router: &str, slots: u32, now: Instant) {
        if slots == 0 {
            self.demands.remove(router);
            return;
        }
        (self.active, self.expendable) = (Some(now), false);
        self.demands.entry(router.to_owned()).or_insert(Demand { slots, since: now, last_grant: None }).slots = slots;
        self.members.iter_mut().filter(|member| member.state == State::Idle).for_each(|member| member.wake(now));
    }

    pub fn used(&mut self, lease: GrantId, now: Instant) {
        self.active = Some(now);
        self.member(lease).into_iter().for_each(|member| member.wake(now));
    }

    /// A lease that a router says it holds.
    pub fn held(&mut self, router: &str, lease: &SlotGrant) -> bool {
        let hold = Hold { slots: lease.slots, recall: None };
        self.member(lease.id).map(|member| member.holders.insert(router.to_owned(), hold)).is_some()
    }

    pub fn returned(&mut self, router: &str, lease: GrantId, keep: u32, why: Returned, actions: &mut Vec<Action>) {
        let target = self.target.clone();
        let Some(member) = self.member(lease) else { return };
        if let Some(hold) = member.holders.get_mut(router) {
            hold.slots = hold.slots.min(keep);
            hold.recall = hold.recall.filter(|(asked, _)| *asked < keep);
        }
        match (why, member.state) {
            (Returned::Spent, _) => member.state = State::Draining,
            (Returned::Unreachable, State::Ready) => {
                member.state = State::Checking;
                actions.push(Action::Check(member.instance.clone()));
            }
            _ => {}
        }
        if keep == 0 && member.holders.remove(router).is_some() && why == Returned::Unreachable {
            // A grant may have crossed the return on the wire.
            actions.push(Action::Send(router.to_owned(), ToRouter::Recall { target, lease, keep: 0 }));
        }
    }

    /// The router's process has ended, or is about to say anew what it holds.
    pub fn forget_router(&mut self, router: &str) {
        self.demands.remove(router);
        self.reset_offers(router);
        for member in &mut self.members {
            if member.holders.remove(router).is_some() && self.policy.once {
                member.state = State::Draining;
            }
        }
    }

    pub fn started(&mut self, inputs: &str, result: Result<Instance, StartError>, now: Instant) {
        let is_current = self.inputs.as_ref().is_ok_and(|current| current == inputs);
        self.starting = self.starting.saturating_sub(is_current.into());
        match result {
            Ok(instance) => {
                let id = instance.id();
                self.join(instance, State::Checking, now);
                self.checked(id);
            }
            Err(_) if !is_current => {}
            Err(failure) => {
                let count = self.backoff.as_ref().map_or(0, |backoff| backoff.count + 1);
                let retry_at = now + Duration::from_secs((1 << count.min(5)).min(30));
                self.backoff = Some(Backoff { failure, retry_at, count });
            }
        }
    }

    pub fn found(&mut self, instance: Instance, now: Instant, actions: &mut Vec<Action>) {
        let is_replaced = self.inputs.as_ref().is_ok_and(|inputs| *inputs != instance.inputs) && self.fresh() > 0;
        if self.policy.sharing == Sharing::Scaled && is_replaced {
            return;
        }
        // Nobody can tell whether an instance for one request has had it.
        let state = if self.policy.once { State::Draining } else { State::Checking };
        if self.join(instance.clone(), state, now) && state == State::Checking {
            actions.push(Action::Check(instance));
        }
    }

    /// The instance answers. It takes the place of one that is out of date.
    pub fn checked(&mut self, lease: GrantId) {
        let Some(member) = self.member(lease).filter(|member| member.state == State::Checking) else { return };
        member.state = State::Ready;
        let inputs = member.instance.inputs.clone();
        if self.inputs.as_ref() == Ok(&inputs) {
            self.backoff = None;
            let stale = self.members.iter_mut().find(|it| it.state == State::Ready && it.instance.inputs != inputs);
            stale.into_iter().for_each(|member| member.state = State::Draining);
        }
    }

    pub fn leaving(&mut self, name: &str) {
        self.members.iter_mut().filter(|it| it.instance.name == name).for_each(|it| it.state = State::Draining);
    }

    pub fn died(&mut self, name: &str, cause: &str, actions: &mut Vec<Action>) {
        for member in self.members.extract_if(.., |member| member.instance.name == name) {
            for router in member.holders.into_keys() {
                let revoke =
                    ToRouter::Revoke { target: self.target.clone(), lease: member.id, cause: cause.to_owned() };
                actions.push(Action::Send(router, revoke));
            }
            actions.push(Action::Stop(member.instance));
        }
    }

    fn join(&mut self, instance: Instance, state: State, now: Instant) -> bool {
        let id = instance.id();
        let is_new = self.member(id).is_none();
        if is_new {
            self.active = self.active.filter(|_| !self.members.is_empty()).or(Some(now));
            self.members.push(Member { instance, id, state, holders: BTreeMap::new(), joined: now, used: now });
        }
        is_new
    }

    fn member(&mut self, id: GrantId) -> Option<&mut Member> {
        self.members.iter_mut().find(|member| member.id == id)
    }

    fn ready(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.state == State::Ready)
    }

    fn is_stale(&self, member: &Member) -> bool {
        self.inputs.as_ref().is_ok_and(|inputs| *inputs != member.instance.inputs)
    }
}

impl Member {
    fn wake(&mut self, now: Instant) {
        self.used = now;
        if self.state == State::Idle {
            self.state = State::Ready;
        }
    }

    fn lease(&self, slots: u32, once: bool) -> SlotGrant {
        let Instance { name, address, target, .. } = self.instance.clone();
        SlotGrant { id: self.id, target, instance: name, address, slots, once }
    }
}
