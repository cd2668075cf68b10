//! A rollout: the steps by which a Release that has loaded takes its traffic from the live one.
//!
//! ```text
//! 0%, until every router has it ─► each step, for its hold ─► 100%, until every router gives it that ─► the switch
//! ```
//!
//! The first and the last stage keep a browser from going back: whichever router it reaches, one that has not heard of
//! the latest step knows its cookie. The weights and the rollout's state are in one status, so each change is one write.

pub(crate) mod words;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use meitner_crds::condition::{Health, time};
use meitner_crds::track::{Share, Track, TrackStatus};
use meitner_crds::{
    Phase, Release, Rollout, RolloutAction, RolloutReport, RolloutRequest, RolloutState, RolloutStatus,
};
use meitner_wire::digest::sha256;

use crate::admit::{self, Neighbours};
use crate::deploy::update;
use crate::release::{failed, restated, working};
use crate::{Goal, ReconcileError, Step, World, rollback, serving};

/// The reason of a Release's `Ready` condition while it is rolled out.
pub const ROLLING_OUT: &str = "RollingOut";
/// Why a Release is given up for another.
pub(crate) const REPLACED: &str = "a newer commit took its place";
/// The reason of a Release whose rollout was cancelled. Its message says by what.
pub(crate) const CANCELLED: &str = "RolloutCancelled";
/// The reason of a Release that did worse than the live one.
pub(crate) const WITHDRAWN: &str = "Withdrawn";
/// The reason of a Release whose rollout a person has ended.
pub(crate) const ABORTED: &str = "Aborted";

/// The step that gives traffic to a Release which may have some.
///
/// It gets all at once if nothing is live, if it is a rollback's, or if it has the same resources as the live one.
pub(crate) fn begin_or_switch(world: &World, release: &Arc<Release>) -> Step {
    let digest = |release: &Release| release.spec.contents.as_ref().map(|contents| contents.digest.clone());
    let differs = world.live_bundle().is_some() && world.live().is_some_and(|live| digest(live) != digest(release));
    let Some(policy) = policy(world) else { return Step::Switch(release.clone()) };
    if !differs || world.status().rollback.is_some() {
        return Step::Switch(release.clone());
    }
    let activation = activation_of(release);
    let id = sha256(format!("{}/{}/{activation}", world.track.uid(), release.name_any()))[..20].to_owned();
    let mut rollout = RolloutStatus { release: release.name_any(), activation, id, ..RolloutStatus::default() };
    // The browsers of an unfinished rollout go on to this Release, unless it is to begin with no traffic.
    let first = policy.weights().first().copied().unwrap_or(100);
    if let Some(unfinished) = world.track.rollout()
        && unfinished.weight > 0
        && first > 0
    {
        rollout.id.clone_from(&unfinished.id);
        rollout = at_step(world, rollout, first);
    }
    let replaced = serving::after_replacing(world, world.candidate().into_iter(), release);
    serve(world, described(world, Goal::Release(release), rollout), replaced)
}

/// The next write for the track's rollout, or for the Release of one that has ended.
pub(crate) fn next(world: &World, goal: Goal<'_>, neighbours: &dyn Fn() -> Neighbours) -> Option<Step> {
    let rollout = world.status().rollout?;
    let is_rolled_out =
        |release: &&Arc<Release>| release.phase() == Phase::Warming && activation_of(release) == rollout.activation;
    let release = world.release(&rollout.release).filter(is_rolled_out);
    if !rollout.is_under_way() {
        return tell_release(world, release?, &rollout);
    }
    let write = |rollout| Some(serve(world, rollout, serving::without_traffic(world)));
    let Some(release) = release else {
        return write(in_state(&rollout, RolloutState::Cancelled, "its Release or one of its Packages is gone".into()));
    };
    if let Some((state, message)) = reason_to_end(world, goal, release, &rollout) {
        return write(in_state(&rollout, state, message));
    }
    if goal.release() == Some(release) && is_step_over(world, release, &rollout) {
        if let Some(error) = admit::conflict(world, world.bundle(release)?, neighbours) {
            return write(in_state(&rollout, RolloutState::Withdrawn, error.message));
        }
        if rollout.weight == 100 {
            return Some(Step::Switch(release.clone()));
        }
        return write(described(world, goal, advanced(world, release, rollout)));
    }
    let current = described(world, goal, rollout.clone());
    if current != rollout {
        return write(current);
    }
    update(release, working(world, release, Phase::Warming, ROLLING_OUT, &rollout.message))
}

/// How long the hold of a track's present step still lasts, if it has not ended.
pub fn time_left(track: &Track, now: Timestamp) -> Option<Duration> {
    let end = hold_end(track.repository().spec.rollout.as_ref()?, track.rollout()?)?;
    now.duration_until(end).try_into().ok()
}

fn policy(world: &World) -> Option<&Rollout> {
    world.production()?.spec.rollout.as_ref()
}

fn activation_of(release: &Release) -> u32 {
    release.status.as_ref().map_or(0, |status| status.activation)
}

/// What a person has asked of this rollout.
fn request(world: &World, rollout: &RolloutStatus, action: RolloutAction) -> Option<RolloutRequest> {
    world.production()?.rollout_request()?.ok().filter(|request| request.action == action && request.is_for(rollout))
}

/// The executor's report on the present step.
fn report<'a>(release: &'a Release, rollout: &RolloutStatus) -> Option<&'a RolloutReport> {
    release.report()?.rollout.as_ref().filter(|report| report.weight == rollout.weight)
}

fn hold_end(policy: &Rollout, rollout: &RolloutStatus) -> Option<Timestamp> {
    // A status has whole seconds, so the step may have begun up to one later than it says.
    let hold = if policy.hold().is_zero() { Duration::ZERO } else { policy.hold() + Duration::from_secs(1) };
    rollout.since.as_ref()?.0.checked_add(hold).ok()
}

