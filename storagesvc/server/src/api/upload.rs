//! `POST /v1/archive`.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use meitner_storage_client::{ArchiveId, FILE_SIZE_HEADER, Receipt};
use meitner_wire::auth::Caller;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::Api;
use super::access::Uploader;
use super::error::ApiError;
use super::form::Intake;

const MIB: u64 = 1024 * 1024;
const KNOWN_UPLOADS: usize = 16;
const UNPROVEN_UPLOADS: u32 = 8;
const QUEUE_TIMEOUT: Duration = Duration::from_secs(30);
/// An upload has this long, and then a second for each `SLOWEST_BYTES_PER_SECOND` of its size.
const BASE_TIME: Duration = Duration::from_secs(120);
const SLOWEST_BYTES_PER_SECOND: u64 = 32 * 1024;

/// Admits uploads. Those that could be anybody's until their last byte have places of their own, so that they cannot
/// hold up a deploy, and together take no more disk than the largest archive.
pub(super) struct Uploads {
    limit_mib: u32,
    known: Semaphore,
    unproven: Semaphore,
}

impl Uploads {
    pub fn new(limit_mib: u32) -> Self {
        Self { limit_mib, known: Semaphore::new(KNOWN_UPLOADS), unproven: Semaphore::new(UNPROVEN_UPLOADS as usize) }
    }

    async fn admit(&self, uploader: &Uploader<'_>, size: u64) -> Result<SemaphorePermit<'_>, ApiError> {
        let limit = u64::from(self.limit_mib) * MIB;
        if size > limit {
            return Err(ApiError::TooLarge { size, limit_mib: self.limit_mib });
        }
        let place = match uploader {
            Uploader::Known(_) => self.known.acquire_many(1),
            Uploader::Unproven(..) => {
                let shares = (size * u64::from(UNPROVEN_UPLOADS)).div_ceil(limit.max(1));
                self.unproven.acquire_many(u32::try_from(shares.max(1)).unwrap_or(UNPROVEN_UPLOADS))
            }
        };
        timeout(QUEUE_TIMEOUT, place).await.ok().and_then(Result::ok).ok_or(ApiError::Busy)
    }
}

pub(super) async fn upload(State(api): State<Arc<Api>>, request: Parts, body: Body) -> Result<Json<Receipt>, ApiError> {
    let (answer, answered) = tokio::sync::oneshot::channel();
    // A task of its own is not dropped when the client hangs up, which would strand parts in the bucket.
    tokio::spawn(async move {
        let mut intake = Intake::new(body);
        let result = receive(&api, &request, &mut intake).await;
        let refused = result.is_err();
        let _ = answer.send(result.map(|id| Json(Receipt { id: api.public_id(&id) })));
        if refused {
            intake.discard().await;
        }
    });
    answered.await.unwrap_or(Err(ApiError::Busy))
}

async fn receive(api: &Api, request: &Parts, intake: &mut Intake) -> Result<ArchiveId, ApiError> {
    let uploader = api.gate.uploader(request)?;
    let header = |name| request.headers.get(name).and_then(|value| value.to_str().ok());
    let size: u64 = header(FILE_SIZE_HEADER)
        .and_then(|size| size.parse().ok())
        .ok_or_else(|| ApiError::Invalid("the header X-File-Size must give the file's size in bytes".into()))?;
    let boundary = multer::parse_boundary(header(CONTENT_TYPE.as_str()).unwrap_or_default())?;

    let _place = api.uploads.admit(&uploader, size).await?;
    if matches!(uploader, Uploader::Unproven(..)) {
        intake.hash();
    }
    let mut staged = api.store.stage().await?;
    let allowed = BASE_TIME + Duration::from_secs(size / SLOWEST_BYTES_PER_SECOND);
    timeout(allowed, intake.read_file(boundary, size, &mut staged)).await.map_err(|_| ApiError::Stalled)??;

    let id = match uploader.prove(request, &intake.sha256().await)? {
        Caller::Platform => api.store.publish(None, staged).await?,
        Caller::Namespace(namespace) => api.store.publish(Some(&namespace), staged).await?,
    };
    tracing::info!(%id, bytes = size, "stored an archive");
    Ok(id)
}
