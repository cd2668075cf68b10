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

use crate::body::Body;
use crate::error::Error;
use crate::headers;
use crate::slots::Slot;
use crate::table::Limits;
use crate::upload::ClientDelay;
use crate::upstream::{Exchange, Instance};

/// How long a broken request waits for the executor to say what became of its instance.
const CAUSE_WAIT: Duration = Duration::from_secs(2);
/// A frozen or deadlocked process still takes connections, so only this shows that it is of no use.
const MAX_TIMEOUTS_IN_A_ROW: u32 = 3;

pub(crate) enum Outcome {
    Answered(Response<Incoming>, Exchange),
    /// The instance took no connection. The body is untouched, and another instance may have it.
    Unreachable(Body, io::Error),
}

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

/// `head` makes the request's head, once for each try.
pub(crate) async fn send(
    slot: Slot,
    head: impl Fn() -> Request<()>,
    mut body: Body,
    deadline: Deadline<'_>,
) -> Result<Outcome, Error> {
    let instance = slot.instance.clone();
    let mut idle = instance.idle_connection().await;
    loop {
        let is_reused = idle.is_some();
        let mut sender = match idle.take() {
            Some(sender) => sender,
            None => match Box::pin(instance.connect()).await {
                Ok(sender) => sender,
                Err(error) => {
                    slot.unreachable();
                    return Ok(Outcome::Unreachable(body, error));
                }
            },
        };
        let copy = body.copy();
        let mut request = head().map(|()| body);
        request.headers_mut().insert(HOST, instance.host.clone());
        if request.body().size_hint().exact().is_none() {
            // Unless it is told, hyper takes a GET or a HEAD of unknown length to have no body.
            request.headers_mut().insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        let answer = match deadline.wait_for(sender.try_send_request(request)).await {
            Ok(answer) => answer,
            Err(error) => {
                let is_the_functions = matches!(error, Error::Timeout(_));
                if is_the_functions && instance.timeouts.fetch_add(1, Relaxed) + 1 >= MAX_TIMEOUTS_IN_A_ROW {
                    slot.stuck();
                }
                return Err(error);
            }
        };
        let mut failure = match answer {
            Ok(response) => {
                instance.timeouts.store(0, Relaxed);
                return Ok(Outcome::Answered(response, Exchange { slot, sender }));
            }
            Err(failure) => failure,
        };
        let unsent = failure.take_message().map(Request::into_body);
        let error = failure.into_error();
        let unread = copy.filter(|bytes| was_unread(&error, bytes.is_empty())).map(Body::Whole);
        match unsent.or(unread) {
            Some(again) if is_reused => body = again,
            _ if error.is_user() && io_kind(&error) == Some(ErrorKind::TimedOut) => return Err(Error::SlowClient),
            _ if error.is_user() => return Err(Error::BadRequest("the body was cut short")),
            _ => return Err(Box::pin(explain(slot, &instance, error)).await),
        }
    }
}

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

async fn explain(slot: Slot, instance: &Instance, error: hyper::Error) -> Error {
    // A dying process closes its sockets one by one.
    sleep(Duration::from_millis(20)).await;
    if instance.connect().await.is_ok() {
        return Error::Function(error.to_string());
    }
    // Holding the slot keeps other requests off the instance, and the lease alive for the executor's word.
    let cause = timeout(CAUSE_WAIT, instance.death()).await.unwrap_or("its process ended").to_owned();
    slot.unreachable();
    Error::Function(cause)
}

/// The answer for the client. After a 101 the two connections are joined until either ends.
pub(crate) fn relay(
    mut response: Response<Incoming>,
    exchange: Exchange,
    client: Option<OnUpgrade>,
    limits: Limits,
    tasks: &TaskTracker,
) -> Result<Response<Body>, Error> {
    // Callers take this header to mean that the error is the router's, and may then send the request again.
    response.headers_mut().remove(headers::COMPONENT);
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        headers::remove_hop_by_hop(response.headers_mut());
        return Ok(response.map(|source| Body::stream(source, limits.silence, limits.stream, Some(exchange))));
    }
    let client = client.ok_or_else(|| Error::Function("it switched protocols unasked".into()))?;
    let function = hyper::upgrade::on(&mut response);
    tasks.spawn(async move {
        let Ok((client, function)) = tokio::try_join!(client, function) else { return };
        let (mut client, mut function) = (TokioIo::new(client), TokioIo::new(function));
        let tunnel = tokio::io::copy_bidirectional(&mut client, &mut function);
        tokio::select! {
            _ = timeout(limits.stream.unwrap_or(Duration::MAX), tunnel) => {}
            _ = exchange.slot.instance.death() => {}
        }
    });
    Ok(response.map(|_| Body::empty()))
}
