//! Fission's `/v1/archive`, plus ranges and grants.

mod access;
mod error;
mod form;
mod range;
mod upload;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use futures::TryStreamExt;
use meitner_storage_client::{ARCHIVE_PATH, ArchiveId};
use meitner_wire::auth::{Caller, Keyring};

use self::access::{Gate, query_value};
use self::error::ApiError;
use self::range::Wanted;
use self::upload::Uploads;
use crate::{Store, StoreError};

struct Api {
    store: Store,
    gate: Gate,
    uploads: Uploads,
}

/// With no keyring, every request is served.
pub(crate) fn router(store: Store, keyring: Option<Keyring>, max_archive_mib: u32) -> Router {
    let api = Arc::new(Api { store, gate: Gate(keyring), uploads: Uploads::new(max_archive_mib) });
    Router::new().route(ARCHIVE_PATH, get(read).head(describe).post(upload::upload).delete(delete)).with_state(api)
}

async fn read(State(api): State<Arc<Api>>, request: Parts) -> Result<Response, ApiError> {
    if query_value(&request, "id").is_none() {
        return list(&api, &request).await;
    }
    let id = api.gate.readable(&request)?;
    let mut headers = api.headers(&id);
    // Content never changes under an id, so an If-Range needs no look: its answer is always yes.
    let wanted = match request.headers.get(header::RANGE).and_then(|value| value.to_str().ok()) {
        Some(text) => Wanted::parse(text, api.store.stat(&id).await?.size()),
        None => Wanted::Whole,
    };
    let (status, archive) = match wanted {
        Wanted::Whole => (StatusCode::OK, api.store.get(&id).await?),
        Wanted::Part { range, of } => {
            insert(&mut headers, "content-range", &format!("bytes {}-{}/{of}", range.start, range.end - 1));
            (StatusCode::PARTIAL_CONTENT, api.store.get_range(&id, range).await?)
        }
        Wanted::Beyond { size } => return Err(ApiError::Range { size }),
    };
    headers.insert(header::CONTENT_LENGTH, archive.size.into());
    let chunks = archive.chunks.inspect_err(move |error| tracing::error!(%id, %error, "a download was cut short"));
    Ok((status, headers, Body::from_stream(chunks)).into_response())
}

async fn list(api: &Api, request: &Parts) -> Result<Response, ApiError> {
    let entries = match api.gate.caller(request)? {
        Caller::Platform => api.store.list(None).await?,
        Caller::Namespace(namespace) => api.store.list(Some(&namespace)).await?,
    };
    let mut ids: Vec<String> = entries.iter().map(|entry| api.public_id(&entry.id)).collect();
    ids.sort_unstable();
    Ok(Json(ids).into_response())
}

async fn describe(State(api): State<Arc<Api>>, request: Parts) -> Result<HeaderMap, ApiError> {
    let entry = api.store.stat(&api.gate.readable(&request)?).await?;
    let mut headers = api.headers(&entry.id);
    headers.insert(header::CONTENT_LENGTH, entry.size().into());
    Ok(headers)
}

async fn delete(State(api): State<Arc<Api>>, request: Parts) -> Result<(), ApiError> {
    let id = api.gate.deletable(&request)?;
    match api.store.delete(&id).await {
        // Fission's status for this, which scripts may test for.
        Err(error @ StoreError::NotFound(_)) => return Err(ApiError::Invalid(error.to_string())),
        result => result?,
    }
    tracing::info!(%id, "deleted an archive on request");
    Ok(())
}

impl Api {
    /// In a bucket the id is the whole key, as in Fission, whose CLI makes an address of it.
    fn public_id(&self, id: &ArchiveId) -> String {
        match self.store.bucket() {
            Some(bucket) if !bucket.sub_dir.is_empty() => format!("{}/{id}", bucket.sub_dir),
            _ => id.to_string(),
        }
    }

    fn headers(&self, id: &ArchiveId) -> HeaderMap {
        let mut headers = HeaderMap::new();
        insert(&mut headers, "content-type", "application/octet-stream");
        insert(&mut headers, "accept-ranges", "bytes");
        insert(&mut headers, "x-fission-storagetype", if self.store.bucket().is_some() { "s3" } else { "local" });
        if let Some(bucket) = self.store.bucket() {
            insert(&mut headers, "x-fission-bucket", &bucket.name);
        }
        if let Some(sha256) = id.sha256() {
            insert(&mut headers, "etag", &format!("\"{sha256}\""));
        }
        headers
    }
}

fn insert(headers: &mut HeaderMap, name: &'static str, value: &str) {
    if let Ok(value) = HeaderValue::from_str(value) {
        headers.insert(name, value);
    }
}
