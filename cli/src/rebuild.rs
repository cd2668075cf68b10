//! `meitner rebuild`.

use std::process::ExitCode;

use anyhow::{Context, bail};
use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use meitner_crds::{BuildState, Function, Package, names};
use serde_json::json;

use crate::wait::{Patience, Standing};
use crate::{cluster, print, rollback};

#[derive(clap::Args)]
pub struct Args {
    /// A Package, or a Function for its Package.
    name: String,
    /// Return once the build is asked for.
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    cluster: cluster::Args,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let client = args.cluster.connect().await?;
    let packages = Api::<Package>::default_namespaced(client.clone());
    let package = match packages.get_opt(&args.name).await? {
        Some(package) => package,
        None => {
            let function = Api::<Function>::default_namespaced(client.clone()).get_opt(&args.name).await?;
            let function = function.with_context(|| {
                format!("namespace {} has no Package or Function {}", client.default_namespace(), args.name)
            })?;
            packages.get(&function.spec.package.packageref.name).await?
        }
    };
    let (name, token) = (package.name_any(), Timestamp::now().to_string());
    if package.spec.source.is_empty() {
        bail!("Package {name} has no source, so there is nothing to build");
    }
    if let Some(owner) = package
        .labels()
        .get(names::REPOSITORY)
        .filter(|_| package.spec.deployment.is_empty() && package.build_state() == BuildState::Failed)
    {
        // Its Release has failed with it, so the commit is what must be tried again.
        let repository = cluster::repository(&client, Some(owner)).await?;
        rollback::patch(&client, &repository, json!({"metadata": {"annotations": {names::SYNC: token}}})).await?;
        print::line(format!("Repository {owner} tries its commit again; follow it with `meitner releases`"));
        return Ok(ExitCode::SUCCESS);
    }
    let before = package.status.unwrap_or_default().content_hash;
    packages
        .patch(
            &name,
            &PatchParams::default(),
            &Patch::Merge(json!({"metadata": {"annotations": {names::REBUILD: token}}})),
        )
        .await?;
    print::line(format!("building Package {name} again"));
    if args.no_wait {
        return Ok(ExitCode::SUCCESS);
    }
    let look = async || {
        let status = packages.get(&name).await?.status.unwrap_or_default();
        Ok(match status.buildstatus {
            BuildState::Succeeded if status.content_hash != before => {
                Standing::Done(format!("{}built", status.buildlog))
            }
            BuildState::Failed if status.content_hash != before => {
                Standing::Failed(format!("{}\n{}", status.message, status.buildlog.trim_end()))
            }
            BuildState::Pending | BuildState::Running => Standing::Waiting(status.message),
            _ => Standing::Waiting("waiting for the build manager".into()),
        })
    };
    args.patience.wait(look).await
}
