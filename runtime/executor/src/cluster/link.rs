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
use meitner_wire::auth::{Caller, Keyring, Service};
use meitner_wire::digest::sha256;
use meitner_wire::link::{Channel, PATH, PROTOCOL};
use meitner_wire::logs;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

use super::TerminatedPodLogs;
use crate::Handle;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// Never returns. Until `leader` is set, this is a standby, and routers are told to try again.
pub async fn accept_routers(
    listener: TcpListener,
    keyring: Keyring,
    terminated_logs: TerminatedPodLogs,
    leader: Arc<OnceLock<Handle>>,
) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        stream.set_nodelay(true).ok();
        let (keyring, terminated_logs, leader) = (keyring.clone(), terminated_logs.clone(), leader.get().cloned());
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(answer(request, &keyring, &terminated_logs, leader.clone())))
        });
        let connection = http1::Builder::new().max_buf_size(8192).serve_connection(TokioIo::new(stream), service);
        tokio::spawn(timeout(HANDSHAKE_TIMEOUT, connection.with_upgrades()));
    }
}

fn answer(
    request: Request<Incoming>,
    keyring: &Keyring,
    terminated_logs: &TerminatedPodLogs,
    leader: Option<Handle>,
) -> Response<String> {
    let path = request.uri().path();
    let caller =
        keyring.verify(Service::Executor, request.headers(), request.method(), path, &sha256(""), SystemTime::now());
    let mut response = Response::new(String::new());
    *response.status_mut() = match (caller, leader) {
        (Ok(Caller::Platform), _)
            if let Some((namespace, function)) =
                path.strip_prefix(logs::PATH).and_then(|rest| rest.split_once('/')) =>
        {
            *response.body_mut() = serde_json::json!(terminated_logs.of(namespace, function)).to_string();
            StatusCode::OK
        }
        _ if path != PATH => StatusCode::NOT_FOUND,
        (Ok(Caller::Platform), None) => StatusCode::SERVICE_UNAVAILABLE,
        (Ok(Caller::Platform), Some(leader)) => {
            tokio::spawn(async move {
                if let Ok(stream) = hyper::upgrade::on(request).await {
                    leader.serve_link(Channel::over(TokioIo::new(stream))).await;
                }
            });
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("upgrade"));
            response.headers_mut().insert(UPGRADE, HeaderValue::from_static(PROTOCOL));
            StatusCode::SWITCHING_PROTOCOLS
        }
        _ => StatusCode::UNAUTHORIZED,
    };
    response
}
