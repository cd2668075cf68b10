//! Signed calls to other components.

use std::collections::HashMap;
use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures::future::join_all;
use http::{HeaderMap, Method, Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use k8s_openapi::api::core::v1::Pod;
use meitner_wire::auth::{Keyring, Service};
use meitner_wire::cause::root_cause;
use meitner_wire::digest::sha256;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use tracing::debug;

use crate::{Cache, PodView, Watch};

const MAX_ANSWER_BYTES: usize = 16 << 20;
const ASK_TIMEOUT: Duration = Duration::from_secs(3);

/// An HTTP client that signs each request for one of the platform's services.
#[derive(Clone)]
pub struct SignedClient {
    http: Client<HttpConnector, Full<Bytes>>,
    keyring: Keyring,
    service: Service,
}

/// Why a signed call has no answer.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// No connection was made, so nothing ran.
    #[error("cannot reach the router: {0}")]
    Unsent(String),
    /// The call broke off, and the function may have run.
    #[error("{0}")]
    Broken(String),
}

impl SignedClient {
    /// A client that signs for `service`.
    pub fn new(keyring: Keyring, service: Service) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(Duration::from_secs(2)));
        // The router bounds a call's time, so only this notices that the router has vanished.
        connector.set_keepalive(Some(Duration::from_secs(15)));
        let mut builder = Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(Duration::from_secs(30));
        Self { http: builder.build(connector), keyring, service }
    }

    /// Sends one request, and reads the whole answer.
    pub async fn call(
        &self,
        method: Method,
        url: &str,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<Bytes>, CallError> {
        let digest = sha256(&body);
        let request = Request::builder().method(&method).uri(url).body(Full::new(body));
        let mut request = request.map_err(|error| CallError::Broken(format!("cannot call {url}: {error}")))?;
        let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
        let signature = self.keyring.sign(self.service, None, &method, target, &digest, SystemTime::now());
        *request.headers_mut() = headers;
        request.headers_mut().extend(signature);
        let (head, body) = match self.http.request(request).await {
            Ok(response) => response.into_parts(),
            Err(error) if error.is_connect() => return Err(CallError::Unsent(root_cause(&error))),
            Err(error) => return Err(CallError::Broken(format!("the router gave no answer: {}", root_cause(&error)))),
        };
        let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(|_| {
            CallError::Broken(format!("the answer was cut short, or is over {} MiB", MAX_ANSWER_BYTES >> 20))
        })?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }
}

/// Asks every pod of a component the same question, where a Service would reach only one.
#[derive(Clone)]
pub struct Replicas {
    client: SignedClient,
    pods: Cache<Pod, PodView>,
    port: u16,
}

impl Replicas {
    /// Watches the routers' pods.
    pub async fn routers(cluster: &kube::Client, keyring: Keyring) -> Self {
        Self::start(cluster, "svc=router", 8889, SignedClient::new(keyring, Service::RouterInternal)).await
    }

    /// Watches the executors' pods.
    pub async fn executors(cluster: &kube::Client, keyring: Keyring) -> Self {
        Self::start(cluster, "svc=executor", 8888, SignedClient::new(keyring, Service::Executor)).await
    }

    async fn start(cluster: &kube::Client, selector: &str, port: u16, client: SignedClient) -> Self {
        let watch = Watch::all(cluster).in_own_namespace().labels(selector);
        Self { client, pods: Cache::start(watch, PodView::of, |_, _, _| {}).await, port }
    }

    /// Sends each pod a `GET`, and returns the answers by pod. Those that give none are left out.
    pub async fn ask<T: DeserializeOwned>(&self, path: &str) -> HashMap<String, T> {
        let ask = |pod: Arc<PodView>| async move {
            let url = format!("http://{}{path}", SocketAddr::new(pod.ip?, self.port));
            let answer = self.get_json(&url).await;
            let answer = answer.inspect_err(|error| debug!(pod = pod.name, path, %error, "a replica gave no answer"));
            Some((pod.name.clone(), answer.ok()?))
        };
        join_all(self.pods.all().into_iter().map(ask)).await.into_iter().flatten().collect()
    }

    async fn get_json<T: DeserializeOwned>(&self, url: &str) -> Result<T, Box<dyn Error + Send + Sync>> {
        let answer = timeout(ASK_TIMEOUT, self.client.call(Method::GET, url, HeaderMap::new(), Bytes::new())).await??;
        if !answer.status().is_success() {
            return Err(format!("its status was {}", answer.status()).into());
        }
        Ok(serde_json::from_slice(answer.body())?)
    }
}
