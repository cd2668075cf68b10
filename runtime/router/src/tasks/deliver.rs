//! One try of a job that calls a function. It is invoked and counted as any request is.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderName, Request, Response};
use http_body_util::BodyExt;
use jiff::{SignedDuration, Timestamp};
use meitner_catalog::LoadedRelease;
use meitner_store_protocol::jobs::{Answer, Call, Origin};
use meitner_store_protocol::limits::{MAX_ANSWER_BYTES, MAX_STEP_BYTES};
use meitner_store_protocol::workers::{LeasedJob, Outcome};
use meitner_store_protocol::{Blob, Payload};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::INVOCATION_PREFIX;
use super::directory::{may_stand_in, scope_of};
use super::request::{INVOCATION_ID, TRACE_PARENT};
use crate::abandoned::Running;
use crate::backend::{Destination, Limits};
use crate::body::Body;
use crate::error::Error;
use crate::invoke::{Invocation, invoke};
use crate::metrics::Fault;
use crate::outcome::Outcome as Invoked;
use crate::peer::Caller;
use crate::request_log::Ending;
use crate::rollout::Placement;
use crate::router::Router;
use crate::snapshot::Snapshot;
use crate::{headers, proxy};

const ATTEMPT: HeaderName = HeaderName::from_static("x-fission-invocation-attempt");
const DEPTH: HeaderName = HeaderName::from_static("x-fission-invocation-depth");
const STEP_ATTEMPT: HeaderName = HeaderName::from_static("x-fission-workflow-attempt");
const INSTANCE_TIMEOUT: HeaderName = HeaderName::from_static(meitner_wire::wasm::TIMEOUT_HEADER);
/// How long a job waits for what it names. The router that accepted it may know of a deploy that this one does not.
const CATALOG_LAG: SignedDuration = SignedDuration::from_secs(30);
/// How long the body of an answer may go on, where the function has no limit of its own for that.
const LONGEST_BODY: Duration = Duration::from_hours(1);

/// Where a try goes, and the side of a rollout that this is.
type Found = (Destination, Option<Placement>);

impl Router {
    /// Calls a job's function, and reads its answer to the end. `running` is set while the function has the job.
    pub(super) async fn deliver(&self, job: &LeasedJob, call: &Call, running: &Running) -> Outcome {
        let mut head = match head_of(job, call) {
            Ok(head) => head,
            Err(error) => return Outcome::Undeliverable(format!("its request is not valid HTTP: {error}")),
        };
        let id = headers::request_id(&head.headers);
        head.headers.insert(headers::REQUEST_ID, id.clone());
        let span = self.settings.traces.as_ref().map(|traces| traces.begin(&mut head));
        // Who called is in the stored headers.
        let caller = Caller { address: &headers::text(""), is_platform: true };
        let (began, slot_wait) = (Instant::now(), Mutex::new(Duration::ZERO));

        let (destination, placement, invoked) = loop {
            let (destination, placement) = match self.function_for(job, &call.function) {
                Ok(found) => found,
                Err(outcome) => return outcome,
            };
            if let Some(timeout) = job.timeout.filter(|_| destination.backend.function.spec.is_wasm()) {
                // The router gives up first, so the try counts as timed out, and not as the host's 504.
                head.headers.insert(INSTANCE_TIMEOUT, timeout.as_secs().saturating_add(2).into());
            }
            let invocation = Invocation {
                head: &head,
                id: &id,
                uri: head.uri.clone(),
                parameters: Vec::new(),
                upgrade: None,
                client_delay: None,
                running,
                slot_wait: &slot_wait,
                job_timeout: Some(job.timeout.unwrap_or(destination.backend.limits.answer)),
            };
            let invoked = invoke(&destination.backend, caller, &invocation, Body::whole(call.body.0.clone())).await;
            if !matches!(invoked, Invoked::NotRun(Error::Rerouted, _)) {
                break (destination, placement, invoked);
            }
        };
        let elapsed = began.elapsed();
        let own_time = elapsed.saturating_sub(*slot_wait.lock());

        let (status, fault) = match &invoked {
            Invoked::Ran(response, _) if response.status().as_u16() < 400 => (response.status(), Fault::None),
            Invoked::Ran(response, _) => (response.status(), Fault::Function),
            Invoked::NotRun(error, _) | Invoked::Unknown(error) => {
                (error.kind().status, if error.is_the_functions_fault() { Fault::Function } else { Fault::Elsewhere })
            }
        };
        destination.record(&head.method, status, elapsed, fault);
        if let Some(placement) = placement.filter(|_| fault != Fault::Elsewhere) {
            placement.count(&call.function, &id, status, own_time);
        }
        let error = match &invoked {
            Invoked::Ran(..) => None,
            Invoked::NotRun(error, _) | Invoked::Unknown(error) => Some(error),
        };
        self.log_try(job, &destination.backend, &head, &id, &Ending { status, elapsed, error });
        if let Some(span) = span {
            span.end(&head, status, None, Some(&destination));
        }

        let detailed = self.settings.detailed_errors;
        let (response, exchange) = match invoked {
            Invoked::Ran(response, exchange) => (response, exchange),
            Invoked::NotRun(error, _) => return outcome_of_unsent(&error, detailed),
            Invoked::Unknown(error) => return outcome_of_unanswered(&error, detailed),
        };
        running.set(true);
        let limits = limits_of_body(destination.backend.limits, job.timeout, own_time);
        let most = if matches!(job.origin, Origin::Step { .. }) { MAX_STEP_BYTES } else { MAX_ANSWER_BYTES };
        match proxy::relay(response, exchange, None, limits, &self.connections) {
            Ok(response) => read_answer(response, most).await,
            Err(error) => outcome_of_unanswered(&error, detailed),
        }
    }

