//! `meitner serve router`.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use kube::{Client, Config};
use meitner_component::Pod;
use meitner_crds::duration;
use meitner_git::{Policy, http_client};
use meitner_logs::{LogClient, LogWriter};
use meitner_router::{Login, PreviewPods, Router, ServeOptions, Settings, Traces};
use meitner_store_protocol::StoreClient;
use meitner_wire::auth::Keyring;
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::mcp::Mcp;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pod: Pod,
    #[command(flatten)]
    mcp: Mcp,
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
    /// How long a connection may wait for its next request. Default: the client timeout.
    #[arg(long, value_parser = duration::parse)]
    idle_timeout: Option<Duration>,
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
    /// The networks of the proxies whose X-Forwarded-For a rate limit believes.
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = meitner_router::parse_network)]
    trusted_proxies: Vec<ipnet::IpNet>,
    /// Pass the requests that match no route to this router.
    #[arg(long, env = "MEITNER_FALLBACK_ROUTER", value_name = "HOST:PORT")]
    fallback: Option<String>,
    /// Let any client ask for an async call of any function, and not only of one that has `invocation`.
    #[arg(long)]
    async_invocation: bool,
}

pub async fn run(args: Args, shutdown: CancellationToken) -> anyhow::Result<()> {
    let keyring = Keyring::from_env()?;
    let settings = Settings {
        name: args.pod.pod_name.clone(),
        keyring: Some(keyring.clone()),
        login: if args.authentication { Some(login(&args)?) } else { None },
        encoded_paths: args.use_encoded_path,
        port_forward_calls: args.port_forward_calls,
        detailed_errors: false,
        reserves_preview_domains: false,
        queue_depth: args.queue_depth,
        client_timeout: args.client_timeout,
        idle_timeout: args.idle_timeout,
        fallback: args.fallback,
        traces: Traces::from_env()?,
        logs: LogClient::from_env(&keyring).map(LogWriter::start),
        trusted_proxies: args.trusted_proxies,
        web: Some(Arc::new(|url| http_client(&Policy::cluster(), url, None).map_err(|error| error.to_string()))),
        store: StoreClient::from_env(&keyring),
        async_invocation: args.async_invocation,
    };
    let client = Client::try_default().await?;
    let catalog = meitner_catalog::watch(client.clone(), args.pod.namespaces.scope());
    let listed = futures::future::join(catalog, PreviewPods::watch(&client));
    let Some((catalog, preview_pods)) = shutdown.run_until_cancelled(listed).await else { return Ok(()) };

    let mut registry = Registry::default();
    let current = watch::Sender::new(catalog.borrow().clone());
    let router = Router::start(settings, current.subscribe(), &mut registry);
    let (following, scope, config) = (router.clone(), args.pod.namespaces.scope(), Config::infer().await?);
    // A new client has none of the connections that died while the node was unplugged.
    let watch_anew = move || {
        let client = Client::try_from(config.clone()).unwrap_or_else(|_| client.clone());
        meitner_catalog::watch(client, scope.clone())
    };
    tokio::spawn(async move { following.keep_up(catalog, current, watch_anew).await });
    router.follow_preview_pods(preview_pods);
    let mcp = args.mcp.start(&router, args.drain_delay, &shutdown).await?;
    args.pod.serve_metrics(registry).await?;
    let linked = router.clone();
    tokio::spawn(async move { linked.follow_executor(&args.executor, &keyring).await });

    let Args { port, internal_port, threads, drain_delay, drain_timeout, .. } = args;
    router.run(ServeOptions { port, internal_port, threads, drain_delay, drain_timeout }, shutdown).await?;
    if let Some(mcp) = mcp {
        mcp.await?;
    }
    Ok(())
}

fn login(args: &Args) -> anyhow::Result<Login> {
    let variable = |name| {
        let value = std::env::var(name).ok().filter(|value| !value.is_empty());
        value.with_context(|| format!("--authentication needs {name}"))
    };
    let username = variable("AUTH_USERNAME")?;
    let password = variable("AUTH_PASSWORD")?;
    let key = variable("JWT_SIGNING_KEY")?;
    Ok(Login::new(&username, &password, key.as_bytes(), args.jwt_issuer.clone(), args.jwt_lifetime))
}
