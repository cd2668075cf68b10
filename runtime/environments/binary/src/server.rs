//! The HTTP side: the load requests of protocol v1 to v3, and everything else to the function.

use std::convert::Infallible;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::invoke::invoke;
use crate::program::Program;

const MAX_LOAD_REQUEST_BYTES: usize = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LoadRequest {
    filepath: Option<PathBuf>,
    function_name: String,
}

struct Environment {
    volume: PathBuf,
    program: OnceLock<Program>,
}

/// Serves until `stop`, and then until the requests in flight are answered.
pub(crate) async fn serve(listener: TcpListener, volume: PathBuf, stop: impl Future<Output = ()>) {
    let environment = Arc::new(Environment { volume, program: OnceLock::new() });
    let draining = CancellationToken::new();
    let mut connections = JoinSet::new();
    let mut stop = pin!(stop);
    loop {
        tokio::select! {
            () = &mut stop => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    connections.spawn(connection(stream, environment.clone(), draining.clone()));
                }
                Err(error) => {
                    eprintln!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
    drop(listener);
    draining.cancel();
    while connections.join_next().await.is_some() {}
}

async fn connection(stream: TcpStream, environment: Arc<Environment>, draining: CancellationToken) {
    let _ = stream.set_nodelay(true);
    let service = service_fn(|request| async { Ok::<_, Infallible>(environment.answer(request).await) });
    let mut connection = pin!(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    if draining.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

impl Environment {
    async fn answer(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let outcome = match (request.method(), request.uri().path(), self.program.get()) {
            (&Method::GET, "/healthz", _) => Ok(Vec::new()),
            (&Method::POST, "/specialize" | "/v2/specialize", _) => self.load(request).await.map(|()| Vec::new()),
            (_, _, None) => Err((StatusCode::INTERNAL_SERVER_ERROR, "no function is loaded".to_owned())),
            (_, _, Some(program)) => {
                invoke(program, request).await.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
            }
        };
        match outcome {
            Ok(body) => respond(StatusCode::OK, body),
            Err((status, cause)) => {
                eprintln!("{cause}");
                respond(status, cause.into_bytes())
            }
        }
    }

    async fn load(&self, request: Request<Incoming>) -> Result<(), (StatusCode, String)> {
        let taken = || (StatusCode::BAD_REQUEST, "a function is loaded already".to_owned());
        if self.program.get().is_some() {
            return Err(taken());
        }
        let request = read_load_request(request.into_body())
            .await
            .map_err(|cause| (StatusCode::BAD_REQUEST, format!("invalid load request: {cause}")))?;
        let path = request.filepath.filter(|path| !path.as_os_str().is_empty());
        let program = Program::load(&path.unwrap_or_else(|| self.volume.join("user")), &request.function_name)
            .await
            .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
        self.program.set(program).map_err(|_| taken())
    }
}

async fn read_load_request(body: Incoming) -> Result<LoadRequest, Box<dyn std::error::Error + Send + Sync>> {
    let body = Limited::new(body, MAX_LOAD_REQUEST_BYTES).collect().await?.to_bytes();
    Ok(if body.is_empty() { LoadRequest::default() } else { serde_json::from_slice(&body)? })
}

fn respond(status: StatusCode, body: Vec<u8>) -> Response<Full<Bytes>> {
    let content_type = HeaderValue::from_static(content_type(&body));
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}

/// A program cannot set headers, so the type is read off its output, as Fission's server does.
fn content_type(body: &[u8]) -> &'static str {
    const SIGNATURES: [(&[u8], &str); 6] = [
        (b"<!doctype html", "text/html; charset=utf-8"),
        (b"<html", "text/html; charset=utf-8"),
        (b"<?xml", "text/xml; charset=utf-8"),
        (b"%PDF-", "application/pdf"),
        (b"\x89PNG", "image/png"),
        (b"\xff\xd8\xff", "image/jpeg"),
    ];
    let start = body.trim_ascii_start();
    let starts_with = |prefix: &[u8]| start.get(..prefix.len()).is_some_and(|head| head.eq_ignore_ascii_case(prefix));
    match SIGNATURES.iter().find(|(prefix, _)| starts_with(prefix)) {
        Some((_, content_type)) => content_type,
        None if str::from_utf8(body).is_ok() => "text/plain; charset=utf-8",
        None => "application/octet-stream",
    }
}
