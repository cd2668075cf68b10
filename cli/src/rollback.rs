//! `meitner rollback` and `meitner resume`.

use std::process::ExitCode;

use kube::ResourceExt;
use meitner_client::rollback;

use crate::wait::OptionalWait;
use crate::{cluster, print};

#[derive(clap::Args)]
pub struct Args {
    /// Default: the Release that was live before this one.
    release: Option<String>,
    /// Hold until `meitner resume`, not only until the next new commit.
    #[arg(long)]
    pin: bool,
    /// Why; kept with the Release that is rolled back.
    #[arg(long, default_value = "")]
    reason: String,
    #[command(flatten)]
    wait: OptionalWait,
    #[command(flatten)]
    target: cluster::Target,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    #[command(flatten)]
    target: cluster::Target,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (client, repository) = args.target.find().await?;
    let request = rollback::request(&client, &repository, args.release.as_deref(), args.pin, args.reason).await?;
    let end = if args.pin { "`meitner resume`" } else { "the next new commit" };
    eprintln!("rolling back to {}, until {end}", request.release);
    args.wait.until_settled(async || rollback::progress(&client, &repository, &request).await).await
}

pub async fn resume(args: ResumeArgs) -> anyhow::Result<ExitCode> {
    let (client, repository) = args.target.find().await?;
    if rollback::resume(&client, &repository).await? {
        print::line(format!("{} follows Git again", repository.name_any()));
    } else {
        print::line(format!("{} follows Git already", repository.name_any()));
    }
    Ok(ExitCode::SUCCESS)
}
