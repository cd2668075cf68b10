//! `/metrics`.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{Method, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::{Entry, Store};

/// How often even an idle replica counts the archives again, as others change the store too.
const RECOUNT_INTERVAL: Duration = Duration::from_secs(300);
const COUNT_TIMEOUT: Duration = Duration::from_secs(8);

pub(crate) struct Metrics {
    registry: Registry,
    store: Store,
    /// When the archives were last counted, and the store's change number then.
    last_count: Mutex<Option<(Instant, u64)>>,
    archives: Gauge,
    bytes: Gauge,
    requests: Family<[(&'static str, String); 2], Counter>,
    pub passes: Family<[(&'static str, &'static str); 1], Counter>,
    pub pruned: Counter,
}

impl Metrics {
    /// Adds the archives' metrics to those that `registry` has.
    pub fn new(store: Store, mut registry: Registry) -> Arc<Self> {
        let damaged = store.damaged.clone();
        registry.register("meitner_archives_damaged", "Archives found not to match their SHA-256", damaged);
        Arc::new(Self {
            archives: register(&mut registry, "fission_archives", "Archives in the store"),
            bytes: register(&mut registry, "fission_archive_memory_bytes", "Size of the archives in the store"),
            requests: register(&mut registry, "meitner_archive_requests", "Requests to the archive API"),
            passes: register(&mut registry, "meitner_pruner_passes", "Passes of the pruner"),
            pruned: register(&mut registry, "meitner_archives_pruned", "Archives that the pruner deleted"),
            last_count: Mutex::new(None),
            registry,
            store,
        })
    }

    pub fn router(self: Arc<Self>) -> Router {
        Router::new().route("/metrics", get(scrape)).with_state(self)
    }

    /// Brings the gauges of archives up to date. A failed listing leaves the last figures standing.
    async fn count_archives(&self) {
        let mut last_count = self.last_count.lock().await;
        let changes = self.store.changes();
        if last_count.is_some_and(|(taken, seen)| seen == changes && taken.elapsed() < RECOUNT_INTERVAL) {
            return;
        }
        match self.store.list(None).await {
            Ok(entries) => {
                self.archives.set(entries.len().try_into().unwrap_or(i64::MAX));
                self.bytes.set(entries.iter().map(Entry::size).sum::<u64>().try_into().unwrap_or(i64::MAX));
                *last_count = Some((Instant::now(), changes));
            }
            Err(error) => tracing::warn!(%error, "cannot count the archives"),
        }
    }
}

pub(crate) async fn count_request(State(metrics): State<Arc<Metrics>>, request: Request, next: Next) -> Response {
    // A client can invent methods without end.
    let known = [Method::GET, Method::HEAD, Method::POST, Method::DELETE].contains(request.method());
    let method = if known { request.method().to_string() } else { "other".to_owned() };
    let response = next.run(request).await;
    metrics.requests.get_or_create_owned(&[("method", method), ("code", response.status().as_str().to_owned())]).inc();
    response
}

async fn scrape(State(metrics): State<Arc<Metrics>>) -> impl IntoResponse {
    if timeout(COUNT_TIMEOUT, metrics.count_archives()).await.is_err() {
        tracing::warn!("counting the archives took over {COUNT_TIMEOUT:?}");
    }
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_client::encoding::text::encode(&mut text, &metrics.registry);
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}

fn register<M: prometheus_client::registry::Metric + Clone + Default>(
    registry: &mut Registry,
    name: &str,
    help: &str,
) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}
