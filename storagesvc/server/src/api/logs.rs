//! `/v1/logs`: takes and searches log lines. They are of any namespace, so only the platform may call it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::post;
use axum::{Json, Router};
use meitner_logs::{APPEND_PATH, Error, Found, LogStore, MAX_BATCH_BYTES, OtlpExporter, SEARCH_PATH};
use meitner_wire::auth::{Caller, Keyring, Service};
use meitner_wire::digest::sha256;
use tokio::sync::Semaphore;
use tokio::time::timeout;

/// A signature proves nothing until the last byte, so the memory and the time for bodies are bounded.
const MAX_BODIES: usize = 16;
const BODY_TIMEOUT: Duration = Duration::from_secs(8);

/// Where log lines go.
#[derive(Clone)]
pub enum LogDestination {
    /// They are kept here.
    Store(LogStore),
    /// They are passed on to a collector.
    Otlp(OtlpExporter),
}

struct LogApi {
    destination: LogDestination,
    keyring: Option<Keyring>,
    bodies: Semaphore,
}

type Refusal = (StatusCode, String);

/// Serves the logs, unless they are off. With no keyring, every request is served.
pub(crate) fn router(destination: Option<LogDestination>, keyring: Option<Keyring>) -> Router {
    let Some(destination) = destination else { return Router::new() };
    let api = Arc::new(LogApi { destination, keyring, bodies: Semaphore::new(MAX_BODIES) });
    Router::new().route(APPEND_PATH, post(append)).route(SEARCH_PATH, post(search)).with_state(api)
}

async fn append(State(api): State<Arc<LogApi>>, head: Parts, body: Body) -> Result<(), Refusal> {
    let body = api.read(&head, body).await?;
    let batch = str::from_utf8(&body).map_err(invalid)?;
    match &api.destination {
        LogDestination::Store(store) => store.append(batch).map_err(refusal),
        LogDestination::Otlp(exporter) => exporter.export(batch).await.map_err(refusal),
    }
}

async fn search(State(api): State<Arc<LogApi>>, head: Parts, body: Body) -> Result<Json<Found>, Refusal> {
    let query = serde_json::from_slice(&api.read(&head, body).await?).map_err(invalid)?;
    match &api.destination {
        LogDestination::Store(store) => store.search(query).await.map(Json).map_err(refusal),
        LogDestination::Otlp(_) => Err(refusal(Error::NotKept)),
    }
}

impl LogApi {
    /// Reads a body that the platform has signed.
    async fn read(&self, head: &Parts, body: Body) -> Result<Bytes, Refusal> {
        let reading = async {
            let _permit = self.bodies.acquire().await;
            to_bytes(body, MAX_BATCH_BYTES).await
        };
        let read = timeout(BODY_TIMEOUT, reading).await;
        let body = read.map_err(|late| (StatusCode::REQUEST_TIMEOUT, late.to_string()))?.map_err(invalid)?;
        let Some(keyring) = &self.keyring else { return Ok(body) };
        let (path, now) = (head.uri.path(), SystemTime::now());
        match keyring.verify(Service::Storage, &head.headers, &head.method, path, &sha256(&body), now) {
            Ok(Caller::Platform) => Ok(body),
            _ => Err((StatusCode::UNAUTHORIZED, "only Meitner's own components may use the logs".into())),
        }
    }
}

fn invalid(cause: impl std::fmt::Display) -> Refusal {
    (StatusCode::BAD_REQUEST, format!("cannot read the request: {cause}"))
}

fn refusal(error: Error) -> Refusal {
    (error.status(), error.to_string())
}
