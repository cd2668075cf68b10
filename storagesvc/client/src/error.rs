use std::path::PathBuf;

use http::StatusCode;

use crate::{ArchiveId, IdError};

/// No variant holds a grant, so any of them may go into a log or a status.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the archive store's address must be an http:// URL, such as http://storagesvc.meitner")]
    Address,
    #[error("cannot reach the archive store: {0}")]
    Unreachable(String),
    /// The store does not hold the archive, or has set it aside as damaged. Only a new upload brings it back.
    #[error("{0}")]
    Missing(String),
    #[error("the archive store answered {status}: {message}")]
    Refused { status: StatusCode, message: String },
    #[error("the archive {id} belongs to another namespace than {namespace}")]
    Foreign { id: ArchiveId, namespace: String },
    #[error("the archive store's answer makes no sense: {0}")]
    Answer(String),
    #[error("cannot read {}: {cause}", path.display())]
    File { path: PathBuf, cause: std::io::Error },
    #[error(transparent)]
    Id(#[from] IdError),
}

impl Error {
    /// Whether the same call may succeed later, with nothing changed but the store's health.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable(_) => true,
            Self::Refused { status, .. } => status.is_server_error() || *status == StatusCode::REQUEST_TIMEOUT,
            _ => false,
        }
    }

    /// hyper's errors say little until their causes are added.
    pub(crate) fn unreachable(error: &(dyn std::error::Error + 'static)) -> Self {
        let causes = std::iter::successors(Some(error), |error| error.source());
        Self::Unreachable(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
    }
}
