//! Calls a function on one side of a rollout, counts how that went, and has the old side answer for the new.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::{Method, StatusCode};
use tokio::time::Instant;

use super::{Placement, Side};
use crate::body::Body;
use crate::context::RequestContext;
use crate::error::Error;
use crate::handler::{Answer, fault_of};
use crate::headers;
use crate::metrics::Fault;
use crate::router::Router;

impl Router {
    /// Calls the destination of a request that has a [`Placement`].
    pub(crate) async fn call_in_rollout(&self, request: &mut RequestContext<'_>, body: Body) -> Answer {
        let again = if may_be_retried(request) { body.copy() } else { None };
        let began = Instant::now();
        let answer = self.call_function(request, body).await;
        let elapsed = began.elapsed();
        // Both may have changed while the request waited.
        let (Some(placement), Some(destination)) = (request.placement.clone(), request.destination.clone()) else {
            return answer;
        };
        let (status, fault) = (status_of(&answer), fault_of(request, &answer));
        let function = &destination.backend.target().name;
        if fault == Fault::Elsewhere && request.grant.is_some() && has_failed(&answer) {
            placement.rollout.platform_failed.store(true, Relaxed);
        }
        if let Some(body) = again
            && placement.side == Side::New
            && has_failed(&answer)
            && Box::pin(self.turn_to_old_side(request)).await
        {
            destination.record(&request.head.method, status, elapsed, fault);
            // The two sides may share the slot that it holds.
            drop(answer);
            let answer = Box::pin(self.call_function(request, Body::Whole(body))).await;
            // A request that both sides fail says nothing against the new one.
            if !has_failed(&answer) || fault_of(request, &answer) == Fault::Elsewhere {
                count(&placement, function, request, status, fault, elapsed);
            }
            // The browser stays where it was.
            request.placement = Some(placement);
            return answer;
        }
        count(&placement, function, request, status, fault, elapsed);
        answer
    }

    /// Gives a request the old side's route and destination. It is left as it is if that side would refuse it.
    async fn turn_to_old_side(&self, request: &mut RequestContext<'_>) -> bool {
        let before = (request.route.clone(), request.destination.clone(), request.placement.clone());
        request.is_retry = true;
        if self.resolve_again(request).await.is_ok() && request.destination.is_some() {
            return true;
        }
        (request.route, request.destination, request.placement) = before;
        false
    }
}

/// Whether a request is safe to send twice. A call between functions is not, as its caller's work would see two commits.
fn may_be_retried(request: &RequestContext<'_>) -> bool {
    request.placement.as_ref().is_some_and(|placement| placement.rollout.terms.retry_on_previous)
        && request.route.is_some()
        && matches!(request.head.method, Method::GET | Method::HEAD)
        && headers::upgrade(&request.head.headers).is_none()
}

fn status_of(answer: &Answer) -> StatusCode {
    answer.as_ref().map_or_else(|error| error.kind().status, |response| response.status())
}

/// Whether the function or the platform, and not the client, is why there is no good answer.
fn has_failed(answer: &Answer) -> bool {
    status_of(answer).is_server_error() || matches!(answer, Err(Error::QueueFull))
}

/// Counts a call, less the time that it waited for an instance or for its client.
fn count(
    placement: &Placement,
    function: &str,
    request: &RequestContext<'_>,
    status: StatusCode,
    fault: Fault,
    elapsed: Duration,
) {
    if fault == Fault::Elsewhere {
        return;
    }
    let upload = request.client_delay.as_ref().map(|delay| delay.total()).unwrap_or_default();
    let own_time = elapsed.saturating_sub(*request.slot_wait.lock() + upload);
    placement.count(function, &request.id, status, own_time);
}
