//! Leads the Service `router` of Fission's namespace to our routers, so that its name and address go on working.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Api;
use meitner_cluster::{Cache, PodView};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::timeout;

use super::context::{BackendContext, FIELD_MANAGER};
use crate::StartError;

/// How soon the Service is back after Fission's uninstall has deleted it.
const INTERVAL: Duration = Duration::from_secs(2);

/// Never returns.
pub async fn keep(
    context: &BackendContext,
    namespace: &str,
    routers: Cache<Pod, PodView>,
    mut changes: watch::Receiver<()>,
) {
    let mut last_error = None;
    loop {
        let failure = if context.term.is_current() { point(context, namespace, &routers).await.err() } else { None };
        if let Some(failure) = failure.as_ref().filter(|_| failure != last_error) {
            tracing::warn!(namespace, %failure, "cannot keep the router's old name");
        }
        last_error = failure;
        timeout(INTERVAL, changes.changed()).await.ok();
    }
}

async fn point(context: &BackendContext, namespace: &str, routers: &Cache<Pod, PodView>) -> Result<(), StartError> {
    if matches!(Api::<Service>::namespaced(context.client.clone(), namespace).get_opt("router").await, Ok(None)) {
        let ports = json!([{"name": "http", "port": 80}]);
        context.apply::<Service>(namespace, &json!({"metadata": {"name": "router"}, "spec": {"ports": ports}})).await?;
    }
    let ready = routers.all().into_iter().filter(|pod| pod.ready && !pod.terminating);
    let addresses = Vec::from_iter(ready.filter_map(|pod| pod.ip));
    let labels =
        json!({"kubernetes.io/service-name": "router", "endpointslice.kubernetes.io/managed-by": FIELD_MANAGER});
    let slice = json!({
        "metadata": {"name": "router-meitner", "labels": labels},
        "addressType": if addresses.iter().any(|ip| ip.is_ipv6()) { "IPv6" } else { "IPv4" },
        "ports": [{"name": "http", "port": 8888}],
        "endpoints": Vec::from_iter(addresses.iter().map(|ip| json!({"addresses": [ip]}))),
    });
    context.apply::<EndpointSlice>(namespace, &slice).await.map(drop)
}
