//! The line that the kept logs get for each request that has reached a route or a function, and for each try of a job.

use std::borrow::Cow;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderValue, StatusCode};
use meitner_catalog::LoadedRelease;
use meitner_logs::Line;
use meitner_store_protocol::jobs::Origin;
use meitner_store_protocol::workers::LeasedJob;

use crate::backend::Backend;
use crate::context::RequestContext;
use crate::error::Error;
use crate::router::Router;
use crate::tasks::RouteWork;

const MAX_PATH_BYTES: usize = 256;
const MAX_METHOD_BYTES: usize = 16;
/// A segment of a path that is this long, and is not just words, may be a token.
const TOKEN_BYTES: usize = 16;

/// How a request or a try has ended.
pub(crate) struct Ending<'a> {
    pub status: StatusCode,
    pub elapsed: Duration,
    /// Set if the answer is the router's own.
    pub error: Option<&'a Error>,
}

impl Router {
    pub(crate) fn log_request(&self, request: &RequestContext<'_>, ending: &Ending<'_>) {
        if self.settings.logs.is_none() {
            return;
        }
        let route = request.route.as_deref();
        let line = match (&request.destination, route.and_then(|route| route.work.as_ref())) {
            (Some(destination), _) => line_of_function(&destination.backend),
            (None, Some(RouteWork::Run(served))) => line_of_release(
                served.workflow.metadata.namespace.as_deref().unwrap_or_default(),
                served.release.as_deref(),
            ),
            (None, _) => return,
        };
        // A variable's value is the caller's own data, and may be a short secret.
        let path = match route {
            Some(route) if route.has_variables() => Cow::Borrowed(route.pattern.as_str()),
            _ => masked(request.head.uri.path()),
        };
        let route = route.map_or("", |route| route.name.as_str());
        self.log(Line { route, path: &path, ..line }, &request.head, &request.id, ending);
    }

    pub(crate) fn log_try(
        &self,
        job: &LeasedJob,
        backend: &Backend,
        head: &Parts,
        id: &HeaderValue,
        ending: &Ending<'_>,
    ) {
        let work: &str = match &job.origin {
            Origin::Step { run, .. } => run,
            _ => &job.lease.job,
        };
        // Its route is not known any more, so nothing says which parts of its path are variables.
        self.log(Line { job: work, path: "(job)", ..line_of_function(backend) }, head, id, ending);
    }

    fn log(&self, line: Line<'_>, head: &Parts, id: &HeaderValue, ending: &Ending<'_>) {
        let Some(logs) = &self.settings.logs else { return };
        let cause = ending.error.map(|error| error.message(false)).unwrap_or_default();
        let method = head.method.as_str();
        logs.append(&Line {
            at: meitner_logs::now(),
            request: id.to_str().unwrap_or_default(),
            method: &method[..method.len().min(MAX_METHOD_BYTES)],
            status: ending.status.as_u16(),
            micros: ending.elapsed.as_micros() as u64,
            text: &cause,
            ..line
        });
    }
}

fn line_of_function(backend: &Backend) -> Line<'_> {
    let target = backend.target();
    Line { function: &target.name, ..line_of_release(&target.namespace, backend.release.as_deref()) }
}

/// `namespace` is where a plain object is.
fn line_of_release<'a>(namespace: &'a str, release: Option<&'a LoadedRelease>) -> Line<'a> {
    match release {
        Some(loaded) => Line {
            namespace: loaded.run_namespace(),
            track: &loaded.release.spec.repository,
            release: &loaded.id.name,
            ..Line::default()
        },
        None => Line { namespace, ..Line::default() },
    }
}

/// A path with `*` for each segment that may hold a token, an address or a parameter.
fn masked(path: &str) -> Cow<'_, str> {
    let shown = if path.split('/').any(may_be_secret) {
        let segments = path.split('/').map(|segment| if may_be_secret(segment) { "*" } else { segment });
        Cow::Owned(Vec::from_iter(segments).join("/"))
    } else {
        Cow::Borrowed(path)
    };
    if shown.len() <= MAX_PATH_BYTES {
        return shown;
    }
    Cow::Owned(format!("{}...", &shown[..shown.floor_char_boundary(MAX_PATH_BYTES)]))
}

fn may_be_secret(segment: &str) -> bool {
    let is_long = segment.len() >= TOKEN_BYTES;
    segment.bytes().any(|byte| match byte {
        b'@' | b'%' | b';' | b'=' | b':' => true,
        b'0'..=b'9' | b'A'..=b'Z' => is_long,
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_words_and_loses_what_may_be_secret() {
        for kept in ["/", "/api/v2/orders/17", "/docs/how-to-deploy-a-preview/"] {
            assert_eq!(masked(kept), kept);
        }
        assert_eq!(masked("/reset/4bf92f3577b34da6a3ce/ada%40example.test/a;jsessionid=1/ok"), "/reset/*/*/*/ok");
        assert_eq!(masked(&"/a".repeat(1000)).len(), MAX_PATH_BYTES + 3);
    }
}