fn reason_to_end(
    world: &World,
    goal: Goal<'_>,
    release: &Arc<Release>,
    rollout: &RolloutStatus,
) -> Option<(RolloutState, String)> {
    if let Some(report) = release.report().and_then(|report| report.rollout.as_ref())
        && !report.failure.is_empty()
    {
        return Some((RolloutState::Withdrawn, report.failure.clone()));
    }
    if let Some(request) = request(world, rollout, RolloutAction::Abort) {
        return Some((RolloutState::Aborted, words::done_by("aborted", &request.by, &request.reason)));
    }
    if let Some(Ok(request)) = rollback::request(world) {
        return Some((RolloutState::Cancelled, words::done_by("rolled back", &request.by, &request.reason)));
    }
    // A newer commit that is on its way takes the traffic over once it has loaded.
    let other = goal.release().filter(|other| *other != release)?;
    if world.is_live(other) || other.phase() == Phase::Failed {
        return Some((RolloutState::Cancelled, REPLACED.into()));
    }
    None
}

/// Whether the rollout may go on from where it is. While the executor or a router is not heard from, it waits.
fn is_step_over(world: &World, release: &Release, rollout: &RolloutStatus) -> bool {
    if request(world, rollout, RolloutAction::Pause).is_some() {
        return false;
    }
    let is_routed = report(release, rollout).is_some_and(|report| report.routed);
    let Some(policy) = policy(world) else { return is_routed };
    if rollout.since.is_none() || rollout.weight == 100 {
        return is_routed;
    }
    if request(world, rollout, RolloutAction::Advance).is_some_and(|request| request.weight == rollout.weight) {
        return true;
    }
    let is_held = hold_end(policy, rollout).is_none_or(|end| world.now < end);
    is_routed && !is_held && !policy.wait_at.contains(&rollout.weight)
}

/// The rollout at its next step, with a note on the one that it leaves.
fn advanced(world: &World, release: &Release, mut rollout: RolloutStatus) -> RolloutStatus {
    let least = if rollout.since.is_some() { rollout.weight + 1 } else { 0 };
    let weights = policy(world).map(Rollout::weights).unwrap_or_default();
    if rollout.weight > 0 {
        rollout.passed.push(words::passed(rollout.weight, report(release, &rollout)));
    }
    at_step(world, rollout, weights.range(least..).next().copied().unwrap_or(100))
}

fn at_step(world: &World, rollout: RolloutStatus, weight: u32) -> RolloutStatus {
    RolloutStatus { weight, since: Some(time(world.now)), ..rollout }
}

/// A rollout that is under way, with the state and the words that fit it now.
fn described(world: &World, goal: Goal<'_>, rollout: RolloutStatus) -> RolloutStatus {
    let is_replaced = goal.release().is_some_and(|release| release.name_any() != rollout.release);
    let is_at_a_step = rollout.since.is_some() && rollout.weight < 100;
    let (state, wait) = if let Some(request) = request(world, &rollout, RolloutAction::Pause) {
        (RolloutState::Paused, words::done_by("paused", &request.by, &request.reason))
    } else if world.is_suspended() {
        (RolloutState::Paused, "paused while the Repository is suspended".into())
    } else if is_replaced {
        (RolloutState::Paused, "paused until a newer commit takes its place".into())
    } else {
        match policy(world) {
            Some(policy) if is_at_a_step && policy.wait_at.contains(&rollout.weight) => {
                (RolloutState::Waiting, "waiting for `meitner rollout advance`".into())
            }
            Some(policy) if is_at_a_step => (RolloutState::Progressing, words::hold(policy.hold())),
            _ => (RolloutState::Progressing, "waiting for every router".into()),
        }
    };
    let unreadable = world.production().and_then(|repository| repository.rollout_request()?.err());
    let message = words::progress(&rollout, &wait, unreadable);
    in_state(&rollout, state, message)
}

/// A rollout with another state and message.
pub(crate) fn in_state(rollout: &RolloutStatus, state: RolloutState, message: String) -> RolloutStatus {
    let mut changed = RolloutStatus { state, message, ..rollout.clone() };
    changed.summary = words::summary(&changed);
    changed
}

/// A rollout whose Release goes live.
pub(crate) fn completed(rollout: &RolloutStatus) -> RolloutStatus {
    in_state(rollout, RolloutState::Completed, words::outcome(&rollout.passed))
}

/// The step that writes a rollout, and the weights that follow from it. `idle` are the entries with no traffic.
fn serve(world: &World, rollout: RolloutStatus, idle: Vec<Share>) -> Step {
    let status = world.status();
    let mut serving = Vec::new();
    let mut left = 100_u32;
    if rollout.is_under_way() {
        serving.push(Share::new(&rollout.release, rollout.weight));
        left = left.saturating_sub(rollout.weight);
    }
    serving.push(Share::new(&status.live_release, left));
    serving.extend(idle);
    Step::Serve(Box::new(TrackStatus { serving, rollout: Some(rollout), ..status }))
}

/// Gives a Release the status that follows from how its rollout ended. Its traffic has gone by then.
fn tell_release(world: &World, release: &Arc<Release>, rollout: &RolloutStatus) -> Option<Step> {
    let fail = |reason| failed(world, release, &ReconcileError::permanent(reason, &rollout.message));
    let status = match rollout.state {
        RolloutState::Withdrawn => fail(WITHDRAWN),
        RolloutState::Aborted => fail(ABORTED),
        RolloutState::Cancelled => {
            restated(world, release, Phase::Cancelled, Health::Retired, CANCELLED, &rollout.message)
        }
        _ => return None,
    };
    update(release, status)
}
