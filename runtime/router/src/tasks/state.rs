//! Fission's state API, on the keyspace of the function that calls.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::IF_MATCH;
use http::request::Parts;
use http::{HeaderName, Method, Response, StatusCode};
use hyper::body::Incoming;
use meitner_crds::{Function, duration};
use meitner_store_protocol::limits::{MAX_KEY_BYTES, MAX_PAGE};
use meitner_store_protocol::state::{DeleteKey, GetKey, Keyspace, ListKeys, PutKey};
use meitner_store_protocol::{Blob, Code, Refusal};
use meitner_wire::calls::Grant;
use serde::Deserialize;
use serde_json::json;

use super::directory::{StateLimits, scope_of_grant};
use super::lookup::without_nulls;
use super::request::{decoded, header, parameter};
use super::store::Store;
use crate::body::Body;
use crate::calls::pinned_release;
use crate::error::{Error, json_response, response_of};
use crate::handler::Answer;
use crate::router::Router;
use crate::snapshot::Snapshot;
use crate::upload::read_whole;

const NAMESPACE: HeaderName = HeaderName::from_static("x-fission-state-namespace");
const KEYSPACE: HeaderName = HeaderName::from_static("x-fission-state-keyspace");
const VERSION: HeaderName = HeaderName::from_static("x-fission-state-version");
const TTL: HeaderName = HeaderName::from_static("x-fission-state-ttl");

/// What a request asks for. Each but the first holds the key as the path spells it.
enum Action<'a> {
    List,
    Get(&'a str),
    Put(&'a str),
    Delete(&'a str),
    Swap(&'a str),
}

/// One function's access to its keyspace.
struct Access<'a> {
    store: &'a Store,
    keyspace: Keyspace,
    limits: StateLimits,
    client_timeout: Duration,
}

/// An error of this API. A missing key or a lost race is its everyday answer, so none is logged.
struct StateError {
    status: StatusCode,
    code: &'static str,
    message: String,
}

type StateAnswer = Result<Response<Body>, StateError>;

/// The body of a compare-and-swap.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Swap {
    expect_version: i64,
    value: Option<Blob>,
}

impl Router {
    /// Answers a request whose path has these segments after `/state`.
    pub(super) async fn answer_state(&self, grant: &Grant, head: &Parts, segments: &[&str], body: Incoming) -> Answer {
        let action = Action::of(&head.method, segments)?;
        let answer = match self.access_for(grant, head) {
            Ok(access) => access.answer(action, head, body).await,
            Err(error) => Err(error),
        };
        Ok(answer
            .unwrap_or_else(|error| json_response(error.status, &json!({"error": error.message, "code": error.code}))))
    }

    fn access_for(&self, grant: &Grant, head: &Parts) -> Result<Access<'_>, StateError> {
        let store = self.tasks.store()?;
        let snapshot = self.snapshot.load();
        let Some((name, function)) = calling_function(&snapshot, grant, head) else {
            return Err(StateError::new(StatusCode::FORBIDDEN, "forbidden", "no function claims this keyspace"));
        };
        let scope = scope_of_grant(grant);
        let keyspace = Keyspace { scope, name: function.spec.keyspace(name) };
        let limits = snapshot.directory.state_limits(&keyspace, &function.spec.state_settings().unwrap_or_default());
        Ok(Access { store, keyspace, limits, client_timeout: self.settings.client_timeout })
    }
}

