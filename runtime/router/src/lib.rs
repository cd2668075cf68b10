//! The router: matches a request, takes a slot on an instance, and proxies.
//!
//! ```text
//! server ─► handler ─► aim ─► table (pointer swap) ─► slots ─► proxy ─► upstream
//!                               ▲ Catalog               ▲ leases ◄─► link ◄─► executor
//! ```
//!
//! A request that finds a free slot touches nothing outside this process but its function.

mod abandoned;
mod aim;
mod body;
mod client;
mod cors;
mod error;
mod fallback;
mod guard;
mod handler;
mod headers;
mod jwt;
mod leases;
mod link;
mod malformed;
mod matcher;
mod metrics;
mod previews;
mod proxy;
mod refusals;
mod server;
mod slots;
mod stall;
mod table;
#[cfg(test)]
mod tests;
mod traces;
mod upload;
mod upstream;
mod waiting;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use arc_swap::ArcSwap;
use meitner_catalog::Catalog;
use meitner_wire::auth::Keyring;
use meitner_wire::link::{Channel, ToExecutor, ToRouter};
use meitner_wire::traffic::Traffic;
use prometheus_client::registry::Registry;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::TaskTracker;

use crate::fallback::Fallback;
pub use crate::jwt::Login;
use crate::leases::Leases;
use crate::metrics::Metrics;
pub use crate::previews::Callers;
use crate::refusals::RefusalLog;
pub use crate::server::Port;
use crate::table::Table;
pub use crate::traces::Traces;

pub struct Settings {
    /// How the executor knows this router: its pod's name.
    pub name: String,
    /// Checks calls on the internal port. Without it they are all refused.
    pub keyring: Option<Keyring>,
    /// With it, public routes need a token.
    pub login: Option<Login>,
    /// Match the path as it was sent, not decoded.
    pub encoded_paths: bool,
    /// Let a port-forward to the public port call any function by name, as `fission function test` does.
    pub port_forward_calls: bool,
    /// Show clients why a function does not load, which can quote its code.
    pub detailed_errors: bool,
    /// Treat every host under a preview domain as a preview's, and not only `pr-*` and `br-*`.
    pub reserves_preview_domains: bool,
    /// How many requests may wait for one function. Ten times as many may wait in one namespace.
    pub queue_depth: usize,
    /// How long a client may stay silent, or leave an answer unread.
    pub client_timeout: Duration,
    /// The host and port of a router that gets the requests which match no route.
    pub fallback: Option<String>,
    pub traces: Option<Traces>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: "router".into(),
            keyring: None,
            login: None,
            encoded_paths: false,
            port_forward_calls: false,
            detailed_errors: false,
            reserves_preview_domains: false,
            queue_depth: 1000,
            // Above the 60 s for which common proxies keep an idle connection, so that they close it and not we.
            client_timeout: Duration::from_secs(75),
            fallback: None,
            traces: None,
        }
    }
}

pub struct Router {
    settings: Settings,
    table: ArcSwap<Table>,
    callers: ArcSwap<Callers>,
    leases: Leases,
    metrics: Metrics,
    refusals: RefusalLog,
    fallback: Option<Fallback>,
    /// Bytes of signed bodies, which must be held whole before they can be trusted.
    signed_bytes: Semaphore,
    draining: AtomicBool,
    connections: TaskTracker,
}

impl Router {
    /// Serves each snapshot of `catalog` as it comes.
    pub fn start(settings: Settings, mut catalog: watch::Receiver<Arc<Catalog>>, registry: &mut Registry) -> Arc<Self> {
        let router = Arc::new(Self {
            leases: Leases::new(settings.queue_depth),
            table: ArcSwap::default(),
            callers: ArcSwap::default(),
            metrics: Metrics::new(registry),
            refusals: RefusalLog::default(),
            fallback: settings.fallback.clone().map(Fallback::new),
            signed_bytes: Semaphore::new(2 * handler::MAX_SIGNED_BYTES),
            draining: AtomicBool::new(false),
            connections: TaskTracker::new(),
            settings,
        });
        router.switch_to(&catalog.borrow_and_update());
        let this = router.clone();
        tokio::spawn(async move {
            let mut second = tokio::time::interval(Duration::from_secs(1));
            loop {
                tokio::select! {
                    Ok(()) = catalog.changed() => {
                        let began = Instant::now();
                        this.switch_to(&catalog.borrow_and_update().clone());
                        sleep_until(meitner_cluster::rested(began)).await;
                    }
                    _ = second.tick() => this.leases.each_second(),
                }
            }
        });
        router
    }

    pub fn set_callers(&self, callers: Callers) {
        self.callers.store(Arc::new(callers));
    }

    pub fn traffic(&self, namespace: &str) -> Vec<Traffic> {
        self.metrics.traffic(namespace)
    }

    /// Talks to an executor until the channel closes.
    pub async fn serve_link(&self, channel: Channel<ToExecutor, ToRouter>) {
        self.leases.serve_link(&self.settings.name, channel).await;
    }

    fn switch_to(&self, catalog: &Catalog) {
        let table = Table::new(catalog, &self.table.load(), &self.leases, &self.metrics);
        self.table.store(Arc::new(table));
        self.metrics.routes.set(catalog.http_triggers.len() as i64);
        // After the swap, so that a request which is turned away from an old target finds the new table.
        self.leases.keep_only(catalog);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
