//! Why a pass ends early.

use meitner_plan::ReconcileError;

use crate::error::api_error;

#[derive(Debug, thiserror::Error)]
pub(super) enum PassError {
    /// Someone else wrote first. The cache will show it in a moment.
    #[error("{0} has changed meanwhile")]
    Conflict(String),
    /// The track was deleted, or the Lease may be another's by now.
    #[error("the track is gone, or this replica may no longer lead")]
    NotOurs,
    /// What the track's status should show.
    #[error(transparent)]
    Failed(#[from] ReconcileError),
}

/// Sorts an error of the API server. `what` names the object. Even a refusal is tried again, as it is not the commit's.
pub(super) fn writing(what: &str) -> impl Fn(kube::Error) -> PassError {
    move |error| match &error {
        kube::Error::Api(status) if status.code == 409 => PassError::Conflict(what.to_owned()),
        _ => PassError::Failed(ReconcileError { is_transient: true, ..api_error(what, &error) }),
    }
}
