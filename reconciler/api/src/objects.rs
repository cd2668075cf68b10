//! Reads and writes of the objects that the page shows.

use std::fmt::Debug;
use std::sync::Arc;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use meitner_cluster::list_readable;
use meitner_crds::stored::load_bundle;
use meitner_crds::track::Track;
use meitner_crds::{Package, Preview, Release, Repository, names};
use serde::de::DeserializeOwned;

use crate::Problem;
use crate::types::Build;

/// Lists a namespace's objects of one kind, without their managed fields.
pub(crate) async fn list<K>(client: &Client, namespace: &str) -> Result<Vec<K>, Problem>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned,
{
    let mut items: Vec<K> = list_readable(&Api::namespaced(client.clone(), namespace), &ListParams::default()).await?;
    for item in &mut items {
        item.meta_mut().managed_fields = None;
    }
    Ok(items)
}

/// Finds a Release in a listing, as the reconciler has no right to get one.
pub(crate) async fn release(client: &Client, namespace: &str, name: &str) -> Result<Release, Problem> {
    let releases: Vec<Release> = list(client, namespace).await?;
    releases.into_iter().find(|release| release.name_any() == name).ok_or_else(|| Problem::missing("Release", name))
}

/// Keeps a namespace's Repositories, or the one of them that is named.
pub(crate) fn choose_repositories(
    mut all: Vec<Arc<Repository>>,
    namespace: &str,
    name: Option<&str>,
) -> Result<Vec<Arc<Repository>>, Problem> {
    all.retain(|repository| repository.metadata.namespace.as_deref() == Some(namespace));
    if let Some(name) = name {
        all.retain(|repository| repository.name_any() == name);
        if all.is_empty() {
            return Err(Problem::missing("Repository", name));
        }
    }
    Ok(all)
}

/// Finds the track of a Preview of one of these Repositories, which are those of `namespace`.
///
/// The caller's right was checked in the Repository's namespace. Another Repository's names may give the same
/// preview namespace, so that namespace must itself say whose it is.
pub(crate) async fn preview_track(
    client: &Client,
    repositories: &[Arc<Repository>],
    namespace: &str,
    name: &str,
) -> Result<Track, Problem> {
    let previews: Vec<Preview> = list(client, namespace).await?;
    let preview = previews.into_iter().find(|preview| preview.name_any() == name);
    let preview = preview.ok_or_else(|| Problem::missing("Preview", name))?;
    let repository = repositories.iter().find(|repository| repository.name_any() == preview.spec.repository);
    let repository = repository.ok_or_else(|| Problem::missing("Repository", &preview.spec.repository))?;

    let found = Api::<Namespace>::all(client.clone()).get_opt(&repository.preview_namespace()).await?;
    let owner = format!("{namespace}/{}", repository.name_any());
    if found.is_none_or(|found| found.annotations().get(names::PREVIEWS_OF) != Some(&owner)) {
        return Err(Problem::missing("preview namespace of Repository", &owner));
    }
    Ok(Track::Preview(repository.clone(), preview.into()))
}

/// Reads the builds that a Release had to wait for.
pub(crate) async fn builds(client: &Client, release: &Release) -> Result<Vec<Build>, Problem> {
    let Some(status) = release.status.as_ref().filter(|status| !status.new_builds.is_empty()) else {
        return Ok(Vec::new());
    };
    let bundle = load_bundle(client, release).await.map_err(Problem::unavailable)?;
    let packages = Api::<Package>::namespaced(client.clone(), &release.namespace().unwrap_or_default());
    let mut builds = Vec::new();
    for function in status.new_builds.iter().filter_map(|name| bundle.function(name)) {
        let Some(package) = packages.get_opt(&function.spec.package.packageref.name).await? else { continue };
        if let Some(name) = package.build_dependencies()
            && let Some(dependencies) = packages.get_opt(name).await?
        {
            builds.push(build_of(format!("{}'s dependencies", function.name_any()), dependencies));
            if package.spec.source.is_empty() {
                continue;
            }
        }
        builds.push(build_of(function.name_any(), package));
    }
    Ok(builds)
}

fn build_of(function: String, package: Package) -> Build {
    let name = package.name_any();
    let state = package.build_state().to_string();
    let status = package.status.unwrap_or_default();
    let omitted_bytes = status.log_bytes.unwrap_or(0).saturating_sub(status.buildlog.len() as u64);
    Build { function, package: name, state, log: status.buildlog, omitted_bytes }
}

/// Applies a merge patch to a Repository, which is how the reconciler is asked for something.
pub(crate) async fn patch(client: &Client, repository: &Repository, merge: serde_json::Value) -> Result<(), Problem> {
    let api = Api::<Repository>::namespaced(client.clone(), &repository.namespace().unwrap_or_default());
    api.patch(&repository.name_any(), &PatchParams::default(), &Patch::Merge(merge)).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use meitner_crds::PackageStatus;

    use super::*;

    #[test]
    fn a_build_says_how_much_of_its_log_is_left_out() {
        let omitted = |log_bytes| {
            let status = PackageStatus { buildlog: "the end\n".into(), log_bytes, ..PackageStatus::default() };
            build_of("a".into(), Package { status: Some(status), ..Package::new("a", Default::default()) })
                .omitted_bytes
        };
        assert_eq!([omitted(Some(100)), omitted(Some(8)), omitted(Some(0)), omitted(None)], [92, 0, 0, 0]);
    }
}
