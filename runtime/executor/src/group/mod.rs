//! The instances of one target, who holds their slots, and what to do next. No I/O, and time is passed in.

mod leasing;
mod provisioned;
mod room;
mod scaling;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use meitner_cluster::retry_delay;
use meitner_crds::FunctionSpec;
use meitner_wire::link::{GrantId, ReleaseId, Returned, SlotGrant, Target, ToRouter};

pub(crate) use self::room::give_way;
use crate::backend::{Effect, Sharing};
use crate::provisioning::Provision;
use crate::{Instance, StartError};

const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

/// What the driver must do.
#[derive(Debug, PartialEq)]
pub(crate) enum Action {
    /// Sends a message to the router of this name.
    Send(String, ToRouter),
    /// Starts an instance. A function that scales by itself begins at `size` pods.
    Start {
        target: Target,
        size: u32,
    },
    /// Asks whether an instance answers.
    Check(Instance),
    Stop(Instance),
    ScaleDown(Target),
    /// Tries whether these functions of a Release load, with no instance for each.
    Prove(ReleaseId, Vec<Target>),
}

/// The limits of one group, from its Function's spec.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub sharing: Sharing,
    /// How many requests an instance takes at once.
    pub slots: u32,
    /// Whether an instance is replaced after one request.
    pub once: bool,
    /// The most instances.
    pub max: u32,
    /// How many are started without a request.
    pub min: u32,
    /// How many are kept, however idle.
    pub retain: u32,
    /// How long an instance stays without a request.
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
    /// False for a while after the start, as a router that has not spoken may hold an earlier executor's leases.
    pub may_grant: bool,
    /// False until every such router has spoken.
    pub may_stop: bool,
}

/// The instances of one target.
pub(crate) struct Group {
    pub target: Target,
    pub policy: Policy,
    /// What a new instance would be made of.
    pub inputs: Result<String, Unplanned>,
    /// Since when no Release or Function names the target.
    pub departed: Option<Instant>,
    /// How many instances a warming Release wants.
    pub warm: u32,
    /// What it keeps for provisioned concurrency.
    pub provision: Option<Provision>,
    /// Its instances were started as a proof, and need not wait for a request.
    pub expendable: bool,
    pub backoff: Option<Backoff>,
    /// What a start that is under way waits for.
    blocked: Option<StartError>,
    members: Vec<Member>,
    /// The starts of the present inputs that are under way.
    starting: u32,
    /// What each router with waiting requests asks for.
    demands: BTreeMap<String, Demand>,
    /// The instance that routers were last told to fall back on.
    spare: Option<GrantId>,
    /// The routers that have been given a share unasked, and of what.
    offered: BTreeSet<(String, GrantId)>,
    /// The last request or start, unless the group has been scaled down since.
    active: Option<Instant>,
}

/// Why no instance can be planned, and since when.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Unplanned {
    error: StartError,
    since: Instant,
}

/// A pause after a start that failed.
pub(crate) struct Backoff {
    error: StartError,
    retry_at: Instant,
    /// How many failures in a row came before this one.
    earlier_failures: u32,
}

struct Demand {
    slots: u32,
    since: Instant,
    last_grant: Option<Instant>,
}

/// An instance in its group.
struct Member {
    instance: Instance,
    id: GrantId,
    state: State,
    /// The slots that each router has on it.
    holders: BTreeMap<String, Hold>,
    joined: Instant,
    used: Instant,
    /// Set once its pod is evicted. It serves until it is replaced, and at most until then.
    leaves_at: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Ready,
    /// Not leased until it is known to answer.
    Checking,
    /// Draining, unless it turns out to be in use.
    Idle,
    /// Stopped as soon as no router holds it.
    Draining,
}

/// One router's slots on one instance.
#[derive(Clone, Copy, Default)]
struct Hold {
    slots: u32,
    recall: Option<Recall>,
}

/// How many slots a router was asked to keep, and when.
#[derive(Clone, Copy)]
struct Recall {
    keep: u32,
    at: Instant,
}

impl Hold {
    /// How many it will have once a recall is obeyed.
    fn kept(&self) -> u32 {
        self.recall.map_or(self.slots, |recall| recall.keep)
    }
}

impl Group {
    /// A group for a target that the catalog does not have, or not yet.
    pub fn unknown(target: Target, now: Instant) -> Self {
        let error = StartError::unavailable(format!("the executor does not know the function {target}"));
        Self {
            target,
            policy: Policy::of(&FunctionSpec::default(), Sharing::Slots),
            inputs: Err(Unplanned { error, since: now }),
            departed: Some(now),
            warm: 0,
            provision: None,
            expendable: false,
            backoff: None,
            blocked: None,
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
            self.starting = 0;
            self.blocked = None;
            self.backoff = None;
        }
        let since = self.inputs.as_ref().err().map_or(now, |unplanned| unplanned.since);
        self.inputs = inputs.map_err(|error| Unplanned { error, since });
    }

    /// Why no instance can be planned, or else why a start is held up or the last one failed.
    pub fn last_error(&self) -> Option<&StartError> {
        match &self.inputs {
            Err(unplanned) => Some(&unplanned.error),
            Ok(_) => self.blocked.as_ref().or(self.backoff.as_ref().map(|backoff| &backoff.error)),
        }
    }

    /// Decides what to drain, lease and start now.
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

    /// How many ready instances are made of the present inputs, and are to stay.
    pub fn fresh(&self) -> u32 {
        self.ready().filter(|member| !self.is_stale(member)).count() as u32
    }

