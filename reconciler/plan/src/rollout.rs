//! The way of a Release: `Building`, `Warming`, the switch, `Live`. One step at a time, each from what the cluster shows.

use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use meitner_crds::condition::{self, READY, time};
use meitner_crds::{Bundle, Phase, Release, ReleaseStatus, RollbackRequest, RollbackStatus, Warmup, duration};

use super::admit::{self, Neighbours};
use super::{BundleState, Health, ReconcileError, World, rollback};

const DEFAULT_WATCH: Duration = Duration::from_secs(300);

pub enum Wanted<'a> {
    Release(&'a Arc<Release>),
    /// The commit has no Release yet, or is to be read again.
    Unread,
    Nothing,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Hold(Option<RollbackStatus>),
    Annotate(Option<RollbackRequest>),
    Load(Arc<Release>),
    Update(Arc<Release>, Box<ReleaseStatus>),
    Switch(Arc<Release>),
    /// Nothing can be written until this has ended.
    Run(Job),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Job {
    Read {
        commit: String,
        settings: String,
        sync: String,
    },
    /// Vet the objects, and make the Packages that are missing or have failed.
    Prepare(String),
    /// Make the Packages that are missing.
    EnsurePackages(String),
}

pub fn wanted(world: &World) -> Wanted<'_> {
    let status = world.status();
    match rollback::request(world) {
        Some(Ok(request)) => return world.release(&request.release).map_or(Wanted::Nothing, Wanted::Release),
        Some(Err(_)) => return Wanted::Nothing,
        None if world.repository.spec.suspend => return Wanted::Nothing,
        None => {}
    }
    let fresh = world.fetch.as_ref().and_then(|fetch| fetch.as_ref().ok());
    match world.commit().and_then(|commit| matching(world, commit)) {
        Some(release) if fresh.is_none_or(|fetch| fetch.sync == status.last_handled_sync) => Wanted::Release(release),
        _ if fresh.is_some() => Wanted::Unread,
        _ => Wanted::Nothing,
    }
}

/// The Release that stands for a commit under the present settings.
pub fn matching<'a>(world: &'a World, commit: &str) -> Option<&'a Arc<Release>> {
    let settings = world.settings();
    let release =
        world.releases.iter().rfind(|release| release.spec.commit == commit && release.spec.settings == settings)?;
    let is_usable = match release.phase() {
        _ if is_undescribed(release) && !world.is_live(release) => false,
        // A commit that failed and comes back is tried again.
        Phase::Failed => world.releases.last() == Some(release),
        _ => {
            release.spec.contents.is_some()
                && !matches!(world.bundles.get(&release.name_any()), Some(BundleState::Lost(_)))
        }
    };
    is_usable.then_some(release)
}

/// Its first status, which only the reading of its commit can give, has not been written.
pub fn is_undescribed(release: &Release) -> bool {
    release.status.as_ref().is_none_or(|status| status.conditions.is_empty())
}

pub fn next(world: &World, neighbours: &dyn Fn() -> Neighbours) -> Option<Step> {
    let wanted = wanted(world);
    let target = if let Wanted::Release(release) = wanted { Some(release) } else { None };
    let is_unloaded = |release: &&Arc<Release>| {
        release.spec.contents.is_some()
            && matches!(world.bundles.get(&release.name_any()), None | Some(BundleState::Packages(_)))
    };
    if let Some(release) = world.live().into_iter().chain(target).find(is_unloaded) {
        return Some(Step::Load(release.clone()));
    }
    let is_undecided = matches!(wanted, Wanted::Unread)
        || (world.fetch.is_none() && target.is_none() && !world.repository.spec.suspend);
    let is_passed_over = |release: &&Arc<Release>| match release.phase() {
        _ if world.is_live(release) || target == Some(*release) => false,
        Phase::Building | Phase::Warming => !is_undecided,
        phase => phase == Phase::Live,
    };
    rollback::step(world)
        .or_else(|| go_live(world, world.live()?))
        .or_else(|| Some(retire(world, world.releases.iter().find(is_passed_over)?)))
        .or_else(|| match (&wanted, &world.fetch) {
            (Wanted::Unread, Some(Ok(fetch))) => Some(Step::Run(Job::Read {
                commit: fetch.commit.clone(),
                settings: world.settings(),
                sync: fetch.sync.clone(),
            })),
            _ => advance(world, target.filter(|release| !world.is_live(release))?, neighbours),
        })
        .or_else(|| {
            let live = world.live().filter(|_| !world.repository.spec.suspend)?;
            is_missing_packages(world, world.bundle(live)?).then(|| Step::Run(Job::EnsurePackages(live.name_any())))
        })
}

