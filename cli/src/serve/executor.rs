//! `meitner serve executor`.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use kube::Client;
use meitner_component::{Pod, listen};
use meitner_executor::{Executor, ProvisioningLimits, cluster};
use meitner_logs::{LogClient, LogWriter};
use meitner_wire::auth::Keyring;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use super::workloads::Workloads;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pod: Pod,
    #[command(flatten)]
    workloads: Workloads,
    /// Where routers connect.
    #[arg(long, default_value_t = 8888)]
    port: u16,
    /// Make the Ingresses and HTTPRoutes that triggers ask for.
    #[arg(long)]
    publish_routes: bool,
    /// The class of an Ingress that chooses none.
    #[arg(long, value_name = "NAME")]
    ingress_class: Option<String>,
    /// Say in Functions' statuses that the routers serve MCP tools.
    #[arg(long)]
    mcp: bool,
    /// Lead the Service `router` of this namespace to our routers.
    #[arg(long, env = "MEITNER_ROUTER_ALIAS", value_name = "NAMESPACE")]
    router_alias: Option<String>,
    /// The image that holds meitner-wasm. Default: the fetcher's.
    #[arg(long)]
    wasm_image: Option<String>,
    /// The requests and limits of a WebAssembly host, as JSON.
    #[arg(long, default_value = "{}", value_parser = super::workloads::json)]
    wasm_resources: serde_json::Value,
    /// The requests and limits of a host of static sites, as JSON.
    #[arg(long, default_value = "{}", value_parser = super::workloads::json)]
    static_resources: serde_json::Value,
    /// The most pods that one function keeps for provisioned concurrency. 0 turns that off.
    #[arg(long, default_value_t = ProvisioningLimits::default().max_per_function, value_name = "PODS")]
    max_provisioned: u32,
    /// How many of them start at once.
    #[arg(long, default_value_t = ProvisioningLimits::default().max_starting, value_name = "PODS")]
    max_provisioned_starting: u32,
    /// How often its windows are opened and closed.
    #[arg(long, default_value = "5s", value_parser = meitner_crds::duration::parse, value_name = "DURATION")]
    provisioning_interval: Duration,
}

pub async fn run(args: Args, shutdown: CancellationToken) -> anyhow::Result<()> {
    let keyring = Keyring::from_env()?;
    let client = Client::try_default().await?;
    let fetcher = args.workloads.fetcher();
    let storage = args.workloads.storage(&keyring)?;
    let scope = args.pod.namespaces.scope();
    let terminated_logs = cluster::TerminatedPodLogs::default();
    let logs = LogClient::from_env(&keyring).map(LogWriter::start);
    let settings = cluster::Settings {
        wasm: cluster::WasmHost {
            image: args.wasm_image.unwrap_or(fetcher.image.clone()),
            resources: args.wasm_resources,
        },
        static_resources: args.static_resources,
        fetcher,
        storage,
        keyring: keyring.clone(),
        publishing: cluster::Publishing { enabled: args.publish_routes, ingress_class: args.ingress_class },
        serves_mcp: args.mcp,
        scope: scope.clone(),
        router_alias: args.router_alias,
        terminated_logs: terminated_logs.clone(),
        logs: logs.clone(),
    };
    let Some(catalog) = shutdown.run_until_cancelled(meitner_catalog::watch(client.clone(), scope)).await else {
        return Ok(());
    };
    let mut registry = Registry::default();
    let leader = Arc::new(OnceLock::new());
    let executor = Executor::new(&mut registry).with_provisioning(ProvisioningLimits {
        max_per_function: args.max_provisioned,
        max_starting: args.max_provisioned_starting,
        interval: args.provisioning_interval,
    });
    tokio::spawn(cluster::accept_routers(listen(args.port).await?, keyring, terminated_logs, leader.clone()));
    args.pod.serve_metrics(registry).await?;
    let work =
        |term| shutdown.run_until_cancelled(cluster::run(executor, client.clone(), term, settings, catalog, leader));
    let result = args.pod.lead(&client, "meitner-executor", &shutdown, work).await;
    if let Some(logs) = logs {
        logs.flush().await;
    }
    result
}
