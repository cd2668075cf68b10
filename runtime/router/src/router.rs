//! The state that all requests share, and the task that keeps it up with the catalog.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use arc_swap::ArcSwap;
use meitner_catalog::Catalog;
use meitner_wire::history::{History, Selection};
use meitner_wire::link::{Channel, ToExecutor, ToRouter};
use meitner_wire::traffic::Traffic;
use prometheus_client::registry::Registry;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::TaskTracker;

use crate::fallback::Fallback;
use crate::gate::Gates;
use crate::leases::Leases;
use crate::metrics::Metrics;
use crate::preview_pods::{PodsByAddress, PreviewPods};
use crate::receipts::Receipts;
use crate::recent_files::RecentFiles;
use crate::refusals::RefusalLog;
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::tasks::Tasks;

/// The largest body of a signed request, which must be held whole before it can be trusted.
pub(crate) const MAX_SIGNED_BYTES: usize = 64 << 20;

/// One router. It needs a listener ([`Self::serve`]) and an executor ([`Self::serve_link`]) to answer requests.
pub struct Router {
    pub(crate) settings: Settings,
    /// The routes. Replacing this pointer switches every Release at once.
    pub(crate) snapshot: ArcSwap<Snapshot>,
    pub(crate) preview_pods: ArcSwap<PodsByAddress>,
    pub(crate) leases: Leases,
    pub(crate) gates: Gates,
    pub(crate) metrics: Metrics,
    pub(crate) refusals: RefusalLog,
    pub(crate) receipts: Receipts,
    pub(crate) recent_files: RecentFiles,
    pub(crate) tasks: Tasks,
    pub(crate) fallback: Option<Fallback>,
    /// Bounds the bytes of the signed bodies that are held.
    pub(crate) signed_bytes: Semaphore,
    pub(crate) draining: AtomicBool,
    pub(crate) connections: TaskTracker,
}

impl Router {
    /// Makes a router that serves each snapshot of `catalog` as it comes.
    pub fn start(settings: Settings, mut catalog: watch::Receiver<Arc<Catalog>>, registry: &mut Registry) -> Arc<Self> {
        let router = Arc::new(Self {
            leases: Leases::new(settings.queue_depth),
            gates: Gates::new(settings.web.clone()),
            snapshot: ArcSwap::default(),
            preview_pods: ArcSwap::default(),
            metrics: Metrics::new(registry),
            refusals: RefusalLog::default(),
            receipts: Receipts::default(),
            recent_files: RecentFiles::default(),
            tasks: Tasks::new(&settings),
            fallback: settings.fallback.clone().map(Fallback::new),
            signed_bytes: Semaphore::new(2 * MAX_SIGNED_BYTES),
            draining: AtomicBool::new(false),
            connections: TaskTracker::new(),
            settings,
        });
        router.switch_to(&catalog.borrow_and_update());
        tokio::spawn(router.clone().follow_catalog(catalog));
        router
    }

    /// Confines the requests of each preview's pods to that preview, from now on.
    pub fn follow_preview_pods(self: &Arc<Self>, pods: PreviewPods) {
        self.preview_pods.store(Arc::new(pods.by_address()));
        let router = self.clone();
        tokio::spawn(async move {
            loop {
                pods.changed().await;
                router.preview_pods.store(Arc::new(pods.by_address()));
            }
        });
    }

    /// What this router has counted for the functions that run in a namespace.
    pub fn traffic(&self, namespace: &str) -> Vec<Traffic> {
        self.metrics.traffic(namespace)
    }

    /// The last hours of the selected calls, for plots.
    pub fn history(&self, selection: &Selection) -> History {
        self.metrics.history(selection)
    }

    /// Talks to an executor until the channel closes.
    pub async fn serve_link(&self, channel: Channel<ToExecutor, ToRouter>) {
        self.leases.serve_link(&self.settings.name, channel, &self.gates.keys).await;
    }

    async fn follow_catalog(self: Arc<Self>, mut catalog: watch::Receiver<Arc<Catalog>>) {
        let mut second = tokio::time::interval(Duration::from_secs(1));
        let mut pace = meitner_cluster::Pace::default();
        loop {
            tokio::select! {
                Ok(()) = catalog.changed() => {
                    let began = Instant::now();
                    self.switch_to(&catalog.borrow_and_update().clone());
                    sleep_until(pace.next_pass_at(began)).await;
                }
                _ = second.tick() => {
                    self.leases.each_second();
                    self.recent_files.clear();
                    self.report_rollouts();
                }
            }
        }
    }

    pub(crate) fn switch_to(&self, catalog: &Catalog) {
        // What was counted at a step that ends would go with it.
        self.report_rollouts();
        let keyring = self.settings.keyring.as_ref();
        let snapshot = Snapshot::new(catalog, &self.snapshot.load(), &self.leases, &self.metrics, &self.gates, keyring);
        self.snapshot.store(Arc::new(snapshot));
        self.metrics.routes.set(catalog.http_triggers.len() as i64);
        // After the swap, so that a request which is turned away from an old target finds the new routes.
        self.leases.keep_only(catalog);
        self.report_rollouts();
    }

    /// Tells the executor the weight of each rollout, and how its functions have answered.
    pub(crate) fn report_rollouts(&self) {
        for rollout in &self.snapshot.load().rollouts {
            self.leases.tell_executor(ToExecutor::Rollout(rollout.take_usage()));
        }
    }
}
