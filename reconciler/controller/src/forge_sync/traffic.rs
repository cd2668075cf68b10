//! How many requests production has had for a route, from the routers' metrics.

use std::net::SocketAddr;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use meitner_cluster::PodView;
use meitner_crds::HTTPTrigger;
use meitner_plan::feedback::RemovedRoute;
use serde_json::Value;
use tracing::warn;

const METRICS_PORT: u16 = 8080;
const TIMEOUT: Duration = Duration::from_secs(5);

/// The metrics of every router that answers, one after another. A comment is worth posting without them.
pub(super) async fn router_metrics(client: &Client) -> String {
    let api = Api::<Pod>::default_namespaced(client.clone());
    let routers = api.list(&ListParams::default().labels("svc=router")).await;
    let routers = routers.inspect_err(|error| warn!(%error, "cannot list the routers"));
    let mut all = String::new();
    for ip in routers.into_iter().flatten().filter_map(|pod| PodView::of(pod).ip) {
        match scrape(SocketAddr::new(ip, METRICS_PORT)).await {
            Ok(text) => all += &text,
            Err(error) => warn!(%ip, %error, "cannot read a router's metrics"),
        }
    }
    all
}

async fn scrape(address: SocketAddr) -> reqwest::Result<String> {
    // Calls between components never go to a proxy. They are plain HTTP, and need no trust roots.
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(TIMEOUT).build()?;
    client.get(format!("http://{address}/metrics")).send().await?.text().await
}

/// A trigger's route, and the sum of its calls in `metrics`.
pub(super) fn of_route(metrics: &str, trigger: &HTTPTrigger) -> Option<RemovedRoute> {
    let spec = &trigger.spec;
    let route = spec.route().ok()?;
    let namespace = trigger.namespace().unwrap_or_default();
    let series = format!("fission_function_calls_total{{function_namespace=\"{namespace}\",");
    let path = Value::from(spec.pattern());
    let labels: Vec<_> = route.methods.iter().map(|method| format!(",path={path},method=\"{method}\"")).collect();
    let lines = metrics.lines().filter(|line| line.starts_with(&series) && labels.iter().any(|it| line.contains(it)));
    let requests = lines.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum();
    Some(RemovedRoute { route: route.to_string(), requests })
}
