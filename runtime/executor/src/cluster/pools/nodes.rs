//! Finds lost nodes by asking their pods, and gives those pods up. Kubernetes takes 40 s and more to notice a lost node,
//! and five minutes more to delete its pods.

use std::collections::{BTreeSet, HashMap};
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::stream::{FuturesUnordered, StreamExt};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use meitner_cluster::PodView;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::Pools;
use crate::Notice;
use crate::cluster::context::CONNECT_TIMEOUT;
use crate::cluster::labels;

/// How often nodes with stranded pods are looked at.
const WATCH_INTERVAL: Duration = Duration::from_secs(2);
/// How long this process may itself be cut off before it believes a node's silence. By then its Lease has run out.
const ISOLATION_TIMEOUT: Duration = Duration::from_secs(20);
const DELETE_TIMEOUT: Duration = Duration::from_secs(5);

/// For each node that is being looked at: when the last look ended, and whether it found the node lost.
pub type Inspections = Mutex<HashMap<String, Arc<tokio::sync::Mutex<Option<(Instant, bool)>>>>>;

impl Pools {
    /// The nodes that were found lost lately, which new pods should avoid.
    pub fn lost_nodes(&self) -> Vec<String> {
        self.state.lock().lost_nodes(Instant::now())
    }

    /// Looks at each node that has stopped reporting, or does not take up a pod. Never returns.
    pub async fn watch_nodes(self: Arc<Self>) {
        loop {
            sleep(WATCH_INTERVAL).await;
            let pods = self.context.pods.all();
            let now = Timestamp::now();
            let nodes: BTreeSet<_> = pods.iter().filter(|pod| pod.is_stranded(now)).map(|pod| &pod.node).collect();
            join_all(nodes.into_iter().map(|node| self.is_node_lost(node))).await;
            self.inspections.lock().retain(|_, inspection| Arc::strong_count(inspection) > 1);
        }
    }

    /// Whether none of our pods on a node answers. If so, they are given up. Callers that ask at once share one look.
    pub async fn is_node_lost(&self, node: &str) -> bool {
        if node.is_empty() {
            return false;
        }
        let asked = Instant::now();
        let inspection = self.inspections.lock().entry(node.to_owned()).or_default().clone();
        let mut last = inspection.lock().await;
        if let Some((ended, is_lost)) = *last
            && ended >= asked
        {
            return is_lost;
        }
        let is_lost = self.inspect(node).await;
        *last = Some((Instant::now(), is_lost));
        is_lost
    }

    async fn inspect(&self, node: &str) -> bool {
        let pods_there = || Vec::from_iter(self.context.pods.all().into_iter().filter(|pod| pod.node == node));
        // A process that is cut off hears nothing from any node. Its silence counts once the API server has answered.
        let began = Instant::now();
        loop {
            if any_answers(&pods_there()).await {
                // A node can also have lost its kubelet alone. What runs there goes on, and what does not never will.
                let now = Timestamp::now();
                let unstarted = pods_there().into_iter().filter(|pod| pod.ip.is_none() && pod.is_stranded(now));
                self.give_up(node, &Vec::from_iter(unstarted)).await;
                return false;
            }
            let version = timeout(CONNECT_TIMEOUT, self.context.client.apiserver_version()).await;
            if matches!(version, Ok(Ok(_))) || began.elapsed() > ISOLATION_TIMEOUT {
                break;
            }
            sleep(Duration::from_millis(200)).await;
        }
        let pods = pods_there();
        if any_answers(&pods).await {
            return false;
        }
        self.give_up(node, &pods).await;
        true
    }

    /// Deletes pods with no wait for their kubelet, so that they leave their quota and their Deployment at once.
    async fn give_up(&self, node: &str, pods: &[Arc<PodView>]) {
        if pods.is_empty() {
            return;
        }
        warn!(node, pods = pods.len(), "the node does not answer; giving up its pods");
        self.state.lock().lose_node(node, pods, Instant::now());
        let delete = async |pod: &PodView| {
            let (namespace, name) = (pod.namespace.clone(), pod.name.clone());
            self.context.notices.send(Notice::Died { namespace, name, cause: "its node was lost".into() }).ok();
            if !self.context.term.is_current() {
                return;
            }
            let api = self.context.api::<Pod>(&pod.namespace);
            let deleted = timeout(DELETE_TIMEOUT, meitner_cluster::delete(&api, &pod.name, Some(&pod.uid), Some(0)));
            if !matches!(deleted.await, Ok(Ok(()))) {
                warn!(namespace = pod.namespace, pod = pod.name, "cannot delete the pod of a lost node");
            }
        };
        join_all(Vec::from_iter(pods.iter().map(|pod| delete(pod)))).await;
        self.context.pods_changed.send_replace(());
    }
}

/// Whether the kernel of any of these pods accepts or refuses a connection.
async fn any_answers(pods: &[Arc<PodView>]) -> bool {
    let addresses = pods.iter().filter_map(|pod| address_of(pod));
    let mut probes = FuturesUnordered::from_iter(addresses.map(|it| timeout(CONNECT_TIMEOUT, TcpStream::connect(it))));
    while let Some(probe) = probes.next().await {
        match probe {
            Ok(Ok(_)) => return true,
            Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => return true,
            _ => {}
        }
    }
    false
}

/// The fetcher's port where there is one, as a busy function may leave connections unanswered.
fn address_of(pod: &PodView) -> Option<SocketAddr> {
    if labels::has_fetcher(pod) {
        Some(labels::fetcher_address(pod, pod.ip?).address)
    } else {
        Some(SocketAddr::new(pod.ip?, pod.annotation(labels::PORT).parse().ok()?))
    }
}
