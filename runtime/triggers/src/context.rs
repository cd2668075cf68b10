//! What the triggers of one process share.

use std::sync::Arc;

use meitner_catalog::Key;
use meitner_cluster::SignedClient;
use meitner_store_protocol::StoreClient;
use meitner_wire::auth::{Keyring, Service};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use tokio_util::task::TaskTracker;

/// The message in the status of whatever needs the durable store, in an installation that has none.
pub(crate) const NO_STORE: &str = "this needs the durable store, which is off. Set statestore.enabled in the chart, \
    and give it a PostgreSQL in statestore.external if storagesvc has no volume";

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
    /// The durable store, unless the installation has none.
    pub(crate) store: Option<StoreClient>,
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
        Self { routers, origin, calls, background: TaskTracker::new(), on_failure: Arc::new(on_failure), store: None }
    }

    /// Gives it the installation's durable store. The triggers that need one do not run without it.
    pub fn with_store(self, store: Option<StoreClient>) -> Self {
        Self { store, ..self }
    }

    /// Waits until the calls of timers that have stopped have ended too.
    pub async fn drained(&self) {
        self.background.close();
        self.background.wait().await;
    }
}
