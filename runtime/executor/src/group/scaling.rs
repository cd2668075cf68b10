//! When instances start, and when they stop.

use std::time::{Duration, Instant};

use meitner_wire::link::{Refusal, SlotGrant, ToRouter};

use super::{Action, Group, State, Unplanned};
use crate::StartError;
use crate::backend::Sharing;

/// How long a request waits for a slot before another instance starts. A slot that frees up sooner is quicker.
const QUEUE_TIMEOUT: Duration = Duration::from_millis(30);
/// How long a departed target keeps its instances, for a router that has not switched yet and for a quick rollback.
const DEPARTURE_GRACE: Duration = Duration::from_secs(5);
/// Once a replacement has served for this long, what is out of date goes, whether or not all of it is replaced.
const REPLACEMENT_LIMIT: Duration = Duration::from_secs(30);
/// How long a missing part is waited for, as a router can hear of a function before this process has all of it.
const CACHE_LAG: Duration = Duration::from_secs(3);

impl Group {
    /// Marks the instances that are out of date, evicted, no longer wanted, or idle.
    pub(super) fn choose_what_drains(&mut self, now: Instant) {
        let is_replaced = self.ready().any(|member| !self.is_stale(member) && now - member.joined > REPLACEMENT_LIMIT);
        let is_gone = self.departed.is_some_and(|since| now - since > DEPARTURE_GRACE) && !self.has_demand();
        let idle = if self.expendable { Duration::ZERO } else { self.policy.idle };
        let is_quiet = !self.has_demand() && self.active.is_none_or(|active| now - active >= idle);
        let kept = self.floor().max(self.policy.retain).max(self.provisioned());
        let mut surplus = self.ready().count().saturating_sub(kept as usize);
        let first = self.members.iter().position(|member| member.state == State::Ready);
        // The newest go first.
        for index in (0..self.members.len()).rev() {
            let member = &self.members[index];
            if member.state != State::Ready {
                continue;
            }
            let is_idle = match self.policy.sharing {
                Sharing::Scaled => is_quiet && self.floor() == 0,
                // Its host is shared and stays anyway. A later one can go only if it is the one that empties.
                Sharing::Resident if Some(index) == first => false,
                Sharing::Slots | Sharing::Resident | Sharing::One => {
                    surplus > 0 && !self.has_demand() && now - member.used >= idle
                }
            };
            let is_relieved = match member.leaves_at {
                // An instance with no limit on its slots can stand in for any number of others.
                Some(deadline) => now >= deadline || (self.policy.slots == SlotGrant::UNLIMITED && self.fresh() > 0),
                None => is_replaced && self.is_stale(member),
            };
            // Routers give back what they hold of a departed target by themselves, each when it switches.
            if is_relieved || (is_gone && member.holders.is_empty()) {
                self.members[index].state = State::Draining;
            } else if is_idle && self.departed.is_none() {
                self.members[index].state = State::Idle;
                surplus = surplus.saturating_sub(1);
            }
        }
    }

    /// Starts the instances that are missing, or refuses the waiting requests if none can be started.
    pub(super) fn grow(&mut self, now: Instant, actions: &mut Vec<Action>) {
        if let Err(Unplanned { error, since }) = &self.inputs
            && error.why == Refusal::Unavailable
            && now - *since < CACHE_LAG
        {
            return;
        }
        self.scale_down_if_quiet(now, actions);
        let is_backing_off = self.backoff.as_ref().is_some_and(|backoff| now < backoff.retry_at);
        if self.inputs.is_err() || is_backing_off {
            return self.refuse(actions);
        }
        let stale = self.ready().filter(|member| self.is_stale(member)).count() as u32;
        let size = self.floor().max(stale + self.fresh()).max(1);
        let replacements = if self.departed.is_none() { stale } else { 0 };
        let checking = self.members.iter().filter(|member| member.state == State::Checking).count() as u32;
        let unasked = self.floor().saturating_sub(self.fresh()).max(replacements).max(self.provisioned_starts());
        let wanted = match self.policy.sharing {
            Sharing::Slots | Sharing::Resident => unasked.max(self.for_waiting_requests(now)),
            Sharing::One | Sharing::Scaled => u32::from(self.fresh() == 0 && (unasked > 0 || self.has_demand())),
        };
        for _ in self.starting + checking..wanted {
            self.starting += 1;
            self.active = Some(now);
            actions.push(Action::Start { target: self.target.clone(), size });
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.members.len() as u32 >= self.policy.max
    }

    /// How many starts should be under way for the requests that wait.
    ///
    /// The number starts at one and doubles, so a burst of short requests is served by the first few instances.
    fn for_waiting_requests(&self, now: Instant) -> u32 {
        let wanting = self.wanting();
        let Some(since) = wanting.iter().map(|(router, _)| self.demands[router].since).min() else { return 0 };
        let ready = self.ready().count() as u32;
        if ready > 0 && now - since < QUEUE_TIMEOUT && !self.policy.once {
            return 0;
        }
        let missing = wanting.iter().map(|(_, want)| want).sum::<u32>().saturating_sub(self.coming_back(now));
        let pace = if self.policy.once { u32::MAX } else { ready.max(1) + (now - since).as_secs() as u32 };
        let room = self.policy.max.saturating_sub(self.members.len() as u32);
        missing.div_ceil(self.policy.slots).min(pace).min(room)
    }

    /// Fails the waiting requests with the last error, unless an instance may yet take them.
    fn refuse(&mut self, actions: &mut Vec<Action>) {
        let may_serve = self.members.iter().any(|member| matches!(member.state, State::Ready | State::Checking));
        if may_serve || self.starting > 0 {
            return;
        }
        let Some(StartError { why, message, .. }) = self.last_error().cloned() else { return };
        for router in std::mem::take(&mut self.demands).into_keys() {
            let refusal = ToRouter::Refuse { target: self.target.clone(), why, message: message.clone() };
            actions.push(Action::Send(router, refusal));
        }
    }

    fn scale_down_if_quiet(&mut self, now: Instant, actions: &mut Vec<Action>) {
        let is_drained = self.members.is_empty() || self.policy.min > 0;
        let is_quiet = self.active.is_some_and(|active| self.expendable || now - active >= self.policy.idle);
        let is_needed = self.warm > 0 || self.starting > 0 || self.has_demand();
        if self.policy.sharing == Sharing::Scaled && is_quiet && is_drained && !is_needed {
            self.active = None;
            actions.push(Action::ScaleDown(self.target.clone()));
        }
    }

    /// How many instances are wanted whether or not there are requests.
    fn floor(&self) -> u32 {
        if self.departed.is_some() { 0 } else { self.warm.max(self.policy.min) }
    }
}
