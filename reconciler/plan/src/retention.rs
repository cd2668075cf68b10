//! Which Releases and Packages to delete.

use std::collections::HashSet;
use std::sync::Arc;

use kube::ResourceExt;
use meitner_crds::{Phase, Release};

use super::rollout::{Wanted, wanted};
use super::{BundleState, World};
use crate::observed::PackageView;

const DEFAULT_KEPT: u32 = 10;

/// The oldest go first, but a run of failures never pushes out the Release that a rollback would choose.
pub fn surplus_releases(world: &World) -> Vec<&Arc<Release>> {
    let excess =
        world.releases.len().saturating_sub(world.repository.spec.keep_releases.unwrap_or(DEFAULT_KEPT) as usize);
    let target = if let Wanted::Release(release) = wanted(world) { Some(release) } else { None };
    let protected = [world.live(), world.previous(), world.releases.last(), target];
    let is_done = |release: &Release| matches!(release.phase(), Phase::Superseded | Phase::Failed | Phase::Cancelled);
    world
        .releases
        .iter()
        .filter(|release| is_done(release) && !protected.contains(&Some(release)))
        .take(excess)
        .collect()
}

/// Deleting an unfinished Package is what cancels its build. Nothing goes while a Release's list is unknown.
pub fn surplus_packages(world: &World) -> Vec<&Arc<PackageView>> {
    let target = match wanted(world) {
        Wanted::Release(release) => Some(release),
        Wanted::Nothing if world.repository.spec.suspend => None,
        Wanted::Nothing | Wanted::Unread => return Vec::new(),
    };
    let Some(previewed) = world.previewed.as_ref().filter(|_| !world.is_preview) else { return Vec::new() };
    let (mut needed, mut kept) = (HashSet::<&String>::from_iter(previewed), HashSet::new());
    for release in world.releases.iter().filter(|release| release.spec.contents.is_some()) {
        let names = match world.bundles.get(&release.name_any()) {
            Some(BundleState::Loaded { bundle, .. }) => &bundle.packages[..],
            Some(BundleState::Packages(names)) => names,
            Some(BundleState::Lost(_)) => &[],
            None => return Vec::new(),
        };
        if world.is_live(release) || target == Some(release) { &mut needed } else { &mut kept }.extend(names);
    }
    needed.extend(
        world.objects.get("Function").into_iter().flat_map(|all| all.values()).filter_map(|it| it.package.as_ref()),
    );
    let is_surplus = |(name, package): &(&String, &Arc<PackageView>)| {
        let is_finished = package.is_built || package.has_failed;
        !(needed.contains(name) || (is_finished && kept.contains(name)))
    };
    world.packages.iter().filter(is_surplus).map(|(_, package)| package).collect()
}
