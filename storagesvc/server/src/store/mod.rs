//! Archives by content, in a directory or a bucket.
//!
//! An archive is gathered in a local file and published in one step, so nobody ever sees a part of one. Publishing
//! always overwrites: that renews the archive for the pruner, and repairs a damaged copy.

mod error;
mod read;
mod removal;
mod s3;
mod staging;
#[cfg(test)]
mod tests;

use std::path::{Path as FilePath, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::TryStreamExt;
use meitner_logs::{LogStore, Retention};
use meitner_storage_client::ArchiveId;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::Semaphore;

pub use self::error::StoreError;
pub use self::read::Archive;
use self::s3::Bucket;
pub use self::s3::S3Settings;
pub(crate) use self::staging::Staged;

/// The most parts on their way to the bucket, over all uploads. This is what bounds the store's memory.
const PARTS_IN_FLIGHT: usize = 3;

/// Where logs are kept. No archive's id begins so, and no listing of archives looks there.
const LOGS: &str = "_logs_";

/// An archive as it was when somebody looked.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The archive's id.
    pub id: ArchiveId,
    meta: ObjectMeta,
}

impl Entry {
    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.meta.size
    }
}

#[derive(Clone)]
enum Backend {
    Directory(PathBuf),
    Bucket(Arc<Bucket>),
}

/// The archives of one directory or bucket. It is cheap to clone.
#[derive(Clone)]
pub struct Store {
    objects: Arc<dyn ObjectStore>,
    backend: Backend,
    parts: Arc<Semaphore>,
    changes: Arc<AtomicU64>,
    pub(crate) damaged: Counter,
}

impl Store {
    /// Opens a store in `root`, which it makes if need be, and clears away uploads that a dead process left.
    pub fn directory(root: &FilePath) -> Result<Self, StoreError> {
        // Made now, because a full disk has no room for a directory just when a deletion needs one.
        for directory in [staging::INCOMING, removal::NOTICES] {
            let path = root.join(directory);
            std::fs::create_dir_all(&path).map_err(StoreError::io(format!("create {}", path.display())))?;
        }
        staging::clear_abandoned(root).map_err(StoreError::io(format!("tidy {}", root.display())))?;
        let objects = LocalFileSystem::new_with_prefix(root)?.with_fsync(true);
        Ok(Self::new(Arc::new(objects), Backend::Directory(root.to_owned())))
    }

    /// Opens a store in a bucket. It makes no request: [`Self::probe`] tells whether the settings work.
    pub fn s3(settings: S3Settings) -> Result<Self, StoreError> {
        let bucket = Bucket::new(settings)?;
        Ok(Self::new(bucket.objects(), Backend::Bucket(Arc::new(bucket))))
    }

    fn new(objects: Arc<dyn ObjectStore>, backend: Backend) -> Self {
        let parts = Arc::new(Semaphore::new(PARTS_IN_FLIGHT));
        Self { objects, backend, parts, changes: Arc::default(), damaged: Counter::default() }
    }

    /// Opens the logs that are kept in the same directory or bucket.
    pub fn logs(&self, retention: Retention) -> Result<LogStore, StoreError> {
        match &self.backend {
            Backend::Directory(root) => {
                LogStore::in_directory(&root.join(LOGS), retention).map_err(StoreError::io("open the logs"))
            }
            Backend::Bucket(_) => {
                Ok(LogStore::in_bucket(Arc::new(PrefixStore::new(self.objects.clone(), LOGS)), retention))
            }
        }
    }

    /// Looks an archive up, without reading it.
    pub async fn stat(&self, id: &ArchiveId) -> Result<Entry, StoreError> {
        match self.objects.head(&key(id)).await {
            Ok(meta) => Ok(Entry { id: id.clone(), meta }),
            Err(error) => Err(self.read_error(id, error).await),
        }
    }

    /// One namespace's archives, or all. Keys that are not an archive's are never reported.
    pub async fn list(&self, namespace: Option<&str>) -> Result<Vec<Entry>, StoreError> {
        let prefixes = match namespace {
            Some(namespace) => vec![Path::from_iter([ArchiveId::OWNED, namespace])],
            None => vec![ArchiveId::OWNED.into(), ArchiveId::SHARED.into()],
        };
        let mut objects = Vec::new();
        for prefix in prefixes {
            objects.extend(self.objects.list(Some(&prefix)).try_collect::<Vec<_>>().await?);
        }
        // At the top of a bucket, an object named by a UUID could be anybody's.
        if namespace.is_none() && self.bucket().is_none_or(|bucket| !bucket.sub_dir.is_empty()) {
            objects.extend(self.objects.list_with_delimiter(None).await?.objects);
        }
        let entry = |meta: ObjectMeta| {
            let id = meta.location.as_ref().parse().ok().filter(|id| key(id) == meta.location)?;
            Some(Entry { id, meta })
        };
        Ok(objects.into_iter().filter_map(entry).collect())
    }

    /// Deletes an archive, whatever may need it.
    pub async fn delete(&self, id: &ArchiveId) -> Result<(), StoreError> {
        self.stat(id).await?;
        self.remove(&key(id)).await
    }

    /// Proves that the backend can be written to. A missing bucket is made, where the credentials allow.
    pub async fn probe(&self) -> Result<(), StoreError> {
        let notice = match (self.post_notice().await, self.bucket()) {
            (Err(StoreError::Backend(text)), Some(bucket)) if text.contains("NoSuchBucket") => {
                bucket.create().await?;
                self.post_notice().await?
            }
            (result, _) => result?,
        };
        self.remove(&notice).await
    }

    pub(crate) fn bucket(&self) -> Option<&Bucket> {
        match &self.backend {
            Backend::Directory(_) => None,
            Backend::Bucket(bucket) => Some(bucket),
        }
    }

    /// Rises whenever this process adds or removes something.
    pub(crate) fn changes(&self) -> u64 {
        self.changes.load(Ordering::Relaxed)
    }

    async fn remove(&self, key: &Path) -> Result<(), StoreError> {
        let result = self.objects.delete(key).await;
        self.changes.fetch_add(1, Ordering::Relaxed);
        match result {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Turns a failed read into our error, telling a damaged archive from one that never was.
    async fn read_error(&self, id: &ArchiveId, error: object_store::Error) -> StoreError {
        if !matches!(error, object_store::Error::NotFound { .. }) {
            error.into()
        } else if self.objects.head(&quarantine_key(id)).await.is_ok() {
            StoreError::Damaged(id.clone())
        } else {
            StoreError::NotFound(id.clone())
        }
    }
}

fn key(id: &ArchiveId) -> Path {
    id.to_string().into()
}

fn quarantine_key(id: &ArchiveId) -> Path {
    format!("_damaged_/{id}").into()
}
