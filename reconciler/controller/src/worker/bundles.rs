//! The bundles of one track's Releases, as far as they are held in memory.

use std::collections::HashMap;
use std::sync::Arc;

use kube::{Client, ResourceExt};
use meitner_crds::stored::{LoadError, load_bundle};
use meitner_crds::track::Share;
use meitner_crds::{Bundle, Release};
use meitner_plan::BundleState;

use super::error::{PassError, writing};

/// Bundles by their Release's name.
#[derive(Default)]
pub(super) struct Bundles(HashMap<String, BundleState>);

impl Bundles {
    /// What is known of the bundles of these Releases.
    pub fn of(&self, releases: &[Arc<Release>]) -> HashMap<String, BundleState> {
        let known = releases.iter().filter_map(|release| self.0.get_key_value(&release.name_any()));
        known.map(|(name, state)| (name.clone(), state.clone())).collect()
    }

    /// Forgets the bundles of all other Releases, which have been deleted.
    pub fn retain(&mut self, releases: &[Arc<Release>]) {
        self.0 = self.of(releases);
    }

    pub fn insert(&mut self, release: &Release, bundle: Bundle) {
        self.0.insert(release.name_any(), BundleState::Loaded { bundle: Arc::new(bundle), is_prepared: false });
    }

    /// Reads a bundle from its ReleaseParts. Only a failure of the API server is an error; other failures are for good.
    pub async fn load(&mut self, client: &Client, release: &Release) -> Result<(), PassError> {
        match load_bundle(client, release).await {
            Ok(bundle) => self.insert(release, bundle),
            Err(LoadError::Api(error)) => return Err(writing("a request for a ReleasePart")(*error)),
            Err(error) => {
                tracing::warn!(release = release.name_any(), %error, "a Release's contents are lost");
                self.0.insert(release.name_any(), BundleState::Lost(error.to_string()));
            }
        }
        Ok(())
    }

    /// Keeps only the names of an old Release's Packages, and reads those if they are not known.
    pub async fn shrink(&mut self, client: &Client, release: &Release) -> Result<(), PassError> {
        let name = release.name_any();
        if !self.0.contains_key(&name) {
            self.load(client, release).await?;
        }
        if let Some(BundleState::Loaded { bundle, .. }) = self.0.get(&name) {
            self.0.insert(name, BundleState::Packages(bundle.packages.as_slice().into()));
        }
        Ok(())
    }

    pub fn set_prepared(&mut self, release: &str, value: bool) {
        if let Some(BundleState::Loaded { is_prepared, .. }) = self.0.get_mut(release) {
            *is_prepared = value;
        }
    }

    /// The Packages of the Releases that serve or are on their way.
    pub fn needed_packages(&self, serving: &[Share]) -> Arc<[String]> {
        let mut names = Vec::new();
        for (release, state) in &self.0 {
            match state {
                BundleState::Loaded { bundle, .. } => names.extend_from_slice(&bundle.packages),
                BundleState::Packages(packages) if serving.iter().any(|share| share.release == *release) => {
                    names.extend_from_slice(packages);
                }
                BundleState::Packages(_) | BundleState::Lost(_) => {}
            }
        }
        names.into()
    }
}
