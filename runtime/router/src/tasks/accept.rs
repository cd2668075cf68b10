//! Turns a request into a job, or hands it on to start a run. It has passed its route's checks by then.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, LOCATION};
use http::request::Parts;
use http::{HeaderMap, Response, StatusCode};
use hyper::body::Incoming;
use meitner_catalog::{RouteSet, ServedTrigger, ServedWorkflow};
use meitner_crds::{InvocationTarget, duration};
use meitner_store_protocol::jobs::{Call, Destination, Enqueue, Policy, Retry};
use meitner_store_protocol::limits::MAX_BODY_BYTES;
use meitner_store_protocol::{Blob, Code};
use serde_json::json;

use super::INVOCATION_PREFIX;
use super::directory::scope_of;
use super::request::{DEDUP_KEY, DELAY, INVOCATION_ID, INVOKE_MODE, dedup_key, header};
use crate::backend::Backend;
use crate::body::Body;
use crate::context::RequestContext;
use crate::error::{Error, json_response};
use crate::handler::Answer;
use crate::invoke::{Invocation, headers_from_caller};
use crate::router::Router;
use crate::upload::read_whole;
use crate::{cors, headers, reserved};

/// A job that waits keeps its Release, and a part of its namespace's quota.
const MAX_DELAY: Duration = Duration::from_hours(720);

/// What a route's requests become, if they are not answered by a function.
pub(crate) enum RouteWork {
    /// Async calls of its function.
    Job,
    /// Runs of this Workflow.
    Run(Arc<ServedWorkflow>),
}

impl RouteWork {
    /// `set` is what the trigger's table is built from.
    pub fn of(served: &ServedTrigger, set: &RouteSet) -> Option<Self> {
        let spec = &served.trigger.spec;
        if let Some(name) = spec.functionref.workflow() {
            return set.workflows.get(&(served.namespace().to_owned(), name.to_owned())).cloned().map(Self::Run);
        }
        if spec.is_async() { Some(Self::Job) } else { None }
    }
}

impl Router {
    /// Whether a resolved request is to be stored, and not sent to its function now.
    ///
    /// An outside client's header counts only where the function or the installation allows it, or any stranger could
    /// fill the store.
    pub(crate) fn asks_for_work(&self, request: &RequestContext<'_>) -> bool {
        let may_ask = match &request.route {
            Some(route) if route.work.is_some() => return true,
            Some(_) => {
                self.settings.async_invocation
                    || request.destination.as_ref().is_some_and(|destination| destination.backend.has_invocation)
            }
            None => true,
        };
        may_ask
            && request.head.headers.get(INVOKE_MODE).is_some_and(|mode| mode.as_bytes().eq_ignore_ascii_case(b"async"))
    }

    /// Does what [`Self::accept_work`] does, with a body that is still to come.
    pub(crate) async fn accept_upload(&self, request: &mut RequestContext<'_>, body: Incoming) -> Answer {
        request.is_async = true;
        match read_whole(body, MAX_BODY_BYTES, self.settings.client_timeout).await {
            Ok(body) => self.accept_work(request, body).await,
            Err(error) if request.destination.is_some() => Err(as_fission_refuses(error)),
            Err(error) => Err(error),
        }
    }

    /// Stores a request for which [`Self::asks_for_work`] holds, and answers 202.
    pub(crate) async fn accept_work(&self, request: &mut RequestContext<'_>, body: Bytes) -> Answer {
        request.is_async = true;
        // A route's CORS policy would have answered a preflight. It is no work, and no function can answer it here.
        if request.route.is_some() && cors::asked_method(&request.head).is_some() {
            return Err(Error::Origin);
        }
        let route = request.route.clone();
        if let Some(RouteWork::Run(served)) = route.as_ref().and_then(|route| route.work.as_ref()) {
            return self.accept_run(request, served, body).await;
        }
        self.accept_job(request, body).await.map_err(as_fission_refuses)
    }

    async fn accept_job(&self, request: &mut RequestContext<'_>, body: Bytes) -> Answer {
        let store = self.tasks.store()?;
        if body.len() > MAX_BODY_BYTES {
            return Err(Error::TooLarge(MAX_BODY_BYTES));
        }
        self.begin_span(request);
        let backend = &request.destination.as_ref().ok_or(Error::NoRoute)?.backend;
        let call = self.call_of(request, backend, body)?;
        let job = Enqueue {
            delay: delay_of(&request.head)?,
            dedup_key: dedup_key(request)?,
            ..new_job(self.tasks.id_for(request)?, backend, call)
        };
        let id = store.call(job).await.map_err(Error::Store)?;
        let invocation = format!("{INVOCATION_PREFIX}{id}");
        let response = json_response(StatusCode::ACCEPTED, &json!({"invocationId": invocation}));
        Ok(with_location(response, &invocation, &format!("/.meitner/jobs/{id}")))
    }

