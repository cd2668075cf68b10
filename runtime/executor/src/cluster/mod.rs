//! Instances as pods: warm pools for poolmgr, and Deployments for newdeploy and container functions.
//!
//! [`run`] starts all that the leading executor does. Statuses, Ingresses, the router's alias and the reading of
//! pods' logs have tasks of their own, so that no cold start waits for them.

mod alias;
mod api;
mod backend;
mod collector;
mod context;
mod debounce;
mod deployments;
mod due;
mod holdup;
mod ingress;
mod labels;
mod link;
mod manifests;
mod plan;
mod pools;
mod provisioned;
mod status;
mod template;
mod tenants;
mod terminated;
#[cfg(test)]
mod tests;
mod tools;
mod values;
mod watches;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::LocalBoxFuture;
use kube::Client;
use meitner_catalog::Catalog;
use meitner_cluster::podspec::Fetcher;
use meitner_cluster::{FetcherClient, Scope, Term};
use meitner_logs::LogWriter;
use meitner_wire::auth::Keyring;
use tokio::sync::mpsc::unbounded_channel;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use self::backend::Cluster;
use self::collector::Collector;
use self::context::BackendContext;
use self::deployments::Deployments;
pub use self::ingress::Publishing;
pub use self::link::{Leader, accept_routers};
use self::plan::Planner;
use self::pools::Pools;
use self::status::StatusWriter;
pub use self::template::WasmHost;
pub use self::terminated::TerminatedPodLogs;
use self::watches::Routers;
use crate::{Executor, InstanceSnapshot, write_reports};

/// Housekeeping follows a change by this much, or its writes would take CPU from the cold request that caused them.
const HOUSEKEEPING_PAUSE: Duration = Duration::from_millis(250);
/// Housekeeping is done this often even if nothing changes.
const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(5);

/// How functions run in this installation.
pub struct Settings {
    /// How to run the sidecar of each function pod.
    pub fetcher: Fetcher,
    /// How to run the hosts of WebAssembly functions.
    pub wasm: WasmHost,
    /// The requests and limits of a host of static sites.
    pub static_resources: serde_json::Value,
    /// The keys that sign claims.
    pub keyring: Keyring,
    /// Makes the addresses at which pods fetch their archives.
    pub storage: meitner_storage_client::Client,
    /// How to make the Ingresses and HTTPRoutes that triggers ask for.
    pub publishing: Publishing,
    /// Whether the routers serve MCP tools, which Functions' statuses then say.
    pub serves_mcp: bool,
    /// The namespaces that are served.
    pub scope: Scope,
    /// The namespace whose Service `router` should lead to our routers.
    pub router_alias: Option<String>,
    /// Where to keep the logs of pods that are gone. [`accept_routers`] answers from it.
    pub terminated_logs: TerminatedPodLogs,
    /// Takes what functions print, unless logs are off.
    pub logs: Option<LogWriter>,
}

/// Adopts what runs already, sets `leader`, and then runs until dropped.
pub fn run(
    executor: Executor,
    client: Client,
    term: Term,
    settings: Settings,
    catalog: watch::Receiver<Arc<Catalog>>,
    leader: Arc<OnceLock<Leader>>,
) -> LocalBoxFuture<'static, ()> {
    Box::pin(lead(executor, client, term, settings, catalog, leader))
}

async fn lead(
    executor: Executor,
    client: Client,
    term: Term,
    settings: Settings,
    catalog: watch::Receiver<Arc<Catalog>>,
    leader: Arc<OnceLock<Leader>>,
) {
    let (notices, noticed) = unbounded_channel();
    let (room_wanted, room_requests) = unbounded_channel();
    let fetchers = FetcherClient::new(&settings.keyring);
    let pods_changed = watch::Sender::new(());
    let logs = settings.terminated_logs.clone();
    let collector = Collector::new(client.clone(), settings.logs.clone(), catalog.clone());
    let (pods, planner, routers, statuses) = tokio::join!(
        watches::function_pods(
            &client,
            logs,
            collector.clone(),
            notices.clone(),
            room_wanted.clone(),
            pods_changed.clone()
        ),
        Planner::start(&client, &settings, fetchers.public_keys(), notices.clone()),
        Routers::watch(&client, notices.clone()),
        StatusWriter::start(&client, &settings.scope, &term, settings.serves_mcp),
    );
    let context = BackendContext {
        client: client.clone(),
        term: term.clone(),
        terminated_logs: settings.terminated_logs,
        collector,
        pods,
        pods_changed,
        fetchers,
        keyring: settings.keyring,
        notices,
        room_wanted,
        copies_asked_for: Arc::default(),
    };
    let (pools, deployments) = tokio::join!(Pools::adopt(context.clone()), Deployments::adopt(context.clone()));
    let cluster = Arc::new(Cluster { context, planner, pools, deployments });
    let first = catalog.borrow().clone();
    cluster.planner.load_values(&first).await;
    cluster.pools.want(cluster.planner.pools(&first));
    drop(first);
    let handle = leader.get_or_init(|| Leader { handle: executor.handle(), term: term.clone() }).handle.clone();

    // Dropping the set ends its tasks, so they do not outlive the term.
    let mut tasks = JoinSet::new();
    tasks.spawn(cluster.pools.clone().make_room(room_requests));
    tasks.spawn(cluster.pools.clone().watch_nodes());
    let unpublished = statuses.unpublished.clone();
    tasks.spawn(ingress::publish(client.clone(), term.clone(), catalog.clone(), settings.publishing, unpublished));
    tasks.spawn(tenants::maintain(client.clone(), term.clone(), settings.scope));
    if let Some(namespace) = settings.router_alias {
        tasks.spawn(alias::maintain(client.clone(), term.clone(), namespace, routers));
    }
    tasks.spawn(housekeeping(cluster.clone(), statuses, catalog.clone(), handle.snapshot));
    tokio::join!(
        executor.run(cluster.clone(), catalog, noticed),
        cluster.pools.maintain(),
        write_reports(&client, &term, handle.reports),
    );
}

/// Sizes the pools, deletes the Deployments that nothing needs, and writes statuses. Never returns.
async fn housekeeping(
    cluster: Arc<Cluster>,
    statuses: StatusWriter,
    mut catalogs: watch::Receiver<Arc<Catalog>>,
    mut snapshots: watch::Receiver<Arc<InstanceSnapshot>>,
) {
    // The first snapshot may be empty, and so no change. Until it is taken, nothing is known to be unneeded.
    timeout(HOUSEKEEPING_INTERVAL, snapshots.changed()).await.ok();
    loop {
        let catalog = catalogs.borrow_and_update().clone();
        let snapshot = snapshots.borrow_and_update().clone();
        cluster.pools.want(cluster.planner.pools(&catalog));
        cluster.deployments.reconcile(&snapshot, &catalog, &cluster.planner).await;
        statuses.write_due(&catalog, &snapshot, &cluster).await;
        // The executor would have to copy a snapshot that is held, to change it.
        drop((catalog, snapshot));
        tokio::select! {
            Ok(()) = catalogs.changed() => {}
            Ok(()) = snapshots.changed() => {}
            () = statuses.changed() => {}
            () = sleep(HOUSEKEEPING_INTERVAL) => {}
        }
        sleep(HOUSEKEEPING_PAUSE).await;
    }
}
