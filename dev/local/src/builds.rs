//! Stands in for the cluster's build manager: builds each Package that has a source, until it is deleted.

use std::collections::HashMap;
use std::convert::identity;
use std::sync::Arc;

use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use meitner_cluster::{Cache, Watch};
use meitner_crds::stored::load_bundle;
use meitner_crds::{BuildState, Bundle, Function, ImageStatus, Package, PackageStatus, Release};
use serde_json::json;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, warn};

use crate::build_log::BuildLog;
use crate::builder::{BUILT_URL, BuildError, LocalBuilder};
use crate::toolchain::Toolchains;

#[derive(Clone)]
pub(crate) struct Builds {
    pub client: Client,
    pub builder: Arc<LocalBuilder>,
    pub toolchains: Arc<Toolchains>,
}

impl Builds {
    /// Keeps a task running for each Package that waits for its build. Runs until dropped.
    pub async fn run(self) {
        let changed = Arc::new(Notify::new());
        let notify = changed.clone();
        let packages =
            Cache::<Package>::start(Watch::all(&self.client), identity, move |_, _, _| notify.notify_one()).await;
        let mut running = HashMap::new();
        let mut last_count = usize::MAX;
        loop {
            let all = packages.all();
            let mut wanted = HashMap::new();
            let mut bundles = Vec::new();
            for package in all.iter().filter(|package| is_unbuilt(package)) {
                if let Some(task) = running.remove(&package.uid()) {
                    wanted.insert(package.uid(), task);
                } else if has_its_dependencies(package, &all)
                    && let Some((function, bundle)) = self.user_of(package, &all, &mut bundles).await
                {
                    let task = tokio::spawn(self.clone().build(package.clone(), function, bundle));
                    wanted.insert(package.uid(), AbortOnDropHandle::new(task));
                }
            }
            running = wanted;
            if all.len() < last_count
                && let Err(error) = self.builder.tidy(&all)
            {
                warn!(%error, "cannot delete old builds");
            }
            last_count = all.len();
            changed.notified().await;
        }
    }

    /// A function that uses a Package, whose Environment says how to build it. `bundles` saves reading them again.
    async fn user_of(
        &self,
        package: &Package,
        all: &[Arc<Package>],
        bundles: &mut Vec<Arc<Bundle>>,
    ) -> Option<(Function, Arc<Bundle>)> {
        if bundles.is_empty() {
            let releases = Api::<Release>::default_namespaced(self.client.clone()).list(&ListParams::default()).await;
            for release in releases.inspect_err(|error| warn!(%error, "cannot list the Releases")).ok()? {
                match load_bundle(&self.client, &release).await {
                    Ok(bundle) => bundles.push(Arc::new(bundle)),
                    Err(error) => debug!(release = release.name_any(), %error, "passing over a Release"),
                }
            }
        }
        let name = package.name_any();
        let dependents = all.iter().filter(|other| other.build_dependencies() == Some(&name));
        let names: Vec<_> = dependents.map(|other| other.name_any()).chain([name.clone()]).collect();
        bundles.iter().find_map(|bundle| {
            let function =
                bundle.functions.iter().find(|function| names.contains(&function.spec.package.packageref.name))?;
            Some((function.clone(), bundle.clone()))
        })
    }

    /// Builds one Package, and writes what came of it.
    async fn build(self, package: Arc<Package>, function: Function, bundle: Arc<Bundle>) {
        let name = package.name_any();
        let mut log = BuildLog::default();
        if package.awaits_image() {
            // The other functions go live without it.
            let key = package.spec.deployment.image_key();
            let image = Some(ImageStatus { key, url: BUILT_URL.into(), ..ImageStatus::default() });
            let status = PackageStatus { image, ..log.status(BuildState::None, BuildError::Image.to_string()) };
            return self.builder.write_status(&package, status).await;
        }
        let (state, message) = match self.toolchains.of(&function, &bundle).await {
            Ok(toolchain) => match self.builder.ensure(&name, &function.name_any(), &toolchain, &mut log).await {
                Ok(_) => (BuildState::Succeeded, String::new()),
                Err(error) => (BuildState::Failed, error.to_string()),
            },
            // The other functions go live without it. It is built when it is first called on a machine that can.
            Err(why) => (BuildState::None, format!("it is not built here: {why}")),
        };
        self.builder.write_status(&package, log.status(state, message)).await;
        if state != BuildState::Failed {
            let patch =
                Patch::Merge(json!({"metadata": {"uid": package.uid()}, "spec": {"deployment": {"url": BUILT_URL}}}));
            let api = Api::<Package>::default_namespaced(self.client.clone());
            if let Err(error) = api.patch(&name, &PatchParams::default(), &patch).await {
                debug!(package = name, %error, "cannot record the build");
            }
        }
    }
}

fn is_unbuilt(package: &Package) -> bool {
    (package.spec.deployment.is_empty() || package.awaits_image()) && package.build_state() != BuildState::Failed
}

/// Whether the Package with this one's dependencies is built, if it has one.
fn has_its_dependencies(package: &Package, all: &[Arc<Package>]) -> bool {
    let Some(name) = package.build_dependencies() else { return true };
    all.iter().any(|other| other.name_any() == name && !other.spec.deployment.is_empty())
}
