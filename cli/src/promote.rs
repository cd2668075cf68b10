//! `meitner promote`.

use std::process::ExitCode;

use meitner_client::commit::{CommitWatch, Destination};
use meitner_client::promote;

use crate::cluster;
use crate::wait::OptionalWait;

#[derive(clap::Args)]
pub struct Args {
    /// Refuse, unless the id of the commit that waits begins so.
    #[arg(long, value_name = "SHA")]
    commit: Option<String>,
    #[command(flatten)]
    wait: OptionalWait,
    #[command(flatten)]
    target: cluster::Target,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (client, repository) = args.target.find().await?;
    let expected = args.commit.map(|commit| commit.to_lowercase());
    let commit = promote::request(&client, &repository, expected.as_deref()).await?;
    eprintln!("promoting {commit:.7}");
    let watch = CommitWatch::new(client, &repository, commit, Destination::Production, args.wait.timeout());
    args.wait.until_settled(async || watch.progress().await).await
}
