//! A Release's number and its status.

use std::collections::{HashMap, HashSet};

use kube::ResourceExt;
use meitner_crds::condition::{self, Condition, Health, READY};
use meitner_crds::{Bundle, Phase, Release, ReleaseStatus};

use crate::{ReconcileError, World, runs};

/// The most entries in each list of a Release's status.
const MAX_LISTED: usize = 50;

/// What reading a commit found, for its Release's first status.
pub struct Findings<'a> {
    /// The commit's resources.
    pub bundle: &'a Bundle,
    /// The names of the Packages that have a source to build.
    pub built_packages: HashSet<&'a str>,
    /// The name of the Package with the dependencies of each that has some.
    pub dependencies: HashMap<&'a str, &'a str>,
    /// What it changes against production.
    pub changes: Vec<String>,
    /// What the spec reader warns of.
    pub warnings: Vec<String>,
}

/// The number of a track's next Release.
///
/// `taken` has the numbers of all Releases of the track's name, as those of a deleted Repository may still be there.
pub fn next_sequence(world: &World, taken: impl Iterator<Item = u32>) -> u32 {
    // If the live Release is lost, only its name still has its number. A new one of that name would serve unproven.
    let of_live = world.track.live_release().and_then(|name| name.rsplit('-').next()?.parse().ok());
    taken.chain(of_live).max().unwrap_or(0).saturating_add(1)
}

/// Whether a Release lacks its first status, which only the reading of its commit can give.
pub fn is_undescribed(release: &Release) -> bool {
    conditions(release).is_empty()
}

/// A Release's conditions.
pub fn conditions(release: &Release) -> &[Condition] {
    release.status.as_ref().map_or(&[], |status| &status.conditions)
}

/// A Release's `Ready` condition, which says what it waits for or why it failed.
pub fn ready(release: &Release) -> Option<&Condition> {
    condition::find(conditions(release), READY)
}

/// The first status of a Release whose commit could be read.
pub fn accepted(world: &World, release: &Release, findings: Findings<'_>) -> ReleaseStatus {
    let mut new_builds = Vec::new();
    let mut reused_builds = Vec::new();
    for function in &findings.bundle.functions {
        let own = function.spec.package.packageref.name.as_str();
        let mut builds = Vec::from_iter([own].into_iter().chain(findings.dependencies.get(own).copied()));
        builds.retain(|name| {
            findings.built_packages.contains(name) || world.packages.get(*name).is_some_and(|it| it.has_source)
        });
        if builds.is_empty() {
            continue;
        }
        if builds.iter().all(|name| world.packages.get(*name).is_some_and(|package| package.is_built)) {
            reused_builds.push(function.name_any());
        } else {
            new_builds.push(function.name_any());
        }
    }
    ReleaseStatus {
        changes: capped(findings.changes),
        new_builds: capped(new_builds),
        reused_builds: capped(reused_builds),
        warnings: capped([runs::warnings(world, findings.bundle), findings.warnings].concat()),
        ..working(world, release, Phase::Building, "Preparing", "making its Packages")
    }
}

/// The only status of a Release whose commit has mistakes.
pub fn rejected(world: &World, release: &Release, message: &str, warnings: Vec<String>) -> ReleaseStatus {
    let error = ReconcileError::permanent("InvalidSpecs", message);
    ReleaseStatus { warnings: capped(warnings), ..failed(world, release, &error) }
}

/// The status of a Release that cannot go live.
pub fn failed(world: &World, release: &Release, error: &ReconcileError) -> ReleaseStatus {
    restated(world, release, Phase::Failed, Health::Stalled, error.reason, &error.message)
}

/// The status of a Release that another has replaced, before or after it went live.
pub(crate) fn retired(world: &World, release: &Release) -> ReleaseStatus {
    let (phase, reason, message) = if release.has_been_live() {
        (Phase::Superseded, "Superseded", "another Release took its place")
    } else {
        (Phase::Cancelled, "Cancelled", "it was passed over before it went live")
    };
    let mut status = restated(world, release, phase, Health::Retired, reason, message);
    if release.phase() == Phase::Live {
        status.rolled_back = world.status().rollback.map(|held| held.request);
    }
    status
}

/// The status of a Release that is on its way.
pub(crate) fn working(world: &World, release: &Release, phase: Phase, reason: &str, message: &str) -> ReleaseStatus {
    restated(world, release, phase, Health::Reconciling, reason, message)
}

/// A Release's status with another phase and other conditions, and all else as it is.
pub(crate) fn restated(
    world: &World,
    release: &Release,
    phase: Phase,
    health: Health,
    reason: &str,
    message: &str,
) -> ReleaseStatus {
    let mut status = release.status.clone().unwrap_or_default();
    status.phase = phase;
    status.observed_generation = release.metadata.generation;
    health.state(&mut status.conditions, reason, message, release.metadata.generation, world.now);
    status
}

/// Cuts a list to what a status holds, and says how much is left out.
fn capped(mut lines: Vec<String>) -> Vec<String> {
    if lines.len() > MAX_LISTED {
        let more = lines.len() - MAX_LISTED;
        lines.truncate(MAX_LISTED);
        lines.push(format!("and {more} more"));
    }
    lines
}
