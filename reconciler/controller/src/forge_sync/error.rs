//! Why a Repository's previews could not be brought up to date.

use meitner_cluster::describe;
use meitner_plan::ReconcileError;

#[derive(Debug, thiserror::Error)]
pub(super) enum SyncError {
    #[error(transparent)]
    Forge(#[from] meitner_forge::Error),
    /// Git could not list the branches, or a Secret could not be read.
    #[error(transparent)]
    Source(#[from] ReconcileError),
    #[error("cannot keep its previews: {}", describe(.0))]
    Api(#[from] kube::Error),
}

impl SyncError {
    pub fn secret(cause: impl ToString) -> Self {
        ReconcileError::transient("SecretUnavailable", cause.to_string()).into()
    }
}
