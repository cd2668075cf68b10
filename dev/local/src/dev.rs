//! Puts the components together.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::Context;
use jiff::Timestamp;
use kube::Api;
use meitner_cluster::{Key, Scope, SignedClient, Term};
use meitner_crds::Rollout;
use meitner_executor::{Executor, Notice, write_reports};
use meitner_git::{Policy, http_client, user_cache};
use meitner_logs::{LogClient, LogStore, LogWriter, Retention};
use meitner_memory::MemoryCluster;
use meitner_reconciler::{PreviewHosts, Reconciler, RouterCaller};
use meitner_router::{Port, Router, Traces};
use meitner_specs::Options;
use meitner_store::{Location, Store};
use meitner_triggers::cluster::Leader;
use meitner_triggers::queue::refuse_kafka_jobs;
use meitner_triggers::{TriggerContext, WorkflowController};
use meitner_wire::auth::{Keyring, Service};
use meitner_wire::link::Channel;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use crate::archives::LocalArchives;
use crate::build_log_file::BuildLogFiles;
use crate::builder::LocalBuilder;
use crate::builds::Builds;
use crate::calls::Calls;
use crate::dependency_copies::DependencyCopies;
use crate::failed_work;
use crate::fixed_ports::FixedPorts;
use crate::message::{Message, Output};
use crate::page::LocalPage;
use crate::processes::Processes;
use crate::progress::Progress;
use crate::repository;
use crate::secrets::LocalSecrets;
use crate::source::{Followed, Watcher};
use crate::state::StateDirectory;
use crate::toolchain::Toolchains;

/// The name of the one Lease, and of its holder.
const LEADER: &str = "dev";
/// Why a job for a Kafka destination is a dead letter.
const NO_KAFKA: &str = "`meitner dev` has no Kafka, so a Kafka destination works only on a cluster";

/// What one run of `meitner dev` is given.
pub struct Dev {
    /// The directory or the Git repository to serve.
    pub followed: Followed,
    /// Where in it the specs are, and the name and namespace of its Repository.
    pub options: Options,
    /// Whether each other branch is served too.
    pub has_previews: bool,
    /// How each change is rolled out, if not at once.
    pub rollout: Option<Rollout>,
    /// Where Releases, builds and the durable store are kept.
    pub state: StateDirectory,
    /// The socket for the functions' routes.
    pub listener: TcpListener,
    /// The socket for the console and the MCP server, on loopback.
    pub page: TcpListener,
    /// What takes the news for the user.
    pub output: Output,
}

