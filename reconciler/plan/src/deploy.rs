//! The way of a Release: `Building`, `Warming`, its gates and its rollout if it has them, the switch, `Live`.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use meitner_crds::condition::{Health, time};
use meitner_crds::{Bundle, Phase, Release, ReleaseStatus, RollbackStatus, Warmup};

use crate::admit::{self, Conflict, Neighbours};
use crate::observed::ObservedPackage;
use crate::release::{failed, ready, restated, retired, working};
use crate::{BundleState, Goal, Job, ReconcileError, Step, World, gates, promotion, rollback, rollout, serving};

/// How long a new Release is watched for an automatic rollback, unless the Repository says.
const DEFAULT_WATCH: Duration = Duration::from_secs(300);

/// The one next step that brings a track closer to its [`Goal`], or `None` if it is there or must wait.
///
/// Each step follows from what the cluster shows, never from the step before, so a new leader goes on wherever the last
/// one ended. The order puts what serves first: a rollback and the live Release never wait for a new commit.
///
/// `neighbours` is called only when claims must be checked, as it looks at the whole cluster.
pub fn next(world: &World, neighbours: &dyn Fn() -> Neighbours) -> Option<Step> {
    // The result of a gate is known only in memory, so it is written before all else.
    if let Some(step) = gates::record(world) {
        return Some(step);
    }
    let goal = Goal::of(world);
    for release in world.live().into_iter().chain(world.candidate()).chain(goal.release()) {
        if world.needs_loading(release) {
            return Some(Step::Load(release.clone()));
        }
    }
    if let Some(step) = follow_rollback(world, goal) {
        return Some(step);
    }
    if let Some(live) = world.live()
        && let Some(step) = update(live, live_status(world, live))
    {
        return Some(step);
    }
    if let Some(step) = promotion::next(world) {
        return Some(step);
    }
    if let Some(step) = rollout::next(world, goal, neighbours) {
        return Some(step);
    }
    if let Some(release) = world.releases.iter().find(|release| is_passed_over(world, goal, release)) {
        return update(release, retired(world, release));
    }
    if let Some(step) = serving::drop_expired(world) {
        return Some(step);
    }
    let step = match goal {
        Goal::Unread(fetch) => {
            let job = Job::Read { commit: fetch.commit.clone(), settings: world.settings(), sync: fetch.sync.clone() };
            Some(Step::Run(job))
        }
        Goal::Release(release) if !world.is_live(release) => advance(world, release, neighbours),
        Goal::Release(_) | Goal::Nothing => None,
    };
    step.or_else(|| restore_packages(world))
}

/// Keeps the rollback annotation and the status in step, and asks for a rollback when the live Release fails too often.
fn follow_rollback(world: &World, goal: Goal<'_>) -> Option<Step> {
    let held = world.status().rollback;
    let request = match rollback::request(world) {
        Some(Ok(request)) => request,
        _ if held.is_some() => return Some(Step::Hold(None)),
        Some(Err(_)) => return None,
        None => {
            // A newer commit that is on its way may be the cure, and a hold would keep it out.
            let release = goal.release()?;
            if !world.is_live(release) && release.phase() != Phase::Failed {
                return None;
            }
            return rollback::automatic(world).map(|request| Step::Annotate(Some(request)));
        }
    };
    if let Some(held) = held.filter(|held| held.request == request) {
        let has_new_commit = world.fetched().is_some_and(|fetch| fetch.commit != held.held_commit);
        return (has_new_commit && !request.pin).then_some(Step::Annotate(None));
    }
    if let Some(release) = world.release(&request.release)
        && release.phase() == Phase::Failed
    {
        // An earlier rollback to it failed, and this is a new try.
        return update(release, retired(world, release));
    }
    let held_commit = world.commit().unwrap_or_else(|| world.status().fetched_commit);
    Some(Step::Hold(Some(RollbackStatus { request, held_commit })))
}

