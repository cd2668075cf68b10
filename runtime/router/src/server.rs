//! Accepts connections, and drains them at the end.

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use meitner_wire::calls::PREAMBLE_START;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use crate::abandoned::FinishOnDrop;
use crate::body::Body;
use crate::client::{ClientStream, Connection};
use crate::error::Error;
use crate::malformed::Progress;
use crate::peer::{Peer, Port};
use crate::router::Router;
use crate::{calls, headers};

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_CONNECTIONS: usize = 50_000;

impl Router {
    /// Accepts connections until `stop`. They then end after their present request; see [`Self::drained`].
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
                    let peer = Peer { ip, address: headers::text(&ip.to_string()), port, grant: None };
                    if self.connections.len() < MAX_CONNECTIONS {
                        self.connections.spawn(self.clone().connection(stream, peer, stop.child_token()));
                    } else {
                        // A new socket takes this much at once, and the router has no room to wait for one.
                        let answer = self.refuse_connection(&Error::TooManyConnections, &peer);
                        if let Err(error) = SockRef::from(&stream).send(&answer) {
                            debug!(client = %peer.ip, %error, "cannot send a refusal");
                        }
                    }
                }
                Err(error) => {
                    warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    /// Fails the readiness probe, answers those who wait for a job or a run, and asks each client to go elsewhere after its
    /// next answer.
    pub fn begin_draining(&self) {
        self.draining.store(true, Relaxed);
        self.tasks.stop_waits();
    }

    /// Waits until every connection has ended.
    pub async fn drained(&self) {
        self.connections.close();
        self.connections.wait().await;
    }

    async fn connection(self: Arc<Self>, mut stream: TcpStream, mut peer: Peer, stop: CancellationToken) {
        let client_timeout = self.settings.client_timeout;
        let idle_timeout = self.settings.idle_timeout.unwrap_or(client_timeout);
        if let Err(error) = configure(&stream) {
            debug!(client = %peer.ip, %error, "cannot set a socket's options");
        }
        let opening = timeout(idle_timeout, read_opening(&mut stream, &mut peer));
        let Some(Ok(Some(start))) = stop.run_until_cancelled(opening).await else { return };
        let connection = Arc::new(Connection { router: self, peer });
        let progress = Progress::default();
        let stream = TokioIo::new(ClientStream::new(stream, connection.clone(), progress.clone()));
        if &start == b"PRI " {
            // HTTP/2 has no time between exchanges.
            progress.begin();
            let service = service_fn(move |request| answer(connection.clone(), request).map(Ok::<_, Infallible>));
            let mut server = http2::Builder::new(TokioExecutor::new());
            server
                .timer(TokioTimer::new())
                .keep_alive_interval(client_timeout)
                .max_header_list_size(MAX_HEAD_BYTES as u32);
            Box::pin(drive(server.serve_connection(stream, service), &stop, |it| it.graceful_shutdown())).await;
        } else {
            let service = service_fn(move |request| {
                let progress = progress.clone();
                progress.begin();
                answer(connection.clone(), request).map(|response| Ok::<_, Infallible>(progress.track(response)))
            });
            let mut server = http1::Builder::new();
            server.timer(TokioTimer::new()).header_read_timeout(idle_timeout);
            server.max_buf_size(MAX_HEAD_BYTES).max_headers(headers::MAX_COUNT);
            drive(server.serve_connection(stream, service).with_upgrades(), &stop, |it| it.graceful_shutdown()).await;
        }
    }
}

/// Waits for the first bytes of HTTP, and leaves them unread. A relay's grant before them goes into `peer`.
async fn read_opening(stream: &mut TcpStream, peer: &mut Peer) -> Option<[u8; 4]> {
    let mut start = [0; 4];
    let mut count = stream.peek(&mut start).await.ok()?;
    if peer.port == Port::Internal && start == PREAMBLE_START {
        peer.grant = Some(calls::read_preamble(stream).await.ok()?);
        count = stream.peek(&mut start).await.ok()?;
    }
    if count > 0 { Some(start) } else { None }
}

fn configure(stream: &TcpStream) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    // A WebSocket has no timeout, so only this notices a client that has vanished.
    SockRef::from(stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)))
}

fn answer(connection: Arc<Connection>, request: Request<Incoming>) -> impl Future<Output = Response<Body>> {
    FinishOnDrop::new(|running| async move { connection.router.handle(request, &connection.peer, running).await })
}

/// Runs a connection to its end. After `stop`, `wind_down` has it take no further request.
async fn drive<C>(connection: C, stop: &CancellationToken, wind_down: impl FnOnce(Pin<&mut C>))
where
    C: Future<Output = hyper::Result<()>>,
{
    let mut connection = pin!(connection);
    let ended = tokio::select! {
        biased;
        ended = connection.as_mut() => ended,
        () = stop.cancelled() => {
            wind_down(connection.as_mut());
            connection.await
        }
    };
    if let Err(error) = ended {
        debug!(%error, "a client's connection broke");
    }
}
