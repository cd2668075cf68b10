//! Leads the Service `router` of Fission's namespace to our routers, so that its name and address go on working.

use std::net::IpAddr;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointPort, EndpointSlice};
use kube::api::ObjectMeta;
use kube::{Api, Client};
use meitner_cluster::{Term, describe};
use tokio::time::timeout;
use tracing::warn;

use super::api::{FIELD_MANAGER, apply};
use super::watches::Routers;

const SERVICE: &str = "router";
const SLICE: &str = "router-meitner";
/// How soon the Service is back after Fission's uninstall has deleted it.
const INTERVAL: Duration = Duration::from_secs(2);

/// Keeps the Service in `namespace` and its endpoints up to date. Never returns.
pub async fn maintain(client: Client, term: Term, namespace: String, mut routers: Routers) {
    let mut last_error = None;
    loop {
        if term.is_current() {
            let error = sync(&client, &namespace, routers.ready_addresses()).await.err().map(|error| describe(&error));
            if error.is_some() && error != last_error {
                warn!(namespace, error, "cannot keep the router's old name");
            }
            last_error = error;
        }
        timeout(INTERVAL, routers.changed()).await.ok();
    }
}

async fn sync(client: &Client, namespace: &str, addresses: Vec<IpAddr>) -> kube::Result<()> {
    // The endpoints are written even if the Service cannot be read.
    let service_found = Api::<Service>::namespaced(client.clone(), namespace).get_opt(SERVICE).await;
    if let Ok(None) = service_found {
        apply::<Service>(client, namespace, SERVICE, &service()).await?;
    }
    apply::<EndpointSlice>(client, namespace, SLICE, &endpoint_slice(&addresses)).await?;
    service_found.map(drop)
}

fn service() -> Service {
    let port = ServicePort { name: Some("http".into()), port: 80, ..ServicePort::default() };
    Service {
        metadata: ObjectMeta { name: Some(SERVICE.into()), ..ObjectMeta::default() },
        spec: Some(ServiceSpec { ports: Some(vec![port]), ..ServiceSpec::default() }),
        status: None,
    }
}

fn endpoint_slice(addresses: &[IpAddr]) -> EndpointSlice {
    let labels = [("kubernetes.io/service-name", SERVICE), ("endpointslice.kubernetes.io/managed-by", FIELD_MANAGER)];
    let labels = labels.map(|(key, value)| (key.to_owned(), value.to_owned()));
    let endpoint = |address: &IpAddr| Endpoint { addresses: vec![address.to_string()], ..Endpoint::default() };
    EndpointSlice {
        metadata: ObjectMeta { name: Some(SLICE.into()), labels: Some(labels.into()), ..ObjectMeta::default() },
        address_type: if addresses.iter().any(IpAddr::is_ipv6) { "IPv6" } else { "IPv4" }.into(),
        ports: Some(vec![EndpointPort { name: Some("http".into()), port: Some(8888), ..EndpointPort::default() }]),
        endpoints: addresses.iter().map(endpoint).collect(),
    }
}
