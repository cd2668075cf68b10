//! Rollbacks. One is asked for in an annotation of the Repository, and holds while the status has it too.

use kube::ResourceExt;
use meitner_crds::condition::time;
use meitner_crds::{Release, Repository, RollbackRequest, names, owner};

use crate::World;

/// Who asked, in a rollback that `spec.autoRollback` caused.
pub(crate) const AUTOMATIC: &str = "autoRollback";
const DEFAULT_ERROR_PERCENT: u32 = 10;
const DEFAULT_MIN_REQUESTS: u32 = 20;

/// Why a rollback cannot be followed.
#[derive(Debug, thiserror::Error)]
pub enum RollbackError {
    /// The annotation is neither a name nor a request.
    #[error("the annotation {annotation} is not valid: {0}", annotation = names::ROLLBACK)]
    Invalid(#[from] serde_json::Error),
    /// It names no Release, and none was live before this one.
    #[error("no earlier Release has been live")]
    NothingEarlier,
    /// The named Release does not exist.
    #[error("there is no Release {0} to go back to")]
    NoSuchRelease(String),
    /// The named Release has never served, so nothing shows that it can.
    #[error("Release {0} has never been live")]
    NeverLive(String),
}

/// The rollback that the annotation asks for, with its Release filled in. `None` if there is no annotation.
pub fn request(world: &World) -> Option<Result<RollbackRequest, RollbackError>> {
    let annotation = owner::annotation(&world.production()?.metadata, names::ROLLBACK)?;
    Some(resolve(world, annotation))
}

fn resolve(world: &World, annotation: &str) -> Result<RollbackRequest, RollbackError> {
    let mut request = RollbackRequest::from_annotation(annotation)?;
    if request.release.is_empty() {
        // The choice is made once: after the switch, "the one before" would be another.
        request.release = match world.status().rollback {
            Some(held) if held.request.at == request.at => held.request.release,
            _ if world.track.rollout().is_some() => world.status().live_release,
            _ => world.previous().ok_or(RollbackError::NothingEarlier)?.name_any(),
        };
    }
    match world.release(&request.release) {
        None => Err(RollbackError::NoSuchRelease(request.release)),
        Some(release) if !release.has_been_live() => Err(RollbackError::NeverLive(request.release)),
        Some(_) => Ok(request),
    }
}

/// The rollback that `spec.autoRollback` calls for, if the live Release answers with too many errors.
pub(crate) fn automatic(world: &World) -> Option<RollbackRequest> {
    let reason = too_many_errors(world.production()?, world.served()?)?;
    Some(RollbackRequest {
        release: world.previous()?.name_any(),
        pin: false,
        by: AUTOMATIC.into(),
        reason,
        at: Some(time(world.now)),
    })
}

/// Says by how much a Release passed the limit of `spec.autoRollback` while it was watched, if it did.
pub(crate) fn too_many_errors(repository: &Repository, release: &Release) -> Option<String> {
    let policy = repository.spec.auto_rollback.as_ref()?;
    let report = release.report()?;
    let limit = u64::from(policy.error_percent.unwrap_or(DEFAULT_ERROR_PERCENT));
    let min_requests = u64::from(policy.min_requests.unwrap_or(DEFAULT_MIN_REQUESTS));
    if report.requests < min_requests || report.errors * 100 <= limit * report.requests {
        return None;
    }
    Some(format!(
        "{} answered {} of {} requests with an error, over the limit of {limit}%",
        release.name_any(),
        report.errors,
        report.requests
    ))
}
