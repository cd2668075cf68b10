//! A track's status: which commit serves, which one is stuck, and why.

use kube::ResourceExt;
use meitner_crds::condition::{self, FETCHED, Health, STALLED, Statement, time};
use meitner_crds::track::TrackStatus;
use meitner_crds::{Release, RollbackRequest, RolloutState};

use crate::objects::Plan;
use crate::rollback::{self, AUTOMATIC};
use crate::rollout::words::done_by;
use crate::{Goal, ReconcileError, World, promotion, release, runs, short};

/// The Repository's condition that says why it lacks a preview. It is absent while none is lacking.
pub const PREVIEWS: &str = "Previews";

/// What a track's `Ready`, `Reconciling` and `Stalled` conditions say.
struct Verdict {
    health: Health,
    reason: String,
    message: String,
}

/// The status that a track should have, or `None` if it is to stay as it is.
///
/// `objects` is what is left to write for the live Release.
pub fn of_track(world: &World, objects: &Plan) -> Option<TrackStatus> {
    let old = world.status();
    let generation = world.track.metadata().generation;
    let is_same_spec = old.observed_generation == generation;
    let is_held = world.is_suspended() || rollback::request(world).is_some();
    // A new leader has nothing to say before it has fetched.
    if world.fetch.is_none() && !is_held && is_same_spec && !world.awaits_first_promotion() {
        return None;
    }
    let mut status = TrackStatus { observed_generation: generation, detached: objects.detached.clone(), ..old.clone() };
    if let Some(served) = world.served() {
        status.live_commit.clone_from(&served.spec.commit);
    }
    status.started_runs = runs::started(world);
    record_fetch(world, &mut status);
    // Under a new spec, the commit that was fetched for the old one is not to be deployed.
    if !is_same_spec && !is_held && world.fetched().is_none() {
        status.fetched_commit.clear();
    }
    let Verdict { health, reason, message } = verdict(world, objects);
    health.state(&mut status.conditions, &reason, &message, generation, world.now);
    (status != old).then_some(status)
}

fn record_fetch(world: &World, status: &mut TrackStatus) {
    let (holds, reason, message) = match &world.fetch {
        None => return,
        Some(Err(error)) => (false, error.reason, error.message.clone()),
        Some(Ok(fetch)) => {
            if fetch.by_webhook && fetch.commit != status.fetched_commit {
                status.last_webhook = Some(time(world.now));
            }
            status.fetched_commit.clone_from(&fetch.commit);
            (true, "Fetched", format!("commit {}", short(&fetch.commit)))
        }
    };
    let statement = Statement { kind: FETCHED, holds: Some(holds), reason, message: &message };
    condition::set(&mut status.conditions, statement, world.track.metadata().generation, world.now);
}

fn verdict(world: &World, objects: &Plan) -> Verdict {
    let rollback = match rollback::request(world).transpose() {
        Ok(rollback) => rollback,
        Err(why) => return Verdict::failing(world, &ReconcileError::permanent("RollbackRefused", why.to_string())),
    };
    if let Some(error) = &world.last_error {
        return Verdict::failing(world, error);
    }
    // A rollback needs no Git.
    if let Some(Err(error)) = &world.fetch
        && rollback.is_none()
    {
        return Verdict::failing(world, error);
    }
    if let Some(error) = promotion::refusal(world)
        && rollback.is_none()
    {
        return Verdict::failing(world, &error);
    }
    match Goal::of(world) {
        Goal::Release(release) if world.served() == Some(release) => serving(world, release, rollback, objects),
        Goal::Release(release) => on_its_way(world, release),
        Goal::Unread(fetch) => {
            let message = format!("reading commit {}", short(&fetch.commit));
            Verdict::not_ready(world, Health::Reconciling, "Reading", message)
        }
        Goal::Nothing if world.is_suspended() => match world.served() {
            Some(served) => Verdict::new(Health::Ready, "Suspended", format!("suspended; {} is serving", name(served))),
            None => Verdict::new(Health::Retired, "Suspended", "suspended".into()),
        },
        Goal::Nothing if world.awaits_first_promotion() => {
            let message = world.status().promotion.map(|promotion| promotion.message).unwrap_or_default();
            Verdict::not_ready(world, Health::Reconciling, "AwaitingPromotion", message)
        }
        Goal::Nothing => Verdict::not_ready(world, Health::Reconciling, "Fetching", "fetching".into()),
    }
}

/// Repeats what the Release that should be live says of itself.
fn on_its_way(world: &World, release: &Release) -> Verdict {
    let (reason, message) = match release::ready(release) {
        Some(ready) => (ready.reason.as_str(), ready.message.lines().next().unwrap_or_default()),
        None => ("Preparing", ""),
    };
    let is_stalled = condition::is_true(release::conditions(release), STALLED);
    let health = if is_stalled { Health::Stalled } else { Health::Reconciling };
    Verdict::not_ready(world, health, reason, format!("{}: {message}", name(release)))
}

/// The verdict once every router serves the Release that should be live.
fn serving(world: &World, release: &Release, rollback: Option<RollbackRequest>, objects: &Plan) -> Verdict {
    let serving = format!("{} is serving", name(release));
    if !objects.writes.is_empty() {
        return Verdict::new(Health::Reconciling, "Applying", format!("{serving}; its objects are being applied"));
    }
    let mut verdict = match &rollback {
        None => Verdict::new(Health::Ready, "Serving", serving.clone()),
        Some(request) => {
            let health = if request.by == AUTOMATIC { Health::Stalled } else { Health::Ready };
            Verdict::new(health, "RolledBack", rolled_back(release, request))
        }
    };
    if let Some(rollout) = world.status().rollout
        && rollout.state == RolloutState::Completed
        && rollout.release == release.name_any()
    {
        verdict.message += &format!("; its rollout was {}", rollout.message);
    }
    if let Some(promotion) = world.status().promotion.filter(|promotion| !promotion.waiting.is_empty()) {
        verdict.message += &format!("; {}", promotion.message);
    }
    if !objects.detached.is_empty() {
        verdict.message += &format!("; detached: {}", objects.detached.join(", "));
    }
    if verdict.health != Health::Ready {
        verdict.message += &format!(" ({serving})");
    }
    verdict
}

fn rolled_back(release: &Release, request: &RollbackRequest) -> String {
    let until = if request.pin { "until `meitner resume`" } else { "until the next commit" };
    done_by(&format!("rolled back to {} {until}", name(release)), &request.by, &request.reason)
}

impl Verdict {
    fn new(health: Health, reason: &str, message: String) -> Self {
        Self { health, reason: reason.to_owned(), message }
    }

    /// A verdict on a track that is short of its goal. It says what serves meanwhile.
    fn not_ready(world: &World, health: Health, reason: &str, mut message: String) -> Self {
        if let Some(served) = world.served() {
            message += &format!(" ({} is serving)", name(served));
        }
        Self::new(health, reason, message)
    }

    fn failing(world: &World, error: &ReconcileError) -> Self {
        let health = if error.is_transient { Health::Reconciling } else { Health::Stalled };
        Self::not_ready(world, health, error.reason, error.message.clone())
    }
}

/// A Release as messages name it, such as `shop-7 at 1a2b3c4`.
fn name(release: &Release) -> String {
    format!("{} at {}", release.name_any(), short(&release.spec.commit))
}
