//! Turns other libraries' failures into the errors that a track's status shows.

use meitner_cluster::describe;
use meitner_plan::ReconcileError;

/// The API server did not take a write. `what` names the object.
pub(crate) fn api_error(what: &str, error: &kube::Error) -> ReconcileError {
    let cause = describe(error);
    match error {
        kube::Error::Api(status) if matches!(status.code, 400 | 403 | 413 | 422) => {
            ReconcileError::permanent("ApplyFailed", format!("the API server refuses {what}: {cause}"))
        }
        _ => ReconcileError::transient("ApplyFailed", format!("the API server did not take {what}: {cause}")),
    }
}

/// Whether the API server refused to update a ConfigMap because it is immutable. It has no code of its own for that.
pub(crate) fn is_immutable(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.message.contains("when `immutable` is set"))
}

pub(crate) fn git_error(error: meitner_git::Error) -> ReconcileError {
    ReconcileError { reason: error.reason(), message: error.to_string(), is_transient: error.is_transient() }
}

/// A task of the reconciler's own has panicked.
pub(crate) fn join_error(error: tokio::task::JoinError) -> ReconcileError {
    ReconcileError::transient("InternalError", error.to_string())
}

/// Runs work that blocks, such as a fetch, on a thread of its own.
pub async fn blocking<T, E>(work: impl FnOnce() -> Result<T, E> + Send + 'static) -> Result<T, E>
where
    T: Send + 'static,
    E: From<ReconcileError> + Send + 'static,
{
    tokio::task::spawn_blocking(work).await.map_err(join_error)?
}
