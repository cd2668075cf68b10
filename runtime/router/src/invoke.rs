//! Invokes a function: takes a slot on one of its instances, sends it a request, and says whether it ran.
//!
//! Nothing here knows of a client's socket or of routes, so anything that has a request can be a caller.

use std::time::Duration;

use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tracing::{Instrument, Span, debug, info_span};

use crate::abandoned::Running;
use crate::backend::Backend;
use crate::body::Body;
use crate::error::Error;
use crate::outcome::Outcome;
use crate::peer::Caller;
use crate::proxy::{self, Deadline};
use crate::slots::Slot;
use crate::upload::ClientDelay;
use crate::{baggage, headers, original, reserved};

/// How many instances may refuse a connection before the request fails.
const MAX_UNREACHABLE: u32 = 10;

/// A request for a function, less its body.
pub(crate) struct Invocation<'a> {
    /// The head as the caller sent it.
    pub head: &'a Parts,
    pub id: &'a HeaderValue,
    /// The path and query that the function gets.
    pub uri: Uri,
    /// The headers that carry the route's variables, and say who calls.
    pub parameters: Vec<(HeaderName, HeaderValue)>,
    /// The protocol that the caller can switch to.
    pub upgrade: Option<&'a HeaderValue>,
    /// Set if the body is still on its way from the caller.
    pub client_delay: Option<&'a ClientDelay>,
    /// Kept true while the request is with an instance.
    pub running: &'a Running,
    /// Has each wait for a slot added to it.
    pub slot_wait: &'a Mutex<Duration>,
    /// Set for the try of a job, to the time that it has for the head of its answer.
    ///
    /// A job's headers went through [`headers_from_caller`] when it was accepted, and so are passed on as they are.
    pub job_timeout: Option<Duration>,
}

/// Invokes one target of one Release, which is what a backend is. The function runs at most once, except that
/// an app may get a GET twice.
pub(crate) async fn invoke(backend: &Backend, caller: Caller<'_>, request: &Invocation<'_>, mut body: Body) -> Outcome {
    if backend.is_specialized && reserved::is_reserved(request.uri.path()) {
        return Outcome::NotRun(Error::Reserved, body);
    }
    let deadline = Deadline { limit: answer_timeout(backend, request), client_delay: request.client_delay };
    let mut unreachable = 0;
    loop {
        let free = match backend.sticky.as_ref().and_then(|sticky| sticky.key_of(request.head)) {
            Some(key) => backend.slots.try_take_for(key),
            None => backend.slots.try_take(),
        };
        let slot = match free {
            Some(slot) => slot,
            None => match wait_for_slot(backend, request).await {
                Ok(slot) => slot,
                Err(error) => return Outcome::NotRun(error, body),
            },
        };
        request.running.set(true);
        let outcome =
            proxy::send(slot, || head_for(backend, caller, request), body, deadline, backend.gets_original).await;
        request.running.set(false);
        match outcome {
            Outcome::NotRun(Error::Unreachable(error), unsent) if unreachable < MAX_UNREACHABLE => {
                debug!(function = %backend.target(), %error, "an instance takes no connection; trying another");
                unreachable += 1;
                body = unsent;
            }
            outcome => return outcome,
        }
    }
}

/// Waits in the target's queue. With no instance to wait for, that is a cold start, and has a span.
async fn wait_for_slot(backend: &Backend, request: &Invocation<'_>) -> Result<Slot, Error> {
    let id = request.id;
    let is_cold = backend.slots.is_cold();
    let span = if is_cold {
        info_span!("cold_start", function = %backend.target(), request_id = id.to_str().unwrap_or_default())
    } else {
        Span::none()
    };
    let began = Instant::now();
    let limit = backend.limits.wait;
    let taken =
        timeout(limit, backend.slots.take()).instrument(span.clone()).await.unwrap_or(Err(Error::NoSlot(limit)));
    *request.slot_wait.lock() += began.elapsed();
    if is_cold {
        debug!(parent: &span, waited = ?began.elapsed(), has_slot = taken.is_ok(), "a cold start ended");
    }
    taken
}

/// How long the function has to begin its answer.
fn answer_timeout(backend: &Backend, request: &Invocation<'_>) -> Duration {
    request.job_timeout.unwrap_or(backend.limits.answer)
}

/// The head that the function gets.
fn head_for(backend: &Backend, caller: Caller<'_>, request: &Invocation<'_>) -> Request<()> {
    let mut head = Request::new(());
    *head.method_mut() = request.head.method.clone();
    *head.uri_mut() = request.uri.clone();
    *head.headers_mut() = match request.job_timeout {
        None => headers_from_caller(backend, caller, request),
        Some(_) => request.head.headers.clone(),
    };
    if let Some(member) = &backend.baggage {
        baggage::set(head.headers_mut(), member);
    }
    head.headers_mut().extend(backend.request_headers.iter().cloned());
    headers::add_timeout(head.headers_mut(), answer_timeout(backend, request));
    head
}

/// The headers that a function gets, less those that depend on the Release which serves it.
pub(crate) fn headers_from_caller(backend: &Backend, caller: Caller<'_>, request: &Invocation<'_>) -> HeaderMap {
    let mut passed = headers::for_function(request.head, caller, request.id, request.upgrade);
    if backend.gets_original {
        original::add_host_and_scheme(request.head, &mut passed);
    }
    passed.extend(request.parameters.iter().cloned());
    passed
}
