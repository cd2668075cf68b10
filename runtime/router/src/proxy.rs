//! Sends one request to an instance. It is sent again only if it cannot have run.

use std::error::Error as _;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::header::{HOST, TRANSFER_ENCODING};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body::Body as _;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::TaskTracker;
use tracing::debug;

use crate::backend::Limits;
use crate::body::Body;
use crate::error::Error;
use crate::exchange::Exchange;
use crate::headers;
use crate::liveness::is_silence;
use crate::outcome::Outcome;
use crate::slots::Slot;
use crate::upload::ClientDelay;
use crate::upstream::{APP_IDLE_LIMIT, IDLE_LIMIT};

/// How long a broken request waits for the executor to say what became of its instance.
const CAUSE_TIMEOUT: Duration = Duration::from_secs(2);
/// After this many an instance is replaced. A frozen or deadlocked process still takes connections, so nothing else
/// shows that it is of no use.
const MAX_TIMEOUTS_IN_A_ROW: u32 = 3;

/// How long a function has for the head of its answer.
#[derive(Clone, Copy)]
pub(crate) struct Deadline<'a> {
    pub limit: Duration,
    /// Set if the body is still on its way from the client.
    pub client_delay: Option<&'a ClientDelay>,
}

impl Deadline<'_> {
    /// Waits for the answer. Time that the client took for its upload is given back, up to the limit once more.
    async fn wait_for<T>(self, answer: impl Future<Output = T>) -> Result<T, Error> {
        let mut answer = pin!(answer);
        let began = Instant::now();
        let mut allowed = self.limit;
        loop {
            if let Ok(answer) = timeout_at(began + allowed, &mut answer).await {
                return Ok(answer);
            }
            let Some(delay) = self.client_delay else { return Err(Error::Timeout(self.limit)) };
            if delay.is_waiting() || delay.total() > self.limit {
                return Err(Error::SlowClient);
            }
            if allowed >= self.limit + delay.total() {
                return Err(Error::Timeout(self.limit));
            }
            allowed = self.limit + delay.total();
        }
    }
}

