//! `meitner serve`: the components that run in a cluster.

mod executor;
mod hook;
mod mcp;
mod reconciler;
mod router;
mod storagesvc;
mod workloads;

use std::process::ExitCode;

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
    /// One of the chart's hooks.
    #[command(subcommand)]
    Hook(hook::Hook),
    /// Pulls or pushes one image, for the reconciler.
    #[command(hide = true, name = meitner_wire::image::SUBCOMMAND)]
    ImageTransfer,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let shutdown = meitner_component::become_server()?;
    match args.component {
        Component::Reconciler(args) => reconciler::run(*args, shutdown).await,
        Component::Router(args) => router::run(*args, shutdown).await,
        Component::Executor(args) => executor::run(*args, shutdown).await,
        Component::Storagesvc(args) => storagesvc::run(*args, shutdown).await,
        Component::Hook(hook) => shutdown.run_until_cancelled(hook::run(hook)).await.unwrap_or(Ok(())),
        Component::ImageTransfer => Ok(meitner_builds::serve_transfer().await?),
    }?;
    Ok(ExitCode::SUCCESS)
}
