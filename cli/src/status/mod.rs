//! `meitner status`.

mod tree;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use futures::future::try_join_all;
use kube::api::{ApiResource, DynamicObject, ListParams, TypeMeta};
use kube::{Api, Client};
use meitner_crds::{
    CanaryConfig, Environment, Function, HTTPTrigger, KubernetesWatchTrigger, MessageQueueTrigger, Preview, Release,
    Repository, TimeTrigger,
};

use self::tree::Node;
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
        return Ok(if shown.iter().all(Node::is_well) { ExitCode::SUCCESS } else { ExitCode::from(crate::UNWELL) });
    }
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        match read(&client).await {
            Ok(roots) if roots == shown => {}
            Ok(roots) => {
                shown = roots;
                show(&args, &client, &shown)?;
            }
            Err(error) => eprintln!("{error:#}"),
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
    print::table(roots.iter().flat_map(|root| root.rows("", "")));
    Ok(())
}

async fn read(client: &Client) -> anyhow::Result<Vec<Node>> {
    let kinds = [
        ApiResource::erase::<Repository>(&()),
        ApiResource::erase::<Release>(&()),
        ApiResource::erase::<Preview>(&()),
        ApiResource::erase::<Environment>(&()),
        ApiResource::erase::<Function>(&()),
        ApiResource::erase::<HTTPTrigger>(&()),
        ApiResource::erase::<TimeTrigger>(&()),
        ApiResource::erase::<MessageQueueTrigger>(&()),
        ApiResource::erase::<KubernetesWatchTrigger>(&()),
        ApiResource::erase::<CanaryConfig>(&()),
    ];
    let list = async |kind: ApiResource| {
        let listing =
            Api::<DynamicObject>::default_namespaced_with(client.clone(), &kind).list(&ListParams::default()).await;
        let items = listing.with_context(|| format!("cannot list {}", kind.plural))?.items;
        let types = Some(TypeMeta { api_version: kind.api_version, kind: kind.kind });
        anyhow::Ok(Vec::from_iter(items.into_iter().map(|item| DynamicObject { types: types.clone(), ..item })))
    };
    Ok(tree::grow(&try_join_all(kinds.map(list)).await?.concat()))
}
