//! Gives a request that cannot be parsed the same kind of answer as any other refusal.
//!
//! hyper answers such a request by itself, with no body, and has no hook for it. But that answer is the only thing it
//! ever writes between two exchanges, so the connection can tell it apart and send ours in its place.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode};
use http_body::{Frame, SizeHint};

use crate::body::Body;
use crate::error::Error;
use crate::headers;
use crate::peer::Peer;
use crate::refusals::Refused;
use crate::router::Router;

const BETWEEN_EXCHANGES: u8 = 0;
const ANSWERING: u8 = 1;
/// hyper has the whole answer, and may not have written all of it.
const ENDING: u8 = 2;

/// Where an HTTP/1 connection is in its present exchange.
#[derive(Clone, Default)]
pub(crate) struct Progress(Arc<AtomicU8>);

/// The body of an answer. hyper drops it when it has taken the last byte.
pub(crate) struct TrackedBody {
    body: Body,
    progress: Option<Progress>,
}

impl Progress {
    /// A request has been parsed.
    pub fn begin(&self) {
        self.0.store(ANSWERING, Relaxed);
    }

    /// Ends the exchange with this answer's body. One that switches protocols never ends.
    pub fn track(self, response: Response<Body>) -> Response<TrackedBody> {
        let progress = if response.status() == StatusCode::SWITCHING_PROTOCOLS { None } else { Some(self) };
        response.map(|body| TrackedBody { body, progress })
    }

    /// All that hyper had to write has been written.
    pub fn flushed(&self) {
        self.0.compare_exchange(ENDING, BETWEEN_EXCHANGES, Relaxed, Relaxed).ok();
    }

    pub fn is_between_exchanges(&self) -> bool {
        self.0.load(Relaxed) == BETWEEN_EXCHANGES
    }
}

impl Drop for TrackedBody {
    fn drop(&mut self) {
        if let Some(progress) = &self.progress {
            progress.0.store(ENDING, Relaxed);
        }
    }
}

impl http_body::Body for TrackedBody {
    type Data = Bytes;
    type Error = std::io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<std::io::Result<Frame<Bytes>>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Why hyper refuses a request, from the answer that it has made.
pub(crate) fn cause(answer: &[u8]) -> Error {
    match answer.split(|byte| *byte == b' ').nth(1) {
        Some(b"431") => Error::HeadTooLarge,
        Some(b"414") => Error::TargetTooLong,
        _ => Error::BadRequest("the request line or a header is not valid; percent-encode quotes and the like"),
    }
}

impl Router {
    /// Logs and counts the refusal of a connection, and returns its last answer as bytes.
    pub(crate) fn refuse_connection(&self, error: &Error, peer: &Peer) -> Bytes {
        let id = headers::request_id(&HeaderMap::new());
        self.refusals.write(error, Refused { id: &id, peer, head: None, function: None });
        let (mut head, body) = error.response(&id, false).into_parts();
        self.metrics.answered(head.status, Default::default());
        headers::finish_response(&mut head.headers, id, &[]);
        let body = body.copy().unwrap_or_default();
        let mut text = format!("HTTP/1.1 {}\r\nconnection: close\r\ncontent-length: {}\r\n", head.status, body.len());
        for (name, value) in &head.headers {
            text += &format!("{name}: {}\r\n", value.to_str().unwrap_or_default());
        }
        [text.as_bytes(), b"\r\n", &body].concat().into()
    }
}
