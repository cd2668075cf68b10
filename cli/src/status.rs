//! `meitner status`.

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use kube::Client;
use meitner_client::status::{Node, read};

use crate::{cluster, print};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// Print it again whenever it changes.
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    output: print::Output,
    #[command(flatten)]
    cluster: cluster::Args,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let client = args.cluster.connect().await?;
    let mut shown = read(&client).await?;
    show(&args, &client, &shown)?;
    if !args.watch {
        return Ok(if shown.iter().all(Node::is_healthy) {
            ExitCode::SUCCESS
        } else {
            ExitCode::from(crate::EXIT_UNHEALTHY)
        });
    }
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        match read(&client).await {
            Ok(roots) if roots == shown => {}
            Ok(roots) => {
                shown = roots;
                show(&args, &client, &shown)?;
            }
            Err(error) => eprintln!("{:#}", anyhow::Error::from(error)),
        }
    }
}

fn show(args: &Args, client: &Client, roots: &[Node]) -> anyhow::Result<()> {
    if args.output.is_json() {
        return print::json(&roots);
    }
    if args.watch {
        print!("{}", if std::io::stdout().is_terminal() { "\x1b[H\x1b[2J" } else { "\n" });
    }
    if roots.is_empty() {
        print::line(format!("namespace {} has no Repository and no Function", client.default_namespace()));
    }
    print::table(roots.iter().flat_map(Node::rows));
    Ok(())
}
