//! `meitner apply`.

use std::process::ExitCode;
use std::sync::Arc;

use meitner_client::apply::{Upload, UploadTarget};
use meitner_git::Snapshot;
use meitner_specs::Directory;

use crate::wait::WaitArgs;
use crate::{controller, specs};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    specs: specs::Args,
    /// Made if it does not exist. One that follows Git is refused.
    #[arg(long, default_value = "local", value_name = "NAME")]
    repository: String,
    /// The Release's subject.
    #[arg(short, long, default_value = "Applied from a working directory")]
    message: String,
    /// Return once the files are uploaded.
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    controller: controller::Args,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let controller = args.controller.connect().await?;
    let target = UploadTarget::find(&controller.client, &args.repository).await?;
    let options = args.specs.layout.over(meitner_reconciler::options(&target.repository));
    let tree = Arc::new(Directory::new(&args.specs.directory).scan()?);
    specs::accept(specs::read(tree.clone(), &options))?;

    let Snapshot { commit, pack } = Snapshot::of(&*tree, &args.message, tempfile::tempdir()?.path())?;
    eprintln!("uploading {} KiB as {commit:.7}", pack.len().div_ceil(1024));
    let upload = Upload { commit, pack, path: options.path, overlay: options.overlay };
    let pending = target.deploy(&controller, upload).await?;
    if args.no_wait {
        return Ok(ExitCode::SUCCESS);
    }
    args.wait.until_settled(async || pending.progress(&controller.client).await).await
}
