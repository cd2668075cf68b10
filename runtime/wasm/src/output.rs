//! Where a function's standard streams go: to the log under its name, or into its answer.

use std::io::{self, Write};
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};

use bytes::Bytes;
use meitner_wire::wasm::log_prefix;
use tokio::io::AsyncWrite;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamError};

use crate::failure::Failure;
use crate::limits::Allowance;

const MAX_LINE_BYTES: usize = 16 << 10;
const MAX_LOG_BYTES: usize = 1 << 20;
const MAX_WRITE_BYTES: usize = 64 << 10;

pub fn log(function: &str, text: &str) {
    let prefix = log_prefix(function);
    let lines = String::from_iter(text.lines().map(|line| format!("{prefix}{line}\n")));
    io::stdout().write_all(lines.as_bytes()).ok();
}

pub trait Sink: Send + 'static {
    fn take(&mut self, bytes: &[u8]) -> Result<(), Failure>;
}

/// One request's log.
pub struct Log {
    function: String,
    pending: Vec<u8>,
    written: usize,
}

impl Log {
    pub fn new(function: &str) -> Self {
        Self { function: function.to_owned(), pending: Vec::new(), written: 0 }
    }
}

impl Sink for Log {
    fn take(&mut self, bytes: &[u8]) -> Result<(), Failure> {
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
        log(&self.function, &String::from_utf8_lossy(self.pending.drain(..end).as_slice()));
        Ok(())
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if !self.pending.is_empty() {
            log(&self.function, &String::from_utf8_lossy(&self.pending));
        }
    }
}

/// A command's output is held, because its exit code decides the status.
pub struct Answer {
    pub bytes: Vec<u8>,
    pub allowance: Allowance,
}

impl Sink for Answer {
    fn take(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.allowance.take(bytes.len())?;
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
        action(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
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
        self.with(|sink| sink.take(&bytes)).map_err(|failure| StreamError::Trap(failure.into()))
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
        Poll::Ready(self.with(|sink| sink.take(bytes)).map(|()| bytes.len()).map_err(io::Error::other))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
