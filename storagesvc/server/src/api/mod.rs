//! Fission's `/v1/archive`, plus ranges and grants.

mod access;
pub(crate) mod durable;
mod error;
mod form;
mod limiter;
pub(crate) mod logs;
mod range;
mod state;
mod upload;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use futures::TryStreamExt;
use meitner_storage_client::ARCHIVE_PATH;
use meitner_wire::auth::{Caller, Keyring};

use self::access::{Authenticator, query_value};
use self::error::ApiError;
use self::limiter::UploadLimiter;
use self::range::RequestedRange;
use self::state::{ApiState, insert};
use crate::{Store, StoreError};

/// Serves the store. With no keyring, every request is served.
pub(crate) fn router(store: Store, keyring: Option<Keyring>, max_archive_mib: u32) -> Router {
    let api = Arc::new(ApiState {
        store,
        authenticator: Authenticator(keyring),
        uploads: UploadLimiter::new(max_archive_mib),
    });
    Router::new().route(ARCHIVE_PATH, get(read).head(describe).post(upload::upload).delete(delete)).with_state(api)
}

async fn read(State(api): State<Arc<ApiState>>, request: Parts) -> Result<Response, ApiError> {
    if query_value(&request, "id").is_none() {
        return list(&api, &request).await;
    }
    let id = api.authenticator.readable(&request)?;
    let mut headers = api.headers(&id);
    // Content never changes under an id, so an If-Range needs no look: its answer is always yes.
    let wanted = match request.headers.get(header::RANGE).and_then(|value| value.to_str().ok()) {
        Some(text) => RequestedRange::parse(text, api.store.stat(&id).await?.size()),
        None => RequestedRange::Whole,
    };
    let (status, archive) = match wanted {
        RequestedRange::Whole => (StatusCode::OK, api.store.get(&id).await?),
        RequestedRange::Part { range, of } => {
            insert(&mut headers, "content-range", &format!("bytes {}-{}/{of}", range.start, range.end - 1));
            (StatusCode::PARTIAL_CONTENT, api.store.get_range(&id, range).await?)
        }
        RequestedRange::Beyond { size } => return Err(ApiError::Range { size }),
    };
    headers.insert(header::CONTENT_LENGTH, archive.size.into());
    let chunks = archive.chunks.inspect_err(move |error| tracing::error!(%id, %error, "a download was cut short"));
    Ok((status, headers, Body::from_stream(chunks)).into_response())
}

async fn list(api: &ApiState, request: &Parts) -> Result<Response, ApiError> {
    let entries = match api.authenticator.caller(request)? {
        Caller::Platform => api.store.list(None).await?,
        Caller::Namespace(namespace) => api.store.list(Some(&namespace)).await?,
    };
    let mut ids: Vec<String> = entries.iter().map(|entry| api.public_id(&entry.id)).collect();
    ids.sort_unstable();
    Ok(Json(ids).into_response())
}

async fn describe(State(api): State<Arc<ApiState>>, request: Parts) -> Result<HeaderMap, ApiError> {
    let entry = api.store.stat(&api.authenticator.readable(&request)?).await?;
    let mut headers = api.headers(&entry.id);
    headers.insert(header::CONTENT_LENGTH, entry.size().into());
    Ok(headers)
}

async fn delete(State(api): State<Arc<ApiState>>, request: Parts) -> Result<(), ApiError> {
    let id = api.authenticator.deletable(&request)?;
    match api.store.delete(&id).await {
        // Fission's status for this, which scripts may test for.
        Err(error @ StoreError::NotFound(_)) => return Err(ApiError::Invalid(error.to_string())),
        result => result?,
    }
    tracing::info!(%id, "deleted an archive on request");
    Ok(())
}
