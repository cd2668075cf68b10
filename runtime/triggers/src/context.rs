//! What the triggers of one process share.

use std::sync::Arc;

use meitner_catalog::Key;
use meitner_cluster::SignedClient;
use meitner_wire::auth::{Keyring, Service};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use tokio_util::task::TaskTracker;

type OnFailure = dyn Fn(&str, &Key, &str) + Send + Sync;

/// How triggers reach the routers, and where their calls and failures are reported.
#[derive(Clone)]
pub struct TriggerContext {
    pub(crate) routers: SignedClient,
    /// The routers' internal port, as a URL with no path.
    pub(crate) origin: String,
    pub(crate) calls: Family<[(&'static str, String); 3], Counter>,
    /// Calls that outlive their trigger's task.
    pub(crate) background: TaskTracker,
    pub(crate) on_failure: Arc<OnFailure>,
}

impl TriggerContext {
    /// A context that calls the routers at `origin`. `on_failure` gets a trigger's kind, its key and the cause.
    pub fn new(
        keyring: Keyring,
        origin: String,
        registry: &mut Registry,
        on_failure: impl Fn(&str, &Key, &str) + Send + Sync + 'static,
    ) -> Self {
        let calls = Family::default();
        registry.register("meitner_trigger_calls", "Calls that triggers made, by their result", calls.clone());
        let routers = SignedClient::new(keyring, Service::RouterInternal);
        Self { routers, origin, calls, background: TaskTracker::new(), on_failure: Arc::new(on_failure) }
    }

    /// Waits until the calls of timers that have stopped have ended too.
    pub async fn drained(&self) {
        self.background.close();
        self.background.wait().await;
    }
}
