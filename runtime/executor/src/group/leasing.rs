//! Which router gets which slots.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use meitner_wire::link::{SlotGrant, ToRouter};

use super::{Action, Context, Group, Member, Recall, State};
use crate::backend::Sharing;

/// How long a recalled slot is counted on. An idle one comes back sooner, so one that has not is in use.
const RECALL_TIMEOUT: Duration = Duration::from_millis(25);

impl Group {
    /// Asks for the slots of instances that are to stop, and stops those that nobody holds.
    pub(super) fn drain(&mut self, context: &Context<'_>, actions: &mut Vec<Action>) {
        let drains = |member: &Member| matches!(member.state, State::Idle | State::Draining);
        for member in self.members.iter_mut().filter(|member| drains(member)) {
            for router in Vec::from_iter(member.holders.keys().filter(|it| context.connected.contains(*it)).cloned()) {
                member.recall(&router, 0, context.now, actions);
            }
        }
        let done =
            self.members.extract_if(.., |member| context.may_stop && drains(member) && member.holders.is_empty());
        actions.extend(done.map(|member| Action::Stop(member.instance)));
    }

    /// Gives free slots to the routers that need more, in turn.
    pub(super) fn grant(&mut self, context: &Context<'_>, actions: &mut Vec<Action>) {
        if self.policy.slots == SlotGrant::UNLIMITED {
            return self.grant_all(context, actions);
        }
        let policy = self.policy;
        // Without this a router would come back for each further slot.
        let share = policy.slots.div_ceil(context.connected.len().max(1) as u32);
        loop {
            let wanting = self.wanting();
            let choice = wanting.iter().find_map(|(router, want)| {
                let open = self.members.iter().enumerate().filter(|(_, member)| {
                    member.state == State::Ready
                        && member.free(policy.slots) > 0
                        && member.holders.get(router).is_none_or(|hold| hold.recall.is_none())
                });
                let (index, _) =
                    open.min_by_key(|(_, member)| (self.is_stale(member), !member.holders.contains_key(router)))?;
                Some((index, router, *want))
            });
            let Some((index, router, want)) = choice else { return };
            let member = &mut self.members[index];
            let more = if wanting.len() > 1 { 1 } else { want.max(share).min(member.free(policy.slots)) };
            let hold = member.holders.entry(router.clone()).or_default();
            hold.slots += more;
            let slots = hold.slots;
            member.used = context.now;
            actions.push(Action::Send(router.clone(), ToRouter::Grant(member.lease(slots, policy.once))));
            self.demands.entry(router.clone()).and_modify(|demand| demand.last_grant = Some(context.now));
        }
    }

    /// Each router gets its share of a resident instance unasked, so that no first request waits for the executor.
    pub(super) fn offer_shares(&mut self, context: &Context<'_>, actions: &mut Vec<Action>) {
        if self.policy.sharing != Sharing::Resident || self.departed.is_some() || self.has_demand() {
            return;
        }
        let slots = self.policy.slots;
        let share = (slots / context.connected.len().max(1) as u32).max(1);
        let Some(member) = self.members.iter_mut().find(|member| member.state == State::Ready) else { return };
        for router in context.connected {
            if !member.holders.contains_key(router)
                && member.free(slots) >= share
                && self.offered.insert((router.clone(), member.id))
            {
                member.holders.entry(router.clone()).or_default().slots = share;
                actions.push(Action::Send(router.clone(), ToRouter::Grant(member.lease(share, false))));
            }
        }
    }

    /// Lets shares be offered to a router again. It hands back a share of what is not in its table, so a new table
    /// needs that.
    pub fn reset_offers(&mut self, router: &str) {
        self.offered.retain(|(to, _)| to != router);
    }

    /// A router that uses the function gets every instance, so that it can balance over them.
    fn grant_all(&mut self, context: &Context<'_>, actions: &mut Vec<Action>) {
        let mut routers = BTreeSet::from_iter(self.demands.keys().cloned());
        if self.departed.is_none() {
            routers.extend(self.members.iter().flat_map(|member| member.holders.keys().cloned()));
        }
        routers.retain(|router| context.connected.contains(router));
        for member in self.members.iter_mut().filter(|member| member.state == State::Ready) {
            for router in routers.iter().filter(|router| !member.holders.contains_key(*router)).collect::<Vec<_>>() {
                member.holders.entry(router.clone()).or_default().slots = SlotGrant::UNLIMITED;
                actions.push(Action::Send(router.clone(), ToRouter::Grant(member.lease(SlotGrant::UNLIMITED, false))));
            }
        }
    }

