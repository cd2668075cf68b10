//! Every way in which a call to the store fails.

use std::path::PathBuf;

use http::StatusCode;

use crate::{ArchiveId, IdError};

/// Why a call to the store failed. No variant holds a grant, so any of them may go into a log or a status.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The store's address is not one that this client can use.
    #[error("the archive store's address must be an http:// URL, such as http://storagesvc.meitner")]
    Address,
    /// The store gave no answer, or a broken one. The text has the causes.
    #[error("cannot reach the archive store: {0}")]
    Unreachable(String),
    /// The store does not hold the archive, or has set it aside as damaged. Only a new upload brings it back.
    #[error("{0}")]
    Missing(String),
    /// The store answered with an error.
    #[error("the archive store answered {status}: {message}")]
    Refused {
        /// The answer's status.
        status: StatusCode,
        /// The answer's body.
        message: String,
    },
    /// A Package names another namespace's archive.
    #[error("the archive {id} belongs to another namespace than {namespace}")]
    Foreign {
        /// The archive.
        id: ArchiveId,
        /// The Package's namespace.
        namespace: String,
    },
    /// The store's answer is not what was asked for.
    #[error("the archive store's answer makes no sense: {0}")]
    Answer(String),
    /// The file to upload cannot be read.
    #[error("cannot read {}: {cause}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// Why it cannot be read.
        cause: std::io::Error,
    },
    /// An id or a namespace is malformed.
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

    /// Describes an error of the connection. hyper's say little until their causes are added.
    pub(crate) fn unreachable(error: &(dyn std::error::Error + 'static)) -> Self {
        Self::Unreachable(meitner_wire::cause::with_causes(error))
    }
}
