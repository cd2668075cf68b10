//! Makes a Release's Packages, and stores their archives. A Package with a source is what starts a build.

use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use kube::api::{Patch, PatchParams, PostParams};
use meitner_crds::{Archive, Bundle, LITERAL_LIMIT, Package, Release};
use meitner_plan::ReconcileError;
use meitner_plan::objects::owner_references;
use meitner_specs::{LocalArchive, PlannedPackage};
use serde_json::json;
use tempfile::NamedTempFile;

use super::promote::FollowedBuilds;
use super::{PARALLEL_CALLS, Reader};
use crate::archives::storage_error;
use crate::context::Context;
use crate::error::{api_error, blocking};

/// The job that makes those of a Release's Packages that are missing.
pub(crate) struct EnsurePackages {
    pub context: Arc<Context>,
    pub reader: Reader,
    pub release: Arc<Release>,
    pub bundle: Arc<Bundle>,
    /// The Packages as the commit has them, if it was read a moment ago.
    pub planned: Option<Vec<PlannedPackage>>,
    /// Whether a Package whose build has failed counts as missing.
    pub retry_failed: bool,
}

impl EnsurePackages {
    /// Git is needed only if a Package is missing, so a rollback needs none.
    pub async fn run(mut self) -> Result<(), ReconcileError> {
        let missing = self.missing().await?;
        if missing.is_empty() {
            return Ok(());
        }
        let mut planned = match self.planned.take() {
            Some(planned) => planned,
            None => self.read_again().await?,
        };
        planned.retain(|planned| missing.contains(planned.name()));
        if planned.len() < missing.len() {
            let message = "its Packages are gone, and the Repository's settings have changed since they were made";
            return Err(ReconcileError::permanent("PackagesLost", message));
        }
        let followed = FollowedBuilds::of(&self.context, self.reader.track.repository())?;
        let create = |planned| self.create(planned, followed.as_ref());
        stream::iter(planned).map(Ok).try_for_each_concurrent(PARALLEL_CALLS, create).await
    }

    fn namespace(&self) -> &str {
        self.reader.track.namespace()
    }

    /// The names of the Packages to make. One that is to be retried is deleted here.
    async fn missing(&self) -> Result<HashSet<String>, ReconcileError> {
        let api = self.context.api::<Package>(self.namespace());
        let cache = &self.context.caches.packages;
        let mut missing = HashSet::new();
        for name in &self.bundle.packages {
            if let Some(package) = cache.get(self.namespace(), name) {
                if !package.has_failed || !self.retry_failed {
                    continue;
                }
                let deleted = meitner_cluster::delete(&api, name, package.metadata.uid.as_deref(), None).await;
                deleted.map_err(|error| api_error(&format!("Package {name}"), &error))?;
                cache.forget(self.namespace(), name);
            }
            missing.insert(name.clone());
        }
        Ok(missing)
    }

    async fn read_again(&self) -> Result<Vec<PlannedPackage>, ReconcileError> {
        let spec = &self.release.spec;
        // An upgrade may have brought other builders since, which would give the Packages other names.
        let mut reader = self.reader.clone();
        reader.runtimes.extend(self.bundle.runtimes.clone());
        match reader.read(&spec.commit, spec.sources.clone()).await? {
            Ok(read) => Ok(read.rendered.packages),
            Err(rejection) => Err(ReconcileError::permanent("PackagesLost", rejection.message)),
        }
    }

    async fn create(&self, planned: PlannedPackage, followed: Option<&FollowedBuilds>) -> Result<(), ReconcileError> {
        let mut package = match (followed, planned.local.clone()) {
            (Some(followed), _) if planned.needs_build => {
                planned.promoted(followed.copy(&planned, &self.bundle).await?)
            }
            (_, Some(local)) => planned.package(Some(self.store(local).await?)),
            (_, None) => planned.package(None),
        };
        package.metadata.owner_references = owner_references(self.reader.track.repository());
        if let Some(pinned) = &mut package.spec.pinned {
            pinned.fork = self.reader.is_fork() && planned.needs_build;
        }
        let api = self.context.api::<Package>(self.namespace());
        let written = match api.create(&PostParams::default(), &package).await {
            // Either the cache lags, or someone took the label off.
            Err(kube::Error::Api(status)) if status.is_already_exists() => {
                let patch = Patch::Merge(json!({"metadata": {"labels": package.metadata.labels}}));
                api.patch(planned.name(), &PatchParams::default(), &patch).await
            }
            written => written,
        };
        let package = written.map_err(|error| api_error(&format!("Package {}", planned.name()), &error))?;
        self.context.caches.packages.put(package);
        Ok(())
    }

    /// Packs files of the commit. A small archive stands in its Package, and a large one goes to the store.
    async fn store(&self, local: LocalArchive) -> Result<Archive, ReconcileError> {
        let scratch = self.context.settings.scratch.clone();
        match blocking(move || pack(&local, &scratch).map_err(|error| storage_error(&error))).await? {
            Packed::Small(bytes) => Ok(Archive::literal(bytes)),
            Packed::Large(file) => self.context.settings.archives.store(self.namespace(), file.path()).await,
        }
    }
}

enum Packed {
    Small(Vec<u8>),
    Large(NamedTempFile),
}

fn pack(local: &LocalArchive, scratch: &Path) -> io::Result<Packed> {
    std::fs::create_dir_all(scratch)?;
    let mut file = NamedTempFile::new_in(scratch)?;
    local.write(&mut file)?;
    if file.as_file().metadata()?.len() < LITERAL_LIMIT as u64 {
        return Ok(Packed::Small(std::fs::read(file.path())?));
    }
    Ok(Packed::Large(file))
}
