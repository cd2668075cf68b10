//! An upload's way in: gathered and hashed in a local file, then published under its digest.

use std::io::{self, SeekFrom};
use std::path::Path as FilePath;
use std::sync::atomic::Ordering;

use meitner_storage_client::ArchiveId;
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt, PutPayload};
use tempfile::{NamedTempFile, TempPath};
use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

use super::{Backend, Store, StoreError, key, quarantine_key};
use crate::hasher::Hasher;

pub(super) const INCOMING: &str = ".incoming";
/// The size of a part, which is the least that S3 takes. Each thread's allocator may keep as much after a part is sent.
const PART_BYTES: u64 = 5 * 1024 * 1024;
/// The most parts that S3 takes.
const MAX_PARTS: u64 = 10_000;
const CHUNK_BYTES: usize = 256 * 1024;

/// An upload in progress. Dropping it leaves nothing behind.
pub(crate) struct Staged {
    file: File,
    /// In a directory store, where publishing is a rename. For a bucket the file has no name.
    path: Option<TempPath>,
    hasher: Hasher,
    size: u64,
}

impl Staged {
    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), StoreError> {
        self.hasher.update(bytes).await;
        self.size += bytes.len() as u64;
        self.file.write_all(bytes).await.map_err(StoreError::io("write the upload"))
    }

    pub fn size(&self) -> u64 {
        self.size
    }
}

impl Store {
    /// Stores everything that `content` gives, such as a file or a slice. It is durable when this returns.
    pub async fn put(&self, namespace: &str, mut content: impl AsyncRead + Unpin) -> Result<ArchiveId, StoreError> {
        let mut staged = self.stage().await?;
        let mut chunk = vec![0; CHUNK_BYTES];
        loop {
            match content.read(&mut chunk).await.map_err(StoreError::io("read the archive"))? {
                0 => return self.publish(Some(namespace), staged).await,
                length => staged.write(&chunk[..length]).await?,
            }
        }
    }

    /// Begins an upload.
    pub(crate) async fn stage(&self) -> Result<Staged, StoreError> {
        let backend = self.backend.clone();
        let created = blocking(move || match backend {
            Backend::Directory(root) => {
                let (file, path) = NamedTempFile::new_in(root.join(INCOMING))?.into_parts();
                file.lock()?;
                Ok((file, Some(path)))
            }
            Backend::Bucket(_) => Ok((tempfile::tempfile()?, None)),
        });
        let (file, path) = created.await.map_err(StoreError::io("create a file for the upload"))?;
        Ok(Staged { file: file.into(), path, hasher: Hasher::default(), size: 0 })
    }

    /// Makes an upload durable under its digest.
    pub(crate) async fn publish(&self, namespace: Option<&str>, staged: Staged) -> Result<ArchiveId, StoreError> {
        let Staged { mut file, path, hasher, size } = staged;
        let digest = hasher.finish().await;
        let id = match (namespace, &self.backend) {
            (None, Backend::Directory(_)) => ArchiveId::uuid_of(&digest)?,
            _ => ArchiveId::new(namespace, &digest)?,
        };
        file.flush().await.map_err(StoreError::io("write the upload"))?;
        match (&self.backend, path) {
            (Backend::Directory(root), Some(path)) => {
                file.sync_all().await.map_err(StoreError::io("write the upload"))?;
                let root = root.clone();
                let name = id.to_string();
                blocking(move || move_in(path, &root, &name)).await.map_err(StoreError::io("store the upload"))?;
            }
            _ => self.copy_in(&mut file, size, &key(&id)).await?,
        }
        self.restore_if_deleted(&mut file, size, &id).await?;
        self.changes.fetch_add(1, Ordering::Relaxed);
        if self.objects.head(&quarantine_key(&id)).await.is_ok() {
            tracing::info!(%id, "an upload repaired a damaged archive");
            self.remove(&quarantine_key(&id)).await?;
        }
        Ok(id)
    }

    /// Writes the archive again if it is gone.
    ///
    /// A deletion that looked before this upload may act after it: see `removal`.
    pub(super) async fn restore_if_deleted(
        &self,
        file: &mut File,
        size: u64,
        id: &ArchiveId,
    ) -> Result<(), StoreError> {
        loop {
            self.wait_for_deletions().await?;
            match self.stat(id).await {
                Err(StoreError::NotFound(_) | StoreError::Damaged(_)) => self.copy_in(file, size, &key(id)).await?,
                found => return found.map(drop),
            }
        }
    }

    async fn copy_in(&self, file: &mut File, size: u64, key: &Path) -> Result<(), StoreError> {
        file.seek(SeekFrom::Start(0)).await.map_err(StoreError::io("read the upload"))?;
        if size <= PART_BYTES {
            let _permit = self.parts.acquire().await;
            self.objects.put(key, read_part(file, size).await?).await?;
            return Ok(());
        }
        let mut upload = self.objects.put_multipart(key).await?;
        let result = self.send_parts(file, size, upload.as_mut()).await;
        // S3 keeps, and bills for, the parts of an upload that is only dropped.
        if result.is_err()
            && let Err(error) = upload.abort().await
        {
            tracing::warn!(%key, %error, "cannot abort a failed multipart upload");
        }
        result
    }

    async fn send_parts(&self, file: &mut File, size: u64, upload: &mut dyn MultipartUpload) -> Result<(), StoreError> {
        let part_bytes = PART_BYTES.max(size.div_ceil(MAX_PARTS));
        for _ in 0..size.div_ceil(part_bytes) {
            let _permit = self.parts.acquire().await;
            upload.put_part(read_part(file, part_bytes).await?).await?;
        }
        upload.complete().await?;
        Ok(())
    }
}

/// Reads one part, in small pieces that the allocator reuses.
///
/// It would keep a whole part for each thread that ever held one.
async fn read_part(file: &mut File, bytes: u64) -> Result<PutPayload, StoreError> {
    let mut part = file.take(bytes);
    let mut pieces = Vec::new();
    loop {
        let mut piece = Vec::with_capacity(CHUNK_BYTES);
        if part.read_buf(&mut piece).await.map_err(StoreError::io("read the upload"))? == 0 {
            return Ok(pieces.into_iter().collect());
        }
        pieces.push(bytes::Bytes::from(piece));
    }
}

/// Renames a synced file into place, and syncs each directory that may have gained an entry.
fn move_in(staged: TempPath, root: &FilePath, name: &str) -> io::Result<()> {
    let destination = root.join(name);
    let directories: Vec<_> = destination.ancestors().skip(1).take_while(|path| path.starts_with(root)).collect();
    if let Some(parent) = directories.first() {
        std::fs::create_dir_all(parent)?;
    }
    staged.persist(&destination)?;
    directories.iter().try_for_each(|directory| std::fs::File::open(directory)?.sync_all())
}

/// Deletes the files of dead uploads. An upload holds a lock on its file, so one that can be locked belongs to nobody.
pub(super) fn clear_abandoned(root: &FilePath) -> io::Result<()> {
    for entry in std::fs::read_dir(root.join(INCOMING))? {
        let path = entry?.path();
        if std::fs::File::options().write(true).open(&path).is_ok_and(|file| file.try_lock().is_ok()) {
            std::fs::remove_file(&path).or_else(|error| if path.exists() { Err(error) } else { Ok(()) })?;
        }
    }
    Ok(())
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
