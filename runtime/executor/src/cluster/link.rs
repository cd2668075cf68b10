//! Accepts routers' connections, and answers for the logs of pods that are gone.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use http::header::{CONNECTION, UPGRADE};
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use meitner_cluster::Term;
use meitner_wire::auth::{Caller, Keyring, Service};
use meitner_wire::digest::sha256;
use meitner_wire::link::{Channel, PATH, PROTOCOL, TERM_HEADER};
use meitner_wire::logs;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use super::terminated::TerminatedPodLogs;
use crate::Handle;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// An executor that has won the Lease.
#[derive(Clone)]
pub struct Leader {
    pub(super) handle: Handle,
    pub(super) term: Term,
}

/// Serves the executor's port. Never returns.
///
/// Until `leader` is set this process is a standby, and routers are told to try again.
pub async fn accept_routers(
    listener: TcpListener,
    keyring: Keyring,
    logs: TerminatedPodLogs,
    leader: Arc<OnceLock<Leader>>,
) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                tokio::spawn(serve_connection(stream, keyring.clone(), logs.clone(), leader.get().cloned()));
            }
            Err(error) => {
                warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn serve_connection(stream: TcpStream, keyring: Keyring, logs: TerminatedPodLogs, leader: Option<Leader>) {
    stream.set_nodelay(true).ok();
    let service = service_fn(move |request| {
        std::future::ready(Ok::<_, Infallible>(answer(request, &keyring, &logs, leader.clone())))
    });
    let connection = http1::Builder::new().max_buf_size(8192).serve_connection(TokioIo::new(stream), service);
    if let Ok(Err(error)) = timeout(HANDSHAKE_TIMEOUT, connection.with_upgrades()).await {
        debug!(%error, "a connection ended badly");
    }
}

fn answer(
    request: Request<Incoming>,
    keyring: &Keyring,
    logs: &TerminatedPodLogs,
    leader: Option<Leader>,
) -> Response<String> {
    let path = request.uri().path();
    let caller =
        keyring.verify(Service::Executor, request.headers(), request.method(), path, &sha256(""), SystemTime::now());
    let is_platform = caller == Ok(Caller::Platform);
    if is_platform && let Some((namespace, function)) = path.strip_prefix(logs::PATH).and_then(|it| it.split_once('/'))
    {
        return Response::new(serde_json::json!(logs.of(namespace, function)).to_string());
    }
    if path != PATH {
        return empty(StatusCode::NOT_FOUND);
    }
    if !is_platform {
        return empty(StatusCode::UNAUTHORIZED);
    }
    let Some(Leader { handle, term }) = leader else { return empty(StatusCode::SERVICE_UNAVAILABLE) };
    tokio::spawn(async move {
        match hyper::upgrade::on(request).await {
            Ok(stream) => handle.serve_link(Channel::over(TokioIo::new(stream))).await,
            Err(error) => debug!(%error, "cannot upgrade a router's connection"),
        }
    });
    let mut response = empty(StatusCode::SWITCHING_PROTOCOLS);
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("upgrade"));
    response.headers_mut().insert(UPGRADE, HeaderValue::from_static(PROTOCOL));
    if term.is_current()
        && let Ok(identity) = HeaderValue::from_str(term.identity())
    {
        response.headers_mut().insert(TERM_HEADER, identity);
    }
    response
}

fn empty(status: StatusCode) -> Response<String> {
    let mut response = Response::new(String::new());
    *response.status_mut() = status;
    response
}
