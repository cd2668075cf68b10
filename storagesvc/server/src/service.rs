//! The whole of `meitner serve storagesvc`.

use std::net::SocketAddr;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use meitner_component::{listen_at, serve_http};
use meitner_wire::auth::{Keyring, SECRET_VARIABLE};
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use crate::metrics::{Metrics, count_request};
use crate::pruner::{ClusterRoots, Pruner};
use crate::{LogDestination, Store, api, readiness};

/// How the store is served.
pub struct Settings {
    /// The address of the archive API.
    pub listen: SocketAddr,
    /// The address of `/metrics`.
    pub metrics_listen: SocketAddr,
    /// The keys that check requests. Without them, every request is served.
    pub keyring: Option<Keyring>,
    /// Where log lines go, unless they are off.
    pub logs: Option<LogDestination>,
    /// The size of the largest archive that is taken.
    pub max_archive_mib: u32,
    /// Absent if nothing is ever pruned. Only pruning needs a cluster.
    pub prune: Option<PruneSettings>,
    /// The durable store, if the installation has one. Neither archives nor readiness depend on it.
    pub durable: Option<meitner_store::Store>,
    /// Further metrics to serve, such as the durable store's.
    pub registry: Registry,
}

/// How unneeded archives are deleted.
pub struct PruneSettings {
    /// The cluster whose Packages, Repositories and pods say what is needed.
    pub cluster: kube::Client,
    /// The time between two passes.
    pub interval: Duration,
    /// The time that an uploader has to refer to its archive.
    pub grace: Duration,
    /// Whether to report only, and delete nothing.
    pub dry_run: bool,
}

/// A port that cannot be opened.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}")]
pub struct ServeError {
    address: SocketAddr,
    cause: std::io::Error,
}

/// Serves until `shutdown`, then finishes the transfers in progress.
pub fn serve(
    store: Store,
    settings: Settings,
    shutdown: CancellationToken,
) -> LocalBoxFuture<'static, Result<(), ServeError>> {
    Box::pin(listen_and_prune(store, settings, shutdown))
}

async fn listen_and_prune(store: Store, settings: Settings, shutdown: CancellationToken) -> Result<(), ServeError> {
    let bind = |address| async move { listen_at(address).await.map_err(|cause| ServeError { address, cause }) };
    let api_socket = bind(settings.listen).await?;
    let metrics_socket = bind(settings.metrics_listen).await?;
    tracing::info!(address = %settings.listen, "serving archives");
    if settings.keyring.is_none() {
        tracing::warn!("{SECRET_VARIABLE} is empty: whoever reaches this port can read and delete all that is stored");
    }

    let log_api = api::logs::router(settings.logs.clone(), settings.keyring.clone());
    let log_store = match settings.logs {
        Some(LogDestination::Store(store)) => Some(store),
        _ => None,
    };
    let keep_logs = async {
        if let Some(store) = &log_store {
            store.run().await;
        }
    };

    let metrics = Metrics::new(store.clone(), settings.registry);
    let (probes, check_backend) = readiness::watch(store.clone());
    let api = api::router(store.clone(), settings.keyring.clone(), settings.max_archive_mib)
        .layer(axum::middleware::from_fn_with_state(metrics.clone(), count_request))
        .merge(api::durable::router(settings.durable, settings.keyring))
        .merge(probes.clone());
    let prune = async {
        if let Some(settings) = settings.prune {
            prune_forever(store, settings, &metrics).await;
        }
    };
    tokio::join!(
        serve_http(api_socket, api.merge(log_api), shutdown.clone()),
        serve_http(metrics_socket, metrics.clone().router().merge(probes), shutdown.clone()),
        shutdown.run_until_cancelled(check_backend),
        shutdown.run_until_cancelled(prune),
        shutdown.run_until_cancelled(keep_logs),
    );
    if let Some(store) = &log_store {
        store.flush().await;
    }
    Ok(())
}

async fn prune_forever(store: Store, settings: PruneSettings, metrics: &Metrics) {
    let PruneSettings { cluster, interval, grace, dry_run } = settings;
    let pruner = Pruner { store, roots: ClusterRoots(cluster), grace, dry_run };
    // Both start at zero, or an alert would not see the first failure as an increase.
    let [passed, failed] = ["ok", "failed"].map(|result| metrics.passes.get_or_create_owned(&[("result", result)]));
    loop {
        // Not at the start: after a restore or a migration, the Packages may come later than the archives.
        tokio::time::sleep(interval).await;
        match pruner.pass().await {
            Ok(pruned) => {
                metrics.pruned.inc_by(if dry_run { 0 } else { pruned.len() as u64 });
                passed.inc();
            }
            Err(error) => {
                tracing::error!(%error, "the pruner gave up this pass");
                failed.inc();
            }
        }
    }
}