pub fn fail(world: &World, release: &Arc<Release>, error: &ReconcileError) -> Step {
    Step::Update(
        release.clone(),
        restate(world, release, Phase::Failed, Health::Stalled, error.reason, &error.message).into(),
    )
}

/// Takes a Release out of the running.
pub fn retire(world: &World, release: &Arc<Release>) -> Step {
    let mut status = match release.has_been_live() {
        true => {
            restate(world, release, Phase::Superseded, Health::Retired, "Superseded", "another Release took its place")
        }
        false => restate(
            world,
            release,
            Phase::Cancelled,
            Health::Retired,
            "Cancelled",
            "it was passed over before it went live",
        ),
    };
    if release.phase() == Phase::Live {
        status.rolled_back = world.status().rollback.map(|held| held.request);
    }
    Step::Update(release.clone(), status.into())
}

pub fn restate(
    world: &World,
    release: &Release,
    phase: Phase,
    health: Health,
    reason: &str,
    message: &str,
) -> ReleaseStatus {
    let generation = release.metadata.generation;
    let mut status =
        ReleaseStatus { phase, observed_generation: generation, ..release.status.clone().unwrap_or_default() };
    health.state(&mut status.conditions, reason, message, generation, world.now);
    status
}

fn update(release: &Arc<Release>, status: ReleaseStatus) -> Option<Step> {
    (release.status.as_ref() != Some(&status)).then(|| Step::Update(release.clone(), status.into()))
}

fn go_live(world: &World, live: &Arc<Release>) -> Option<Step> {
    let mut status = match live.report().is_some_and(|report| report.served) {
        true => restate(world, live, Phase::Live, Health::Ready, "Serving", "every router serves it"),
        false => {
            restate(world, live, Phase::Live, Health::Reconciling, "Switching", "waiting for every router to serve it")
        }
    };
    if live.phase() != Phase::Live {
        let policy = world.repository.spec.auto_rollback.as_ref().filter(|_| world.status().rollback.is_none());
        let window =
            policy.map(|it| it.window.as_deref().and_then(|text| duration::parse(text).ok()).unwrap_or(DEFAULT_WATCH));
        // Strictly later than any other, even within a second: the order decides what a rollback goes back to.
        let others = world.releases.iter().filter_map(|release| release.status.as_ref()?.live_since.as_ref());
        let since =
            others.filter_map(|since| since.0.checked_add(Duration::from_secs(1)).ok()).fold(world.now, Ord::max);
        status.watch_until = window.and_then(|window| world.now.checked_add(window).ok()).map(time);
        (status.live_since, status.rolled_back) = (Some(time(since)), None);
    }
    update(live, status)
}

