//! A component's own pod: its probes, and leading.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, bail};
use axum::routing::get;
use kube::Client;
use meitner_cluster::{Scope, Term};
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use socket2::SockRef;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

/// The flags that every component in a cluster takes.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Pod {
    /// This pod's name.
    #[arg(long, env = "POD_NAME")]
    pub pod_name: String,
    /// The port of /metrics and /healthz.
    #[arg(long, default_value_t = 8080)]
    metrics_port: u16,
    /// The namespaces to serve.
    #[command(flatten)]
    pub namespaces: Namespaces,
}

/// The flags that limit a component to some namespaces.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Namespaces {
    /// Serve only these. Default: all.
    #[arg(long, env = "MEITNER_NAMESPACES", value_delimiter = ',', value_name = "NAME,...")]
    namespaces: Vec<String>,
    /// And these, which `meitner migrate` has handed over.
    #[arg(long, env = "MEITNER_MIGRATED_NAMESPACES", value_delimiter = ',', value_name = "NAME,...")]
    migrated_namespaces: Vec<String>,
}

impl Namespaces {
    /// The namespaces that the flags name.
    pub fn scope(&self) -> Scope {
        Scope::new(&self.namespaces, &self.migrated_namespaces)
    }
}

impl Pod {
    /// Starts to answer `/metrics` and `/healthz`, in the background.
    pub async fn serve_metrics(&self, registry: Registry) -> anyhow::Result<()> {
        let registry = Arc::new(registry);
        let metrics = move || async move {
            let mut text = String::new();
            encode(&mut text, &registry).ok();
            ([("content-type", "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
        };
        let routes = axum::Router::new().route("/metrics", get(metrics)).route("/healthz", get(|| async { "ok\n" }));
        tokio::spawn(crate::serve_http(listen(self.metrics_port).await?, routes, CancellationToken::new()));
        Ok(())
    }

    /// Waits to lead, then does `work`, which should end after `shutdown`. A leader that is replaced exits, and comes
    /// back as a standby.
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
            () = term.lost() => bail!("another pod holds the Lease {lease} now"),
        }
        term.resign().await;
        Ok(())
    }
}

/// Listens on every address.
pub async fn listen(port: u16) -> anyhow::Result<TcpListener> {
    listen_at((Ipv6Addr::UNSPECIFIED, port).into()).await.with_context(|| format!("cannot listen on port {port}"))
}

/// How many connections may wait to be accepted. One that finds no room tries again only after a second, and tokio
/// leaves room for 128.
const BACKLOG: i32 = 4096;

/// Listens on one address, or for `[::]` on all. That socket takes IPv4 too, but a kernel may have no IPv6.
pub async fn listen_at(address: SocketAddr) -> std::io::Result<TcpListener> {
    let listener = match TcpListener::bind(address).await {
        Err(_) if address.ip() == Ipv6Addr::UNSPECIFIED => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await?
        }
        listener => listener?,
    };
    SockRef::from(&listener).listen(BACKLOG)?;
    Ok(listener)
}
