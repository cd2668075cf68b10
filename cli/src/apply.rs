//! `meitner apply`: a working directory goes the way of a commit, with storagesvc in place of a Git server.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::ensure;
use jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use meitner_crds::{Repository, RepositorySpec, names};
use meitner_git::Snapshot;
use meitner_specs::Directory;
use serde_json::json;

use crate::wait::{self, Patience, Standing};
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
    patience: Patience,
    #[command(flatten)]
    controller: controller::Args,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (controller, name) = (args.controller.connect().await?, &args.repository);
    let api = Api::<Repository>::default_namespaced(controller.client.clone());
    let present = api.get_opt(name).await?;
    ensure!(
        present.as_ref().is_none_or(|it| it.spec.upload().is_some()),
        "Repository {name} follows Git; push to it, or choose another name with --repository"
    );
    let mut repository = present.clone().unwrap_or_else(|| Repository::new(name, RepositorySpec::default()));
    repository.metadata.namespace = Some(controller.client.default_namespace().to_owned());
    let options = args.specs.layout.over(meitner_reconciler::options(&repository));
    let tree = Arc::new(Directory::new(&args.specs.directory).scan()?);
    specs::accept(specs::read(tree.clone(), &options))?;

    let Snapshot { commit, pack } = Snapshot::of(&*tree, &args.message, tempfile::tempdir()?.path())?;
    eprintln!("uploading {} KiB as {commit:.7}", pack.len().div_ceil(1024));
    let url = format!("{}{}", RepositorySpec::UPLOAD, controller.upload(pack).await?.sha256);
    // The same files again mean another try, and the end of a rollback.
    let sync = Timestamp::now().to_string();
    let change = json!({
        "metadata": {"annotations": {names::SYNC: sync, names::ROLLBACK: null}},
        "spec": {"url": url, "ref": {"commit": commit}, "path": options.path, "overlay": options.overlay},
    });
    let repository = match present {
        Some(_) => api.patch(name, &PatchParams::default(), &Patch::Merge(change)).await?,
        None => {
            let mut whole = json!(repository);
            json_patch::merge(&mut whole, &change);
            api.create(&PostParams::default(), &serde_json::from_value(whole)?).await?
        }
    };
    if args.no_wait {
        return Ok(ExitCode::SUCCESS);
    }
    let look = async || {
        let (repository, releases) = wait::snapshot(&controller.client, &repository).await?;
        let status = repository.status.clone().unwrap_or_default();
        Ok(match status.last_handled_sync == sync {
            true => wait::of_commit(&repository, &releases, &commit),
            false => Standing::Waiting(format!("{}: {}", repository.name_any(), wait::ready(Some(&status.conditions)))),
        })
    };
    args.patience.wait(look).await
}
