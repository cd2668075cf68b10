//! The HTTP side of an environment.

use std::convert::Infallible;
use std::error::Error;
use std::path::PathBuf;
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
use serde::Deserialize;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

const MAX_LOAD_REQUEST_BYTES: usize = 1 << 20;

pub trait Environment: Send + Sync + 'static {
    type Body: Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + Send;

    /// Takes both the requests to load, and those to the function.
    fn answer(&self, request: Request<Incoming>) -> impl Future<Output = Response<Self::Body>> + Send;
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LoadRequest {
    pub filepath: Option<PathBuf>,
    pub function_name: String,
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
    let _ = stream.set_nodelay(true);
    let service = service_fn(|request| async { Ok::<_, Infallible>(environment.answer(request).await) });
    let mut connection = pin!(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    if draining.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

impl LoadRequest {
    pub async fn read(body: Incoming) -> Result<Self, String> {
        let invalid = |cause: &dyn Error| format!("invalid load request: {cause}");
        let body = Limited::new(body, MAX_LOAD_REQUEST_BYTES).collect().await.map_err(|error| invalid(&*error))?;
        let body = body.to_bytes();
        if body.is_empty() {
            Ok(Self::default())
        } else {
            serde_json::from_slice(&body).map_err(|error| invalid(&error))
        }
    }
}
