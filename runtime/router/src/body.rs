//! Bodies on their way through: whole ones, and streams that pass piece by piece.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use hyper::body::Incoming;
use tokio::time::Instant;

use crate::exchange::Exchange;
use crate::stall::Stall;
use crate::upload::ClientDelay;

/// The body of a request or of an answer.
pub(crate) enum Body {
    Whole(Bytes),
    Stream(Box<Stream>),
}

/// A body that is passed on as it arrives, within time limits.
pub(crate) struct Stream {
    source: Incoming,
    silence: Stall,
    /// When it must have ended.
    end: Option<Instant>,
    /// What an answer holds. It keeps its slot until its last byte.
    exchange: Option<Exchange>,
    /// Measures the waits for the client, if it is a request's body.
    client_delay: Option<Arc<ClientDelay>>,
}

impl Body {
    pub fn whole(bytes: impl Into<Bytes>) -> Self {
        Self::Whole(bytes.into())
    }

    pub fn empty() -> Self {
        Self::Whole(Bytes::new())
    }

    /// An answer's body, passed on as it arrives.
    pub fn stream(source: Incoming, silence: Duration, longest: Option<Duration>, exchange: Option<Exchange>) -> Self {
        let end = longest.map(|longest| Instant::now() + longest);
        let mut stream = Stream { source, silence: Stall::new(silence), end, exchange, client_delay: None };
        if http_body::Body::is_end_stream(&stream.source) {
            stream.finish();
        }
        Self::Stream(Box::new(stream))
    }

    /// A request's body, passed on as it arrives.
    pub fn upload(source: Incoming, silence: Duration, client_delay: Arc<ClientDelay>) -> Self {
        let client_delay = Some(client_delay);
        Self::Stream(Box::new(Stream { source, silence: Stall::new(silence), end: None, exchange: None, client_delay }))
    }

    /// A copy to send again. A stream has none.
    pub fn copy(&self) -> Option<Bytes> {
        match self {
            Self::Whole(bytes) => Some(bytes.clone()),
            Self::Stream(_) => None,
        }
    }
}

impl Stream {
    fn finish(&mut self) {
        if let Some(exchange) = self.exchange.take() {
            exchange.finish();
        }
    }

    fn poll_frame(&mut self, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if self.end.is_some_and(|end| end <= Instant::now()) {
            return Poll::Ready(Some(Err(io::ErrorKind::TimedOut.into())));
        }
        let next = http_body::Body::poll_frame(Pin::new(&mut self.source), context);
        if let Some(delay) = &self.client_delay {
            delay.set_waiting(next.is_pending());
        }
        let next = next.map(|frame| frame.transpose().map_err(io::Error::other));
        let frame = ready!(self.silence.watch_until(next, self.end, context))?;
        // The server does not ask again once it knows that nothing is left.
        if frame.is_none() || http_body::Body::is_end_stream(&self.source) {
            self.finish();
        }
        Poll::Ready(frame.map(Ok))
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match self.get_mut() {
            Self::Whole(bytes) => Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(std::mem::take(bytes))))),
            Self::Stream(stream) => stream.poll_frame(context),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole(bytes) => bytes.is_empty(),
            Self::Stream(stream) => stream.source.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Stream(stream) => stream.source.size_hint(),
        }
    }
}
