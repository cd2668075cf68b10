//! A client for the durable store, over HTTP or in the same process.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Method, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use meitner_wire::auth::{Keyring, Service};
use meitner_wire::digest::sha256;
use tokio::time::{sleep, timeout};

use crate::limits::MAX_MESSAGE_BYTES;
use crate::{Code, Operation, Refusal, Reply, Request};

/// Where storagesvc takes a [`Request`], in a signed POST. It answers 200 with a `Result<Reply, Refusal>`.
pub const STORE_PATH: &str = "/v1/store";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// Longer than a worker is kept waiting, and than the store waits for its database.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter than the server keeps a silent connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_millis(50);

/// A way to the store.
pub trait Transport: Send + Sync {
    /// Has one operation done.
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Reply, Refusal>>;
}

/// A client of one store. It is cheap to clone. Every call is bounded in time.
#[derive(Clone)]
pub struct StoreClient(Arc<dyn Transport>);

impl StoreClient {
    /// A client of the storagesvc at `origin`, such as `http://storagesvc`.
    pub fn http(origin: &str, keyring: Keyring) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        connector.set_nodelay(true);
        let mut builder = legacy::Client::builder(TokioExecutor::new());
        builder.pool_idle_timeout(IDLE_TIMEOUT).pool_timer(TokioTimer::new());
        let url = format!("{}{STORE_PATH}", origin.trim_end_matches('/'));
        Self::new(Http { client: builder.build(connector), url, keyring })
    }

    /// A client of the storagesvc that `MEITNER_STORE_URL` names. An installation with no durable store does not set it.
    pub fn from_env(keyring: &Keyring) -> Option<Self> {
        let origin = std::env::var("MEITNER_STORE_URL").ok().filter(|origin| !origin.is_empty())?;
        Some(Self::http(&origin, keyring.clone()))
    }

    /// A client with another way to the store.
    pub fn new(transport: impl Transport + 'static) -> Self {
        Self(Arc::new(transport))
    }

    /// Has an operation done.
    pub async fn call<O: Operation>(&self, operation: O) -> Result<O::Reply, Refusal> {
        let reply = self.0.send(operation.into()).await?;
        O::unwrap_reply(reply).ok_or_else(|| unavailable("it answered another operation"))
    }
}

struct Http {
    client: legacy::Client<HttpConnector, Full<Bytes>>,
    url: String,
    keyring: Keyring,
}

impl Transport for Http {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Reply, Refusal>> {
        Box::pin(async move {
            let body = Bytes::from(serde_json::to_vec(&request).map_err(unavailable)?);
            let tries = async {
                // A kept connection may lead to a replica that has gone.
                match self.post(body.clone()).await {
                    Err(_) if request.is_repeatable() => {
                        sleep(RETRY_DELAY).await;
                        self.post(body).await
                    }
                    answer => answer,
                }
            };
            let answer = timeout(ANSWER_TIMEOUT, tries).await.map_err(|_| unavailable("it does not answer"))??;
            serde_json::from_slice::<Result<Reply, Refusal>>(&answer).map_err(unavailable)?
        })
    }
}

impl Http {
    async fn post(&self, body: Bytes) -> Result<Bytes, Refusal> {
        let now = SystemTime::now();
        let signature = self.keyring.sign(Service::Storage, None, &Method::POST, STORE_PATH, &sha256(&body), now);
        let mut request = http::Request::post(&self.url).body(Full::new(body)).map_err(unavailable)?;
        request.headers_mut().extend(signature);
        let response = self.client.request(request).await.map_err(|error| match std::error::Error::source(&error) {
            Some(cause) => unavailable(cause),
            None => unavailable(&error),
        })?;
        let status = response.status();
        let body = Limited::new(response.into_body(), MAX_MESSAGE_BYTES).collect().await.map_err(unavailable)?;
        if status != StatusCode::OK {
            return Err(unavailable(format!("it answered {status}")));
        }
        Ok(body.to_bytes())
    }
}

fn unavailable(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::Unavailable, format!("the durable store is not available: {cause}"))
}
