//! Accepts connections, and drains them at the end.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use http::{HeaderValue, Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::abandoned::FinishOnDrop;
use crate::body::Body;
use crate::client::{ClientStream, Connection};
use crate::error::Error;
use crate::malformed::Progress;
use crate::{Router, headers};

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_CONNECTIONS: usize = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    /// HTTP triggers.
    Public,
    /// Any function by its name, for signed callers.
    Internal,
}

pub(crate) struct Peer {
    pub ip: IpAddr,
    /// The same, as text.
    pub address: HeaderValue,
    pub port: Port,
}

impl Router {
    /// Accepts until `stop`. Connections then end after their present request; see [`Self::drained`].
    ///
    /// The box has the whole way of a request compiled here, for speed, and not in the caller's crate.
    pub fn serve(
        self: &Arc<Self>,
        listener: TcpListener,
        port: Port,
        stop: CancellationToken,
    ) -> BoxFuture<'static, ()> {
        Box::pin(self.clone().accept(listener, port, stop))
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, port: Port, stop: CancellationToken) {
        while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok((stream, address)) => {
                    let ip = address.ip().to_canonical();
                    let peer = Peer { ip, address: headers::text(&ip.to_string()), port };
                    if self.connections.len() < MAX_CONNECTIONS {
                        self.connections.spawn(self.clone().connection(stream, peer, stop.child_token()));
                    } else {
                        // A new socket takes this much at once, and the router has no room to wait for one.
                        SockRef::from(&stream).send(&self.refuse_connection(&Error::TooManyConnections, &peer)).ok();
                    }
                }
                Err(error) => {
                    warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    /// Fails the readiness probe, and asks each client to go elsewhere after its next answer.
    pub fn begin_draining(&self) {
        self.draining.store(true, Relaxed);
    }

    pub async fn drained(&self) {
        self.connections.close();
        self.connections.wait().await;
    }

    async fn connection(self: Arc<Self>, stream: TcpStream, peer: Peer, stop: CancellationToken) {
        let patience = self.settings.client_timeout;
        stream.set_nodelay(true).ok();
        // A WebSocket has no timeout, so only this notices a client that has vanished.
        SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60))).ok();
        let mut start = [0; 4];
        let Some(Ok(Ok(1..))) = stop.run_until_cancelled(timeout(patience, stream.peek(&mut start))).await else {
            return;
        };
        let connection = Arc::new(Connection { router: self, peer });
        let progress = Progress::default();
        let stream = TokioIo::new(ClientStream::new(stream, connection.clone(), progress.clone()));
        if &start == b"PRI " {
            // HTTP/2 has no time between exchanges.
            progress.begin();
            let service = service_fn(move |request| answer(connection.clone(), request).map(Ok::<_, Infallible>));
            let mut server = http2::Builder::new(TokioExecutor::new());
            server.timer(TokioTimer::new()).keep_alive_interval(patience).max_header_list_size(MAX_HEAD_BYTES as u32);
            Box::pin(drive(server.serve_connection(stream, service), &stop, |it| it.graceful_shutdown())).await;
        } else {
            let service = service_fn(move |request| {
                let progress = progress.clone();
                progress.begin();
                answer(connection.clone(), request).map(|response| Ok::<_, Infallible>(progress.track(response)))
            });
            let mut server = http1::Builder::new();
            server.timer(TokioTimer::new()).header_read_timeout(patience);
            server.max_buf_size(MAX_HEAD_BYTES).max_headers(headers::MAX_COUNT);
            drive(server.serve_connection(stream, service).with_upgrades(), &stop, |it| it.graceful_shutdown()).await;
        }
    }
}

fn answer(connection: Arc<Connection>, request: Request<Incoming>) -> impl Future<Output = Response<Body>> {
    FinishOnDrop::new(|running| async move { connection.router.handle(request, &connection.peer, running).await })
}

/// How a connection ends is the client's affair, so its error is not logged.
async fn drive<C: Future>(connection: C, stop: &CancellationToken, wind_down: impl FnOnce(Pin<&mut C>)) {
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        _ = connection.as_mut() => {}
        () = stop.cancelled() => {
            wind_down(connection.as_mut());
            connection.await;
        }
    }
}