/// Serves until `shutdown`.
pub async fn run(dev: Dev, shutdown: CancellationToken) -> anyhow::Result<()> {
    let Dev { followed, options, has_previews, rollout, state, listener, page, output } = dev;
    let address = listener.local_addr()?;
    let objects = state.objects();
    let cluster = MemoryCluster::open(&objects).with_context(|| format!("cannot read {}", objects.display()))?;
    let client = cluster.client(&options.namespace);
    repository::prepare(&client, followed.to_string(), &options, has_previews, rollout).await?;
    let term = Term::win(client.clone(), LEADER, LEADER).await;
    let mut registry = Registry::default();
    let keyring = Keyring::new(&rand::random::<[u8; 32]>(), None);
    let internal = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let origin = format!("http://{}", internal.local_addr()?);
    let began = Timestamp::now();
    let database = state.store();
    let store = Store::open(Location::Sqlite(database.clone()), meitner_store::Settings::default(), &mut registry);
    let store = store.with_context(|| format!("cannot open {}", database.display()))?;
    let log_store = LogStore::in_directory(&state.logs(), Retention::default());
    let log_store = log_store.with_context(|| format!("cannot open {}", state.logs().display()))?;
    let log_client = LogClient::local(log_store.clone());
    let logs = LogWriter::start(log_client.clone());

    // From files to Releases.
    let reconciler = Reconciler::start(client.clone(), Scope::default(), &mut registry).await;
    let watcher = Arc::new(Watcher::new());
    let settings = meitner_reconciler::Settings {
        source: followed.source(watcher.clone()),
        archives: Arc::new(LocalArchives(state.archives())),
        scratch: state.scratch(),
        preview_hosts: PreviewHosts::ByBranch { port: address.port() },
        runtimes: options.runtimes.clone(),
        key_store: meitner_reconciler::KeyStore::UserFiles,
        gates: Arc::new(RouterCaller::new(keyring.clone(), origin.clone(), None)),
        store: Some(store.client()),
        clock: Arc::new(Timestamp::now),
    };
    let toolchains = Arc::new(Toolchains::new(user_cache().join("environments"), output.clone()));
    let copies = DependencyCopies::new(state.scratch());
    let packages = Api::default_namespaced(client.clone());
    let builder = Arc::new(LocalBuilder::new(packages, &state, copies.clone(), output.clone()));
    let builds = Builds { client: client.clone(), builder: builder.clone(), toolchains: toolchains.clone() };

    // From Releases to answers.
    let catalog = meitner_catalog::watch(client.clone(), Scope::default()).await;
    let traces = Traces::from_env()?;
    let router_settings = meitner_router::Settings {
        detailed_errors: true,
        reserves_preview_domains: true,
        keyring: Some(keyring.clone()),
        traces: traces.clone(),
        logs: Some(logs.clone()),
        store: Some(store.client()),
        web: Some(Arc::new(|url| http_client(&Policy::workstation(), url, None).map_err(|error| error.to_string()))),
        ..Default::default()
    };
    let (notices, noticed) = mpsc::unbounded_channel();
    let routers = [router_settings.name.clone()];
    notices.send(Notice::Routers { alive: routers.clone().into(), ready: routers.into() })?;
    let routers_catalog = watch::Sender::new(catalog.borrow().clone());
    let router = Router::start(router_settings, routers_catalog.subscribe(), &mut registry);
    let executor = Executor::new(&mut registry);
    let handle = executor.handle();
    let (routers_end, executors_end) = Channel::pair();
    let secrets = Arc::new(LocalSecrets::start(&client, followed.directory(), notices.clone()).await);
    let env_file = secrets.follow_env_file(output.clone());
    let processes = Processes {
        scratch: state.scratch(),
        toolchains: toolchains.clone(),
        builder,
        copies: copies.clone(),
        fixed_ports: FixedPorts::new(notices.clone(), catalog.clone()),
        secrets: secrets.clone(),
        calls: Calls { router: internal.local_addr()?, keyring: keyring.clone() },
        notices,
        output: output.clone(),
        logs: logs.clone(),
        catalog: catalog.clone(),
        running: Default::default(),
    };
    let triggers =
        TriggerContext::new(keyring.clone(), origin.clone(), &mut registry, trigger_failures(output.clone()));
    let triggers = Leader {
        client: client.clone(),
        term: term.clone(),
        scope: Scope::default(),
        keyring: keyring.clone(),
        context: triggers.with_store(Some(store.client())),
        catalog: catalog.clone(),
        shutdown: shutdown.clone(),
    };
    let workflows = WorkflowController {
        client: client.clone(),
        term: term.clone(),
        scope: Scope::default(),
        store: Some(store.client()),
        catalog: catalog.clone(),
    };

    // What the user sees.
    let failures = failed_work::report(store.client(), began, output.clone());
    let is_git = matches!(followed, Followed::Git { .. });
    let progress = Progress {
        client: client.clone(),
        toolchains,
        secrets: secrets.clone(),
        output,
        url: format!("http://{address}"),
        page_port: page.local_addr()?.port(),
        is_git,
    };
    let view = LocalPage {
        client: client.clone(),
        repositories: reconciler.repositories(),
        router: router.clone(),
        store: store.client(),
        invoker: SignedClient::new(keyring, Service::RouterInternal),
        origin,
        build_logs: BuildLogFiles(state.build_logs()),
    };

    let console = meitner_api::console(Arc::new(view), log_client);
    let mcp = meitner_mcp::routes(router.clone(), meitner_mcp::Access::Local);

    let everything = async {
        tokio::join!(
            progress.run(),
            failures,
            reconciler.lead(term.clone(), settings),
            fetch_on_change(&watcher, &reconciler, &options),
            builds.run(),
            env_file,
            executor.run(Arc::new(processes), catalog.clone(), noticed),
            write_reports(&client, &term, handle.reports.clone()),
            handle.serve_link(executors_end),
            router.serve_link(routers_end),
            // A router that is told that it is behind holds all requests until this answers.
            router.keep_up(catalog.clone(), routers_catalog, || std::future::ready(catalog.clone())),
            router.serve(listener, Port::Public, shutdown.clone()),
            router.serve(internal, Port::Internal, shutdown.clone()),
            router.clone().work(shutdown.clone()),
            refuse_kafka_jobs(store.client(), NO_KAFKA),
            workflows.run(),
            log_store.run(),
            triggers.run_timers(),
            meitner_component::serve_http(page, console.merge(mcp), shutdown.clone()),
        )
    };
    shutdown.run_until_cancelled(everything).await;
    logs.flush().await;
    log_store.flush().await;
    if let Some(traces) = traces {
        traces.flush().await;
    }
    copies.delete_all();
    Ok(())
}

async fn fetch_on_change(watcher: &Watcher, reconciler: &Reconciler, options: &Options) {
    let repository = (options.namespace.clone(), options.repository.clone());
    loop {
        watcher.changed().await;
        reconciler.fetch_now(&repository);
    }
}

fn trigger_failures(output: Output) -> impl Fn(&str, &Key, &str) + Send + Sync + 'static {
    move |kind, (_, name), cause| {
        output(Message::TriggerFailed { trigger: format!("{kind} {name}"), cause: cause.into() })
    }
}