/// The function that a grant is of: in the Release that its request stays on, else in the live one, else in any.
///
/// Code that was written for Fission names its keyspace. It then gets that one or none, and never another unawares.
fn calling_function<'g>(snapshot: &Snapshot, grant: &'g Grant, head: &Parts) -> Option<(&'g str, Arc<Function>)> {
    let (namespace, name) = (grant.namespace.as_str(), grant.function.as_deref()?);
    if header(head, NAMESPACE).is_some_and(|named| named != namespace) {
        return None;
    }
    let named = header(head, KEYSPACE);
    let fits = |function: &Arc<Function>| named.as_ref().is_none_or(|named| function.spec.keyspace(name) == *named);
    let function = match grant.track.as_deref() {
        None => snapshot.function(namespace, name).map(|it| it.backend.function.clone()).filter(fits),
        Some(track) => {
            let pinned = pinned_release(snapshot, grant, head).and_then(|it| it.function(name)).map(|it| it.function);
            let live = || snapshot.function_on_track(namespace, track, name).map(|it| it.backend.function.clone());
            let any =
                || snapshot.releases_on(namespace, track).filter_map(|it| Some(it.function(name)?.function)).find(fits);
            pinned.filter(fits).or_else(|| live().filter(fits)).or_else(any)
        }
    };
    Some((name, function?))
}

impl<'a> Action<'a> {
    fn of(method: &Method, segments: &[&'a str]) -> Result<Self, Error> {
        let is_read = matches!(*method, Method::GET | Method::HEAD);
        match *segments {
            [] if is_read => Ok(Self::List),
            [] => Err(Error::Method(vec![Method::GET])),
            [key] if is_read => Ok(Self::Get(key)),
            [key] if *method == Method::PUT => Ok(Self::Put(key)),
            [key] if *method == Method::DELETE => Ok(Self::Delete(key)),
            [_] => Err(Error::Method(vec![Method::GET, Method::PUT, Method::DELETE])),
            [key, "cas"] if *method == Method::POST => Ok(Self::Swap(key)),
            [_, "cas"] => Err(Error::Method(vec![Method::POST])),
            // A 404 would read as a key that is absent.
            _ => Err(Error::BadRequest("a key is one segment of the path; write a slash in it as %2F")),
        }
    }
}

impl Access<'_> {
    async fn answer(self, action: Action<'_>, head: &Parts, body: Incoming) -> StateAnswer {
        match action {
            Action::List => self.list(head).await,
            Action::Get(key) => self.get(key_of(key)?).await,
            Action::Put(key) => self.put(key_of(key)?, head, body).await,
            Action::Delete(key) => self.delete(key_of(key)?, head).await,
            Action::Swap(key) => self.swap(key_of(key)?, body).await,
        }
    }

    async fn list(self, head: &Parts) -> StateAnswer {
        let limit = match parameter(head, "limit").map(|text| text.parse::<u64>()) {
            None => 100,
            Some(Ok(limit @ 1..)) => u32::try_from(limit).unwrap_or(MAX_PAGE).min(MAX_PAGE),
            Some(_) => return Err(bad_request("limit must be a positive integer")),
        };
        let (prefix, cursor) = (parameter(head, "prefix").unwrap_or_default(), parameter(head, "cursor"));
        let page = self.store.call(ListKeys { keyspace: self.keyspace, prefix, limit, cursor }).await?;
        Ok(json_response(StatusCode::OK, &without_nulls(json!({"keys": page.items, "cursor": page.cursor}))))
    }

    async fn get(self, key: String) -> StateAnswer {
        let entry = self.store.call(GetKey { keyspace: self.keyspace, key }).await?;
        let entry = entry.ok_or_else(|| StateError::new(StatusCode::NOT_FOUND, "not_found", "key not found"))?;
        let mut response = response_of(StatusCode::OK, "application/octet-stream", entry.value.0);
        response.headers_mut().insert(VERSION, entry.version.into());
        Ok(response)
    }

    async fn put(self, key: String, head: &Parts, body: Incoming) -> StateAnswer {
        let expected = expected_version(head, 0, "If-Match must be a non-negative integer version")?;
        let ttl = match header(head, TTL).map(|text| duration::parse(&text)) {
            None => self.limits.default_ttl,
            Some(Ok(ttl)) if ttl.is_zero() => None,
            Some(Ok(ttl)) => Some(ttl),
            Some(Err(_)) => {
                return Err(bad_request("X-Fission-State-TTL must be a non-negative Go duration (e.g. 300s)"));
            }
        };
        let value = read_whole(body, self.limits.max_value_bytes, self.client_timeout).await?;
        self.write(key, value, expected, ttl).await
    }