    /// How many ready instances have had a request within `window`.
    pub fn busy(&self, now: Instant, window: Duration) -> u32 {
        self.ready().filter(|member| member.used > member.joined && now - member.used < window).count() as u32
    }

    pub fn has_demand(&self) -> bool {
        !self.demands.is_empty()
    }

    pub fn is_starting(&self) -> bool {
        self.starting > 0
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty() && self.starting == 0 && self.demands.is_empty()
    }

    /// Records how many slots a router could use in all. Zero means that none of its requests waits.
    pub fn demand(&mut self, router: &str, slots: u32, now: Instant) {
        if slots == 0 {
            self.demands.remove(router);
            return;
        }
        self.active = Some(now);
        self.expendable = false;
        self.demands.entry(router.to_owned()).or_insert(Demand { slots, since: now, last_grant: None }).slots = slots;
        self.members.iter_mut().filter(|member| member.state == State::Idle).for_each(|member| member.wake(now));
    }

    /// Records that an instance has had a request.
    pub fn used(&mut self, lease: GrantId, now: Instant) {
        self.active = Some(now);
        if let Some(member) = self.member(lease) {
            member.wake(now);
        }
    }

    /// Records a lease that a router says it holds. Returns whether the instance is known.
    pub fn held(&mut self, router: &str, lease: &SlotGrant) -> bool {
        let Some(member) = self.member(lease.id) else { return false };
        member.holders.insert(router.to_owned(), Hold { slots: lease.slots, recall: None });
        true
    }

    /// Records that a router now has only `keep` slots of an instance.
    pub fn returned(&mut self, router: &str, lease: GrantId, keep: u32, why: Returned, actions: &mut Vec<Action>) {
        let target = self.target.clone();
        let Some(member) = self.member(lease) else { return };
        if let Some(hold) = member.holders.get_mut(router) {
            hold.slots = hold.slots.min(keep);
            hold.recall = hold.recall.filter(|recall| recall.keep < keep);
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

    /// The router is out of reach, so others may have its slots. It may still use them, so it keeps its instances alive.
    pub fn suspend_router(&mut self, router: &str) {
        for member in &mut self.members {
            if let Some(hold) = member.holders.get_mut(router) {
                *hold = Hold::default();
                if self.policy.once {
                    member.state = State::Draining;
                }
            }
        }
    }

    /// Records what a start that is under way waits for.
    pub fn blocked(&mut self, error: StartError) {
        if self.starting > 0 {
            self.blocked = Some(error);
        }
    }

    /// Takes the result of a start that was made from `inputs`.
    pub fn started(&mut self, inputs: &str, result: Result<Instance, StartError>, now: Instant) {
        let is_current = self.inputs.as_ref().is_ok_and(|current| current == inputs);
        if is_current {
            self.starting = self.starting.saturating_sub(1);
            self.blocked = None;
        }
        match result {
            Ok(instance) => {
                let id = instance.id();
                self.join(instance, State::Checking, now);
                self.checked(id);
            }
            Err(_) if !is_current => {}
            Err(error) => {
                let earlier_failures = match &self.backoff {
                    // Such a start has waited long already, and room may come at any time.
                    Some(_) if error.effect == Effect::NoRoom && self.members.is_empty() => 0,
                    Some(backoff) => backoff.earlier_failures + 1,
                    None => 0,
                };
                let retry_at = now + retry_delay(FIRST_RETRY_DELAY, MAX_RETRY_DELAY, earlier_failures);
                self.backoff = Some(Backoff { error, retry_at, earlier_failures });
            }
        }
    }

    /// Takes an instance that no start returned.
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

    /// The instance answers. It takes the place of one that is out of date or evicted.
    pub fn checked(&mut self, lease: GrantId) {
        let Some(member) = self.member(lease).filter(|member| member.state == State::Checking) else { return };
        member.state = State::Ready;
        let (inputs, is_staying) = (member.instance.inputs.clone(), member.leaves_at.is_none());
        if is_staying && self.inputs.as_ref() == Ok(&inputs) {
            self.backoff = None;
            if let Some(stale) = self.members.iter().position(|it| it.state == State::Ready && self.is_stale(it)) {
                self.members[stale].state = State::Draining;
            }
        }
    }

    /// The instances of this name are to be replaced, and may be given requests until `deadline`.
    pub fn evicted(&mut self, name: &str, deadline: Instant) {
        for member in self.members.iter_mut().filter(|member| member.instance.name == name) {
            member.leaves_at = Some(member.leaves_at.map_or(deadline, |earlier| earlier.min(deadline)));
            if member.state == State::Idle {
                member.state = State::Draining;
            }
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

    /// Adds an instance. Returns whether it is new.
    fn join(&mut self, instance: Instance, state: State, now: Instant) -> bool {
        let id = instance.id();
        let is_new = self.member(id).is_none();
        if is_new {
            if self.members.is_empty() || self.active.is_none() {
                self.active = Some(now);
            }
            let holders = BTreeMap::new();
            self.members.push(Member { instance, id, state, holders, joined: now, used: now, leaves_at: None });
        }
        is_new
    }

    fn member(&mut self, id: GrantId) -> Option<&mut Member> {
        self.members.iter_mut().find(|member| member.id == id)
    }

    fn ready(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.state == State::Ready)
    }

    /// Whether an instance is to be replaced.
    fn is_stale(&self, member: &Member) -> bool {
        member.leaves_at.is_some() || self.inputs.as_ref().is_ok_and(|inputs| *inputs != member.instance.inputs)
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