    /// A function as a job reaches it: in the job's Release, or with none, where a new request would go.
    pub(super) fn function_for(&self, job: &LeasedJob, name: &str) -> Result<Found, Outcome> {
        let snapshot = self.snapshot.load();
        let (namespace, track) = (&job.scope.namespace, &job.scope.track);
        let in_release = |release: &Arc<LoadedRelease>| -> Option<Found> {
            Some((self.function_in(&snapshot, release, name)?, snapshot.placement_of(&release.id)))
        };
        let own = match release_of(&snapshot, job)? {
            Some(release) => in_release(release),
            None => match snapshot.function_on_track(namespace, track, name) {
                Some(live) => Some(self.by_weight(live)),
                None => snapshot.rollout_on(namespace, track).and_then(|rollout| in_release(&rollout.new)),
            },
        };
        let of_another_owner = || {
            let other = snapshot.function(namespace, name)?;
            let owner = scope_of(namespace, other.backend.release.as_deref());
            if may_stand_in(&job.scope, &owner) { Some(self.by_weight(other)) } else { None }
        };
        own.or_else(of_another_owner)
            .ok_or_else(|| missing(job, format!("there is no function {name}"), Timestamp::now()))
    }

    fn by_weight(&self, live: &Destination) -> Found {
        match self.draw_side(live) {
            Some((drawn, placement)) => (drawn, Some(placement)),
            None => (live.clone(), None),
        }
    }
}

/// The Release that a job stays on, if any.
///
/// A job waits while this router does not know its Release: the reconciler either lists it, or takes the job off it.
pub(super) fn release_of<'s>(
    snapshot: &'s Snapshot,
    job: &LeasedJob,
) -> Result<Option<&'s Arc<LoadedRelease>>, Outcome> {
    let Some(name) = &job.release else { return Ok(None) };
    let namespace = &job.scope.namespace;
    match snapshot.release(namespace, name) {
        Some(release) if job.scope.reaches(&scope_of(namespace, Some(release))) => Ok(Some(release)),
        _ => Err(Outcome::NotRun(format!("its Release {name} is not served at the moment"))),
    }
}

/// The outcome of a job whose function or Workflow is not in the catalog.
pub(super) fn missing(job: &LeasedJob, cause: String, now: Timestamp) -> Outcome {
    if now.duration_since(job.enqueued_at) < CATALOG_LAG {
        Outcome::NotRun(cause)
    } else {
        Outcome::Undeliverable(cause)
    }
}

fn head_of(job: &LeasedJob, call: &Call) -> Result<Parts, http::Error> {
    let (mut head, ()) = Request::builder().method(call.method.as_str()).uri(call.uri.as_str()).body(())?.into_parts();
    for (name, value) in &call.headers {
        head.headers.append(HeaderName::from_bytes(name.as_bytes())?, headers::text(value));
    }
    head.headers.entry(headers::FULL_URL).or_insert_with(|| headers::text(&call.uri));
    if let Some(trace) = &job.trace {
        head.headers.insert(TRACE_PARENT, headers::text(trace));
    }
    head.headers.insert(INVOCATION_ID, headers::text(&format!("{INVOCATION_PREFIX}{}", job.lease.job)));
    head.headers.insert(ATTEMPT, job.attempt.into());
    head.headers.insert(DEPTH, job.depth.into());
    if matches!(job.origin, Origin::Step { .. }) {
        head.headers.insert(STEP_ATTEMPT, job.attempt.into());
    }
    Ok(head)
}

/// A job's own timeout is for its whole answer, and takes the place of the function's limits.
fn limits_of_body(own: Limits, timeout: Option<Duration>, used: Duration) -> Limits {
    match timeout {
        Some(timeout) => Limits { silence: timeout, stream: Some(timeout.saturating_sub(used)), ..own },
        None => Limits { stream: own.stream.or(Some(LONGEST_BODY)), ..own },
    }
}

/// A function that does not load uses up its tries. The platform's trouble uses none.
fn outcome_of_unsent(error: &Error, detailed: bool) -> Outcome {
    let cause = error.message(detailed);
    match error {
        Error::Reserved => Outcome::Undeliverable(cause),
        _ if error.is_the_functions_fault() => Outcome::Failed(cause),
        _ => Outcome::NotRun(cause),
    }
}

fn outcome_of_unanswered(error: &Error, detailed: bool) -> Outcome {
    let cause = error.message(detailed);
    match error {
        Error::Timeout(_) => Outcome::TimedOut(cause),
        // The loss of the function's node costs no try, just as the loss of the router's does not.
        Error::InstanceLost => Outcome::NotRun(cause),
        _ => Outcome::Failed(cause),
    }
}

/// Reads an answer to its end, as the function may work until then, and keeps the first `most` bytes.
async fn read_answer(response: Response<Body>, most: usize) -> Outcome {
    let (head, mut body) = response.into_parts();
    let (mut kept, mut truncated) = (Vec::<u8>::new(), false);
    while let Some(frame) = body.frame().await {
        match frame {
            Ok(frame) => {
                let data = frame.into_data().unwrap_or_default();
                let room = most - kept.len();
                truncated |= data.len() > room;
                kept.extend_from_slice(&data[..data.len().min(room)]);
            }
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                return Outcome::TimedOut("the function's answer did not end in time".to_owned());
            }
            Err(error) => return Outcome::Failed(format!("the function's answer broke off: {error}")),
        }
    }
    let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let payload = Payload { content_type: content_type.to_owned(), body: Blob(kept.into()) };
    Outcome::Answered(Answer { status: head.status.as_u16(), payload, truncated })
}