    async fn swap(self, key: String, body: Incoming) -> StateAnswer {
        // Room for the value in base64, and for the JSON around it.
        let body = read_whole(body, 2 * self.limits.max_value_bytes + 4096, self.client_timeout).await?;
        let swap: Swap = serde_json::from_slice(&body).map_err(|it| bad_request(format!("invalid CAS body: {it}")))?;
        let expected = u64::try_from(swap.expect_version).map_err(|_| bad_request("expectVersion must be >= 0"))?;
        let value = swap.value.unwrap_or_default().0;
        if value.len() > self.limits.max_value_bytes {
            return Err(value_too_large());
        }
        let ttl = self.limits.default_ttl;
        self.write(key, value, Some(expected), ttl).await
    }

    async fn write(self, key: String, value: Bytes, expect_version: Option<u64>, ttl: Option<Duration>) -> StateAnswer {
        let max_keys = self.limits.max_keys;
        let put = PutKey { keyspace: self.keyspace, key, value: Blob(value), expect_version, ttl, max_keys };
        let version = self.store.call(put).await?;
        let mut response = no_content();
        response.headers_mut().insert(VERSION, version.into());
        Ok(response)
    }

    async fn delete(self, key: String, head: &Parts) -> StateAnswer {
        let expect_version = expected_version(head, 1, "If-Match must be a positive integer version")?;
        self.store.call(DeleteKey { keyspace: self.keyspace, key, expect_version }).await?;
        Ok(no_content())
    }
}

fn key_of(segment: &str) -> Result<String, StateError> {
    let key = decoded(segment)?;
    if key.is_empty() || key.len() > MAX_KEY_BYTES {
        return Err(bad_request(format!("a key must have 1 to {MAX_KEY_BYTES} bytes")));
    }
    Ok(key)
}

fn expected_version(head: &Parts, least: i64, complaint: &str) -> Result<Option<u64>, StateError> {
    match header(head, IF_MATCH).map(|text| text.parse::<i64>()) {
        None => Ok(None),
        Some(Ok(version)) if version >= least => Ok(Some(version.unsigned_abs())),
        Some(_) => Err(bad_request(complaint)),
    }
}

fn no_content() -> Response<Body> {
    let mut response = Response::new(Body::empty());
    *response.status_mut() = StatusCode::NO_CONTENT;
    response
}

fn bad_request(message: impl Into<String>) -> StateError {
    StateError::new(StatusCode::BAD_REQUEST, "bad_request", message)
}

fn value_too_large() -> StateError {
    StateError::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        "quota_value_bytes",
        "value exceeds the keyspace MaxValueBytes quota",
    )
}

impl StateError {
    fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into() }
    }
}

impl From<Error> for StateError {
    fn from(error: Error) -> Self {
        match error {
            Error::TooLarge(_) => value_too_large(),
            Error::NoStore => Self::new(StatusCode::NOT_IMPLEMENTED, "capability_unavailable", error.to_string()),
            _ => bad_request(error.to_string()),
        }
    }
}

impl From<Refusal> for StateError {
    fn from(refusal: Refusal) -> Self {
        let (code, message) = match refusal.code {
            Code::BadRequest | Code::WrongState => ("bad_request", refusal.message.as_str()),
            Code::NotFound => ("not_found", "key not found"),
            Code::VersionConflict => ("version_conflict", "version precondition failed"),
            Code::TooLarge => return value_too_large(),
            Code::QuotaKeys => ("quota_keys", "keyspace live-key quota exceeded"),
            Code::Quota => ("quota_namespace", refusal.message.as_str()),
            Code::DiskFull => ("store_full", refusal.message.as_str()),
            Code::Unavailable => ("capability_unavailable", "state backend unavailable"),
        };
        Self::new(refusal.code.status(), code, message)
    }
}
