//! Which Releases a track lists in `status.serving`.
//!
//! Beside those with traffic, it lists replaced ones for a while. Requests that began on one still make calls, and pages
//! that are open still fetch its files. Unfinished work can keep one listed for longer; see [`crate::holds`].

use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use meitner_crds::condition::{Time, time};
use meitner_crds::track::{Share, TrackStatus};
use meitner_crds::{Bundle, Function, Phase, Release, RolloutState};

use crate::{Step, World, holds, retention, rollout};

/// How long the static files of a replaced Release are served. Its calls stay on it for no longer either.
const FILES_TIME: Duration = Duration::from_secs(3600);
/// How long its calls stay on it beyond its functions' longest timeout, for cold starts and routers that lag.
const CALLS_MARGIN: Duration = Duration::from_secs(60);
/// How many replaced Releases take calls with no work on them. Each one is a bundle in the memory of every router.
const MAX_TAKING_CALLS: usize = 2;

/// The status that makes a Release the live one.
pub fn after_switch(world: &World, release: &Release) -> TrackStatus {
    let mut status = world.status();
    status.live_release = release.name_any();
    status.serving = vec![Share::new(release.name_any(), 100)];
    status.serving.extend(after_replacing(world, world.candidate().into_iter().chain(world.live()), release));
    if let Some(unfinished) = world.track.rollout() {
        status.rollout = Some(if unfinished.release == status.live_release {
            rollout::completed(unfinished)
        } else {
            rollout::in_state(unfinished, RolloutState::Cancelled, rollout::REPLACED.into())
        });
    }
    status
}

/// The entries with no traffic once `successor` has taken the place of the Releases in `replaced`, the newest first.
pub(crate) fn after_replacing<'a>(
    world: &World,
    replaced: impl Iterator<Item = &'a Arc<Release>>,
    successor: &Release,
) -> Vec<Share> {
    let mut shares = Vec::from_iter(replaced.filter_map(|release| replace(world, release, successor)));
    shares.extend(without_traffic(world));
    shares.retain(|share| share.release != successor.name_any());
    for share in shares.iter_mut().filter(|share| share.calls_until.is_some()).skip(MAX_TAKING_CALLS) {
        end_calls(world, share);
    }
    shares.retain(Share::is_replaced);
    for share in shares.iter_mut().skip(retention::kept_releases(world).saturating_sub(1)) {
        end_calls(world, share);
        share.files_until = None;
    }
    shares.retain(Share::is_replaced);
    shares
}

/// Ends a Release's time for calls now. Where there is a store, the entry stays until that has said that it holds no work.
fn end_calls(world: &World, share: &mut Share) {
    share.calls_until = match share.calls_until.take() {
        Some(until) if world.holds.is_some() => Some(time(until.0.min(world.now))),
        _ => None,
    };
}

/// The entry of a Release that loses its traffic now. One that is rolled back takes no more calls.
fn replace(world: &World, release: &Release, successor: &Release) -> Option<Share> {
    let bundle = world.bundle(release)?;
    let after = |wait: Duration| world.now.checked_add(wait.min(FILES_TIME)).ok().map(time);
    let mut share = Share::new(release.name_any(), 0);
    if world.status().rollback.is_none() {
        let longest = bundle.functions.iter().map(|function| function.spec.request_timeout()).max();
        share.calls_until = after(longest.unwrap_or_default() + CALLS_MARGIN);
    }
    if world.bundle(successor).is_some_and(|next| changes_a_site(bundle, next)) {
        share.files_until = after(FILES_TIME);
    }
    Some(share)
}

fn changes_a_site(old: &Bundle, new: &Bundle) -> bool {
    let is_changed =
        |site: &Function| new.function(&site.name_any()).is_some_and(|next| new.revision(next) != old.revision(site));
    old.functions.iter().filter(|function| function.spec.is_static()).any(is_changed)
}

/// The entries of the Releases that are neither live nor being rolled out.
pub(crate) fn without_traffic(world: &World) -> Vec<Share> {
    let candidate = world.track.rollout().map(|rollout| rollout.release.as_str());
    let mut shares = world.track.serving();
    shares.retain(|share| ![world.track.live_release(), candidate].contains(&Some(&share.release)));
    shares
}

/// Takes out of the list what is no longer needed, and notes the work on what is.
pub(crate) fn drop_expired(world: &World) -> Option<Step> {
    let listed = world.track.serving();
    let idle = without_traffic(world);
    let kept = listed
        .iter()
        .filter_map(|share| if idle.contains(share) { what_is_left(world, share) } else { Some(share.clone()) });
    let serving = Vec::from_iter(kept);
    if serving == listed { None } else { Some(Step::Serve(Box::new(TrackStatus { serving, ..world.status() }))) }
}

/// An entry with no traffic as it should be now. That of a Release on its way stays while the Release is warming.
fn what_is_left(world: &World, share: &Share) -> Option<Share> {
    let release = world.release(&share.release)?;
    if !share.is_replaced() {
        return if release.phase() == Phase::Warming { Some(share.clone()) } else { None };
    }
    let unless_past = |until: &Option<Time>| until.clone().filter(|until| world.now < until.0);
    let mut left = Share { files_until: unless_past(&share.files_until), ..share.clone() };
    if !holds::may_hold_work(world, release, share) {
        left.calls_until = unless_past(&share.calls_until);
    }
    left.held = if left.calls_until.is_some() { holds::counts(world, share) } else { None };
    if left.is_replaced() { Some(left) } else { None }
}
