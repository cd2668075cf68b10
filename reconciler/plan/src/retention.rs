//! Which Releases and Packages to delete.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use meitner_crds::{Kind, Phase, Release};

use crate::observed::ObservedPackage;
use crate::{BundleState, Goal, World, gates, holds};

const DEFAULT_KEPT_RELEASES: u32 = 10;
const KEPT_PREVIEW_RELEASES: u32 = 2;
/// How long deleting waits for the routers to take up a switch. There may be no router.
const SWITCH_TIMEOUT: Duration = Duration::from_secs(10);

/// How many Releases a track keeps.
pub(crate) fn kept_releases(world: &World) -> usize {
    let kept = match world.production() {
        Some(repository) => repository.spec.keep_releases.unwrap_or(DEFAULT_KEPT_RELEASES),
        None => KEPT_PREVIEW_RELEASES,
    };
    kept as usize
}

/// Whether deleting should wait for a deploy. A rollout does not count, as it can wait for a person for days.
pub fn awaits_deploy(world: &World) -> bool {
    let is_warming = |release: &Arc<Release>| release.phase() == Phase::Warming && world.candidate() != Some(release);
    world.releases.iter().any(is_warming) || world.live().is_some_and(|live| is_switching(world, live))
}

/// Whether the Release has just gone live, and routers are still building its routes.
fn is_switching(world: &World, live: &Release) -> bool {
    if live.report().is_some_and(|report| report.served) {
        return false;
    }
    let since = live.status.as_ref().and_then(|status| status.live_since.as_ref());
    since.and_then(|since| since.0.checked_add(SWITCH_TIMEOUT).ok()).is_some_and(|end| world.now < end)
}

/// The Releases that are too many. The oldest go first, but a run of failures never pushes out a rollback's target.
pub fn surplus_releases(world: &World) -> Vec<&Arc<Release>> {
    // Held Releases come on top, or they would push out the recent ones that a rollback may want.
    let held = world.releases.iter().filter(|release| holds::is_held(world, release)).count();
    let excess = world.releases.len().saturating_sub(kept_releases(world) + held);
    let protected = [world.previous(), world.releases.last(), Goal::of(world).release()];
    let may_go = |release: &&Arc<Release>| {
        let has_ended = matches!(release.phase(), Phase::Superseded | Phase::Failed | Phase::Cancelled);
        let is_in_use = world.is_serving(release) || gates::is_in_before(release, world.now);
        has_ended && !is_in_use && !protected.contains(&Some(release))
    };
    world.releases.iter().filter(may_go).take(excess).collect()
}

/// The Packages that nothing needs. Deleting an unfinished one is what cancels its build.
///
/// Nothing goes while the list of any Release or preview is unknown.
pub fn surplus_packages(world: &World) -> Vec<&Arc<ObservedPackage>> {
    let goal = match Goal::of(world) {
        Goal::Release(release) => Some(release),
        Goal::Nothing if world.is_suspended() => None,
        Goal::Nothing | Goal::Unread(_) => return Vec::new(),
    };
    let Some(reserved) = &world.reserved_packages else { return Vec::new() };
    let mut needed: HashSet<&String> = reserved.iter().collect();
    let mut kept_if_finished = HashSet::new();
    for release in world.releases.iter().filter(|release| release.spec.contents.is_some()) {
        let names = match world.bundles.get(&release.name_any()) {
            Some(BundleState::Loaded { bundle, .. }) => &bundle.packages[..],
            Some(BundleState::Packages(names)) => names,
            Some(BundleState::Lost(_)) => &[],
            None => return Vec::new(),
        };
        if world.is_serving(release) || goal == Some(release) {
            needed.extend(names);
        } else {
            kept_if_finished.extend(names);
        }
    }
    for name in world.objects_of(Kind::Function).filter_map(|function| function.package.as_ref()) {
        needed.insert(name);
        needed.extend(world.packages.get(name).and_then(|package| package.dependencies.as_ref()));
    }
    let mut surplus = Vec::new();
    for (name, package) in world.packages.iter() {
        let is_finished = package.is_built || package.has_failed;
        let stays = needed.contains(name) || (is_finished && kept_if_finished.contains(name));
        if !stays {
            surplus.push(package);
        }
    }
    surplus
}
