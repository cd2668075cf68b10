//! What the components have in common: their pod, their probes, and leading.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use anyhow::{Context, bail};
use axum::routing::get;
use kube::Client;
use meitner_cluster::Term;
use meitner_cluster::podspec::Fetcher;
use meitner_storage_client::Credentials;
use meitner_wire::auth::Keyring;
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

#[derive(clap::Args)]
pub struct Pod {
    /// This pod's name.
    #[arg(long, env = "POD_NAME")]
    pub pod_name: String,
    /// The port of /metrics and /healthz.
    #[arg(long, default_value_t = 8080)]
    metrics_port: u16,
}

/// For the components that make pods.
#[derive(clap::Args)]
pub struct Workloads {
    /// The image that holds meitner-fetcher.
    #[arg(long)]
    fetcher_image: String,
    #[arg(long, default_value = "IfNotPresent")]
    fetcher_pull_policy: String,
    /// A Secret, in each function's namespace, with which to pull it.
    #[arg(long, value_name = "NAME")]
    fetcher_pull_secret: Vec<String>,
    /// The fetcher's requests and limits, as JSON.
    #[arg(long, default_value = "{}", value_parser = json)]
    fetcher_resources: serde_json::Value,
    /// storagesvc, as pods of any namespace reach it.
    #[arg(long)]
    pub storage_url: String,
}

pub fn json(text: &str) -> serde_json::Result<serde_json::Value> {
    serde_json::from_str(text)
}

impl Pod {
    pub async fn serve_metrics(&self, registry: Registry) -> anyhow::Result<()> {
        let registry = Arc::new(registry);
        let metrics = move || async move {
            let mut text = String::new();
            encode(&mut text, &registry).ok();
            ([("content-type", "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
        };
        let routes = axum::Router::new().route("/metrics", get(metrics)).route("/healthz", get(|| async { "ok\n" }));
        tokio::spawn(meitner_storagesvc::serve_http(
            listen(self.metrics_port).await?,
            routes,
            CancellationToken::new(),
        ));
        Ok(())
    }

    /// Waits to lead, then does `work` until told to stop. A leader that is replaced exits, and comes back as a standby.
    pub async fn lead<F: Future>(
        &self,
        client: &Client,
        lease: &str,
        shutdown: &CancellationToken,
        work: impl FnOnce(Term) -> F,
    ) -> anyhow::Result<()> {
        let Some(term) = shutdown.run_until_cancelled(Term::win(client.clone(), lease, &self.pod_name)).await else {
            return Ok(());
        };
        tokio::select! {
            _ = work(term.clone()) => {}
            () = shutdown.cancelled() => {}
            () = term.lost() => bail!("another pod holds the Lease {lease} now"),
        }
        term.resign().await;
        Ok(())
    }
}

impl Workloads {
    pub fn fetcher(&self) -> Fetcher {
        Fetcher {
            image: self.fetcher_image.clone(),
            pull_policy: self.fetcher_pull_policy.clone(),
            pull_secrets: self.fetcher_pull_secret.clone(),
            resources: self.fetcher_resources.clone(),
        }
    }

    pub fn storage(&self, keyring: &Keyring) -> anyhow::Result<meitner_storage_client::Client> {
        meitner_storage_client::Client::new(&self.storage_url, Credentials::Keys(keyring.clone()))
            .context("--storage-url")
    }
}

/// The IPv6 socket takes IPv4 too, but a kernel may have no IPv6.
pub async fn listen(port: u16) -> anyhow::Result<TcpListener> {
    let listener = match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
        Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await,
        listener => listener,
    };
    listener.with_context(|| format!("cannot listen on port {port}"))
}