fn advance(world: &World, release: &Arc<Release>, neighbours: &dyn Fn() -> Neighbours) -> Option<Step> {
    let waiting = |phase, reason, message: &str| {
        update(release, restate(world, release, phase, Health::Reconciling, reason, message))
    };
    let (bundle, is_prepared) = match world.bundles.get(&release.name_any())? {
        BundleState::Loaded { bundle, is_prepared } => (bundle, *is_prepared),
        BundleState::Lost(why) if release.phase() != Phase::Failed => {
            return Some(fail(world, release, &ReconcileError::permanent("ReleaseLost", why)));
        }
        BundleState::Lost(_) | BundleState::Packages(_) => return None,
    };
    let conflict = || if world.is_preview { None } else { admit::conflict(world, bundle, &neighbours()) };
    match (release.phase(), release.report().map(|report| (report.warmup, &report.message))) {
        // What stood in its way is in the cluster, not in the commit, so it may go away.
        (Phase::Failed, _) if !admit::is_conflict(reason(release)) || conflict().is_some() => None,
        (Phase::Failed | Phase::Superseded | Phase::Cancelled | Phase::Live, _) => {
            waiting(Phase::Building, "Preparing", "checking its Packages")
        }
        (Phase::Building, _) => match conflict() {
            Some(error) => Some(fail(world, release, &error)),
            None => build(world, release, bundle, is_prepared),
        },
        (Phase::Warming, _) if is_missing_packages(world, bundle) => {
            waiting(Phase::Building, "Preparing", "checking its Packages")
        }
        (Phase::Warming, Some((Warmup::Failed, why))) => {
            Some(fail(world, release, &ReconcileError::permanent("LoadFailed", why)))
        }
        (Phase::Warming, Some((Warmup::Loaded, _))) => {
            Some(conflict().map_or(Step::Switch(release.clone()), |it| fail(world, release, &it)))
        }
        (Phase::Warming, Some((Warmup::Loading, message))) => waiting(Phase::Warming, "Warming", message),
        (Phase::Warming, None) => None,
    }
}

fn build(world: &World, release: &Arc<Release>, bundle: &Bundle, is_prepared: bool) -> Option<Step> {
    let building = |health, reason, message: &str| {
        update(release, restate(world, release, Phase::Building, health, reason, message))
    };
    if let Some(message) = admit::awaits_approval(world, release, bundle) {
        return building(Health::Stalled, "AwaitingApproval", &message);
    }
    if !is_prepared {
        return Some(Step::Run(Job::Prepare(release.name_any())));
    }
    if is_missing_packages(world, bundle) {
        return Some(Step::Run(Job::EnsurePackages(release.name_any())));
    }
    let unbuilt: Vec<_> =
        bundle.packages.iter().map(|name| &world.packages[name]).filter(|package| !package.is_built).collect();
    let function = |package: &str| {
        bundle
            .functions
            .iter()
            .find(|it| it.spec.package.packageref.name == package)
            .map(ResourceExt::name_any)
            .unwrap_or_default()
    };
    if let Some(package) = unbuilt.iter().find(|package| package.has_failed) {
        let message = format!(
            "Function {} does not build (Package {}): {}",
            function(package.name()),
            package.name(),
            package.message
        );
        let status = restate(world, release, Phase::Failed, Health::Stalled, "BuildFailed", &message);
        return update(release, ReleaseStatus { build_log: package.log.clone(), ..status });
    }
    if let Some(first) = unbuilt.first() {
        let message = format!(
            "{} of {} Packages to build; Function {}: {}",
            unbuilt.len(),
            bundle.packages.len(),
            function(first.name()),
            first.message
        );
        return building(Health::Reconciling, "Building", message.trim_end_matches([':', ' ']));
    }
    let status = restate(
        world,
        release,
        Phase::Warming,
        Health::Reconciling,
        "Warming",
        "waiting for the executor to load its functions",
    );
    update(
        release,
        ReleaseStatus {
            activation: status.activation.wrapping_add(1),
            build_log: String::new(),
            watch_until: None,
            ..status
        },
    )
}

fn is_missing_packages(world: &World, bundle: &Bundle) -> bool {
    bundle.packages.iter().any(|name| !world.packages.contains_key(name))
}

fn reason(release: &Release) -> &str {
    release
        .status
        .as_ref()
        .and_then(|status| condition::find(&status.conditions, READY))
        .map_or("", |ready| &ready.reason)
}
