//! `meitner serve reconciler`.

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args, _: tokio_util::sync::CancellationToken) -> anyhow::Result<()> {
    anyhow::bail!("not available in this build")
}
