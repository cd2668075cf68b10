//! Reads an upload's multipart form in bounded memory, hashing the whole body for its signature.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use bytes::Bytes;
use futures::future::OptionFuture;
use futures::{StreamExt, stream};
use tokio::time::timeout;

use super::error::ApiError;
use crate::hasher::Hasher;
use crate::store::Staged;

const FILE_FIELD: &str = "uploadfile";
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// How far the body may run ahead of the file. The parser holds in memory whatever it cannot place, so this is both
/// the room for the rest of the form and the bound on an upload's memory.
const MAX_OTHER_BYTES: u64 = 2 * 1024 * 1024;

/// A request's body on its way in.
pub(super) struct UploadBody {
    chunks: BodyDataStream,
    /// Only a signed upload needs the body's own digest.
    hasher: Option<Hasher>,
    received: u64,
}

impl UploadBody {
    pub fn new(body: Body) -> Self {
        Self { chunks: body.into_data_stream(), hasher: None, received: 0 }
    }

    /// Has the whole body hashed as it is read.
    pub fn start_hashing(&mut self) {
        self.hasher = Some(Hasher::default());
    }

    /// The digest of the whole body. It is empty unless [`Self::start_hashing`] was called.
    pub async fn sha256(&mut self) -> String {
        OptionFuture::from(self.hasher.take().map(Hasher::finish)).await.unwrap_or_default()
    }

    /// Writes the form's file, which must have exactly `size` bytes, and reads the body to its end.
    pub async fn read_file(&mut self, boundary: String, size: u64, staged: &mut Staged) -> Result<(), ApiError> {
        let placed = AtomicU64::new(0);
        let chunks = stream::try_unfold(&mut *self, |upload| async {
            let chunk = upload.next(placed.load(Ordering::Relaxed)).await?;
            Ok::<_, ApiError>(chunk.map(|chunk| (chunk, upload)))
        });
        let mut form = multer::Multipart::new(chunks, boundary);
        let mut found = false;
        while let Some(mut field) = form.next_field().await? {
            if found || field.name() != Some(FILE_FIELD) {
                continue;
            }
            found = true;
            while let Some(chunk) = field.chunk().await? {
                if staged.size() + chunk.len() as u64 > size {
                    return Err(ApiError::Invalid(format!("X-File-Size says {size} bytes, and the file has more")));
                }
                staged.write(&chunk).await?;
                placed.store(staged.size(), Ordering::Relaxed);
            }
        }
        drop(form);
        while self.next(size).await?.is_some() {}
        if !found {
            return Err(ApiError::Invalid(format!("the form has no field `{FILE_FIELD}`")));
        }
        if staged.size() != size {
            return Err(ApiError::Invalid(format!(
                "X-File-Size says {size} bytes, and the file has {}",
                staged.size()
            )));
        }
        Ok(())
    }

    /// Reads on after a refusal: closing on unread data resets the connection, and the sender never sees the reason.
    pub async fn discard(mut self) {
        let _ = timeout(STALL_TIMEOUT, async { while let Some(Ok(_)) = self.chunks.next().await {} }).await;
    }

    async fn next(&mut self, placed: u64) -> Result<Option<Bytes>, ApiError> {
        // The parser reads for as long as data is ready. This makes it hand over what it has first.
        tokio::task::yield_now().await;
        let chunk = timeout(STALL_TIMEOUT, self.chunks.next()).await.map_err(|_| ApiError::Stalled)?;
        let chunk = chunk.transpose().map_err(|error| ApiError::Invalid(format!("the upload broke off: {error}")))?;
        if let Some(chunk) = &chunk {
            self.received += chunk.len() as u64;
            if self.received > placed + MAX_OTHER_BYTES {
                return Err(ApiError::Invalid(format!("the form has over 2 MiB besides its field `{FILE_FIELD}`")));
            }
            if let Some(hasher) = &mut self.hasher {
                hasher.update(chunk).await;
            }
        }
        Ok(chunk)
    }
}

impl From<multer::Error> for ApiError {
    fn from(error: multer::Error) -> Self {
        match error {
            multer::Error::StreamReadFailed(cause) => {
                cause.downcast().map_or_else(|other| Self::Invalid(other.to_string()), |ours| *ours)
            }
            other => Self::Invalid(format!("the body is not a whole multipart form: {other}")),
        }
    }
}
