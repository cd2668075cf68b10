//! Gets a follower the archives that were built for the Repository that it follows.

use std::collections::HashMap;
use std::sync::Arc;

use kube::ResourceExt;
use meitner_cluster::describe;
use meitner_crds::owner::{annotation, label};
use meitner_crds::{Archive, Bundle, Follow, Package, Repository, names};
use meitner_plan::{ReconcileError, promotion};
use meitner_specs::PlannedPackage;

use crate::context::Context;

/// The builds that the followed Repository has.
pub(super) struct FollowedBuilds {
    context: Arc<Context>,
    follow: Follow,
    /// The follower's namespace.
    namespace: String,
    /// The name of each Package there, by the name under which it was built. In a chain the two differ.
    packages: HashMap<String, String>,
}

impl FollowedBuilds {
    /// `None` for a Repository that follows no other.
    pub fn of(context: &Arc<Context>, follower: &Repository) -> Result<Option<Self>, ReconcileError> {
        let Some(follow) = follower.spec.follow.clone() else { return Ok(None) };
        let followed = context.repositories.get(&follow.namespace, &follow.repository);
        if !followed.is_some_and(|followed| followed.allows_follower(follower)) {
            // It can be allowed again with no new commit, so the Release waits.
            return Err(ReconcileError { is_transient: true, ..promotion::not_allowed(follower, &follow) });
        }
        let mut packages = HashMap::new();
        for package in context.caches.packages.in_namespace(&follow.namespace) {
            if label(&package.metadata, names::REPOSITORY) == Some(follow.repository.as_str()) {
                let built_as = annotation(&package.metadata, names::BUILT_AS).unwrap_or(package.name());
                packages.insert(built_as.to_owned(), package.name().to_owned());
            }
        }
        let namespace = follower.namespace().unwrap_or_default();
        Ok(Some(Self { context: context.clone(), follow, namespace, packages }))
    }

    /// Copies the result of a Package's build. The copy is the follower's own, so it outlives the original.
    pub async fn copy(&self, planned: &PlannedPackage, bundle: &Bundle) -> Result<Archive, ReconcileError> {
        let Some(name) = planned.built_as.as_ref().and_then(|built_as| self.packages.get(built_as)) else {
            return Err(self.build_needed(planned, bundle));
        };
        let there = &self.follow.namespace;
        let unavailable =
            |why: String| ReconcileError::transient("ArchiveUnavailable", format!("Package {there}/{name} {why}"));
        let package = self.context.api::<Package>(there).get(name).await;
        let package = package.map_err(|error| unavailable(format!("cannot be read: {}", describe(&error))))?;
        let code = package.code().ok_or_else(|| unavailable("is not built".into()))?;
        self.context.settings.archives.copy(&code, there, &self.namespace).await
    }

    fn build_needed(&self, planned: &PlannedPackage, bundle: &Bundle) -> ReconcileError {
        let user = bundle.functions.iter().find(|function| function.spec.package.packageref.name == planned.name());
        let what = match user {
            Some(function) => format!("Function {}", function.name_any()),
            None => format!("Package {}, with a function's dependencies,", planned.name()),
        };
        let message = format!(
            "{what} needs a build that {} does not have, and a Repository that follows builds nothing; \
             give it the same files, build command and builder in both overlays",
            self.follow.name()
        );
        ReconcileError::permanent("BuildNeeded", message)
    }
}
