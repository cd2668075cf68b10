//! The instances that a group keeps for provisioned concurrency.

use super::Group;
use crate::snapshot::ProvisionedSnapshot;

impl Group {
    /// How many instances it keeps now, with or without requests.
    pub fn provisioned(&self) -> u32 {
        self.provision.map_or(0, |provision| provision.target)
    }

    /// Which instances those are. The oldest count, as the newest are the first to go when they are idle.
    pub fn provisioned_snapshot(&self) -> Option<ProvisionedSnapshot> {
        let provision = self.provision?;
        let kept = self.ready().filter(|member| !self.is_stale(member)).take(provision.target as usize);
        let ready = kept.map(|member| member.instance.name.clone()).collect();
        Some(ProvisionedSnapshot { asked: provision.asked, target: provision.target, ready })
    }

    /// How many starts should be under way for those that are missing.
    pub(super) fn provisioned_starts(&self) -> u32 {
        let Some(provision) = self.provision else { return 0 };
        // Each start that fails may use up a pod of the pool.
        let pace = if self.backoff.is_some() { 1 } else { provision.max_starting };
        let room = self.policy.max.saturating_sub(self.members.len() as u32);
        provision.target.saturating_sub(self.fresh()).min(pace).min(room)
    }

    /// How many instances stay even when another pod has no room. A warming Release's could keep out its own proofs.
    pub(super) fn kept_despite_crowding(&self) -> u32 {
        let served = self.provision.filter(|provision| !provision.is_warming);
        self.policy.retain.max(served.map_or(0, |provision| provision.target))
    }
}
