//! The member of the W3C header `baggage` that names a request's Release.
//!
//! Tracing libraries pass that header on by themselves, so a chain of calls keeps it. It needs no signature: the router
//! replaces what a client sent, and reads it only from a function, within that function's own track.

use http::header::Entry;
use http::{HeaderMap, HeaderName, HeaderValue};
use meitner_wire::rollout::BAGGAGE_KEY;

use crate::headers;

const BAGGAGE: HeaderName = HeaderName::from_static("baggage");

/// The member that names a Release.
pub(crate) fn member(release: &str) -> HeaderValue {
    headers::text(&format!("{BAGGAGE_KEY}={release}"))
}

/// The Release that a request names.
pub(crate) fn release(headers: &HeaderMap) -> Option<&str> {
    let name = headers.get_all(BAGGAGE).iter().flat_map(members).find_map(release_in)?;
    str::from_utf8(name).ok()
}

/// Adds a [`member`] to a request's baggage, in place of any that it has. It goes first, as libraries cut a long list.
pub(crate) fn set(headers: &mut HeaderMap, member: &HeaderValue) {
    match headers.entry(BAGGAGE) {
        Entry::Vacant(entry) => _ = entry.insert(member.clone()),
        Entry::Occupied(mut entry) => {
            let others = entry.iter().flat_map(members).filter(|it| !it.is_empty() && release_in(it).is_none());
            let all = Vec::from_iter([member.as_bytes()].into_iter().chain(others)).join(&b',');
            entry.insert(HeaderValue::try_from(all).expect("the parts were valid"));
        }
    }
}

fn members(line: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    line.as_bytes().split(|byte| *byte == b',').map(<[u8]>::trim_ascii)
}

/// The value of a member, less its properties, if it is ours.
fn release_in(member: &[u8]) -> Option<&[u8]> {
    let value = member.strip_prefix(BAGGAGE_KEY.as_bytes())?.trim_ascii_start().strip_prefix(b"=")?;
    value.split(|byte| *byte == b';').next().map(<[u8]>::trim_ascii)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ours_replaces_a_clients_and_the_rest_stays() {
        let lines = ["user=a%20b;p, meitner-release = shop-9;p", "meitner-releases=1,,meitner-release=shop-8"];
        let mut headers = HeaderMap::from_iter(lines.map(|line| (BAGGAGE, HeaderValue::from_static(line))));
        assert_eq!(release(&headers), Some("shop-9"));
        set(&mut headers, &member("shop-1"));
        let sent = Vec::from_iter(headers.get_all(BAGGAGE));
        assert_eq!(sent, ["meitner-release=shop-1,user=a%20b;p,meitner-releases=1"]);
    }
}
