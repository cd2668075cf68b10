//! What the router adds to requests and answers, and what it keeps from passing.

use std::time::Duration;

use http::header::{
    CONNECTION, CONTENT_LENGTH, COOKIE, FORWARDED, HOST, TE, TRANSFER_ENCODING, UPGRADE, VARY, X_CONTENT_TYPE_OPTIONS,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Version};
use meitner_catalog::{LoadedRelease, ServedFunction};
use meitner_wire::wasm;
use percent_encoding::{CONTROLS, utf8_percent_encode};
use uuid::Uuid;

use crate::peer::Caller;

/// Marks an answer as the router's own, and names the component at fault.
pub(crate) const COMPONENT: HeaderName = HeaderName::from_static(meitner_wire::COMPONENT_HEADER);
pub(crate) const REQUEST_ID: HeaderName = HeaderName::from_static("x-fission-request-id");
/// All of a route's variables, as a query string. A header's own name loses capitals, and servers garble raw UTF-8.
pub(crate) const PARAMS: HeaderName = HeaderName::from_static("x-meitner-params");
pub(crate) const FULL_URL: HeaderName = HeaderName::from_static("x-fission-full-url");
pub(crate) const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const TIMEOUT: HeaderName = HeaderName::from_static("x-meitner-timeout");
const RELEASE: HeaderName = HeaderName::from_static("x-meitner-release");
const COMMIT: HeaderName = HeaderName::from_static("x-meitner-commit");

/// The most header lines in a request or an answer.
pub(crate) const MAX_COUNT: usize = 1000;
const MAX_ID_BYTES: usize = 128;
/// The timeout of a request that has no `X-Meitner-Timeout`.
const USUAL_TIMEOUT: Duration = Duration::from_secs(60);
/// Room for those that are added, so that the map is allocated once.
const ADDED: usize = 13;

/// Any text as a value. Control characters are percent-encoded, so that none can end the line.
pub(crate) fn text(text: &str) -> HeaderValue {
    HeaderValue::from_bytes(text.as_bytes()).unwrap_or_else(|_| {
        HeaderValue::try_from(utf8_percent_encode(text, CONTROLS).to_string()).expect("only printable ASCII is left")
    })
}

pub(crate) fn list<'a>(items: impl IntoIterator<Item = &'a str>) -> HeaderValue {
    text(&Vec::from_iter(items).join(", "))
}

/// The request's id: the client's own, or a new UUID.
pub(crate) fn request_id(headers: &HeaderMap) -> HeaderValue {
    if let Some(id) = headers.get(REQUEST_ID)
        && (1..=MAX_ID_BYTES).contains(&id.len())
        && id.to_str().is_ok()
    {
        return id.clone();
    }
    // `Uuid::new_v4` would make a system call for each request.
    let id = uuid::Builder::from_random_bytes(rand::random()).into_uuid();
    text(id.hyphenated().encode_lower(&mut Uuid::encode_buffer()))
}

/// The headers that tell a function who it is.
pub(crate) fn of_function(served: &ServedFunction) -> Vec<(HeaderName, HeaderValue)> {
    let target = &served.target;
    let metadata = &served.function.metadata;
    // A function in a Release has neither a UID nor a version of its own.
    let fields = [
        ("x-fission-function-name", &target.name),
        ("x-fission-function-namespace", &target.namespace),
        ("x-fission-function-uid", metadata.uid.as_ref().unwrap_or(&target.revision)),
        ("x-fission-function-resourceversion", metadata.resource_version.as_ref().unwrap_or(&target.revision)),
    ];
    let mut headers = Vec::from(fields.map(|(name, value)| (HeaderName::from_static(name), text(value))));
    if served.function.spec.is_hosted() {
        headers.push((HeaderName::from_static(wasm::FUNCTION_HEADER), text(&wasm::key(target))));
    }
    headers
}

/// Tells a function how many milliseconds it has to answer. Most have the usual time, and are spared the header.
pub(crate) fn add_timeout(headers: &mut HeaderMap, timeout: Duration) {
    if timeout != USUAL_TIMEOUT {
        headers.insert(TIMEOUT, text(&timeout.as_millis().to_string()));
    }
}

/// The headers that tell a client which Release answered.
pub(crate) fn of_release(release: &LoadedRelease) -> Vec<(HeaderName, HeaderValue)> {
    vec![(RELEASE, text(&release.id.name)), (COMMIT, text(release.commit()))]
}

