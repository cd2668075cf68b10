//! Bounds the size of an upload, and the number in progress.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::access::Uploader;
use super::error::ApiError;

const MIB: u64 = 1024 * 1024;
const MAX_KNOWN_UPLOADS: usize = 16;
const MAX_UNVERIFIED_UPLOADS: u32 = 8;
const QUEUE_TIMEOUT: Duration = Duration::from_secs(30);

/// Admits uploads. Those that could be anybody's until their last byte have permits of their own, so that they cannot
/// hold up a deploy, and together take no more disk than the largest archive.
pub(super) struct UploadLimiter {
    limit_mib: u32,
    known: Semaphore,
    unverified: Semaphore,
}

impl UploadLimiter {
    pub fn new(limit_mib: u32) -> Self {
        Self {
            limit_mib,
            known: Semaphore::new(MAX_KNOWN_UPLOADS),
            unverified: Semaphore::new(MAX_UNVERIFIED_UPLOADS as usize),
        }
    }

    /// Waits for a turn to receive an archive of `size` bytes.
    pub async fn admit(&self, uploader: &Uploader<'_>, size: u64) -> Result<SemaphorePermit<'_>, ApiError> {
        let limit = u64::from(self.limit_mib) * MIB;
        if size > limit {
            return Err(ApiError::TooLarge { size, limit_mib: self.limit_mib });
        }
        let permit = match uploader {
            Uploader::Known(_) => self.known.acquire_many(1),
            Uploader::Unverified(..) => {
                let shares = (size * u64::from(MAX_UNVERIFIED_UPLOADS)).div_ceil(limit.max(1));
                self.unverified.acquire_many(u32::try_from(shares.max(1)).unwrap_or(MAX_UNVERIFIED_UPLOADS))
            }
        };
        timeout(QUEUE_TIMEOUT, permit).await.ok().and_then(Result::ok).ok_or(ApiError::Busy)
    }
}
