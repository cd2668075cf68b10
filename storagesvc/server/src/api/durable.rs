//! `/v1/store`: the operations of the durable store. They name any namespace, so only the platform may call it.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::request::Parts;
use axum::routing::post;
use axum::{Json, Router};
use meitner_store::Store;
use meitner_store_protocol::limits::MAX_MESSAGE_BYTES;
use meitner_store_protocol::{Code, Refusal, Reply, Request, STORE_PATH};
use meitner_wire::auth::{Caller, Keyring, NAMESPACE_HEADER};
use meitner_wire::digest::sha256;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::access::Authenticator;
use super::error::ApiError;

/// A signature proves nothing until the last byte, so the memory and the time for a large body are bounded.
const MAX_LARGE_BODIES: usize = 4;
const LARGE_BODY_BYTES: usize = 512 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(8);

struct StoreApi {
    store: Option<Store>,
    authenticator: Authenticator,
    large_bodies: Semaphore,
}

/// Serves the durable store, or with none, says that there is none. With no keyring, every request is served.
pub(crate) fn router(store: Option<Store>, keyring: Option<Keyring>) -> Router {
    let large_bodies = Semaphore::new(MAX_LARGE_BODIES);
    let api = StoreApi { store, authenticator: Authenticator(keyring), large_bodies };
    Router::new().route(STORE_PATH, post(operate)).with_state(Arc::new(api))
}

async fn operate(
    State(api): State<Arc<StoreApi>>,
    head: Parts,
    body: Body,
) -> Result<Json<Result<Reply, Refusal>>, ApiError> {
    let request = timeout(BODY_TIMEOUT, api.read(&head, body)).await.map_err(|_| ApiError::Stalled)??;
    Ok(Json(match (request, &api.store) {
        (Ok(request), Some(store)) => store.handle(request).await,
        (Ok(_), None) => Err(Refusal::new(Code::Unavailable, "storagesvc runs with no durable store")),
        (Err(error), _) => Err(Refusal::new(Code::BadRequest, format!("the store cannot read the operation: {error}"))),
    }))
}

impl StoreApi {
    /// The inner error is that of a body which the platform has signed.
    async fn read(&self, head: &Parts, body: Body) -> Result<serde_json::Result<Request>, ApiError> {
        let signer = self.authenticator.signer(head)?;
        if head.headers.contains_key(NAMESPACE_HEADER) {
            return Err(ApiError::PlatformOnly);
        }
        let size = axum::body::HttpBody::size_hint(&body).exact();
        let is_large = size.is_none_or(|size| size > LARGE_BODY_BYTES as u64);
        let _permit = if is_large { self.large_bodies.acquire().await.ok() } else { None };
        let body = to_bytes(body, MAX_MESSAGE_BYTES).await;
        let body = body.map_err(|error| ApiError::Invalid(format!("cannot read the operation: {error}")))?;
        match signer.verify(head, &sha256(&body))? {
            Caller::Platform => Ok(serde_json::from_slice(&body)),
            Caller::Namespace(_) => Err(ApiError::PlatformOnly),
        }
    }
}
