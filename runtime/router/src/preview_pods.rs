//! Which addresses belong to the pods of previews. A request from one reaches only that preview's routes.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::{Client, ResourceExt};
use meitner_catalog::PreviewKey;
use meitner_cluster::{Cache, Watch};
use meitner_crds::names;
use tokio::sync::Notify;

/// The pods of all preview namespaces.
pub(crate) type PodsByAddress = HashMap<IpAddr, PreviewPod>;

/// A pod in a preview namespace.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum PreviewPod {
    /// It waits in a pool, or its label has not arrived yet. It reaches no route.
    Unclaimed,
    /// It runs a function of this preview.
    Of(Arc<PreviewKey>),
}

/// A watch of the pods in preview namespaces, for [`crate::Router::follow_preview_pods`].
pub struct PreviewPods {
    cache: Cache<Pod, Vec<(IpAddr, PreviewPod)>>,
    changed: Arc<Notify>,
}

impl PreviewPods {
    /// Starts the watch, and returns after its first complete listing.
    pub async fn watch(client: &Client) -> Self {
        let changed = Arc::new(Notify::new());
        let notify = changed.clone();
        let watch = Watch::<Pod>::all(client).labels(names::SANDBOX);
        let cache = Cache::start(watch, entries_of, move |_, _, _| notify.notify_one()).await;
        Self { cache, changed }
    }

    pub(crate) fn by_address(&self) -> PodsByAddress {
        self.cache.all().iter().flat_map(|entries| entries.iter().cloned()).collect()
    }

    /// Waits until there has been a change since the last wait.
    pub(crate) async fn changed(&self) {
        self.changed.notified().await;
    }
}

/// A pod's addresses, one of each family, with its preview. One that has stopped has lost them to another.
fn entries_of(pod: Pod) -> Vec<(IpAddr, PreviewPod)> {
    let Some(status) = &pod.status else { return Vec::new() };
    if matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) {
        return Vec::new();
    }
    let entry = match pod.labels().get(names::SANDBOX).map(String::as_str) {
        None | Some("") => PreviewPod::Unclaimed,
        Some(track) => {
            PreviewPod::Of(Arc::new(PreviewKey { namespace: pod.namespace().unwrap_or_default(), track: track.into() }))
        }
    };
    let addresses = status.pod_ips.iter().flatten().filter_map(|it| it.ip.parse().ok());
    addresses.map(|address| (address, entry.clone())).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn entries(label: &str, phase: &str) -> Vec<(IpAddr, PreviewPod)> {
        let metadata = json!({"namespace": "previews", "labels": {names::SANDBOX: label}});
        let status = json!({"phase": phase, "podIP": "127.0.0.2", "podIPs": [{"ip": "127.0.0.2"}, {"ip": "fd00::2"}]});
        entries_of(from_value(json!({"metadata": metadata, "status": status})).unwrap())
    }

    #[test]
    fn each_address_of_a_pod_belongs_to_the_preview_in_its_label_until_it_stops() {
        let key = PreviewKey { namespace: "previews".into(), track: "shop.pr-7".into() };
        let both = |entry: PreviewPod| ["127.0.0.2", "fd00::2"].map(|ip| (ip.parse().unwrap(), entry.clone()));
        assert_eq!(entries("", "Running"), both(PreviewPod::Unclaimed));
        assert_eq!(entries("shop.pr-7", "Running"), both(PreviewPod::Of(Arc::new(key))));
        assert_eq!(entries("shop.pr-7", "Failed"), []);
    }
}
