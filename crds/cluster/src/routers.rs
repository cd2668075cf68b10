//! Signed calls to the routers' internal port.

use std::collections::HashMap;
use std::error::Error;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures::future::join_all;
use http::{HeaderMap, Method, Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use meitner_wire::auth::{Keyring, Service};
use meitner_wire::digest::sha256;
use meitner_wire::traffic::{self, Traffic};
use tokio::time::timeout;

use crate::{Cache, PodView};

const INTERNAL_PORT: u16 = 8889;
const MAX_ANSWER_BYTES: usize = 16 << 20;
const TRAFFIC_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct RouterClient {
    http: Client<HttpConnector, Full<Bytes>>,
    keyring: Keyring,
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("cannot reach the router: {0}")]
    Unsent(String),
    /// The function may have run.
    #[error("{0}")]
    Broken(String),
}

impl RouterClient {
    pub fn new(keyring: Keyring) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(Duration::from_secs(2)));
        // The router bounds a call's time, so only this notices that the router has vanished.
        connector.set_keepalive(Some(Duration::from_secs(15)));
        let mut builder = Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(Duration::from_secs(30));
        Self { http: builder.build(connector), keyring }
    }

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
        let signature = self.keyring.sign(Service::RouterInternal, None, &method, target, &digest, SystemTime::now());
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

fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// Each router by itself.
#[derive(Clone)]
pub struct Routers {
    client: RouterClient,
    pods: Cache<Pod, PodView>,
}

/// What each router has counted since it started, by its pod's name.
pub type Counts = HashMap<String, Vec<Traffic>>;

impl Routers {
    pub async fn start(cluster: &kube::Client, client: RouterClient) -> Self {
        let pods = Cache::start(Api::default_namespaced(cluster.clone()), "svc=router", PodView::of, |_, _, _| {});
        Self { client, pods: pods.await }
    }

    /// Leaves out the routers that do not answer.
    pub async fn counts(&self, namespace: &str) -> Counts {
        let ask = async |pod: std::sync::Arc<PodView>| {
            let url = format!("http://{}{}{namespace}", SocketAddr::new(pod.ip?, INTERNAL_PORT), traffic::PATH);
            let call = self.client.call(Method::GET, &url, HeaderMap::new(), Bytes::new());
            let answer = timeout(TRAFFIC_TIMEOUT, call).await.ok()?.ok()?;
            Some((pod.name.clone(), serde_json::from_slice(answer.body()).ok()?))
        };
        join_all(self.pods.all().into_iter().map(ask)).await.into_iter().flatten().collect()
    }
}

/// The sum, for each route and function, of what the routers that are in both have counted in between.
pub fn traffic_between(before: &Counts, after: &Counts) -> Vec<Traffic> {
    let key = |traffic: &Traffic| (traffic.path.clone(), traffic.function.clone());
    let (mut sums, none) = (std::collections::BTreeMap::<_, Traffic>::new(), Traffic::default());
    for (earlier, later) in after.iter().filter_map(|(router, later)| Some((before.get(router)?, later))) {
        let earlier: HashMap<_, _> = earlier.iter().map(|traffic| (key(traffic), traffic)).collect();
        for traffic in later {
            let gain = traffic.since(earlier.get(&key(traffic)).copied().unwrap_or(&none));
            sums.entry(key(traffic)).and_modify(|sum| sum.add(&gain)).or_insert(gain);
        }
    }
    sums.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_router_that_comes_goes_or_restarts_adds_no_old_calls() {
        let counts = |routers: &[(&str, u64, u64)]| -> Counts {
            let traffic = |calls, errors| vec![Traffic { calls, errors, ..Traffic::default() }];
            routers.iter().map(|(name, calls, errors)| (name.to_string(), traffic(*calls, *errors))).collect()
        };
        let before = counts(&[("steady", 10, 1), ("restarted", 500, 50), ("gone", 70, 7)]);
        let after = counts(&[("steady", 30, 3), ("restarted", 4, 1), ("unseen", 900, 90)]);
        let [sum] = &traffic_between(&before, &after)[..] else { panic!("one route") };
        assert_eq!((sum.calls, sum.errors), (24, 3));
    }
}
