//! The cookie that keeps a browser on its side of a rollout.
//!
//! Several Repositories can share a host, so its value has a token for each of their rollouts, with dots between them.

use std::sync::Arc;

use http::header::{CACHE_CONTROL, COOKIE, EXPIRES, SET_COOKIE};
use http::{HeaderMap, HeaderValue};
use meitner_wire::rollout::COOKIE as NAME;

use super::{Placement, Rollout, Side};
use crate::headers;

/// It lasts a week, as a step may wait for a person.
const ATTRIBUTES: &str = "Path=/; Max-Age=604800; HttpOnly; SameSite=Lax";
/// The headers by which an answer speaks to a CDN alone.
const CDN_HEADERS: [&str; 2] = ["cdn-cache-control", "surrogate-control"];

/// The value of a request's cookie.
pub(crate) fn value(request: &HeaderMap) -> Option<&str> {
    let mut pairs = request.get_all(COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    let value = pairs.find_map(|pair| pair.trim_ascii().strip_prefix(NAME.as_bytes())?.strip_prefix(b"="))?;
    str::from_utf8(value).ok()
}

pub(super) fn tokens(value: &str) -> impl Iterator<Item = &str> {
    value.split('.')
}

/// Gives a browser the token of its side, unless it has that. `all` are the rollouts whose tokens it may keep.
///
/// An answer that a shared cache is meant to keep gets no cookie, which the cache could give to everyone. Any other is
/// marked as private.
pub(crate) fn set(placement: &Placement, all: &[Arc<Rollout>], request: &HeaderMap, answer: &mut HeaderMap) {
    let Some(own) = &placement.rollout.tokens else { return };
    let token = match placement.side {
        Side::Old => &own.old.current,
        Side::New => &own.new.current,
    };
    let held = value(request).unwrap_or_default();
    if tokens(held).any(|held| held == token) {
        return;
    }
    match audience(answer) {
        Audience::Everyone => return,
        Audience::Unstated => _ = answer.append(CACHE_CONTROL, HeaderValue::from_static("private")),
        Audience::OneClient => {}
    }
    let mut cookie = format!("{NAME}={token}");
    for other in all.iter().filter(|other| other.terms.id != placement.rollout.terms.id) {
        if let Some(kept) = tokens(held).find(|token| other.side_for(token).is_some()) {
            cookie = format!("{cookie}.{kept}");
        }
    }
    answer.append(SET_COOKIE, headers::text(&format!("{cookie}; {ATTRIBUTES}")));
}

/// Whom an answer's headers let a cache give it to, with no further request.
#[derive(Debug, PartialEq)]
enum Audience {
    OneClient,
    Everyone,
    Unstated,
}

fn audience(answer: &HeaderMap) -> Audience {
    if CDN_HEADERS.into_iter().any(|name| answer.contains_key(name)) {
        return Audience::Everyone;
    }
    let mut audience = if answer.contains_key(EXPIRES) { Audience::Everyone } else { Audience::Unstated };
    let lines = answer.get_all(CACHE_CONTROL).iter().filter_map(|line| line.to_str().ok());
    let mut is_always_revalidated = false;
    let mut is_for_shared_caches = false;
    for directive in lines.flat_map(|line| line.split(',')).map(|directive| directive.trim().to_ascii_lowercase()) {
        match directive.split_once('=').unwrap_or((&directive, "")) {
            ("private" | "no-store", "") => return Audience::OneClient,
            ("s-maxage", _) => is_for_shared_caches = true,
            ("no-cache", "") | ("max-age", "0") => is_always_revalidated = true,
            ("public" | "max-age", _) => audience = Audience::Everyone,
            _ => {}
        }
    }
    if is_for_shared_caches {
        Audience::Everyone
    } else if is_always_revalidated {
        Audience::Unstated
    } else {
        audience
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_everyones_if_a_shared_cache_may_use_it_without_asking() {
        for (name, value, expected) in [
            ("etag", "1", Audience::Unstated),
            ("cache-control", "no-cache", Audience::Unstated),
            ("cache-control", "public, max-age=0, must-revalidate", Audience::Unstated),
            ("cache-control", "max-age=60, Private", Audience::OneClient),
            ("cache-control", "no-store", Audience::OneClient),
            ("cache-control", "public, max-age=31536000, immutable", Audience::Everyone),
            ("cache-control", "max-age=0, s-maxage=60", Audience::Everyone),
            ("expires", "Fri, 01 Jan 2100 00:00:00 GMT", Audience::Everyone),
            ("cdn-cache-control", "max-age=60", Audience::Everyone),
        ] {
            let answer = HeaderMap::from_iter([(name.parse().unwrap(), HeaderValue::from_static(value))]);
            assert_eq!(audience(&answer), expected, "{name}: {value}");
        }
    }
}
