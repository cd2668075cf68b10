//! Holds: a replaced Release goes on taking calls for as long as jobs and workflow runs stay on it.
//!
//! Its entry in `status.serving` keeps its `callsUntil`, though that has passed. Until that time, requests that began on
//! it can still start work. So only a listing that was asked for after it can show that there is none.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use meitner_crds::condition::time;
use meitner_crds::track::{HeldWork, Share, Track};
use meitner_crds::{Phase, Release};

use crate::{BundleState, World};

/// The least time between two writes of a Release's counts, which change with every job.
const COUNT_INTERVAL: SignedDuration = SignedDuration::from_secs(30);

/// What the store last said of one track's unfinished work. A listing that fails leaves it as it is.
#[derive(Clone, Debug, Default)]
pub struct Holds {
    /// When that listing was asked for. Absent until one has succeeded.
    pub asked_at: Option<Timestamp>,
    /// The work on each Release that has any, by the Release's name.
    pub work: BTreeMap<String, Unfinished>,
}

/// How much unfinished work stays on one Release.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Unfinished {
    /// The number of jobs.
    pub jobs: u64,
    /// The number of workflow runs.
    pub runs: u64,
}

/// Whether a replaced Release must take calls beyond its `callsUntil`, because work stays on it or may.
pub(crate) fn may_hold_work(world: &World, release: &Release, share: &Share) -> bool {
    let (Some(holds), Some(until)) = (&world.holds, &share.calls_until) else { return false };
    // Its work could never run there.
    if release.phase() == Phase::Failed || matches!(world.bundles.get(&share.release), Some(BundleState::Lost(_))) {
        return false;
    }
    !is_after(holds.asked_at, until.0) || holds.work.contains_key(&share.release)
}

/// What the entry of a Release that takes calls should say of its work.
pub(crate) fn counts(world: &World, share: &Share) -> Option<HeldWork> {
    let holds = world.holds.as_ref()?;
    let Some(asked_at) = holds.asked_at else { return share.held.clone() };
    let &Unfinished { jobs, runs } = holds.work.get(&share.release)?;
    if let Some(shown) = &share.held {
        let is_recent =
            shown.counted_at.as_ref().is_some_and(|counted| asked_at.duration_since(counted.0) < COUNT_INTERVAL);
        if is_recent || (shown.jobs, shown.runs) == (jobs, runs) {
            return Some(shown.clone());
        }
    }
    Some(HeldWork { jobs, runs, counted_at: Some(time(asked_at)) })
}

/// Whether a Release is listed only because work stays on it, or may.
pub fn is_held(world: &World, release: &Release) -> bool {
    let name = release.name_any();
    let is_overdue = |share: &Share| share.calls_until.as_ref().is_some_and(|until| until.0 <= world.now);
    world.track.serving().iter().any(|share| share.release == name && is_overdue(share))
}

/// Whether a track has a Release whose time is over, and which the listing of `asked_at` came too early to let go.
pub fn awaits_listing(track: &Track, asked_at: Timestamp, now: Timestamp) -> bool {
    let mut times = track.serving().into_iter().filter_map(|share| share.calls_until);
    times.any(|until| until.0 <= now && !is_after(Some(asked_at), until.0))
}

/// Whether the work on a Release must be taken off it, as routers do not call that Release and will not.
///
/// It was rolled back, withdrawn or passed over, or has failed. `track` and `release` are absent if they are gone.
pub fn must_unpin(track: Option<&Track>, release: Option<&Release>) -> bool {
    let (Some(track), Some(release)) = (track, release) else { return true };
    // Its gates may have started the work, and routers call a Release that is warming.
    if matches!(release.phase(), Phase::Building | Phase::Warming) {
        return false;
    }
    let name = release.name_any();
    !track.serving().iter().any(|share| share.release == name && share.takes_calls())
}

/// A status has whole seconds, so the time that it gives may have been up to one later.
fn is_after(asked_at: Option<Timestamp>, until: Timestamp) -> bool {
    asked_at.is_some_and(|asked_at| asked_at.as_second() > until.as_second())
}
