//! `meitner serve router`.

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::core::v1::Pod as Sandboxed;
use kube::Client;
use meitner_cluster::{Cache, Key, PodView, Watch};
use meitner_component::{Pod, listen};
use meitner_crds::{duration, names};
use meitner_router::{Login, Port, Router, Settings, Traces};
use meitner_wire::auth::Keyring;
use prometheus_client::registry::Registry;
use tokio::runtime::{Builder, Handle};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pod: Pod,
    #[arg(long, default_value_t = 8888)]
    port: u16,
    #[arg(long, default_value_t = 8889)]
    internal_port: u16,
    #[arg(long, default_value = "executor:80", value_name = "HOST:PORT")]
    executor: String,
    /// Threads that carry requests.
    #[arg(long, default_value = "1")]
    threads: NonZeroUsize,
    /// How many requests may wait for one function.
    #[arg(long, default_value_t = Settings::default().queue_depth)]
    queue_depth: usize,
    /// How long a client may stay silent, or leave an answer unread.
    #[arg(long, default_value = "75s", value_parser = duration::parse)]
    client_timeout: Duration,
    /// Match paths as they were sent, not decoded.
    #[arg(long, env = "USE_ENCODED_PATH")]
    use_encoded_path: bool,
    /// Let a port-forward call any function by name, as `fission function test` does.
    #[arg(long)]
    port_forward_calls: bool,
    /// Need a token from /auth/login. AUTH_USERNAME, AUTH_PASSWORD and JWT_SIGNING_KEY must be set.
    #[arg(long)]
    authentication: bool,
    #[arg(long, default_value = "fission")]
    jwt_issuer: String,
    #[arg(long, default_value = "120s", value_parser = duration::parse)]
    jwt_lifetime: Duration,
    /// How long to go on accepting after SIGTERM, while load balancers learn of it.
    #[arg(long, default_value = "5s", value_parser = duration::parse)]
    drain_delay: Duration,
    /// How long requests may then take to end.
    #[arg(long, default_value = "80s", value_parser = duration::parse)]
    drain_timeout: Duration,
    /// Pass the requests that match no route to this router.
    #[arg(long, env = "MEITNER_FALLBACK_ROUTER", value_name = "HOST:PORT")]
    fallback: Option<String>,
}

pub async fn run(args: Args, shutdown: CancellationToken) -> anyhow::Result<()> {
    let (keyring, traces) = (Keyring::from_env()?, Traces::from_env()?);
    let settings = Settings {
        name: args.pod.pod_name.clone(),
        keyring: Some(keyring.clone()),
        login: args.authentication.then(|| login(&args)).transpose()?,
        encoded_paths: args.use_encoded_path,
        port_forward_calls: args.port_forward_calls,
        detailed_errors: false,
        reserves_preview_domains: false,
        queue_depth: args.queue_depth,
        client_timeout: args.client_timeout,
        fallback: args.fallback.clone(),
        traces: traces.clone(),
    };
    let (client, (changed, mut changes)) = (Client::try_default().await?, watch::channel(()));
    let sandboxed = Cache::start(Watch::<Sandboxed>::all(&client).labels(names::SANDBOX), caller, move |_, _, _| {
        changed.send_replace(())
    });
    let read = async { tokio::join!(meitner_catalog::watch(client, args.pod.namespaces.scope()), sandboxed) };
    let Some((catalog, sandboxed)) = shutdown.run_until_cancelled(read).await else { return Ok(()) };
    let mut registry = Registry::default();
    let router = Router::start(settings, catalog, &mut registry);
    let told = router.clone();
    let tell = move || told.set_callers(sandboxed.all().iter().filter_map(|caller| (**caller).clone()).collect());
    tell();
    tokio::spawn(async move {
        while changes.changed().await.is_ok() {
            tell();
        }
    });
    args.pod.serve_metrics(registry).await?;

    let carrier = carrier(args.threads)?;
    let (linked, stop) = (router.clone(), CancellationToken::new());
    tokio::spawn(async move { linked.follow_executor(&args.executor, &keyring).await });
    for (number, port) in [(args.port, Port::Public), (args.internal_port, Port::Internal)] {
        carrier.spawn(router.serve(carrier.spawn(listen(number)).await??, port, stop.clone()));
    }
    tracing::info!(port = args.port, "serving");
    shutdown.cancelled().await;
    router.begin_draining();
    sleep(args.drain_delay).await;
    stop.cancel();
    if timeout(args.drain_timeout, router.drained()).await.is_err() {
        tracing::warn!("closing connections that are still in use");
    }
    if let Some(traces) = traces {
        traces.flush().await;
    }
    Ok(())
}

/// Requests have threads of their own, so that none waits while a large table is built.
fn carrier(threads: NonZeroUsize) -> std::io::Result<Handle> {
    // The scheduler for one thread runs tasks in turn, so that writes come in bursts and wake the peers less often.
    let mut builder = if threads.get() == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = builder.worker_threads(threads.get()).thread_name("requests").enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("requests".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}

/// A pod that has stopped has lost its address to another.
fn caller(pod: Sandboxed) -> Option<(IpAddr, Key)> {
    let has_stopped = matches!(pod.status.as_ref()?.phase.as_deref(), Some("Succeeded" | "Failed"));
    let pod = PodView::of(pod);
    Some((pod.ip.filter(|_| !has_stopped)?, (pod.namespace.clone(), pod.label(names::SANDBOX).to_owned())))
}

fn login(args: &Args) -> anyhow::Result<Login> {
    let variable = |name| {
        std::env::var(name)
            .ok()
            .filter(|value| !value.is_empty())
            .with_context(|| format!("--authentication needs {name}"))
    };
    let (username, password, key) =
        (variable("AUTH_USERNAME")?, variable("AUTH_PASSWORD")?, variable("JWT_SIGNING_KEY")?);
    Ok(Login::new(&username, &password, key.as_bytes(), args.jwt_issuer.clone(), args.jwt_lifetime))
}
