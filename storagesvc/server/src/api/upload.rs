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
use tokio::time::timeout;

use super::access::Uploader;
use super::error::ApiError;
use super::form::UploadBody;
use super::state::ApiState;

/// An upload has this long, and then a second for each `SLOWEST_BYTES_PER_SECOND` of its size.
const BASE_TIMEOUT: Duration = Duration::from_secs(120);
const SLOWEST_BYTES_PER_SECOND: u64 = 32 * 1024;

pub(super) async fn upload(
    State(api): State<Arc<ApiState>>,
    request: Parts,
    body: Body,
) -> Result<Json<Receipt>, ApiError> {
    let (answer, answered) = tokio::sync::oneshot::channel();
    // A task of its own is not dropped when the client hangs up, which would strand parts in the bucket.
    tokio::spawn(async move {
        let mut body = UploadBody::new(body);
        let result = receive(&api, &request, &mut body).await;
        let refused = result.is_err();
        let _ = answer.send(result.map(|id| Json(Receipt { id: api.public_id(&id) })));
        if refused {
            body.discard().await;
        }
    });
    answered.await.unwrap_or(Err(ApiError::Busy))
}

async fn receive(api: &ApiState, request: &Parts, body: &mut UploadBody) -> Result<ArchiveId, ApiError> {
    let uploader = api.authenticator.uploader(request)?;
    let header = |name| request.headers.get(name).and_then(|value| value.to_str().ok());
    let size: u64 = header(FILE_SIZE_HEADER)
        .and_then(|size| size.parse().ok())
        .ok_or_else(|| ApiError::Invalid("the header X-File-Size must give the file's size in bytes".into()))?;
    let boundary = multer::parse_boundary(header(CONTENT_TYPE.as_str()).unwrap_or_default())?;

    let _permit = api.uploads.admit(&uploader, size).await?;
    if matches!(uploader, Uploader::Unverified(..)) {
        body.start_hashing();
    }
    let mut staged = api.store.stage().await?;
    let allowed = BASE_TIMEOUT + Duration::from_secs(size / SLOWEST_BYTES_PER_SECOND);
    timeout(allowed, body.read_file(boundary, size, &mut staged)).await.map_err(|_| ApiError::Stalled)??;

    let id = match uploader.verify(request, &body.sha256().await)? {
        Caller::Platform => api.store.publish(None, staged).await?,
        Caller::Namespace(namespace) => api.store.publish(Some(&namespace), staged).await?,
    };
    tracing::info!(%id, bytes = size, "stored an archive");
    Ok(id)
}
