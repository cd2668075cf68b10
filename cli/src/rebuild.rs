//! `meitner rebuild`.

use std::process::ExitCode;

use meitner_client::rebuild::{self, Rebuild};

use crate::wait::OptionalWait;
use crate::{cluster, print};

#[derive(clap::Args)]
pub struct Args {
    /// A Package, or a Function for its Package.
    name: String,
    #[command(flatten)]
    wait: OptionalWait,
    #[command(flatten)]
    cluster: cluster::Args,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let client = args.cluster.connect().await?;
    let build = match rebuild::request(&client, &args.name).await? {
        Rebuild::Package(build) => build,
        Rebuild::Commit { repository } => {
            print::line(format!("Repository {repository} tries its commit again; follow it with `meitner releases`"));
            return Ok(ExitCode::SUCCESS);
        }
    };
    print::line(format!("building Package {} again", build.package));
    args.wait.until_settled(async || build.progress(&client).await).await
}
