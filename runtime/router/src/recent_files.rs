//! The small files that static sites have sent within the last second, which the router sends again by itself.
//!
//! The hop to a host costs more than the file does. Keeping an answer so briefly needs no invalidation, and a site's
//! host still sees that it is in use.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, IF_MATCH, IF_NONE_MATCH, RANGE, VARY};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use http_body::Body as _;
use http_body_util::BodyExt;
use parking_lot::Mutex;

use crate::backend::Backend;
use crate::body::Body;
use crate::error::Error;
use crate::invoke::Invocation;

const MAX_FILE_BYTES: usize = 64 << 10;
const MAX_BYTES: usize = 2 << 20;
/// About what an answer takes beside its key and its body.
const HEAD_BYTES: usize = 1024;

/// All that a host's answer depends on.
#[derive(Eq, Hash, PartialEq)]
pub(crate) struct Key(Vec<u8>);

#[derive(Default)]
pub(crate) struct RecentFiles(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    answers: HashMap<Key, Arc<Answer>>,
    bytes: usize,
}

struct Answer {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
}

impl Key {
    /// `None` unless the request is a GET of a whole file of a static site.
    pub fn of(backend: &Backend, request: &Invocation<'_>) -> Option<Self> {
        let asked = &request.head.headers;
        if !backend.is_static
            || request.head.method != Method::GET
            || asked.contains_key(RANGE)
            || asked.contains_key(IF_MATCH)
        {
            return None;
        }
        let target = backend.target();
        let mut key = Vec::with_capacity(256);
        // No part can hold a line end, so two requests have one key only if all their parts agree.
        let mut add = |name: &str, value: &[u8]| {
            for part in [name.as_bytes(), b":", value, b"\n"] {
                key.extend_from_slice(part);
            }
        };
        for part in [&target.namespace, &target.name, &target.revision, request.uri.path()] {
            add("", part.as_bytes());
        }
        for (name, value) in &request.parameters {
            add(name.as_str(), value.as_bytes());
        }
        for name in [ACCEPT_ENCODING, IF_NONE_MATCH] {
            for value in asked.get_all(&name) {
                add(name.as_str(), value.as_bytes());
            }
        }
        Some(Self(key))
    }
}

impl RecentFiles {
    pub fn get(&self, key: &Key) -> Option<Response<Body>> {
        let answer = self.0.lock().answers.get(key)?.clone();
        let mut response = Response::new(Body::Whole(answer.body.clone()));
        *response.status_mut() = answer.status;
        *response.headers_mut() = answer.headers.clone();
        Some(response)
    }

    /// Passes a host's answer on, and keeps it if it is a small file or a 304, and there is room.
    pub async fn keep(&self, key: Key, response: Response<Body>) -> Result<Response<Body>, Error> {
        let is_file = matches!(response.status(), StatusCode::OK | StatusCode::NOT_MODIFIED);
        // A single-page app's fallback depends on further headers.
        let fits_key = response.headers().get_all(VARY).iter().all(|value| value == "Accept-Encoding");
        let length = response.body().size_hint().exact().unwrap_or(u64::MAX);
        if !is_file || !fits_key || length > MAX_FILE_BYTES as u64 {
            return Ok(response);
        }
        let size = HEAD_BYTES + key.0.len() + length as usize;
        if self.0.lock().bytes + size > MAX_BYTES {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let body = body.collect().await.map_err(|error| Error::InstanceEnded(error.to_string()))?.to_bytes();
        // What was read shares its connection's whole buffer, so it is copied.
        let copy = |value: &HeaderValue| HeaderValue::from_bytes(value.as_bytes()).expect("it was a value");
        let headers = head.headers.iter().map(|(name, value)| (name.clone(), copy(value))).collect();
        let answer = Answer { status: head.status, headers, body: Bytes::copy_from_slice(&body) };
        let mut kept = self.0.lock();
        if kept.bytes + size <= MAX_BYTES && kept.answers.insert(key, Arc::new(answer)).is_none() {
            kept.bytes += size;
        }
        Ok(Response::from_parts(head, Body::Whole(body)))
    }

    /// Forgets all. The router calls this each second.
    pub fn clear(&self) {
        *self.0.lock() = Kept::default();
    }
}

#[cfg(test)]
mod tests {
    use http::Request;
    use serde_json::{from_value, json};

