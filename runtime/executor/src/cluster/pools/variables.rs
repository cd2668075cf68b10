//! Lets a function that has variables take a waiting pod.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::Pools;
use crate::cluster::labels;
use crate::cluster::plan::Plan;

/// A pod that is slower than this to answer saves no time over a new one.
const STATE_TIMEOUT: Duration = Duration::from_millis(500);

impl Pools {
    /// The plan to start from: that for a waiting pod, if there is one now and its runtime takes variables.
    ///
    /// An image's name does not tell whether it does, so the pod is asked.
    pub async fn fastest_plan(&self, plan: Arc<Plan>) -> Arc<Plan> {
        let Some(faster) = plan.in_waiting_pod() else { return plan };
        let present = self.context.pods.in_namespace(&faster.pods.namespace);
        let free = self.state.lock().free(&present, &faster.pods);
        let mut running = free.iter().filter(|pod| pod.running);
        let Some(address) = running.find_map(|pod| Some(labels::fetcher_address(pod, pod.ip?))) else { return plan };
        match timeout(STATE_TIMEOUT, self.context.fetchers.state(&address)).await {
            Ok(Ok(state)) if state.takes_variables == Some(true) => Arc::new(faster),
            _ => plan,
        }
    }
}
