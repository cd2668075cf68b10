//! Has waiting pods unpack the dependencies that their pool's next function will probably need.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use meitner_cluster::PodView;
use meitner_wire::claim::{Archive, Claim, Work};
use meitner_wire::fetcher::Fault;
use tokio::time::sleep;
use tracing::debug;

use super::Pools;
use crate::cluster::labels;

/// A pod that has just begun to run may not listen yet, or the network may not know it.
const TRIES: usize = 10;
const RETRY_DELAY: Duration = Duration::from_millis(200);

impl Pools {
    /// Asks a waiting pod to unpack dependencies. If that fails, its function unpacks them in its cold start.
    pub(super) async fn prefetch(self: Arc<Self>, pod: Arc<PodView>, dependencies: Archive) {
        let Some(ip) = pod.ip else { return };
        let address = labels::fetcher_address(&pod, ip);
        let claim = Claim { id: "prefetch".into(), labels: BTreeMap::new(), work: Work::Prefetch(dependencies) };
        for _ in 0..TRIES {
            let Err(error) = self.context.fetchers.claim(&address, &claim).await else { return };
            debug!(namespace = pod.namespace, pod = pod.name, %error, "cannot have dependencies prefetched");
            if error.fault != Fault::Platform || self.is_taken_away(&pod) {
                return;
            }
            sleep(RETRY_DELAY).await;
        }
    }
}