    /// Takes slots back for routers that have too few, and from instances that are leased out more than once over.
    pub(super) fn rebalance(&mut self, context: &Context<'_>, actions: &mut Vec<Action>) {
        let slots = self.policy.slots;
        if slots == SlotGrant::UNLIMITED {
            return;
        }
        for member in &mut self.members {
            let excess =
                member.holders.values().map(|hold| hold.kept()).fold(0, u32::saturating_add).saturating_sub(slots);
            let holder =
                member.holders.iter().find(|(router, hold)| hold.kept() > 0 && context.connected.contains(*router));
            if excess > 0
                && let Some((router, hold)) = holder
            {
                member.recall(&router.clone(), hold.kept().saturating_sub(excess), context.now, actions);
            }
        }
        let Some((poorest, want)) = self.wanting().into_iter().next() else { return };
        let mut missing = want.saturating_sub(self.coming_back(context.now));
        let least = self.held_by(&poorest);
        for router in context.connected.iter().filter(|router| **router != poorest) {
            let held = self.held_by(router);
            let mut spare = if !self.demands.contains_key(router) {
                held
            } else if least == 0 && self.is_full() {
                // With fewer slots than routers, they take turns.
                held.div_ceil(2)
            } else {
                held.saturating_sub(least) / 2
            };
            for member in self.members.iter_mut().rev().filter(|member| member.state == State::Ready) {
                let kept = member.holders.get(router).map_or(0, |hold| hold.kept());
                let taken = kept.min(spare).min(missing);
                member.recall(router, kept - taken, context.now, actions);
                spare -= taken;
                missing -= taken;
            }
        }
    }

    /// Tells routers when the instance to fall back on has changed.
    pub(super) fn offer_spare(&mut self, routers: &BTreeSet<String>, actions: &mut Vec<Action>) {
        let spare = self.spare_lease().map(|lease| lease.id);
        if std::mem::replace(&mut self.spare, spare) != spare {
            let offer = ToRouter::Spare { target: self.target.clone(), lease: self.spare_lease() };
            actions.extend(routers.iter().map(|router| Action::Send(router.clone(), offer.clone())));
        }
    }

    /// The instance that a router with no lease may use while there is no executor.
    pub fn spare_lease(&self) -> Option<SlotGrant> {
        if self.policy.once {
            return None;
        }
        self.ready().next().map(|member| member.lease(self.policy.slots, false))
    }

    /// The routers that need more slots and how many, the one whose turn it is first.
    pub(super) fn wanting(&self) -> Vec<(String, u32)> {
        let mut all: Vec<_> =
            self.demands.iter().map(|(router, demand)| (self.held_by(router), router, demand)).collect();
        all.sort_by_key(|(held, _, demand)| (*held, demand.last_grant, demand.since));
        let wanting = all.into_iter().filter(|(held, _, demand)| demand.slots > *held);
        wanting.map(|(held, router, demand)| (router.clone(), demand.slots - held)).collect()
    }

    /// How many slots were recalled so lately that they may be about to return.
    pub(super) fn coming_back(&self, now: Instant) -> u32 {
        let holds = self.ready().flat_map(|member| member.holders.values());
        let recent = holds.filter(|hold| hold.recall.is_some_and(|recall| now - recall.at < RECALL_TIMEOUT));
        recent.map(|hold| hold.slots.saturating_sub(hold.kept())).fold(0, u32::saturating_add)
    }

    /// How many slots a router has in the whole group.
    ///
    /// A router's demand includes its requests in flight, so slots on draining instances count until they are back.
    fn held_by(&self, router: &str) -> u32 {
        let held = |member: &Member| match (member.holders.get(router), member.state) {
            (Some(hold), State::Ready) => hold.kept(),
            (Some(hold), _) if hold.slots != SlotGrant::UNLIMITED => hold.slots,
            _ => 0,
        };
        self.members.iter().map(held).fold(0, u32::saturating_add)
    }
}

impl Member {
    fn free(&self, slots: u32) -> u32 {
        self.holders.values().fold(slots, |free, hold| free.saturating_sub(hold.slots))
    }

    fn recall(&mut self, router: &str, keep: u32, now: Instant, actions: &mut Vec<Action>) {
        if let Some(hold) = self.holders.get_mut(router).filter(|hold| keep < hold.kept()) {
            hold.recall = Some(Recall { keep, at: now });
            let recall = ToRouter::Recall { target: self.instance.target.clone(), lease: self.id, keep };
            actions.push(Action::Send(router.to_owned(), recall));
        }
    }
}