/// The status that the live Release should have.
fn live_status(world: &World, live: &Release) -> ReleaseStatus {
    let mut status = if live.report().is_some_and(|report| report.served) {
        restated(world, live, Phase::Live, Health::Ready, "Serving", "every router serves it")
    } else {
        working(world, live, Phase::Live, "Switching", "waiting for every router to serve it")
    };
    if live.phase() != Phase::Live {
        status.live_since = Some(time(switch_time(world)));
        status.watch_until = watch_end(world).map(time);
        status.rolled_back = None;
    }
    status
}

/// The time of a switch: later than any other, even within a second, as the order decides what a rollback goes back to.
fn switch_time(world: &World) -> Timestamp {
    let earlier = world.releases.iter().filter_map(|release| release.status.as_ref()?.live_since.as_ref());
    earlier.filter_map(|since| since.0.checked_add(Duration::from_secs(1)).ok()).fold(world.now, Ord::max)
}

/// Until when a Release that goes live now is watched for an automatic rollback. The target of a rollback is not.
fn watch_end(world: &World) -> Option<Timestamp> {
    let policy = world.production()?.spec.auto_rollback.as_ref()?;
    if world.status().rollback.is_some() {
        return None;
    }
    let window = policy.window();
    world.now.checked_add(window.unwrap_or(DEFAULT_WATCH)).ok()
}

/// Whether a Release still counts as live or on its way, though the track has moved on.
fn is_passed_over(world: &World, goal: Goal<'_>, release: &Arc<Release>) -> bool {
    if world.is_live(release) || world.candidate() == Some(release) || goal.release() == Some(release) {
        return false;
    }
    // Cancelling it would take the instance away from under its migration.
    if gates::is_in_before(release, world.now) {
        return false;
    }
    match (release.phase(), goal) {
        (Phase::Live, _) => true,
        (Phase::Superseded | Phase::Failed | Phase::Cancelled, _) => false,
        (Phase::Building | Phase::Warming, Goal::Release(_)) => true,
        // The reading may end in this very Release.
        (Phase::Building | Phase::Warming, Goal::Unread(_)) => false,
        // So may a new leader's first fetch.
        (Phase::Building | Phase::Warming, Goal::Nothing) => {
            world.fetch.is_some() || world.is_suspended() || world.awaits_first_promotion()
        }
    }
}

/// Takes the Release that should be live one phase further.
fn advance(world: &World, release: &Arc<Release>, neighbours: &dyn Fn() -> Neighbours) -> Option<Step> {
    let fail = |error: ReconcileError| update(release, failed(world, release, &error));
    let (bundle, is_prepared) = match world.bundles.get(&release.name_any())? {
        BundleState::Loaded { bundle, is_prepared } => (bundle, *is_prepared),
        BundleState::Lost(why) if release.phase() != Phase::Failed => {
            return fail(ReconcileError::permanent("ReleaseLost", why));
        }
        BundleState::Lost(_) | BundleState::Packages(_) => return None,
    };
    let conflict = || admit::conflict(world, bundle, neighbours);
    let begin_again =
        || update(release, working(world, release, Phase::Building, "Preparing", "checking its Packages"));
    match release.phase() {
        Phase::Failed => {
            // What stood in its way is in the cluster, not in the commit, so it may have gone.
            let had_conflict = ready(release).is_some_and(|ready| Conflict::from_reason(&ready.reason).is_some());
            if had_conflict && conflict().is_none() { begin_again() } else { None }
        }
        Phase::Superseded | Phase::Cancelled | Phase::Live => begin_again(),
        Phase::Building => match conflict() {
            Some(error) => fail(error),
            None => build(world, release, bundle, is_prepared),
        },
        Phase::Warming if is_missing_packages(world, bundle) => begin_again(),
        Phase::Warming if world.candidate() == Some(release) => None,
        Phase::Warming => {
            let report = release.report()?;
            match report.warmup {
                Warmup::Loading => update(release, working(world, release, Phase::Warming, "Warming", &report.message)),
                Warmup::Failed => fail(ReconcileError::permanent("LoadFailed", &report.message)),
                Warmup::Loaded => match conflict() {
                    Some(error) => fail(error),
                    None => pass_gates(world, release, bundle),
                },
            }
        }
    }
}

