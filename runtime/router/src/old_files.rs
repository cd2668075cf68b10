//! Serves a file that a static site lacks from another Release of it.
//!
//! A page that was opened before a deploy still asks for its scripts. During a rollout, so does one that came from the
//! other side, through a cache or to a client with no cookies.

use std::sync::Arc;

use http::header::ACCEPT;
use http::request::Parts;
use http::{Method, StatusCode};
use meitner_catalog::LoadedRelease;

use crate::backend::Destination;
use crate::body::Body;
use crate::context::RequestContext;
use crate::handler::Answer;
use crate::router::Router;

/// Whether a static site has answered that it lacks a file.
pub(crate) fn is_missing(request: &RequestContext<'_>, answer: &Answer) -> bool {
    answer.as_ref().is_ok_and(|response| response.status() == StatusCode::NOT_FOUND)
        && request.destination.as_ref().is_some_and(|destination| destination.backend.is_static)
        && request.route.is_some()
        && is_for_part_of_a_page(&request.head)
}

/// A page that a commit has removed is gone at once, and so is a file that a person opens by its address.
fn is_for_part_of_a_page(head: &Parts) -> bool {
    let extension = head.uri.path().rsplit('/').next().and_then(|name| name.rsplit_once('.'));
    let is_page = extension.is_none_or(|(_, it)| it.eq_ignore_ascii_case("html") || it.eq_ignore_ascii_case("htm"));
    let asks_for_html =
        head.headers.get(ACCEPT).and_then(|it| it.to_str().ok()).is_some_and(|it| it.contains("text/html"));
    matches!(head.method, Method::GET | Method::HEAD) && !is_page && !asks_for_html
}

/// Whether `new` has each route with `auth` as `old` had it. If not, a file that was behind one could be laid open.
fn keeps_guards(new: &LoadedRelease, old: &Arc<LoadedRelease>) -> bool {
    old.http_triggers().map(|served| served.trigger).filter(|trigger| trigger.is_restricted()).all(|guard| {
        let name = guard.metadata.name.as_deref().unwrap_or_default();
        new.http_trigger(name).is_some_and(|kept| kept.spec == guard.spec)
    })
}

impl Router {
    /// The answer of the newest other Release of the request's site that has the file, or else `missing`.
    pub(crate) async fn find_old_file(&self, request: &mut RequestContext<'_>, missing: Answer) -> Answer {
        let Some(asked) = request.destination.clone() else { return missing };
        let (Some(release), target) = (&asked.backend.release, asked.backend.target()) else { return missing };
        let snapshot = self.snapshot.load_full();
        let mut tried = vec![target.clone()];
        for other in snapshot.with_files.iter().filter(|other| other.is_on_track_of(release)) {
            let Some(site) = other.function(&target.name) else { continue };
            if !site.function.spec.is_static() || tried.contains(&site.target) || !keeps_guards(release, other) {
                continue;
            }
            tried.push(site.target);
            let Some(Destination { backend, .. }) = self.function_in(&snapshot, other, &target.name) else { continue };
            request.destination = Some(Destination { backend, calls: asked.calls.clone() });
            if let Ok(response) = self.call_function(request, Body::empty()).await
                && (response.status().is_success() || response.status() == StatusCode::NOT_MODIFIED)
            {
                return Ok(response);
            }
        }
        request.destination = Some(asked);
        missing
    }
}
