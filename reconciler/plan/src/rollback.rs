//! A rollback is asked for in an annotation, and holds while the status has it too.

use std::sync::Arc;

use kube::ResourceExt;
use meitner_crds::condition::time;
use meitner_crds::{Phase, Release, RollbackRequest, RollbackStatus, names, owner};

use super::World;
use super::rollout::{Step, Wanted, wanted};

pub const AUTOMATIC: &str = "autoRollback";

/// The request in the annotation, with its Release filled in; or why it cannot be followed.
pub fn request(world: &World) -> Option<Result<RollbackRequest, String>> {
    let parsed = RollbackRequest::from_annotation(owner::annotation(&world.repository.metadata, names::ROLLBACK)?);
    Some(parsed.map_err(|error| format!("the annotation {} is not valid: {error}", names::ROLLBACK)).and_then(
        |mut request| {
            if request.release.is_empty() {
                let held = world.status().rollback.map(|held| held.request).filter(|held| held.at == request.at);
                let chosen = held.map(|held| held.release).or_else(|| Some(world.previous()?.name_any()));
                request.release = chosen.ok_or("no earlier Release has been live")?;
            }
            let release = world
                .release(&request.release)
                .ok_or_else(|| format!("there is no Release {} to go back to", request.release))?;
            release
                .has_been_live()
                .then_some(())
                .ok_or_else(|| format!("Release {} has never been live", request.release))?;
            Ok(request)
        },
    ))
}

pub fn step(world: &World) -> Option<Step> {
    let held = world.status().rollback;
    match (request(world), held) {
        (None | Some(Err(_)), Some(_)) => Some(Step::Hold(None)),
        (None, None) => automatic(world).map(|request| Step::Annotate(Some(request))),
        (Some(Err(_)), None) => None,
        (Some(Ok(request)), Some(held)) if held.request == request => {
            let has_moved = matches!(&world.fetch, Some(Ok(fetch)) if fetch.commit != held.held_commit);
            (has_moved && !request.pin).then_some(Step::Annotate(None))
        }
        (Some(Ok(request)), _) => {
            Some(match world.release(&request.release).filter(|it| it.phase() == Phase::Failed) {
                // An earlier rollback to it failed, and this is a new try.
                Some(failed) => super::rollout::retire(world, failed),
                None => {
                    let held_commit = world.commit().map_or_else(|| world.status().fetched_commit, str::to_owned);
                    Step::Hold(Some(RollbackStatus { request, held_commit }))
                }
            })
        }
    }
}

fn automatic(world: &World) -> Option<RollbackRequest> {
    let (policy, live) = (world.repository.spec.auto_rollback.as_ref()?, world.served()?);
    let (report, limit) = (live.report()?, u64::from(policy.error_percent.unwrap_or(10)));
    let is_failing =
        report.requests >= policy.min_requests.unwrap_or(20).into() && report.errors * 100 > limit * report.requests;
    // A newer commit that is on its way may be the cure, and a hold would keep it out.
    let is_settled = matches!(wanted(world), Wanted::Release(it) if world.is_live(it) || it.phase() == Phase::Failed);
    (is_failing && is_settled).then_some(())?;
    Some(RollbackRequest {
        release: world.previous()?.name_any(),
        pin: false,
        by: AUTOMATIC.into(),
        reason: format!(
            "{} answered {} of {} requests with an error, over the limit of {limit}%",
            live.name_any(),
            report.errors,
            report.requests
        ),
        at: Some(time(world.now)),
    })
}

impl World {
    pub fn previous(&self) -> Option<&Arc<Release>> {
        Release::previous(&self.releases, &self.repository.status.as_ref()?.live_release)
    }
}
