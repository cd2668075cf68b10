//! One HTTP/1 connection. Nothing here is called often enough to pool.

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinHandle;

/// Keeps the sidecar small while an archive streams through it.
const READ_BUFFER_BYTES: usize = 128 << 10;

/// Closed when dropped, so keep it until the response's body is read.
pub(crate) struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    driver: JoinHandle<hyper::Result<()>>,
}

impl Connection {
    pub async fn over(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> hyper::Result<Self> {
        let mut builder = http1::Builder::new();
        // Some environments' servers only know headers in their usual spelling.
        builder.max_buf_size(READ_BUFFER_BYTES).title_case_headers(true);
        let (sender, connection) = builder.handshake(TokioIo::new(stream)).await?;
        Ok(Self { sender, driver: tokio::spawn(connection) })
    }

    pub async fn send(&mut self, request: Request<Full<Bytes>>) -> hyper::Result<Response<Incoming>> {
        self.sender.ready().await?;
        self.sender.send_request(request).await
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

/// As much of the first `limit` bytes as arrives.
pub(crate) async fn read_start(mut body: Incoming, limit: usize) -> Vec<u8> {
    let mut start = Vec::new();
    while start.len() < limit
        && let Some(Ok(frame)) = body.frame().await
    {
        start.extend_from_slice(frame.data_ref().map_or(&[][..], |data| data));
    }
    start.truncate(limit);
    start
}
