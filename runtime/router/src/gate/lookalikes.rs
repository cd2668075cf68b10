//! Keeps a request from reaching a guarded part of a function through another of its routes.
//!
//! With `auth` on `/admin/*` and none on `/*`, the router gives `/ADMIN/users` to the open route, and Express serves it
//! as `/admin/users`. Servers differ in what they take for the same path, so every likely spelling is refused.

use std::collections::HashMap;
use std::sync::Arc;

use meitner_catalog::{Key, ServedRoute};
use meitner_crds::RouteAuth;
use meitner_crds::route::{Piece, Route as Claim, RoutePath};
use percent_encoding::percent_decode_str;
use regex::{Regex, RegexBuilder};

use super::Gate;
use crate::context::RequestContext;
use crate::error::Error;
use crate::route::Route;

/// The routes with `auth` of one function.
pub(crate) struct Lookalikes(Vec<Guarded>);

struct Guarded {
    claim: Claim,
    auth: RouteAuth,
    exact: Regex,
    in_any_case: Regex,
}

impl Lookalikes {
    /// Those of each function whose routes do not all have the same `auth`.
    pub fn by_function(routes: &[(Option<Gate>, ServedRoute)]) -> HashMap<Key, Arc<Self>> {
        let mut by_function = HashMap::<Key, Vec<_>>::new();
        if routes.iter().any(|(gate, _)| gate.is_some()) {
            for (gate, served) in routes {
                for key in served.function_keys() {
                    by_function.entry(key).or_default().push((&served.route, gate.as_ref().and_then(Gate::auth)));
                }
            }
        }
        by_function.retain(|_, routes| routes.iter().any(|(_, auth)| *auth != routes[0].1));
        let guarded = |routes: Vec<(&Claim, Option<&RouteAuth>)>| {
            routes.into_iter().filter_map(|(claim, auth)| Guarded::new(claim, auth?)).collect()
        };
        by_function.into_iter().map(|(key, routes)| (key, Arc::new(Self(guarded(routes))))).collect()
    }

    /// Refuses a request that went to `chosen` for the path `matched`, and that a server could take for a guarded one.
    pub fn check(&self, chosen: &Route, request: &RequestContext<'_>, matched: &str) -> Result<(), Error> {
        let checked_auth = chosen.gate.as_ref().and_then(Gate::auth);
        let sent = request.head.uri.path();
        let (host, method) = (request.host(), request.head.method.as_str());
        let mut spellings = None;
        for guarded in self.0.iter().filter(|it| Some(&it.auth) != checked_auth && it.resembles(host, method)) {
            let spellings = match &spellings {
                Some(spellings) => spellings,
                None => &*spellings.insert(spellings_of(sent).ok_or(Error::Lookalike)?),
            };
            // As an open `/api/health` is for a guarded `/api/*`.
            let is_exception = guarded.takes(host, method, matched)
                && literal_bytes(&chosen.path) >= literal_bytes(&guarded.claim.path);
            if !is_exception && spellings.iter().any(|path| guarded.in_any_case.is_match(path)) {
                return Err(Error::Lookalike);
            }
        }
        Ok(())
    }
}

impl Guarded {
    /// `None` for a pattern that does not compile, which has no route either.
    fn new(claim: &Claim, auth: &RouteAuth) -> Option<Self> {
        let pattern = claim.path.pattern();
        let in_any_case = RegexBuilder::new(&pattern).case_insensitive(true).build().ok()?;
        Some(Self { claim: claim.clone(), auth: auth.clone(), exact: Regex::new(&pattern).ok()?, in_any_case })
    }

    /// Whether the router itself counts the request as one for this route. `HEAD` goes where `GET` does.
    fn takes(&self, host: &str, method: &str, path: &str) -> bool {
        (self.claim.host.is_empty() || self.claim.host.eq_ignore_ascii_case(host))
            && self.has_method(method)
            && self.exact.is_match(path)
    }

    /// Whether a server could take the host and the method for this route's.
    fn resembles(&self, host: &str, method: &str) -> bool {
        let is_same_host = bare_host(&self.claim.host).eq_ignore_ascii_case(bare_host(host));
        (self.claim.host.is_empty() || is_same_host) && self.has_method(method)
    }

    fn has_method(&self, method: &str) -> bool {
        self.claim.methods.contains(method) || (method == "HEAD" && self.claim.methods.contains("GET"))
    }
}

fn bare_host(host: &str) -> &str {
    host.split(':').next().unwrap_or_default().trim_end_matches('.')
}

/// The paths that servers could make of one that was sent, but for case. `None` if it has a `.` or a `..`.
fn spellings_of(sent: &str) -> Option<Vec<String>> {
    let mut spellings = Vec::new();
    for path in [sent, &percent_decode_str(sent).decode_utf8_lossy()] {
        let mut plain = String::new();
        for segment in path.split(['/', '\\']) {
            match segment.split(';').next().unwrap_or_default() {
                "" => {}
                "." | ".." => return None,
                name => plain.extend(["/", name]),
            }
        }
        spellings.extend([path.to_owned(), format!("{plain}/"), plain]);
    }
    // To a URL parser, what follows two slashes is a host.
    if let Some(rest) = sent.strip_prefix('/').and_then(|rest| rest.strip_prefix(['/', '\\'])) {
        let past_host = rest.trim_start_matches(['/', '\\']).trim_start_matches(|it| it != '/' && it != '\\');
        spellings.extend(spellings_of(&format!("/{}", past_host.trim_start_matches(['/', '\\'])))?);
    }
    Some(spellings)
}

/// How much of a path is spelled out, which stands for how narrow it is.
fn literal_bytes(path: &RoutePath) -> usize {
    match path {
        RoutePath::Prefix(prefix) => prefix.trim_end_matches('/').len(),
        RoutePath::Exact(pieces) => {
            let bytes = pieces.iter().map(|piece| match piece {
                Piece::Literal(text) => text.len(),
                Piece::Variable { .. } => 0,
            });
            bytes.sum()
        }
    }
}
