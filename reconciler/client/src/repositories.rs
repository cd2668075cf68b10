//! Reading and changing a Repository, and reading its Releases.

use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use meitner_crds::stored::load_bundle;
use meitner_crds::track::Track;
use meitner_crds::{Bundle, Release, Repository, names};

use crate::Error;

/// Finds the named Repository, or else the namespace's only one.
pub async fn find(client: &Client, name: Option<&str>) -> Result<Repository, Error> {
    let namespace = client.default_namespace();
    let api = Api::<Repository>::default_namespaced(client.clone());
    if let Some(name) = name {
        let found = api.get_opt(name).await?;
        return found.ok_or_else(|| Error::NotFound(format!("namespace {namespace} has no Repository {name}")));
    }
    let mut all = api.list(&ListParams::default()).await.map_err(Error::during("list Repositories"))?.items;
    if all.len() > 1 {
        let names = Vec::from_iter(all.iter().map(ResourceExt::name_any)).join(", ");
        return Err(Error::Ambiguous(format!(
            "namespace {namespace} has several Repositories; choose with --repository: {names}"
        )));
    }
    all.pop().ok_or_else(|| {
        Error::NotFound(format!("namespace {namespace} has no Repository; choose another with --namespace"))
    })
}

/// Lists the Releases of a Repository's production, oldest first.
pub async fn releases(client: &Client, repository: &Repository) -> Result<Vec<Release>, Error> {
    list_releases(client, &ListParams::default().labels(&format!("{}={}", names::REPOSITORY, repository.name_any())))
        .await
}

/// Reads the resources of the Repository's live Release. They are empty while none is live.
pub async fn live_bundle(client: &Client, repository: &Repository) -> Result<Bundle, Error> {
    let production = Track::Production(repository.clone().into());
    let Some(name) = production.live_release() else { return Ok(Bundle::default()) };
    bundle(client, &Api::<Release>::default_namespaced(client.clone()).get(name).await?).await
}

/// Reads the resources of a Release.
pub(crate) async fn bundle(client: &Client, release: &Release) -> Result<Bundle, Error> {
    load_bundle(client, release).await.map_err(|source| Error::Release { name: release.name_any(), source })
}

/// Lists Releases of any track. Those of one track come oldest first.
pub(crate) async fn list_releases(client: &Client, params: &ListParams) -> Result<Vec<Release>, Error> {
    let api = Api::<Release>::default_namespaced(client.clone());
    let mut releases = api.list(params).await.map_err(Error::during("list Releases"))?.items;
    releases.sort_by_key(|release| release.spec.sequence);
    Ok(releases)
}

/// Reads a Repository's production track as it is now, and its Releases, oldest first.
pub(crate) async fn production(client: &Client, name: &str) -> Result<(Track, Vec<Release>), Error> {
    let api = Api::<Repository>::default_namespaced(client.clone());
    let repository = api.get(name).await.map_err(Error::during("read the Repository"))?;
    let releases = releases(client, &repository).await?;
    Ok((Track::Production(repository.into()), releases))
}

/// Applies a merge patch to a Repository.
pub(crate) async fn patch(client: &Client, name: &str, merge: serde_json::Value) -> Result<(), Error> {
    let api = Api::<Repository>::default_namespaced(client.clone());
    api.patch(name, &PatchParams::default(), &Patch::Merge(merge))
        .await
        .map_err(Error::during("change the Repository"))?;
    Ok(())
}
