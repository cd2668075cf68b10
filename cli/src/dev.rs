//! `meitner dev`: its arguments, and its words on the terminal.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use meitner_git::user_cache;
use meitner_local::{Dev, Followed, Message, RouteLine, StateDirectory};
use meitner_specs::Options;
use meitner_wire::digest::sha256;
use tokio::net::TcpListener;

use crate::{print, rollout, specs};

#[derive(clap::Args)]
pub struct Args {
    /// A directory, whose files are followed as they are saved; or a Git URL or bare repository, whose default branch is.
    #[arg(default_value = ".")]
    source: String,
    #[command(flatten)]
    layout: specs::Layout,
    #[arg(long, default_value = "127.0.0.1:8888", value_name = "ADDR")]
    listen: SocketAddr,
    /// The console's port, on loopback. If it is taken, another is chosen.
    #[arg(long, default_value_t = 8889, value_name = "PORT")]
    page_port: u16,
    /// With a Git repository, also serve each other branch, at BRANCH.localhost.
    #[arg(long)]
    previews: bool,
    /// Where Releases and builds are kept. Default: under ~/.cache/meitner.
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    #[command(flatten)]
    rollout: rollout::Settings,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let shutdown = meitner_component::on_termination()?;
    let rollout = args.rollout.into_rollout()?;
    let followed = Followed::open(&args.source)?;
    if args.previews && !matches!(followed, Followed::Git { .. }) {
        anyhow::bail!("--previews needs a Git URL or a bare repository");
    }
    let listener = TcpListener::bind(args.listen)
        .await
        .with_context(|| format!("cannot listen on {}; choose another address with --listen", args.listen))?;
    let source = followed.to_string();
    let path = args.state.unwrap_or_else(|| user_cache().join("dev").join(&sha256(&source)[..16]));
    let state = StateDirectory::claim(&path)
        .with_context(|| format!("cannot use {}; choose another directory with --state", path.display()))?;
    let page = match TcpListener::bind((Ipv4Addr::LOCALHOST, args.page_port)).await {
        Ok(page) => page,
        Err(_) => TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?,
    };
    print::line(format!("Following {source}, at http://{}", listener.local_addr()?));
    print::line(format!("Releases and traffic: http://{}", page.local_addr()?));

    let options = args.layout.over(Options::default());
    let output = Arc::new(move |message| say(&source, message));
    meitner_local::run(
        Dev { followed, options, has_previews: args.previews, rollout, state, listener, page, output },
        shutdown,
    )
    .await?;
    Ok(ExitCode::SUCCESS)
}

fn say(source: &str, message: Message) {
    match message {
        Message::Printed { label, line } => print::line(format!("{label} | {line}")),
        Message::CannotRead(cause) => print::line(format!("Cannot read {source}: {cause}")),
        Message::Reading(title) => print::line(format!("Reading {title}")),
        Message::ReadEnvFile { variables } => {
            print::line(format!("Read .env: {}", specs::count(variables, "variable")))
        }
        Message::Warning(warning) => print::line(format!("warning: {warning}")),
        Message::Building(function) => print::line(format!("Building {function}")),
        Message::Waiting(cause) => print::line(format!("Waiting: {cause}")),
        Message::CannotRun { function, why } => print::line(format!("Cannot run {function}: {why}")),
        Message::Note { function, remark } => print::line(format!("Note on {function}: {remark}")),
        Message::Failed { cause, serving: None } => print::line(format!("Failed: {cause}")),
        Message::Failed { cause, serving: Some(release) } => {
            print::line(format!("Failed: {cause}\n{release} is still serving."));
        }
        Message::Live { release, took } => print::line(format!("Live: {release}, after {:.1} s", took.as_secs_f32())),
        Message::GatePassed { release, gate } => print::line(format!("Passed: {gate}, for {release}")),
        Message::RollingOut { release, progress } => print::line(format!("Rolling out {release}: {progress}")),
        Message::RolloutEnded { summary, outcome } => print::line(format!("Rollout of {summary}: {outcome}")),
        Message::RolledBack(release) => print::line(format!("Rolled back to {release}")),
        Message::Changes(changes) => {
            for change in changes {
                print::line(format!("  {change}"));
            }
        }
        Message::TriggersNotRun => print::line("Not run: brokers' triggers, watches and canaries need a cluster"),
        Message::Routes(routes) => {
            print::table(routes.into_iter().map(|RouteLine { methods, url, functions, host }| {
                [
                    format!("  {methods}"),
                    url,
                    functions,
                    host.map(|host| format!("with Host: {host}")).unwrap_or_default(),
                ]
            }))
        }
        Message::Tools { url, names } => print::line(format!("MCP tools at {url}: {}", names.join(", "))),
        Message::TriggerFailed { trigger, cause } => print::line(format!("{trigger}: {cause}")),
    }
}
