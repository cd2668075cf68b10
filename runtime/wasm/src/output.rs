//! Where a function's standard streams go: to the log under its name, or into its answer.

use std::io::{self, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Response, StatusCode};
use http_body_util::BodyExt;
use meitner_env_binary::cgi;
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamError};
use wasmtime_wasi_http::WasiBody;

use crate::error::CallError;
use crate::limits::Reservation;

const MAX_LINE_BYTES: usize = 16 << 10;
const MAX_LOG_BYTES: usize = 1 << 20;
const MAX_WRITE_BYTES: usize = 64 << 10;

/// Makes a response whose whole body is at hand.
pub fn full_response(status: StatusCode, body: Vec<u8>) -> Response<WasiBody> {
    cgi::response(status, body).map(|body| body.map_err(|never| match never {}).boxed_unsync())
}

/// Writes lines to the host's log, each after a prefix that names the function and the request.
pub fn log(prefix: &str, text: &str) {
    let lines = String::from_iter(text.lines().map(|line| format!("{prefix}{line}\n")));
    // A log that cannot be written has nowhere to say so, and must not fail the request.
    io::stdout().write_all(lines.as_bytes()).ok();
}

/// Takes what an instance writes to a stream.
pub trait Sink: Send + 'static {
    fn append(&mut self, bytes: &[u8]) -> Result<(), CallError>;
}

/// One request's log.
pub struct Log {
    prefix: String,
    pending: Vec<u8>,
    written: usize,
}

impl Log {
    pub fn new(prefix: &str) -> Self {
        Self { prefix: prefix.to_owned(), pending: Vec::new(), written: 0 }
    }
}

impl Sink for Log {
    fn append(&mut self, bytes: &[u8]) -> Result<(), CallError> {
        if self.written > MAX_LOG_BYTES {
            return Ok(());
        }
        self.written += bytes.len();
        self.pending.extend(bytes);
        if self.written > MAX_LOG_BYTES {
            self.pending.extend(b"\nmeitner: this request's log is over 1 MiB, and the rest is left out\n");
        }
        let whole = self.pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        let end = if self.pending.len() - whole > MAX_LINE_BYTES { self.pending.len() } else { whole };
        log(&self.prefix, &String::from_utf8_lossy(self.pending.drain(..end).as_slice()));
        Ok(())
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if !self.pending.is_empty() {
            log(&self.prefix, &String::from_utf8_lossy(&self.pending));
        }
    }
}

/// A command's output, which is held because its exit code decides the status.
pub struct Captured {
    pub bytes: Vec<u8>,
    pub reservation: Reservation,
}

impl Sink for Captured {
    fn append(&mut self, bytes: &[u8]) -> Result<(), CallError> {
        self.reservation.take(bytes.len())?;
        self.bytes.extend(bytes);
        Ok(())
    }
}

/// A [`Sink`], as WASI wants a stream.
pub struct Stream<S>(Arc<Mutex<S>>);

impl<S> Stream<S> {
    pub fn new(sink: S) -> Self {
        Self(Arc::new(Mutex::new(sink)))
    }

    pub fn with<T>(&self, action: impl FnOnce(&mut S) -> T) -> T {
        action(&mut self.0.lock())
    }
}

impl<S> Clone for Stream<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S> IsTerminal for Stream<S> {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl<S: Sink> StdoutStream for Stream<S> {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }

    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

#[wasmtime_wasi::async_trait]
impl<S: Sink> Pollable for Stream<S> {
    async fn ready(&mut self) {}
}

impl<S: Sink> OutputStream for Stream<S> {
    fn write(&mut self, bytes: Bytes) -> Result<(), StreamError> {
        self.with(|sink| sink.append(&bytes)).map_err(|failure| StreamError::Trap(failure.into()))
    }

    fn flush(&mut self) -> Result<(), StreamError> {
        Ok(())
    }

    fn check_write(&mut self) -> Result<usize, StreamError> {
        Ok(MAX_WRITE_BYTES)
    }
}

impl<S: Sink> AsyncWrite for Stream<S> {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Poll::Ready(self.with(|sink| sink.append(bytes)).map(|()| bytes.len()).map_err(io::Error::other))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
