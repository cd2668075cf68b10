//! A Repository's status: which commit serves, which one is stuck, and why.

use kube::ResourceExt;
use meitner_crds::condition::{self, READY, STALLED, Statement, time};
use meitner_crds::{Release, RepositoryStatus};

use super::objects::Plan;
use super::rollback::{self, AUTOMATIC};
use super::rollout::{Wanted, wanted};
use super::{Health, ReconcileError, World, short};

const FETCHED: &str = "Fetched";

/// `objects` is what is left to write for the live Release. `None` leaves the status as it is.
pub fn of_repository(world: &World, objects: &Plan) -> Option<RepositoryStatus> {
    let (old, generation) = (world.status(), world.repository.metadata.generation);
    let is_known = old.observed_generation == generation;
    let is_held = world.repository.spec.suspend || rollback::request(world).is_some();
    // A new leader has nothing to say before it has fetched.
    if world.fetch.is_none() && !is_held && is_known {
        return None;
    }
    let mut status =
        RepositoryStatus { observed_generation: generation, detached: objects.detached.clone(), ..old.clone() };
    if let Some(served) = world.served() {
        status.live_commit.clone_from(&served.spec.commit);
    }
    let mut say = |holds, reason: &str, message: &str| {
        condition::set(
            &mut status.conditions,
            Statement { kind: FETCHED, holds: Some(holds), reason, message },
            generation,
            world.now,
        );
    };
    match &world.fetch {
        Some(Ok(fetch)) => {
            say(true, "Fetched", &format!("commit {}", short(&fetch.commit)));
            if fetch.by_webhook && fetch.commit != old.fetched_commit {
                status.last_webhook = Some(time(world.now));
            }
            status.fetched_commit.clone_from(&fetch.commit);
        }
        Some(Err(error)) => say(false, error.reason, &error.message),
        None => {}
    }
    // Under a new spec, the commit that was fetched for the old one is not to be deployed.
    if !is_known && !is_held && !matches!(world.fetch, Some(Ok(_))) {
        status.fetched_commit.clear();
    }
    let (health, reason, mut message) = verdict(world, objects);
    if let (Some(served), true) = (world.served(), health != Health::Ready && reason != "Applying") {
        message += &format!(" ({} is serving)", describe(served));
    }
    health.state(&mut status.conditions, &reason, &message, generation, world.now);
    (status != old).then_some(status)
}

fn verdict(world: &World, objects: &Plan) -> (Health, String, String) {
    let troubled = |error: &ReconcileError| {
        (
            if error.is_transient { Health::Reconciling } else { Health::Stalled },
            error.reason.to_owned(),
            error.message.clone(),
        )
    };
    let working = |reason: &str, message: String| (Health::Reconciling, reason.to_owned(), message);
    let request = match rollback::request(world) {
        Some(Err(why)) => return troubled(&ReconcileError::permanent("RollbackRefused", why)),
        request => request.and_then(Result::ok),
    };
    if let Some(error) = world.last_error.as_ref().or(world
        .fetch
        .as_ref()
        .and_then(|it| it.as_ref().err())
        .filter(|_| request.is_none()))
    {
        return troubled(error);
    }
    let release = match wanted(world) {
        Wanted::Release(release) => release,
        Wanted::Unread => {
            return working("Reading", format!("reading commit {}", short(world.commit().unwrap_or_default())));
        }
        Wanted::Nothing if world.repository.spec.suspend => {
            return match world.served() {
                Some(served) => {
                    (Health::Ready, "Suspended".into(), format!("suspended; {} is serving", describe(served)))
                }
                None => (Health::Retired, "Suspended".into(), "suspended".into()),
            };
        }
        Wanted::Nothing => return working("Fetching", "fetching".into()),
    };
    if world.served() != Some(release) {
        let conditions = release.status.as_ref().map(|status| &status.conditions[..]).unwrap_or_default();
        let (reason, message) =
            condition::find(conditions, READY).map_or(("Preparing", ""), |it| (&it.reason, &it.message));
        let health = if condition::is_true(conditions, STALLED) { Health::Stalled } else { Health::Reconciling };
        return (
            health,
            reason.to_owned(),
            format!("{}: {}", describe(release), message.lines().next().unwrap_or_default()),
        );
    }
    if !objects.writes.is_empty() {
        return working("Applying", format!("{} is serving; its objects are being applied", describe(release)));
    }
    let detached = if objects.detached.is_empty() {
        String::new()
    } else {
        format!("; detached: {}", objects.detached.join(", "))
    };
    let Some(request) = request else {
        return (Health::Ready, "Serving".into(), format!("{} is serving{detached}", describe(release)));
    };
    let until = if request.pin { "until `meitner resume`" } else { "until the next commit" };
    let parts = [(" by ", &request.by), (": ", &request.reason)]
        .map(|(lead, text)| if text.is_empty() { String::new() } else { format!("{lead}{text}") });
    let message = format!("rolled back to {} {until}{}{detached}", describe(release), parts.concat());
    (if request.by == AUTOMATIC { Health::Stalled } else { Health::Ready }, "RolledBack".into(), message)
}

fn describe(release: &Release) -> String {
    format!("{} at {}", release.name_any(), short(&release.spec.commit))
}