/// The protocol that a client asks to switch to, if a function may be offered it.
///
/// HTTP/2 is never offered: inside such a tunnel a client could ask for any path, those that load code included.
pub(crate) fn upgrade(headers: &HeaderMap) -> Option<HeaderValue> {
    let protocol = headers.get(UPGRADE)?;
    let name = protocol.to_str().ok()?.to_ascii_lowercase();
    let is_asked = name == "websocket" || lists(headers, CONNECTION, "upgrade");
    if is_asked && !name.contains("h2") && !name.contains("http/") { Some(protocol.clone()) } else { None }
}

/// The caller's headers as a function gets them.
pub(crate) fn for_function(
    head: &Parts,
    caller: Caller<'_>,
    id: &HeaderValue,
    upgrade: Option<&HeaderValue>,
) -> HeaderMap {
    let given = &head.headers;
    let mut headers = HeaderMap::with_capacity(given.len() + ADDED);
    for (name, value) in given {
        if !is_hop_by_hop(name, given) && !is_ours(name.as_str(), caller) {
            headers.append(name, value.clone());
        }
    }
    if given.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    if lists(given, TE, "trailers") {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if let Some(protocol) = upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, protocol.clone());
    }
    if head.version == Version::HTTP_2 && given.contains_key(COOKIE) {
        headers.insert(COOKIE, joined(given.get_all(COOKIE), b"; "));
    }
    // A proxy in front of the router knows better which host the client asked for.
    if !given.contains_key(FORWARDED)
        && !given.contains_key(FORWARDED_HOST)
        && let Some(host) = head.uri.authority().map(|host| text(host.as_str())).or_else(|| given.get(HOST).cloned())
    {
        headers.insert(FORWARDED, value([b"host=", host.as_bytes(), b";"].concat()));
        headers.insert(FORWARDED_HOST, host);
    }
    let chain = if given.contains_key(FORWARDED_FOR) {
        joined(given.get_all(FORWARDED_FOR).iter().chain([caller.address]), b", ")
    } else {
        caller.address.clone()
    };
    headers.insert(FORWARDED_FOR, chain);
    headers.insert(FULL_URL, text(head.uri.path_and_query().map_or("/", |target| target.as_str())));
    headers.insert(REQUEST_ID, id.clone());
    headers
}

/// Adds what every answer has. Only the router may say which Release it is from.
pub(crate) fn finish_response(headers: &mut HeaderMap, id: HeaderValue, release: &[(HeaderName, HeaderValue)]) {
    headers.remove(RELEASE);
    headers.remove(COMMIT);
    for (name, value) in release {
        headers.insert(name, value.clone());
    }
    headers.insert(REQUEST_ID, id);
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.append(VARY, HeaderValue::from_static("Origin"));
}

/// Removes the headers that describe one connection, and must not pass to the next.
pub(crate) fn remove_hop_by_hop(headers: &mut HeaderMap) {
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    for name in headers.keys().filter(|name| is_hop_by_hop(name, headers)).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

fn is_hop_by_hop(name: &HeaderName, all: &HeaderMap) -> bool {
    let name = name.as_str();
    matches!(
        name,
        "connection"
            | "keep-alive"
            | "proxy-connection"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "te"
            | "transfer-encoding"
            | "upgrade"
            | "expect"
    ) || lists(all, CONNECTION, name)
}

/// Whether a header that holds a list has this word in it.
fn lists(headers: &HeaderMap, name: HeaderName, word: &str) -> bool {
    let mut items = headers.get_all(name).iter().flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
    items.any(|item| item.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
}

/// Whether a header is the platform's to set, and so is not taken from this caller.
///
/// CGI and WSGI servers read any punctuation in a name as a dash. Signed callers may say which trigger they are.
fn is_ours(name: &str, caller: Caller<'_>) -> bool {
    let mut words = name.split(|character: char| !character.is_ascii_alphanumeric());
    match (words.next(), words.next()) {
        (Some("x"), Some("meitner")) => true,
        (Some("x"), Some("fission")) => !caller.is_platform || matches!(words.next(), Some("auth" | "function")),
        _ => false,
    }
}

fn joined<'a>(values: impl IntoIterator<Item = &'a HeaderValue>, separator: &[u8]) -> HeaderValue {
    value(values.into_iter().map(HeaderValue::as_bytes).collect::<Vec<_>>().join(separator))
}

fn value(made_of_values: Vec<u8>) -> HeaderValue {
    HeaderValue::try_from(made_of_values).expect("the parts were valid")
}

#[cfg(test)]
mod tests;