/// Takes a Release that has loaded through its gates, and then gives it traffic.
fn pass_gates(world: &World, release: &Arc<Release>, bundle: &Bundle) -> Option<Step> {
    if let Some(message) = gates::awaits_other(world, release) {
        return update(release, working(world, release, Phase::Warming, gates::RUNNING_GATES, &message));
    }
    match gates::pending(world, release, bundle) {
        Some((stage, function)) => gates::call(world, release, bundle, stage, function),
        None => Some(rollout::begin_or_switch(world, release)),
    }
}

/// Has a Release's Packages made and built, and then hands it to the executor.
fn build(world: &World, release: &Arc<Release>, bundle: &Bundle, is_prepared: bool) -> Option<Step> {
    if let Some(message) = admit::awaits_approval(world, release, bundle) {
        let status = restated(world, release, Phase::Building, Health::Stalled, admit::AWAITING_APPROVAL, &message);
        return update(release, status);
    }
    if !is_prepared {
        return Some(Step::Run(Job::Prepare(release.name_any())));
    }
    if is_missing_packages(world, bundle) {
        return Some(Step::Run(Job::EnsurePackages(release.name_any())));
    }
    let packages = bundle.packages.iter().map(|name| &world.packages[name]);
    let unbuilt: Vec<_> = packages.filter(|package| !package.is_built).collect();
    if let Some(package) = unbuilt.iter().find(|package| package.has_failed) {
        let function = function_of(world, bundle, package);
        let message = format!("Function {function} does not build (Package {}): {}", package.name(), package.message);
        let mut status = failed(world, release, &ReconcileError::permanent("BuildFailed", message));
        status.build_log.clone_from(&package.log);
        return update(release, status);
    }
    if let Some(first) = unbuilt.first() {
        let progress = format!("{} of {} Packages to build", unbuilt.len(), bundle.packages.len());
        let message = format!("{progress}; Function {}: {}", function_of(world, bundle, first), first.message);
        let status = working(world, release, Phase::Building, "Building", message.trim_end_matches([':', ' ']));
        return update(release, status);
    }
    let mut status =
        working(world, release, Phase::Warming, "Warming", "waiting for the executor to load its functions");
    status.activation = status.activation.wrapping_add(1);
    status.build_log.clear();
    status.watch_until = None;
    update(release, status)
}

/// Makes the live Release's Packages again, if someone has deleted them.
fn restore_packages(world: &World) -> Option<Step> {
    let live = world.live()?;
    if world.is_suspended() || !is_missing_packages(world, world.bundle(live)?) {
        return None;
    }
    Some(Step::Run(Job::EnsurePackages(live.name_any())))
}

/// The step that writes a status, unless the Release has it already.
pub(crate) fn update(release: &Arc<Release>, status: ReleaseStatus) -> Option<Step> {
    if release.status.as_ref() == Some(&status) {
        return None;
    }
    Some(Step::Update(release.clone(), Box::new(status)))
}

fn is_missing_packages(world: &World, bundle: &Bundle) -> bool {
    bundle.packages.iter().any(|name| !world.packages.contains_key(name))
}

/// The name of the first function that uses a Package. People know their functions, and not its generated name.
fn function_of(world: &World, bundle: &Bundle, package: &ObservedPackage) -> String {
    let function = bundle.functions.iter().find(|function| {
        let own = &function.spec.package.packageref.name;
        let dependencies = world.packages.get(own).and_then(|own| own.dependencies.as_deref());
        own == package.name() || dependencies == Some(package.name())
    });
    function.map(ResourceExt::name_any).unwrap_or_default()
}
