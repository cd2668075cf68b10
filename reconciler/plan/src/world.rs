//! Every decision of the reconciler, as functions of one [`World`]. No I/O.

pub mod admit;
pub mod feedback;
pub mod objects;
pub mod previews;
pub mod retention;
pub mod rollback;
pub mod rollout;
pub mod status;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
pub use meitner_crds::condition::Health;
use meitner_crds::{Bundle, Phase, Release, Repository, RepositoryStatus};
use meitner_specs::Options;
use meitner_wire::digest::sha256_of_json;

use crate::observed::{ObservedObject, PackageView};

/// One Repository, and all that bears on it.
#[derive(Clone)]
pub struct World {
    pub repository: Arc<Repository>,
    /// A preview claims nothing, and has no plain objects.
    pub is_preview: bool,
    pub now: Timestamp,
    /// The last fetch under the present spec.
    pub fetch: Option<Result<Fetch, ReconcileError>>,
    /// Oldest first.
    pub releases: Vec<Arc<Release>>,
    /// By Release name.
    pub bundles: HashMap<String, BundleState>,
    pub packages: BTreeMap<String, Arc<PackageView>>,
    /// By kind, then name: every object in the namespace, whoever owns it.
    pub objects: BTreeMap<&'static str, BTreeMap<String, Arc<ObservedObject>>>,
    /// The Packages that the Repository's previews need, unless that is not known yet.
    pub previewed: Option<Vec<String>>,
    /// What keeps a job or a write from succeeding.
    pub last_error: Option<ReconcileError>,
}

#[derive(Clone, Debug)]
pub struct Fetch {
    pub commit: String,
    pub sync: String,
    pub by_webhook: bool,
}

/// What is known of a Release's stored resources.
#[derive(Clone)]
pub enum BundleState {
    Loaded {
        bundle: Arc<Bundle>,
        /// Whether the API server has vetted its objects, and its Packages were made, in this attempt.
        is_prepared: bool,
    },
    /// Enough of a Release that is only kept.
    Packages(Arc<[String]>),
    Lost(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ReconcileError {
    pub reason: &'static str,
    pub message: String,
    pub is_transient: bool,
}

impl ReconcileError {
    pub fn transient(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), is_transient: true }
    }

    pub fn permanent(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), is_transient: false }
    }
}

/// How the reconciler reads a Repository's commits.
pub fn options(repository: &Repository) -> Options {
    let (spec, grants) = (&repository.spec, &repository.spec.builds);
    let granted = (&grants.secrets, &grants.env, &grants.ca_secret_ref);
    let has_grants = !grants.secrets.is_empty() || !grants.env.is_empty() || grants.ca_secret_ref.is_some();
    Options {
        repository: repository.name_any(),
        namespace: repository.namespace().unwrap_or_default(),
        path: spec.specs_path().to_owned(),
        overlay: Some(spec.overlay.clone()).filter(|overlay| !overlay.is_empty()),
        build_context: if has_grants { sha256_of_json(&granted) } else { String::new() },
    }
}

impl World {
    pub fn status(&self) -> RepositoryStatus {
        self.repository.status.clone().unwrap_or_default()
    }

    pub fn uid(&self) -> &str {
        self.repository.metadata.uid.as_deref().unwrap_or_default()
    }

    /// A digest of what decides how a commit is read and admitted.
    pub fn settings(&self) -> String {
        let Options { path, overlay, build_context, .. } = options(&self.repository);
        sha256_of_json(&(path, overlay, build_context, &self.repository.spec.hosts))[..20].to_owned()
    }

    pub fn release(&self, name: &str) -> Option<&Arc<Release>> {
        self.releases.iter().find(|release| release.metadata.name.as_deref() == Some(name))
    }

    /// The Release that the pointer names.
    pub fn live(&self) -> Option<&Arc<Release>> {
        self.release(&self.repository.status.as_ref()?.live_release)
    }

    pub fn is_live(&self, release: &Release) -> bool {
        self.live().is_some_and(|live| live.metadata.name == release.metadata.name)
    }

    /// The live Release, once every router has it.
    pub fn served(&self) -> Option<&Arc<Release>> {
        self.live().filter(|live| live.phase() == Phase::Live && live.report().is_some_and(|report| report.served))
    }

    pub fn bundle(&self, release: &Release) -> Option<&Arc<Bundle>> {
        match self.bundles.get(&release.name_any())? {
            BundleState::Loaded { bundle, .. } => Some(bundle),
            BundleState::Packages(_) | BundleState::Lost(_) => None,
        }
    }

    /// The commit to deploy. While Git is down, or before the first fetch of a new leader, it is the last one known.
    pub fn commit(&self) -> Option<&str> {
        let status = self.repository.status.as_ref();
        let known = status.filter(|status| status.observed_generation == self.repository.metadata.generation);
        match &self.fetch {
            Some(Ok(fetch)) => Some(&fetch.commit),
            _ => known.map(|status| status.fetched_commit.as_str()).filter(|commit| !commit.is_empty()),
        }
    }
}

pub fn short(commit: &str) -> &str {
    commit.get(..7).unwrap_or(commit)
}
