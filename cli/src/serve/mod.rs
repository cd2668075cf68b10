//! `meitner serve`: the components that run in a cluster.

mod executor;
mod platform;
mod reconciler;
mod router;
mod storagesvc;

use std::io::IsTerminal;
use std::process::ExitCode;

use tracing_subscriber::EnvFilter;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    component: Component,
}

#[derive(clap::Subcommand)]
enum Component {
    /// Takes commits to live Releases, and runs builds.
    Reconciler(Box<reconciler::Args>),
    /// Proxies requests to functions.
    Router(Box<router::Args>),
    /// Starts and stops the pods of functions.
    Executor(Box<executor::Args>),
    /// Stores archives.
    Storagesvc(Box<storagesvc::Args>),
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    start_logging();
    // A component with one of its tasks dead could pass its probes and do nothing.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(101);
    }));
    let shutdown = crate::on_termination()?;
    match args.component {
        Component::Reconciler(args) => reconciler::run(*args, shutdown).await,
        Component::Router(args) => router::run(*args, shutdown).await,
        Component::Executor(args) => executor::run(*args, shutdown).await,
        Component::Storagesvc(args) => storagesvc::run(*args, shutdown).await,
    }?;
    Ok(ExitCode::SUCCESS)
}

/// Text for a person at a terminal, JSON for a log collector.
fn start_logging() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    if std::io::stderr().is_terminal() {
        logs.init()
    } else {
        logs.json().flatten_event(true).with_span_list(false).init()
    }
}
