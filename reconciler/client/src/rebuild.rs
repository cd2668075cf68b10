//! Building a Package again.

use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use meitner_crds::{BuildState, Function, Package, PackageStatus, names};
use serde_json::json;

use crate::{Error, Progress, repositories};

/// What was asked of the cluster, to have a Package built again.
pub enum Rebuild {
    /// The Package's Release failed with it, so its Repository tries the whole commit again.
    Commit {
        /// The name of the Repository.
        repository: String,
    },
    /// The Package is built by itself.
    Package(PendingBuild),
}

/// A build that has been asked for.
pub struct PendingBuild {
    /// The name of the Package.
    pub package: String,
    /// The `contentHash` of the build before, by which that one's result is told from the new one's.
    previous_hash: String,
}

/// Asks for a new build of the named Package, or else of the named Function's.
pub async fn request(client: &Client, name: &str) -> Result<Rebuild, Error> {
    let package = find_package(client, name).await?;
    let name = package.name_any();
    if package.spec.source.is_empty() {
        return Err(Error::Invalid(format!("Package {name} has no source, so there is nothing to build")));
    }
    let token = Timestamp::now().to_string();
    let has_never_built = package.spec.deployment.is_empty() && package.build_state() == BuildState::Failed;
    if has_never_built && let Some(owner) = package.labels().get(names::REPOSITORY) {
        let repository = repositories::find(client, Some(owner)).await?.name_any();
        repositories::patch(client, &repository, json!({"metadata": {"annotations": {names::SYNC: token}}})).await?;
        return Ok(Rebuild::Commit { repository });
    }
    let change = Patch::Merge(json!({"metadata": {"annotations": {names::REBUILD: token}}}));
    Api::<Package>::default_namespaced(client.clone()).patch(&name, &PatchParams::default(), &change).await?;
    Ok(Rebuild::Package(PendingBuild { package: name, previous_hash: package.status.unwrap_or_default().content_hash }))
}

async fn find_package(client: &Client, name: &str) -> Result<Package, Error> {
    let packages = Api::<Package>::default_namespaced(client.clone());
    if let Some(package) = packages.get_opt(name).await? {
        return Ok(package);
    }
    let Some(function) = Api::<Function>::default_namespaced(client.clone()).get_opt(name).await? else {
        let namespace = client.default_namespace();
        return Err(Error::NotFound(format!("namespace {namespace} has no Package or Function {name}")));
    };
    let package = packages.get(&function.spec.package.packageref.name).await?;
    match package.build_dependencies() {
        // Installing them is the function's only build.
        Some(dependencies) if package.spec.source.is_empty() => Ok(packages.get(dependencies).await?),
        _ => Ok(package),
    }
}

impl PendingBuild {
    /// Reads how far the build has come.
    pub async fn progress(&self, client: &Client) -> Result<Progress, Error> {
        let package = Api::<Package>::default_namespaced(client.clone()).get(&self.package).await?;
        Ok(self.judge(package.status.unwrap_or_default()))
    }

    fn judge(&self, status: PackageStatus) -> Progress {
        let is_new = status.content_hash != self.previous_hash;
        match status.buildstatus {
            BuildState::Succeeded if is_new => Progress::Done(format!("{}built", status.buildlog)),
            BuildState::Failed if is_new => {
                Progress::Failed(format!("{}\n{}", status.message, status.buildlog.trim_end()))
            }
            BuildState::Pending | BuildState::Running => Progress::Waiting(status.message),
            _ => Progress::Waiting("waiting for the build manager".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_result_of_the_build_before_is_not_taken_for_the_new_ones() {
        let build = PendingBuild { package: "a".into(), previous_hash: "old".into() };
        let judge = |buildstatus, hash: &str| {
            build.judge(PackageStatus { buildstatus, content_hash: hash.into(), ..PackageStatus::default() })
        };
        assert!(matches!(judge(BuildState::Succeeded, "old"), Progress::Waiting(_)));
        assert!(matches!(judge(BuildState::Failed, "old"), Progress::Waiting(_)));
        assert!(matches!(judge(BuildState::Succeeded, "new"), Progress::Done(_)));
        assert!(matches!(judge(BuildState::Failed, "new"), Progress::Failed(_)));
    }
}
