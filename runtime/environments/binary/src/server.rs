//! The HTTP side of an environment.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use meitner_wire::fetcher::VARIABLES_MARK;
use serde::Deserialize;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

const MAX_LOAD_REQUEST_BYTES: usize = 1 << 20;

/// What loads functions and answers their requests.
pub trait Environment: Send + Sync + 'static {
    /// The body of its responses.
    type Body: Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + Send;

    /// Answers one request, be it to load a function or to call one.
    fn answer(&self, request: Request<Incoming>) -> impl Future<Output = Response<Self::Body>> + Send;
}

/// The body of a request to load a function, in Fission's environment protocol.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LoadRequest {
    /// Where the function's package is.
    pub filepath: Option<PathBuf>,
    /// The entry point within the package.
    pub function_name: String,
    /// The function's variables, for an environment that has called [`offer_to_take_variables`].
    pub variables: BTreeMap<String, String>,
}

/// Tells the pod's fetcher that a request to load may bring variables. `volume` is the directory for code.
pub fn offer_to_take_variables(volume: &Path) {
    // With no mark, a function gets a pod that starts with its variables.
    std::fs::write(volume.join(VARIABLES_MARK), "").ok();
}

/// Serves until `stop`, and then until the requests in flight are answered.
pub(crate) async fn serve(listener: TcpListener, environment: Arc<impl Environment>, stop: impl Future<Output = ()>) {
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

async fn connection(stream: TcpStream, environment: Arc<impl Environment>, draining: CancellationToken) {
    // This fails only on a connection that is closed already.
    let _ = stream.set_nodelay(true);
    let service = service_fn(|request| async { Ok::<_, Infallible>(environment.answer(request).await) });
    let mut connection = pin!(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    if draining.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        // An error here is a client that has hung up, which is no news in a function's log.
        let _ = connection.await;
    }
}

/// A request to load whose body is cut short, too large, or not the expected JSON.
#[derive(Debug, thiserror::Error)]
#[error("invalid load request: {0}")]
pub struct InvalidLoadRequest(Box<dyn Error + Send + Sync>);

impl LoadRequest {
    /// Reads the body. An empty one, as in version 1 of the protocol, gives the defaults.
    pub async fn read(body: Incoming) -> Result<Self, InvalidLoadRequest> {
        let body = Limited::new(body, MAX_LOAD_REQUEST_BYTES).collect().await.map_err(InvalidLoadRequest)?.to_bytes();
        if body.is_empty() {
            return Ok(Self::default());
        }
        serde_json::from_slice(&body).map_err(|error| InvalidLoadRequest(error.into()))
    }
}
