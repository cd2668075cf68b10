//! The one Repository of `meitner dev`, and the writes to it that an operator would make in a cluster.

use jiff::Timestamp;
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use meitner_cluster::Namespaced;
use meitner_crds::condition::{self, RUNNABLE, Statement};
use meitner_crds::{Preview, Previews, Repository, RepositorySpec, Rollout, names};
use meitner_specs::Options;
use serde_json::json;

/// How often the source is polled. A change on this machine is usually noticed at once.
const INTERVAL: &str = "2s";
const KEPT_RELEASES: u32 = 20;
const MAX_PREVIEWS: u32 = 1000;

/// Makes the Repository, or gives the last run's its new settings.
pub(crate) async fn prepare(
    client: &Client,
    url: String,
    options: &Options,
    has_previews: bool,
    rollout: Option<Rollout>,
) -> kube::Result<()> {
    let spec = RepositorySpec {
        url,
        path: options.path.clone(),
        overlay: options.overlay.clone().unwrap_or_default(),
        interval: Some(INTERVAL.into()),
        keep_releases: Some(KEPT_RELEASES),
        previews: Previews { enabled: has_previews, max: Some(MAX_PREVIEWS), ..Previews::default() },
        rollout,
        ..RepositorySpec::default()
    };
    let api = Api::<Repository>::default_namespaced(client.clone());
    let name = &options.repository;
    match api.get_opt(name).await? {
        // Its annotations stay, and with them a rollback.
        Some(known) => api.replace(name, &PostParams::default(), &Repository { spec, ..known }).await?,
        None => api.create(&PostParams::default(), &Repository::new(name, spec)).await?,
    };
    begin_afresh::<Repository>(client).await?;
    begin_afresh::<Preview>(client).await
}

/// Drops what the last run said of each track, and has its commit read again.
///
/// What failed then may work now, as the user may have installed what was missing.
async fn begin_afresh<K: Namespaced>(client: &Client) -> kube::Result<()> {
    let api = Api::<K>::default_namespaced(client.clone());
    let sync = Patch::Merge(json!({"metadata": {"annotations": {names::SYNC: Timestamp::now()}}}));
    let no_conditions = Patch::Merge(json!({"status": {"conditions": null}}));
    for track in api.list(&ListParams::default()).await? {
        api.patch(&track.name_any(), &PatchParams::default(), &sync).await?;
        api.patch_status(&track.name_any(), &PatchParams::default(), &no_conditions).await?;
    }
    Ok(())
}

/// Approves a commit that removes many functions. Nothing is lost by that here.
pub(crate) async fn approve(client: &Client, repository: &Repository, commit: &str) -> kube::Result<()> {
    let patch = Patch::Merge(json!({"metadata": {"annotations": {names::APPROVE: commit}}}));
    let api = Api::<Repository>::default_namespaced(client.clone());
    api.patch(&repository.name_any(), &PatchParams::default(), &patch).await.map(drop)
}

/// Has the Repository's status say why a function cannot run, or that none has such a problem.
pub(crate) async fn report_runnable(
    client: &Client,
    repository: &Repository,
    problem: Option<&str>,
) -> kube::Result<()> {
    let mut changed = repository.clone();
    let conditions = &mut changed.status.get_or_insert_default().conditions;
    match problem {
        Some(message) => {
            let statement = Statement { kind: RUNNABLE, holds: Some(false), reason: "CannotRun", message };
            condition::set(conditions, statement, repository.metadata.generation, Timestamp::now());
        }
        None => condition::remove(conditions, RUNNABLE),
    }
    if changed.status == repository.status {
        return Ok(());
    }
    let api = Api::<Repository>::default_namespaced(client.clone());
    api.replace_status(&repository.name_any(), &PostParams::default(), &changed).await.map(drop)
}
