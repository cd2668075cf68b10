//! `meitner dev`: the cluster's reader, router and executor in one process, with child processes for pods.

mod console;
mod deploy;
mod journal;
mod source;

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use meitner_cluster::Key;
use meitner_executor::{Executor, Notice};
use meitner_git::user_cache;
use meitner_local::{Output, Processes, Toolchains, Workshop};
use meitner_router::{Port, Router, Traces};
use meitner_specs::Options;
use meitner_triggers::{TriggerContext, run_timers};
use meitner_wire::auth::Keyring;
use meitner_wire::digest::sha256;
use meitner_wire::link::Channel;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};

use self::console::Console;
use self::deploy::{BUILD_LABEL, Deployer};
use self::journal::Journal;
use self::source::Source;
use crate::{print, specs};

#[derive(clap::Args)]
pub struct Args {
    /// A directory, whose files are followed as they are saved; or a Git URL or bare repository, whose default branch is.
    #[arg(default_value = ".")]
    source: String,
    #[command(flatten)]
    layout: specs::Layout,
    #[arg(long, default_value = "127.0.0.1:8888", value_name = "ADDR")]
    listen: SocketAddr,
    /// The web page's port, on loopback. If it is taken, another is chosen.
    #[arg(long, default_value_t = 8889, value_name = "PORT")]
    page_port: u16,
    /// With a Git repository, also serve each other branch, at BRANCH.localhost.
    #[arg(long)]
    previews: bool,
    /// Where builds are kept. Default: under ~/.cache/meitner.
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let shutdown = meitner_component::on_termination()?;
    let source = Source::open(&args.source)?;
    anyhow::ensure!(
        !args.previews || matches!(source, Source::Git { .. }),
        "--previews needs a Git URL or a bare repository"
    );
    let listener = TcpListener::bind(args.listen).await;
    let listener =
        listener.with_context(|| format!("cannot listen on {}; choose another address with --listen", args.listen))?;
    let state = args.state.unwrap_or_else(|| user_cache().join("dev").join(&sha256(source.to_string())[..16]));
    let (state, _lock) = claim(&state)
        .with_context(|| format!("cannot use {}; choose another directory with --state", state.display()))?;
    let url = format!("http://{}", listener.local_addr()?);
    let page = match TcpListener::bind((Ipv4Addr::LOCALHOST, args.page_port)).await {
        Err(_) => TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?,
        Ok(page) => page,
    };
    print::line(format!("Following {source}, at {url}\nReleases and traffic: http://{}", page.local_addr()?));

    let (journal, traces) = (Journal::default(), Traces::from_env()?);
    let noted = journal.clone();
    let output: Output = Arc::new(move |name, line| {
        print::line(format!("{name} | {line}"));
        if name.ends_with(BUILD_LABEL) {
            noted.build_prints(line);
        }
    });
    let (notices, noticed) = mpsc::unbounded_channel();
    let keyring = Keyring::new(&rand::random::<[u8; 32]>(), None);
    let settings = meitner_router::Settings {
        detailed_errors: true,
        reserves_preview_domains: true,
        keyring: Some(keyring.clone()),
        traces: traces.clone(),
        ..Default::default()
    };
    notices.send(Notice::Routers { alive: [settings.name.clone()].into(), ready: [settings.name.clone()].into() })?;
    let workshop = Workshop::open(&state, output.clone())?;
    let processes = Arc::new(Processes::new(workshop.scratch(), notices, output.clone()));
    let (catalog, mut registry) = (watch::Sender::default(), Registry::default());
    let (router, executor) =
        (Router::start(settings, catalog.subscribe(), &mut registry), Executor::new(&mut registry));
    let (handle, (routers_end, executors_end)) = (executor.handle(), Channel::pair());
    let executing = executor.run(processes.clone(), catalog.subscribe(), noticed);
    let internal = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let origin = format!("http://{}", internal.local_addr()?);
    let complain = |kind: &str, (_, name): &Key, cause: &str| print::line(format!("{kind} {name}: {cause}"));
    let timing = run_timers(TriggerContext::new(keyring, origin, &mut registry, complain), catalog.subscribe());
    let (options, (rollbacks, asked)) = (args.layout.over(Options::default()), mpsc::unbounded_channel());
    let console = Console {
        options: options.clone(),
        port: listener.local_addr()?.port(),
        journal: journal.clone(),
        catalog: catalog.subscribe(),
        router: router.clone(),
        rollbacks,
    };
    let deployer = Deployer {
        options,
        journal,
        toolchains: Toolchains::new(user_cache().join("environments"), output),
        reports: handle.reports.clone(),
        sequence: 0,
        live: Default::default(),
        workshop,
        processes,
        catalog,
        url,
    };
    let everything = async {
        tokio::join!(
            executing,
            handle.serve_link(executors_end),
            router.serve_link(routers_end),
            router.serve(listener, Port::Public, shutdown.clone()),
            router.serve(internal, Port::Internal, shutdown.clone()),
            timing,
            meitner_component::serve_http(page, meitner_api::console(Arc::new(console)), shutdown.clone()),
            deployer.follow(source.follow(args.previews), asked),
        )
    };
    shutdown.run_until_cancelled(everything).await;
    if let Some(traces) = traces {
        traces.flush().await;
    }
    Ok(ExitCode::SUCCESS)
}

/// The directory is this process's until the file is dropped.
fn claim(state: &Path) -> anyhow::Result<(PathBuf, File)> {
    let mark = state.join("meitner.lock");
    // Parts of it are emptied at each start.
    anyhow::ensure!(
        mark.exists() || fs::read_dir(state).map_or(true, |mut entries| entries.next().is_none()),
        "it holds other files"
    );
    fs::create_dir_all(state)?;
    let lock = File::create(mark)?;
    lock.try_lock().map_err(|_| anyhow!("another `meitner dev` is using it"))?;
    // It may be inside the directory that is being followed.
    fs::write(state.join(".gitignore"), "*\n")?;
    Ok((state.canonicalize()?, lock))
}
