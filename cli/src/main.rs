//! The `meitner` command: arguments, wiring and printing.

mod check;
mod cluster;
mod dev;
mod diff;
mod init;
mod rebuild;
mod render;
mod serve;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Functions on Kubernetes, deployed by git push.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a new repository that serves GET /hello.
    Init(init::Args),
    /// Serve a directory or a Git repository with no cluster.
    Dev(dev::Args),
    /// Validate specs offline.
    Check(check::Args),
    /// Print the objects that a push would apply.
    Render(render::Args),
    /// Show what a push would change.
    Diff(diff::Args),
    /// Build a Package again.
    Rebuild(rebuild::Args),
    /// Run one of the platform's components, as the chart does.
    Serve(serve::Args),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    // Fails only if a provider is installed already.
    #[expect(deprecated, reason = "kube uses ring, and aws-lc would be a second cryptography library")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    match run(cli.command) {
        Ok(code) => code,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Init(args) => init::run(args),
        Command::Dev(args) => block_on(dev::run(args)),
        Command::Check(args) => check::run(args),
        Command::Render(args) => render::run(args),
        Command::Diff(args) => block_on(diff::run(args)),
        Command::Rebuild(args) => block_on(rebuild::run(args)),
        Command::Serve(args) => block_on(serve::run(args)),
    }
}

fn block_on(command: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(command);
    // A fetch cannot be interrupted, and must not hold up the exit.
    runtime.shutdown_background();
    result
}
