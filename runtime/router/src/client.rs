//! A client's connection.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::malformed::{self, Progress};
use crate::peer::Peer;
use crate::router::Router;
use crate::stall::Stall;

/// What the requests of one connection share.
pub(crate) struct Connection {
    pub router: Arc<Router>,
    pub peer: Peer,
}

/// The socket, which fails when the client stops reading. Otherwise the client would hold its slot for ever.
pub(crate) struct ClientStream {
    stream: TcpStream,
    writing: Stall,
    connection: Arc<Connection>,
    progress: Progress,
    /// What is left to write of our answer to a request that could not be parsed.
    refusal: Bytes,
}

impl ClientStream {
    pub fn new(stream: TcpStream, connection: Arc<Connection>, progress: Progress) -> Self {
        let writing = Stall::new(connection.router.settings.client_timeout);
        Self { stream, writing, connection, progress, refusal: Bytes::new() }
    }

    fn poll_send(&mut self, context: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let progress = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.writing.watch_until(progress, None, context)
    }
}

impl AsyncRead for ClientStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for ClientStream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if !self.progress.is_between_exchanges() {
            return self.poll_send(context, slices);
        }
        let bare_answer: Vec<u8> = slices.iter().flat_map(|slice| slice.iter().copied()).collect();
        let Connection { router, peer } = &*self.connection;
        self.refusal = router.refuse_connection(&malformed::cause(&bare_answer), peer);
        Poll::Ready(Ok(bare_answer.len()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.refusal.is_empty() {
            let refusal = self.refusal.clone();
            let written = ready!(self.poll_send(context, &[IoSlice::new(&refusal)]))?;
            self.refusal.advance(written);
        }
        self.progress.flushed();
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
