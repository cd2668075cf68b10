//! Where archives go that are too large to stand in their Package.

use std::io::Write;
use std::path::Path;

use futures::future::BoxFuture;
use meitner_crds::Archive;
use meitner_plan::ReconcileError;
use meitner_storage_client::{ArchiveId, Client, archive_id};
use tempfile::NamedTempFile;

/// Keeps archives: storagesvc in a cluster, and a directory under `meitner dev`.
pub trait ArchiveStore: Send + Sync {
    /// Stores a copy of a file, and returns how a Package refers to it.
    fn store<'a>(&'a self, namespace: &'a str, file: &'a Path) -> BoxFuture<'a, Result<Archive, ReconcileError>>;

    /// Gives the namespace `to` the same bytes as an archive of the namespace `from`.
    fn copy<'a>(
        &'a self,
        archive: &'a Archive,
        from: &'a str,
        to: &'a str,
    ) -> BoxFuture<'a, Result<Archive, ReconcileError>>;
}

impl ArchiveStore for Client {
    fn store<'a>(&'a self, namespace: &'a str, file: &'a Path) -> BoxFuture<'a, Result<Archive, ReconcileError>> {
        Box::pin(async move {
            match self.upload_file(namespace, file).await {
                Ok(stored) => Ok(Archive::stored(stored.url, stored.sha256)),
                Err(error) => Err(ReconcileError { is_transient: error.is_transient(), ..storage_error(&error) }),
            }
        })
    }

    fn copy<'a>(
        &'a self,
        archive: &'a Archive,
        from: &'a str,
        to: &'a str,
    ) -> BoxFuture<'a, Result<Archive, ReconcileError>> {
        Box::pin(async move {
            let Some(id) = archive_id(&archive.url) else { return Ok(archive.clone()) };
            // The reconciler can read every archive, and whoever wrote the Package cannot.
            if !id.readable_by(from) {
                return Err(ReconcileError::permanent("ArchiveUnavailable", format!("archive {id} is not {from}'s")));
            }
            let unavailable = |cause: String| {
                ReconcileError::transient("ArchiveUnavailable", format!("cannot copy archive {id}: {cause}"))
            };
            let file = download_to_file(self, &id).await.map_err(|error| unavailable(error.to_string()))?;
            let copy = ArchiveStore::store(self, to, file.path()).await?;
            if id.sha256().is_some_and(|digest| digest != copy.checksum.sum) {
                return Err(unavailable("it does not match its digest".into()));
            }
            Ok(copy)
        })
    }
}

/// Downloads an archive into a file, which is left at its end.
pub(crate) async fn download_to_file(
    client: &Client,
    id: &ArchiveId,
) -> Result<NamedTempFile, Box<dyn std::error::Error + Send + Sync>> {
    let mut download = client.download(id).await?;
    let mut file = NamedTempFile::new()?;
    while let Some(chunk) = download.chunk().await? {
        file.write_all(&chunk)?;
    }
    Ok(file)
}

/// An archive could not be written.
pub fn storage_error(cause: &dyn std::error::Error) -> ReconcileError {
    ReconcileError::transient("StorageFailed", format!("cannot store an archive: {cause}"))
}
