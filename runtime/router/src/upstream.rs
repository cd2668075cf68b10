//! Connections to one instance.

use std::io::{self, ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::AtomicU32;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::HeaderValue;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::SetOnce;
use tokio::time::{Instant, Sleep, sleep, timeout};

use crate::body::Body;
use crate::headers;
use crate::liveness::Liveness;

/// How long connecting may take, which is long enough to send a lost SYN twice.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(3500);
/// How long a connection is kept. It is under the 5 s after which Node and Apache close an idle connection.
pub(crate) const IDLE_LIMIT: Duration = Duration::from_secs(4);
/// The same for a function with `originalRequest`, which may be any server. Gunicorn closes one after 2 s.
pub(crate) const APP_IDLE_LIMIT: Duration = Duration::from_secs(1);
const MAX_IDLE: usize = 256;
const MAX_BUFFER_BYTES: usize = 128 << 10;
/// How long to wait for a reset, which is more than a round trip inside a cluster.
const RESET_WAIT: Duration = Duration::from_millis(20);

/// A connection to an instance.
pub(crate) type Sender = SendRequest<Body>;

/// One pod or process of a function, and the connections to it.
pub(crate) struct Instance {
    pub address: SocketAddr,
    /// The same, as the `Host` header.
    pub host: HeaderValue,
    /// How many requests have timed out since its last answer.
    pub timeouts: AtomicU32,
    /// The connections that no request uses, each with the end of its last one. The newest is last.
    idle: Mutex<Vec<(Sender, Instant)>>,
    /// Why it ended, once the executor has said so.
    cause: SetOnce<String>,
}

impl Instance {
    pub fn new(address: SocketAddr) -> Self {
        let host = headers::text(&address.to_string());
        Self { address, host, timeouts: AtomicU32::new(0), idle: Mutex::default(), cause: SetOnce::new() }
    }

    pub fn keep_connection(&self, sender: Sender) {
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE && !sender.is_closed() {
            idle.push((sender, Instant::now()));
        }
    }

    /// Takes the newest connection that is ready for a request, unless it has been idle for `limit`.
    pub async fn idle_connection(&self, limit: Duration) -> Option<Sender> {
        loop {
            let (mut sender, _) = self.idle.lock().pop().filter(|(_, since)| since.elapsed() < limit)?;
            // One that is still sending an upload, which the function answered early, is not worth the wait.
            if sender.is_ready() || timeout(RESET_WAIT, sender.ready()).await.is_ok_and(|ready| ready.is_ok()) {
                return Some(sender);
            }
        }
    }

    pub async fn connect(&self) -> io::Result<Sender> {
        let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(self.address)).await??;
        stream.set_nodelay(true)?;
        let liveness = Liveness::watch(&stream)?;
        let stream =
            TokioIo::new(FunctionStream { stream, liveness, awaits_answer: false, reset: None, failed_write: None });
        let mut client = Builder::new();
        client.title_case_headers(true).max_buf_size(MAX_BUFFER_BYTES).max_headers(headers::MAX_COUNT);
        client.allow_obsolete_multiline_headers_in_responses(true).allow_spaces_after_header_name_in_responses(true);
        let (sender, connection) = client.handshake(stream).await.map_err(io::Error::other)?;
        // An error of the connection reaches the request that is using it.
        tokio::spawn(connection.with_upgrades());
        Ok(sender)
    }

    pub fn close_stale_connections(&self) {
        self.idle.lock().retain(|(_, since)| since.elapsed() < IDLE_LIMIT);
    }

    /// Notes why it ended. The first cause stands.
    pub fn set_cause(&self, cause: &str) {
        self.cause.set(cause.to_owned()).ok();
    }

    /// Resolves when the executor says that the instance is dead, and why.
    pub async fn death(&self) -> &str {
        self.cause.wait().await
    }
}

/// Tells two ends of a connection apart that both begin with an end of file.
///
/// A function that closed the connection before our request arrived then resets it, which becomes `BrokenPipe`: the
/// request did not run. One that read the request and died sends nothing more.
struct FunctionStream {
    stream: TcpStream,
    liveness: Liveness,
    awaits_answer: bool,
    reset: Option<Pin<Box<Sleep>>>,
    /// A function may answer and hang up before it has read an upload. The answer is read first, and this error then.
    failed_write: Option<ErrorKind>,
}

impl AsyncRead for FunctionStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        if self.reset.is_none() {
            ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        }
        let is_at_end = buffer.filled().len() == before;
        if is_at_end && self.awaits_answer {
            if let Some(kind) = self.failed_write {
                return Poll::Ready(Err(kind.into()));
            }
            ready!(self.reset.get_or_insert_with(|| Box::pin(sleep(RESET_WAIT))).as_mut().poll(context));
            if let Some(error) = self.stream.take_error()? {
                return Poll::Ready(Err(error));
            }
        }
        self.awaits_answer = false;
        let Self { stream, liveness, .. } = &mut *self;
        liveness.read(stream, &buffer.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for FunctionStream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.failed_write.is_some() {
            return Poll::Pending;
        }
        self.awaits_answer = true;
        match ready!(Pin::new(&mut self.stream).poll_write_vectored(context, slices)) {
            Ok(count) => {
                let Self { stream, liveness, .. } = &mut *self;
                liveness.wrote(stream, count);
                Poll::Ready(Ok(count))
            }
            Err(error) => {
                self.failed_write = Some(error.kind());
                context.waker().wake_by_ref();
                Poll::Pending
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
