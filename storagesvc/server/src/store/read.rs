//! Reading an archive, and noticing on the way that it has been damaged.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use meitner_storage_client::ArchiveId;
use object_store::{GetOptions, GetResultPayload, ObjectStoreExt};
use tokio::task::spawn_blocking;

use super::{Entry, Store, StoreError, key, quarantine_key};
use crate::hasher::Hasher;

const CHUNK_BYTES: usize = 256 * 1024;
const CHUNKS_AHEAD: usize = 3;

type Chunks = BoxStream<'static, Result<Bytes, StoreError>>;

/// An archive, or a part of one, that is being read.
pub struct Archive {
    /// How many bytes will come.
    pub size: u64,
    /// The bytes.
    pub chunks: Chunks,
}

impl Store {
    /// The whole archive. Its last chunk is held back until the digest is known to match, so a damaged archive is
    /// never delivered whole. It is then set aside, and counts as missing until it is uploaded again.
    pub async fn get(&self, id: &ArchiveId) -> Result<Archive, StoreError> {
        let (entry, chunks) = self.open(id, None).await?;
        if !id.is_named_after_content() {
            return Ok(Archive { size: entry.size(), chunks });
        }
        let reading =
            VerifyingReader { store: self.clone(), id: id.clone(), chunks, hasher: Hasher::default(), held: None };
        let mut verified = stream::try_unfold(Some(reading), VerifyingReader::next).boxed().fuse();
        // A small archive is judged here, while the caller can still answer with an error.
        let first = verified.try_next().await?;
        Ok(Archive { size: entry.size(), chunks: stream::iter(first.map(Ok)).chain(verified).boxed() })
    }

    /// A part of the archive, which cannot be checked against the digest.
    pub async fn get_range(&self, id: &ArchiveId, range: Range<u64>) -> Result<Archive, StoreError> {
        let size = range.end - range.start;
        Ok(Archive { size, chunks: self.open(id, Some(range)).await?.1 })
    }

    async fn open(&self, id: &ArchiveId, range: Option<Range<u64>>) -> Result<(Entry, Chunks), StoreError> {
        let options = GetOptions { range: range.map(Into::into), ..GetOptions::default() };
        let object = match self.objects.get_opts(&key(id), options).await {
            Ok(object) => object,
            Err(error) => return Err(self.read_error(id, error).await),
        };
        let chunks = match object.payload {
            GetResultPayload::Stream(chunks) => chunks.err_into().boxed(),
            // object_store would read a file 8 KiB at a time, each on a trip to another thread.
            GetResultPayload::File(file, _) => read_ahead(file, object.range),
        };
        Ok((Entry { id: id.clone(), meta: object.meta }, chunks))
    }

    /// Moves a damaged archive aside. It is read once more first, since the fault may have been on the way.
    async fn quarantine(&self, id: &ArchiveId) -> Result<(), StoreError> {
        let (entry, mut chunks) = self.open(id, None).await?;
        let mut hasher = Hasher::default();
        while let Some(chunk) = chunks.try_next().await? {
            hasher.update(&chunk).await;
        }
        if id.matches(&hasher.finish().await) {
            return Err(StoreError::Backend(format!("{id} was read wrongly once, and is intact")));
        }
        self.objects.copy(&key(id), &quarantine_key(id)).await?;
        if self.delete_unless_renewed(&entry).await? {
            self.damaged.inc();
            tracing::error!(%id, kept_as = %quarantine_key(id), "an archive does not match its SHA-256");
        }
        Ok(())
    }
}

/// Reads a range of a file. The next chunks are read while this one is hashed and sent.
fn read_ahead(file: File, range: Range<u64>) -> Chunks {
    let file = Arc::new(file);
    let end = range.end;
    let reads = stream::iter(range.step_by(CHUNK_BYTES)).map(move |start| {
        let file = file.clone();
        spawn_blocking(move || {
            let mut chunk = vec![0; (end - start).min(CHUNK_BYTES as u64) as usize];
            file.read_exact_at(&mut chunk, start).map(|()| chunk.into())
        })
    });
    let unreadable = |cause| StoreError::io("read the archive")(cause);
    reads.buffered(CHUNKS_AHEAD).map(|read| read?).map_err(unreadable).boxed()
}

/// Hashes an archive as it is read, and keeps one chunk back until the next has come.
struct VerifyingReader {
    store: Store,
    id: ArchiveId,
    chunks: Chunks,
    hasher: Hasher,
    held: Option<Bytes>,
}

impl VerifyingReader {
    async fn next(state: Option<Self>) -> Result<Option<(Bytes, Option<Self>)>, StoreError> {
        let Some(mut reading) = state else { return Ok(None) };
        while let Some(chunk) = reading.chunks.try_next().await? {
            reading.hasher.update(&chunk).await;
            if !chunk.is_empty()
                && let Some(earlier) = reading.held.replace(chunk)
            {
                return Ok(Some((earlier, Some(reading))));
            }
        }
        let Self { store, id, hasher, held, .. } = reading;
        if id.matches(&hasher.finish().await) {
            return Ok(held.map(|last| (last, None)));
        }
        // In a task, so that a reader who hangs up does not leave it half done.
        let verdict = tokio::spawn(async move {
            match store.quarantine(&id).await {
                Ok(()) => StoreError::Damaged(id),
                Err(error) => error,
            }
        });
        Err(verdict.await.unwrap_or_else(|error| StoreError::Backend(error.to_string())))
    }
}
