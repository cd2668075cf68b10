//! `meitner serve reconciler`.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use meitner_builds::PackageRegistry;
use meitner_cluster::{Replicas, Term};
use meitner_component::{Pod, listen, serve_http};
use meitner_crds::{RuntimeImages, duration};
use meitner_reconciler::{GitSource, PreviewHosts, Reconciler, RouterCaller};
use meitner_store_protocol::StoreClient;
use meitner_wire::auth::Keyring;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use super::workloads::{Workloads, json};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pod: Pod,
    #[command(flatten)]
    workloads: Workloads,
    /// The port of webhooks, the API and the console.
    #[arg(long, default_value_t = 8888)]
    port: u16,
    #[arg(long, default_value = "/cache/git", value_name = "DIR")]
    git_cache: PathBuf,
    #[arg(long, default_value = "4")]
    parallel_builds: NonZeroUsize,
    #[arg(long, default_value = "20m", value_parser = duration::parse)]
    build_timeout: Duration,
    /// A builder's requests and limits, as JSON.
    #[arg(long, default_value = "{}", value_parser = json)]
    build_resources: serde_json::Value,
    /// How often to look for archives that the store has lost.
    #[arg(long, default_value = "1m", value_parser = duration::parse)]
    audit_interval: Duration,
    /// How long a fresh pod waits for the next build.
    #[arg(long, default_value = "1h", value_parser = duration::parse)]
    spare_builder_for: Duration,
    /// The `image` and `builder` of each runtime that needs no Environment, as JSON.
    #[arg(long, default_value = "{}", value_parser = runtimes)]
    runtimes: BTreeMap<String, RuntimeImages>,
    /// Where builds are pushed: the chart's `packageRegistry`, as JSON.
    #[arg(long, value_parser = package_registry)]
    package_registry: Option<PackageRegistry>,
    /// The registries of OCI packages that are reached by plain HTTP.
    #[arg(long, value_delimiter = ',', value_name = "HOST[:PORT]")]
    insecure_registries: Vec<String>,
}

fn package_registry(text: &str) -> serde_json::Result<PackageRegistry> {
    serde_json::from_str(text)
}

fn runtimes(text: &str) -> serde_json::Result<BTreeMap<String, RuntimeImages>> {
    serde_json::from_str(text)
}

pub async fn run(args: Args, shutdown: CancellationToken) -> anyhow::Result<()> {
    let (keyring, client) = (Keyring::from_env()?, Client::try_default().await?);
    let storage = args.workloads.storage(&keyring)?;
    let store = StoreClient::from_env(&keyring);
    let builds = meitner_builds::Settings {
        fetcher: args.workloads.fetcher(),
        scope: args.pod.namespaces.scope(),
        keyring: keyring.clone(),
        storage: storage.clone(),
        storage_url: args.workloads.storage_url,
        parallel: args.parallel_builds.get(),
        timeout: args.build_timeout,
        resources: args.build_resources,
        spare_life: args.spare_builder_for,
        audit_interval: args.audit_interval,
        package_registry: args.package_registry,
        insecure_registries: args.insecure_registries,
    };
    let mut registry = Registry::default();
    let start = async {
        let reconciler = Reconciler::start(client.clone(), args.pod.namespaces.scope(), &mut registry).await;
        let routers = Replicas::routers(&client, keyring.clone()).await;
        let gates = RouterCaller::new(keyring.clone(), meitner_api::cluster::ROUTERS.into(), Some(routers.clone()));
        let api =
            meitner_api::cluster::router(client.clone(), keyring, storage.clone(), reconciler.repositories(), routers)
                .await;
        (api, reconciler, Arc::new(gates))
    };
    let Some((api, reconciler, gates)) = shutdown.run_until_cancelled(start).await else { return Ok(()) };
    tokio::spawn(serve_http(listen(args.port).await?, api.merge(reconciler.clone().hooks()), shutdown.clone()));
    args.pod.serve_metrics(registry).await?;
    let source = GitSource::new(client.clone(), storage.clone(), args.git_cache.clone());
    let settings = meitner_reconciler::Settings {
        source: Arc::new(source),
        archives: Arc::new(storage),
        scratch: args.git_cache,
        preview_hosts: PreviewHosts::Shared,
        runtimes: args.runtimes,
        key_store: meitner_reconciler::KeyStore::Cluster,
        gates,
        store,
        clock: Arc::new(jiff::Timestamp::now),
    };
    let work = async |term: Term| {
        tokio::join!(reconciler.lead(term.clone(), settings), meitner_builds::run(client.clone(), term, builds))
    };
    let lease = meitner_api::cluster::RECONCILER_LEASE;
    args.pod.lead(&client, lease, &shutdown, |term| shutdown.run_until_cancelled(work(term))).await
}
