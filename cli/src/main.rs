//! The `meitner` command: arguments, wiring and printing.

mod apply;
mod check;
mod cluster;
mod console;
mod controller;
mod dev;
mod diff;
mod init;
mod invoke;
mod jobs;
mod logs;
mod migrate;
mod print;
mod promote;
mod rebuild;
mod releases;
mod render;
mod rollback;
mod rollout;
mod runs;
mod secret;
mod serve;
mod specs;
mod state;
mod status;
mod store;
mod wait;
mod work;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use meitner_component::block_on;

/// The exit code of a command that worked, and found that what it looked at does not.
const EXIT_UNHEALTHY: u8 = 3;

/// Apps and functions on Kubernetes, deployed by git push.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write the meitner.yaml of an app, or a new repository that serves GET /hello.
    Init(init::Args),
    /// Serve a directory or a Git repository with no cluster.
    Dev(dev::Args),
    /// Validate a repository offline, and say what was detected. Exits with 1 if there are errors.
    Check(check::Args),
    /// Print the JSON Schema of meitner.yaml, for editors.
    Schema,
    /// Print the objects that a push would apply.
    Render(render::Args),
    /// Show what a push would change. Exits with 1 if anything would, and with 2 on an error.
    Diff(diff::Args),
    /// Edit the Secrets that are encrypted in the repository.
    Secret(secret::Args),
    /// Deploy a working directory, with no Git server. Exits as `wait` does.
    Apply(apply::Args),
    /// Show what serves and what is stuck, as one tree. Exits with 3 if anything is not ready.
    Status(status::Args),
    /// Open the cluster's web console in a browser, with the kubeconfig's credentials.
    Console(console::Args),
    /// Print a function's output, or its build's.
    Logs(logs::Args),
    /// Call a function, which needs no route. Exits with 3 if it answers 400 or above.
    Invoke(invoke::Args),
    /// List, show, retry and cancel background calls and dead letters.
    #[command(subcommand)]
    Jobs(jobs::Command),
    /// Read, edit and erase functions' keys and values.
    #[command(subcommand)]
    State(state::Command),
    /// List, show, start and steer the runs of workflows.
    #[command(subcommand)]
    Runs(runs::Command),
    /// List a Repository's Releases.
    Releases(releases::Args),
    /// Wait until a commit is live. Exits with 1 if it fails, and with 2 if time runs out.
    Wait(wait::Args),
    /// Show or steer the rollout of a new Release.
    #[command(subcommand)]
    Rollout(rollout::Command),
    /// Let a Repository that follows another take the commit that waits. Exits as `wait` does.
    Promote(promote::Args),
    /// Go back to an earlier Release. Needs neither Git nor a build.
    Rollback(rollback::Args),
    /// End a rollback or a suspension, and follow Git again.
    Resume(rollback::ResumeArgs),
    /// Build a Package again.
    Rebuild(rebuild::Args),
    /// Take a namespace over from Fission. Exits with 3 if something in it would not run.
    Migrate(migrate::Args),
    /// Copy the durable store between SQLite and PostgreSQL.
    Store(store::Args),
    /// Print a shell's completions.
    Completions { shell: clap_complete::Shell },
    /// Run one of the platform's components, as the chart does.
    Serve(serve::Args),
    #[command(hide = true, name = meitner_wire::site::SUBCOMMAND)]
    EnvStatic,
    #[command(hide = true, name = meitner_local::BINARY_SUBCOMMAND)]
    EnvBinary,
    #[command(hide = true, name = meitner_local::APP_SUBCOMMAND)]
    EnvApp,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    meitner_component::choose_cryptography();
    let on_error = if matches!(cli.command, Command::Diff(_)) { 2 } else { 1 };
    run(cli.command).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(on_error)
    })
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Init(args) => init::run(args),
        Command::Dev(args) => block_on(dev::run(args)),
        Command::Check(args) => check::run(args),
        Command::Schema => {
            print::json(&meitner_specs::json_schema())?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Render(args) => render::run(args),
        Command::Diff(args) => block_on(diff::run(args)),
        Command::Secret(args) => secret::run(args),
        Command::Apply(args) => block_on(apply::run(args)),
        Command::Status(args) => block_on(status::run(args)),
        Command::Console(args) => block_on(console::run(args)),
        Command::Logs(args) => block_on(logs::run(args)),
        Command::Invoke(args) => block_on(invoke::run(args)),
        Command::Jobs(command) => block_on(jobs::run(command)),
        Command::State(command) => block_on(state::run(command)),
        Command::Runs(command) => block_on(runs::run(command)),
        Command::Releases(args) => block_on(releases::run(args)),
        Command::Wait(args) => block_on(wait::run(args)),
        Command::Rollout(command) => block_on(rollout::run(command)),
        Command::Promote(args) => block_on(promote::run(args)),
        Command::Rollback(args) => block_on(rollback::run(args)),
        Command::Resume(args) => block_on(rollback::resume(args)),
        Command::Rebuild(args) => block_on(rebuild::run(args)),
        Command::Migrate(args) => block_on(migrate::run(args)),
        Command::Store(args) => block_on(async { store::run(args).await.map(|()| ExitCode::SUCCESS) }),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "meitner", &mut script);
            print::line(String::from_utf8_lossy(&script));
            Ok(ExitCode::SUCCESS)
        }
        Command::Serve(args) => block_on(serve::run(args)),
        Command::EnvApp => block_on(async { Ok(meitner_env_app::main().await) }),
        Command::EnvStatic => block_on(async { Ok(meitner_env_static::main().await) }),
        Command::EnvBinary => block_on(async { Ok(meitner_env_binary::main().await) }),
    }
}