/// Sends a request to the slot's instance. `head` makes the request's head, once for each connection that is tried.
pub(crate) async fn send(
    slot: Slot,
    head: impl Fn() -> Request<()>,
    mut body: Body,
    deadline: Deadline<'_>,
    gets_original: bool,
) -> Outcome {
    let mut idle = slot.instance.idle_connection(if gets_original { APP_IDLE_LIMIT } else { IDLE_LIMIT }).await;
    loop {
        let is_reused = idle.is_some();
        let mut sender = match idle.take() {
            Some(sender) => sender,
            None => match Box::pin(slot.instance.connect()).await {
                Ok(sender) => sender,
                Err(error) => {
                    slot.report_unreachable();
                    return Outcome::NotRun(Error::Unreachable(error), body);
                }
            },
        };
        let copy = body.copy();
        let mut request = head().map(|()| body);
        if !gets_original || !request.headers().contains_key(HOST) {
            request.headers_mut().insert(HOST, slot.instance.host.clone());
        }
        if request.body().size_hint().exact().is_none() {
            // Unless it is told, hyper takes a GET or a HEAD of unknown length to have no body.
            request.headers_mut().insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        let is_bodiless = copy.as_ref().is_some_and(|bytes| bytes.is_empty());
        let may_repeat = is_reused && gets_original && is_bodiless && request.method().is_safe();
        let mut failure = match deadline.wait_for(sender.try_send_request(request)).await {
            Ok(Ok(mut response)) => {
                slot.instance.timeouts.store(0, Relaxed);
                // This header is how a caller in another process learns the outcome, so only the router may send it.
                response.headers_mut().remove(headers::COMPONENT);
                return Outcome::Ran(response, Exchange { slot, sender });
            }
            Ok(Err(failure)) => failure,
            Err(error) => {
                if matches!(error, Error::Timeout(_)) {
                    count_timeout(slot);
                }
                return Outcome::Unknown(error);
            }
        };
        let unsent = failure.take_message().map(Request::into_body);
        let error = failure.into_error();
        let unread = copy.filter(|bytes| was_unread(&error, bytes.is_empty())).map(Body::Whole);
        match unsent.or(unread) {
            // The function had closed a connection that was kept, which says nothing about a new one.
            Some(unsent) if is_reused => body = unsent,
            Some(unsent) => return Outcome::NotRun(Box::pin(explain(slot, error)).await, unsent),
            // An app may have closed a kept connection just as the request left, which looks the same as a dropped request.
            None if may_repeat && error.is_incomplete_message() && Box::pin(still_listens(&slot)).await => {
                body = Body::empty();
            }
            None => return Outcome::Unknown(Box::pin(explain(slot, error)).await),
        }
    }
}

fn count_timeout(slot: Slot) {
    if slot.instance.timeouts.fetch_add(1, Relaxed) + 1 >= MAX_TIMEOUTS_IN_A_ROW {
        slot.report_stuck();
    }
}

/// Whether an error shows that the function cannot have begun.
///
/// A reset means that bytes were left unread. With a body, those could be the body alone, and the function running.
fn was_unread(error: &hyper::Error, is_bodiless: bool) -> bool {
    match io_kind(error) {
        Some(ErrorKind::BrokenPipe) => true,
        Some(ErrorKind::ConnectionReset) => is_bodiless,
        _ => false,
    }
}

fn io_kind(error: &hyper::Error) -> Option<ErrorKind> {
    Some(error.source()?.downcast_ref::<io::Error>()?.kind())
}

/// Finds out why a request broke: the client's upload, the function's connection, or the end of its instance.
async fn explain(slot: Slot, error: hyper::Error) -> Error {
    if error.is_user() {
        return match io_kind(&error) {
            Some(ErrorKind::TimedOut) => Error::SlowClient,
            _ => Error::BadRequest("the body was cut short"),
        };
    }
    if io_kind(&error).is_some_and(is_silence) {
        slot.report_unreachable();
        return Error::InstanceLost;
    }
    if still_listens(&slot).await {
        return Error::Connection(error);
    }
    // Holding the slot keeps other requests off the instance, and the lease alive for the executor's word.
    let cause = timeout(CAUSE_TIMEOUT, slot.instance.death()).await.unwrap_or("its process ended").to_owned();
    slot.report_unreachable();
    Error::InstanceEnded(cause)
}

/// Whether the instance takes connections, after one of them has broken.
async fn still_listens(slot: &Slot) -> bool {
    // A dying process closes its sockets one by one.
    sleep(Duration::from_millis(20)).await;
    slot.instance.connect().await.is_ok()
}

/// Makes the function's answer the client's. After a 101 the two connections are joined until either ends.
pub(crate) fn relay(
    mut response: Response<Incoming>,
    exchange: Exchange,
    client: Option<OnUpgrade>,
    limits: Limits,
    tasks: &TaskTracker,
) -> Result<Response<Body>, Error> {
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        headers::remove_hop_by_hop(response.headers_mut());
        return Ok(response.map(|source| Body::stream(source, limits.silence, limits.stream, Some(exchange))));
    }
    let client = client.ok_or(Error::UnaskedUpgrade)?;
    let function = hyper::upgrade::on(&mut response);
    tasks.spawn(async move {
        tokio::select! {
            _ = timeout(limits.stream.unwrap_or(Duration::MAX), tunnel(client, function)) => {}
            _ = exchange.slot.instance.death() => {}
        }
    });
    Ok(response.map(|_| Body::empty()))
}

/// Joins two connections that have switched protocols, until they end.
pub(crate) async fn tunnel(client: OnUpgrade, server: OnUpgrade) {
    let copy = async {
        let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
        tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await
    };
    if let Err(error) = copy.await {
        debug!(%error, "a tunnel broke");
    }
}
