//! Which instances give way when a pod has no room in their namespace.

use std::time::{Duration, Instant};

use super::{Group, Member, State};
use crate::backend::Sharing;

/// An instance gives way only if it has had no request for this long.
const MIN_IDLE: Duration = Duration::from_secs(5);

/// Stops the instances that no Release names any more, and then the `count` that have been idle the longest.
///
/// What a user has asked to keep, by `retainPods`, `MinScale` or `provisionedConcurrency`, stays. What a warming Release
/// has proven does not.
pub(crate) fn give_way(mut groups: Vec<&mut Group>, count: usize, now: Instant) {
    // The others share their pods, and would free none.
    groups.retain(|group| matches!(group.policy.sharing, Sharing::Slots | Sharing::Scaled));
    groups.retain(|group| !group.has_demand() && group.starting == 0);
    for group in groups.iter_mut().filter(|group| group.departed.is_some()) {
        for member in group.members.iter_mut().filter(|member| member.holders.is_empty()) {
            member.state = State::Draining;
        }
    }
    for _ in 0..count {
        let idle = groups.iter_mut().filter_map(|group| Some((group.idlest(now)?, group)));
        let Some(((_, index), group)) = idle.min_by_key(|((used, _), _)| *used) else { return };
        group.warm = 0;
        if group.policy.sharing == Sharing::Scaled {
            group.expendable = true;
        } else {
            group.members[index].state = State::Idle;
        }
    }
}

impl Group {
    /// When the instance that would give way first was last used, and its index.
    fn idlest(&self, now: Instant) -> Option<(Instant, usize)> {
        let is_idle = |member: &Member| now - member.used >= MIN_IDLE;
        let may_go = if self.policy.sharing == Sharing::Scaled {
            // A Deployment goes as a whole.
            self.policy.min == 0 && !self.expendable && self.ready().all(is_idle)
        } else {
            self.ready().count() > self.kept_despite_crowding() as usize
        };
        if !may_go || self.departed.is_some() {
            return None;
        }
        let idle =
            self.members.iter().enumerate().filter(|(_, member)| member.state == State::Ready && is_idle(member));
        idle.map(|(index, member)| (member.used, index)).min()
    }
}