    /// The request as its function would get it now, less what each try adds.
    fn call_of(&self, request: &RequestContext<'_>, backend: &Backend, body: Bytes) -> Result<Call, Error> {
        let invocation = Invocation {
            head: &request.head,
            id: &request.id,
            uri: self.upstream_uri(request)?,
            parameters: self.parameters(request, backend),
            upgrade: None,
            client_delay: None,
            running: &request.running,
            slot_wait: &request.slot_wait,
            job_timeout: None,
        };
        if backend.is_specialized && reserved::is_reserved(invocation.uri.path()) {
            return Err(Error::Reserved);
        }
        let mut passed = headers_from_caller(backend, request.caller(), &invocation);
        passed.remove(INVOKE_MODE);
        passed.remove(DEDUP_KEY);
        // The answer goes to the store, which keeps no `Content-Encoding`.
        passed.remove(ACCEPT_ENCODING);
        Ok(Call {
            function: backend.target().name.clone(),
            method: request.head.method.to_string(),
            uri: invocation.uri.to_string(),
            headers: as_text(&passed)?,
            body: Blob(body),
        })
    }
}

/// A job that stays on the backend's Release, with the settings that the function has there. It is due at once.
pub(super) fn new_job(id: String, backend: &Backend, call: Call) -> Enqueue {
    let spec = &backend.function.spec;
    let settings = spec.invocation_settings().unwrap_or_default();
    let retry = Retry {
        max_attempts: settings.max_attempts(),
        backoff_base: settings.backoff_base(),
        backoff_cap: settings.backoff_cap(),
        jitter: settings.jitter(),
    };
    let policy = Policy {
        retry,
        max_age: settings.max_age(),
        timeout: settings.timeout(),
        max_running: spec.max_running_jobs(),
        on_success: settings.on_success().map(destination_of),
        on_failure: settings.on_failure().map(destination_of),
    };
    Enqueue {
        id,
        scope: scope_of(&backend.target().namespace, backend.release.as_deref()),
        release: backend.release.as_ref().map(|release| release.id.name.clone()),
        call,
        policy,
        delay: Duration::ZERO,
        dedup_key: None,
        depth: 0,
    }
}

fn destination_of(target: InvocationTarget<'_>) -> Destination {
    match target {
        InvocationTarget::Function(name) => Destination::Function(name.to_owned()),
        InvocationTarget::Workflow(name) => Destination::Workflow(name.to_owned()),
        InvocationTarget::Topic(name) => Destination::Topic(name.to_owned()),
        InvocationTarget::Kafka(name) => Destination::Kafka(name.to_owned()),
    }
}

/// Adds the headers that name the job or the run which a request has started.
pub(super) fn with_location(mut response: Response<Body>, invocation_id: &str, location: &str) -> Response<Body> {
    response.headers_mut().insert(INVOCATION_ID, headers::text(invocation_id));
    response.headers_mut().insert(LOCATION, headers::text(location));
    response
}

fn delay_of(head: &Parts) -> Result<Duration, Error> {
    match header(head, DELAY).map(|text| duration::parse(&text)) {
        None => Ok(Duration::ZERO),
        Some(Ok(delay)) if delay <= MAX_DELAY => Ok(delay),
        Some(_) => Err(Error::BadRequest("X-Meitner-Delay must be a duration such as 90s or 1h30m, of at most 720h")),
    }
}

/// The store keeps headers as text. Refusing any other bytes is better than changing them.
fn as_text(headers: &HeaderMap) -> Result<Vec<(String, String)>, Error> {
    let pairs = headers.iter().map(|(name, value)| match str::from_utf8(value.as_bytes()) {
        Ok(value) => Ok((name.as_str().to_owned(), value.to_owned())),
        Err(_) => Err(Error::BadRequest("the headers of an async call must be UTF-8")),
    });
    pairs.collect()
}

/// An error as the clients of Fission's async calls know it.
pub(super) fn as_fission_refuses(error: Error) -> Error {
    let text = match &error {
        Error::NoStore => "async invocation is not enabled on this cluster",
        Error::TooLarge(_) => "request body exceeds the async invocation limit",
        Error::Store(refusal) if refusal.code == Code::Unavailable => "async invocation store unavailable",
        Error::Store(_) | Error::BadRequest(_) => return error.in_plain_text(),
        _ => return error,
    };
    let status = error.kind().status;
    error.with_fissions_text(status, text)
}
