//! Reads what a request for background work says in its head.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderName, Method};
use meitner_store_protocol::limits::{MAX_KEY_BYTES, MAX_TRACE_BYTES};
use meitner_store_protocol::{Blob, Payload, new_id};
use meitner_wire::digest::sha256_of_json;
use percent_encoding::percent_decode_str;

use super::Tasks;
use crate::context::RequestContext;
use crate::error::Error;

pub(super) const INVOKE_MODE: HeaderName = HeaderName::from_static(meitner_wire::INVOKE_MODE_HEADER);
pub(super) const DEDUP_KEY: HeaderName = HeaderName::from_static("x-fission-dedup-key");
pub(super) const DELAY: HeaderName = HeaderName::from_static("x-meitner-delay");
pub(super) const INVOCATION_ID: HeaderName = HeaderName::from_static("x-fission-invocation-id");
pub(super) const TRACE_PARENT: HeaderName = HeaderName::from_static("traceparent");
const WORK_ID: HeaderName = HeaderName::from_static(meitner_wire::WORK_ID_HEADER);

/// Whether a text has the form of the ids that the router gives out.
pub(super) fn is_id(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// A header's value, unless it is absent or empty. Bytes that are not UTF-8 become replacement characters.
pub(super) fn header(head: &Parts, name: HeaderName) -> Option<String> {
    let value = head.headers.get(name).filter(|value| !value.is_empty())?;
    Some(String::from_utf8_lossy(value.as_bytes()).into_owned())
}

/// A parameter of the query, unless it is absent or empty.
pub(super) fn parameter(head: &Parts, name: &str) -> Option<String> {
    let (_, value) = form_urlencoded::parse(head.uri.query()?.as_bytes()).find(|(given, _)| given == name)?;
    if value.is_empty() { None } else { Some(value.into_owned()) }
}

/// The `limit` of a listing in Fission's admin API, where one that makes no sense counts as absent.
pub(super) fn limit(head: &Parts, default: u32, most: u32) -> u32 {
    let given = parameter(head, "limit").and_then(|text| text.parse::<u32>().ok());
    given.filter(|limit| *limit > 0).unwrap_or(default).min(most)
}

/// One segment of a path as the text that it stands for.
pub(super) fn decoded(segment: &str) -> Result<String, Error> {
    match percent_decode_str(segment).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => Err(Error::BadRequest("a name in the path is not UTF-8")),
    }
}

pub(super) fn payload(head: &Parts, body: Bytes) -> Payload {
    Payload { content_type: header(head, CONTENT_TYPE).unwrap_or_default(), body: Blob(body) }
}

/// The trace that what follows from a request is part of.
pub(super) fn trace(head: &Parts) -> Option<String> {
    header(head, TRACE_PARENT).filter(|trace| trace.len() <= MAX_TRACE_BYTES)
}

pub(super) fn require_method(head: &Parts, method: Method) -> Result<(), Error> {
    if head.method == method { Ok(()) } else { Err(Error::Method(vec![method])) }
}

/// The dedup key as the store gets it.
///
/// A repeat is answered with the first call's id, which shows its result. So keys are kept apart by who sent them: each
/// caller of a route with `auth`, the clients of open routes, and the functions and components inside.
pub(super) fn dedup_key(request: &RequestContext<'_>) -> Result<Option<String>, Error> {
    let Some(key) = request.head.headers.get(DEDUP_KEY).filter(|key| !key.is_empty()) else { return Ok(None) };
    if key.len() > MAX_KEY_BYTES {
        return Err(Error::BadRequest("X-Fission-Dedup-Key may have at most 512 bytes"));
    }
    let sender = request.route.as_ref().map(|route| {
        let auth = route.gate.as_ref().and_then(|gate| gate.auth());
        // A token with no subject has only its claims to be known by.
        let caller = request.identity.as_ref().map(|it| (it.kind as u8, it.name.as_ref().or(it.claims.as_ref())));
        (auth, caller)
    });
    Ok(Some(sha256_of_json(&(sender, key.as_bytes()))))
}

impl Tasks {
    /// The id of the job or run that a request starts. It is new, unless a component has made the request repeatable.
    pub(super) fn id_for(&self, request: &RequestContext<'_>) -> Result<String, Error> {
        match header(&request.head, WORK_ID).filter(|_| request.caller().is_platform) {
            None => Ok(new_id()),
            Some(id) if is_id(&id) => Ok(self.id_after(&id)),
            Some(_) => Err(Error::BadRequest("X-Meitner-Work-Id must be 32 hex digits")),
        }
    }
}
