//! Every way in which the store fails.

use std::io;

use meitner_storage_client::{ArchiveId, IdError};

/// Why the store could not do something.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// There is no such archive.
    #[error("the archive {0} is not in the store")]
    NotFound(ArchiveId),
    /// The archive does not match its digest, and has been set aside.
    #[error("the archive {0} is damaged: it does not match its SHA-256. Upload or build it again")]
    Damaged(ArchiveId),
    /// The disk has no room.
    #[error("the store's disk is full: enlarge the volume (persistence.size), or let the pruner free it")]
    Full,
    /// A local file could not be read or written.
    #[error("cannot {action}: {cause}")]
    Io {
        /// What was tried, such as `write the upload`.
        action: String,
        /// How it failed.
        #[source]
        cause: io::Error,
    },
    /// The bucket or the directory failed. The text has the causes.
    #[error("the storage backend failed: {0}")]
    Backend(String),
    /// The settings cannot work. The text says what to change.
    #[error("{0}")]
    Settings(String),
    /// An id or a namespace is malformed.
    #[error(transparent)]
    Id(#[from] IdError),
}

impl StoreError {
    /// For `map_err`: says what was tried, and tells a full disk from other failures.
    pub(super) fn io(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        |cause| match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full,
            _ => Self::Io { action: action.into(), cause },
        }
    }
}

impl From<object_store::Error> for StoreError {
    /// Adds the innermost cause, such as a refused connection, which object_store's own message leaves out.
    fn from(error: object_store::Error) -> Self {
        let mut text = error.to_string();
        let cause = meitner_wire::cause::root_cause(&error);
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
        Self::Backend(text)
    }
}