    use super::*;
    use crate::abandoned::Running;
    use crate::leases::Leases;

    fn key(spec: serde_json::Value, request: http::request::Builder) -> Option<Vec<u8>> {
        let function = json!({"metadata": {"name": "f", "namespace": "shop"}, "spec": spec});
        let release: meitner_crds::Release =
            from_value(json!({"metadata": {"name": "shop-1", "namespace": "shop"}, "spec": {}})).unwrap();
        let release =
            meitner_catalog::LoadedRelease::new(release, from_value(json!({"functions": [function]})).unwrap());
        let catalog = meitner_catalog::Catalog::of_releases(vec![Arc::new(release)], Vec::new());
        let backend = Backend::new(catalog.all_functions().next().unwrap(), &Leases::new(1));
        let (head, ()) = request.body(()).unwrap().into_parts();
        let invocation = Invocation {
            head: &head,
            id: &HeaderValue::from_static("id"),
            uri: head.uri.clone(),
            parameters: Vec::new(),
            upgrade: None,
            client_delay: None,
            running: &Running::default(),
            slot_wait: &Mutex::default(),
            job_timeout: None,
        };
        Key::of(&backend, &invocation).map(|key| key.0)
    }

    #[test]
    fn requests_share_a_key_only_if_a_host_would_answer_them_alike() {
        let of_site = |request| key(json!({"static": {}}), request);
        let plain = of_site(Request::get("/a")).unwrap();
        assert_eq!(of_site(Request::get("/a?v=2").header("cookie", "c")).unwrap(), plain);
        for other in [
            of_site(Request::get("/b")),
            of_site(Request::get("/a").header(ACCEPT_ENCODING, "gzip")),
            of_site(Request::get("/a").header(IF_NONE_MATCH, "*")),
            key(json!({"static": {}, "package": {"functionName": "other"}}), Request::get("/a")),
        ] {
            assert_ne!(other.unwrap(), plain);
        }
        assert_eq!(of_site(Request::head("/a")), None);
        assert_eq!(of_site(Request::get("/a").header(RANGE, "bytes=0-1")), None);
        assert_eq!(key(json!({}), Request::get("/a")), None);
    }

    async fn is_kept(files: &RecentFiles, name: u8, head: http::response::Builder, length: usize) -> bool {
        let passed = files.keep(Key(vec![name]), head.body(Body::whole(vec![name; length])).unwrap()).await.unwrap();
        assert_eq!(passed.body().copy().unwrap(), vec![name; length]);
        let kept = files.get(&Key(vec![name]));
        kept.is_some_and(|kept| kept.headers() == passed.headers() && kept.body().copy() == passed.body().copy())
    }

    #[tokio::test]
    async fn only_small_files_are_kept_and_only_while_there_is_room() {
        let files = RecentFiles::default();
        assert!(is_kept(&files, 0, Response::builder().header(VARY, "Accept-Encoding"), 10).await);
        assert!(!is_kept(&files, 1, Response::builder().header(VARY, "Accept, Sec-Fetch-Dest"), 10).await);
        assert!(!is_kept(&files, 2, Response::builder().status(503), 10).await);
        assert!(!is_kept(&files, 3, Response::builder(), MAX_FILE_BYTES + 1).await);
        for name in 4..50 {
            assert_eq!(is_kept(&files, name, Response::builder(), MAX_FILE_BYTES).await, name < 35, "{name}");
        }
        files.clear();
        assert!(files.get(&Key(vec![0])).is_none());
    }
}
