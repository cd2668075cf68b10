//! What a function with `originalRequest` learns of the address that its client asked for.

use http::header::{FORWARDED, HOST};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::headers;

const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// Sets `Host` and `X-Forwarded-Proto` in the headers that the function gets.
///
/// The host is the one that routes were matched against, and never `X-Forwarded-Host`, which any client can send.
pub(crate) fn add_host_and_scheme(sent: &Parts, passed: &mut HeaderMap) {
    let authority = sent.uri.authority().map(|authority| headers::text(authority.as_str()));
    if let Some(host) = authority.or_else(|| sent.headers.get(HOST).cloned()) {
        passed.insert(HOST, host);
    }
    let is_secure = proxied_scheme(&sent.headers)
        .is_some_and(|scheme| scheme.eq_ignore_ascii_case("https") || scheme.eq_ignore_ascii_case("wss"));
    passed.insert(FORWARDED_PROTO, HeaderValue::from_static(if is_secure { "https" } else { "http" }));
}

/// The scheme by which the client reached the first proxy. The router itself speaks no TLS.
fn proxied_scheme(sent: &HeaderMap) -> Option<&str> {
    let first_of = |name: HeaderName| sent.get(name)?.to_str().ok()?.split(',').next();
    if let Some(scheme) = first_of(FORWARDED_PROTO) {
        return Some(scheme.trim());
    }
    let mut pairs = first_of(FORWARDED)?.split(';').filter_map(|pair| pair.trim().split_once('='));
    pairs.find(|(name, _)| name.eq_ignore_ascii_case("proto")).map(|(_, scheme)| scheme.trim_matches('"'))
}
