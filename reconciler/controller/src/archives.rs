//! Where archives go that are too large to stand in their Package.

use std::path::Path;

use futures::future::BoxFuture;
use meitner_crds::Archive;
use meitner_plan::ReconcileError;

/// Keeps archives: storagesvc in a cluster, and a directory under `meitner dev`.
pub trait ArchiveStore: Send + Sync {
    /// Stores a copy of a file, and returns how a Package refers to it.
    fn store<'a>(&'a self, namespace: &'a str, file: &'a Path) -> BoxFuture<'a, Result<Archive, ReconcileError>>;
}

impl ArchiveStore for meitner_storage_client::Client {
    fn store<'a>(&'a self, namespace: &'a str, file: &'a Path) -> BoxFuture<'a, Result<Archive, ReconcileError>> {
        Box::pin(async move {
            match self.upload_file(namespace, file).await {
                Ok(stored) => Ok(Archive::stored(stored.url, stored.sha256)),
                Err(error) => Err(ReconcileError { is_transient: error.is_transient(), ..storage_error(&error) }),
            }
        })
    }
}

/// An archive could not be written.
pub fn storage_error(cause: &dyn std::error::Error) -> ReconcileError {
    ReconcileError::transient("StorageFailed", format!("cannot store an archive: {cause}"))
}
