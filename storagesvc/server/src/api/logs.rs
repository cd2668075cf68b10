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
use meitner_wire::auth::{Caller, Keyring, NAMESPACE_HEADER, Service, Signature};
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
        // What the headers already rule out must not take one of the places for bodies.
        if self.keyring.is_some() && !may_be_the_platforms(head) {
            return Err(unauthorized());
        }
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
            _ => Err(unauthorized()),
        }
    }
}

/// Whether a request has a fresh signature that does not claim to be a namespace's.
fn may_be_the_platforms(head: &Parts) -> bool {
    Signature::from_headers(&head.headers, SystemTime::now()).is_ok() && !head.headers.contains_key(NAMESPACE_HEADER)
}

fn unauthorized() -> Refusal {
    (StatusCode::UNAUTHORIZED, "only Meitner's own components may use the logs".into())
}

fn invalid(cause: impl std::fmt::Display) -> Refusal {
    (StatusCode::BAD_REQUEST, format!("cannot read the request: {cause}"))
}

fn refusal(error: Error) -> Refusal {
    (error.status(), error.to_string())
}

#[cfg(test)]
mod tests {
    use axum::http::{HeaderMap, Method, Request};
    use meitner_logs::Retention;
    use tempfile::TempDir;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_fresh_signature_of_the_platform_waits_for_a_place() {
        let (directory, keyring) = (TempDir::new().unwrap(), Keyring::new(&[7; 32], None));
        let destination =
            LogDestination::Store(LogStore::in_directory(directory.path(), Retention::default()).unwrap());
        let api = LogApi { destination, keyring: Some(keyring.clone()), bodies: Semaphore::new(0) };
        let sign = |namespace: Option<&str>, time: SystemTime| {
            keyring.sign(Service::Storage, namespace, &Method::POST, APPEND_PATH, &sha256(""), time)
        };
        let now = SystemTime::now();
        for (headers, expected) in [
            (HeaderMap::new(), StatusCode::UNAUTHORIZED),
            (sign(None, now - Duration::from_hours(1)), StatusCode::UNAUTHORIZED),
            (sign(Some("shop"), now), StatusCode::UNAUTHORIZED),
            (sign(None, now), StatusCode::REQUEST_TIMEOUT),
        ] {
            let (mut head, ()) = Request::post(APPEND_PATH).body(()).unwrap().into_parts();
            head.headers = headers;
            assert_eq!(api.read(&head, Body::empty()).await.unwrap_err().0, expected);
        }
    }
}
