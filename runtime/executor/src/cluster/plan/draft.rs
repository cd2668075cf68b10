//! Resolves the Secrets and ConfigMaps that a pod's spec names.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use meitner_catalog::LoadedRelease;
use meitner_crds::names;
use meitner_crds::validate::secret_names;

use super::{Planner, PodPlan, Tenancy, short_digest};
use crate::StartError;
use crate::cluster::labels;
use crate::cluster::template::Template;
use crate::cluster::values::{HasContents, Lookup};

/// A template whose references are resolved.
pub(super) struct Draft {
    pub template: Template,
    /// The copies of the Release's ConfigMaps that it mounts.
    pub copies: Vec<ConfigMap>,
    /// A digest of the template before the sidecar is added, and of all that it refers to.
    pub digest: String,
    pub references: Vec<Reference>,
}

/// A name in a pod's spec, and what stood behind it.
#[derive(PartialEq)]
pub(super) enum Reference {
    Secret(String, Lookup),
    Config(String, Lookup),
    /// A ConfigMap of the Release itself.
    OwnConfig(String, Box<ConfigMap>),
}

impl Planner {
    /// Looks up the Secrets and ConfigMaps that a template names.
    ///
    /// A Release's ConfigMaps are applied only after its switch, so its pods mount copies that are named by content.
    pub(super) fn resolve(
        &self,
        mut template: Template,
        namespace: &str,
        release: Option<&LoadedRelease>,
    ) -> Result<Draft, StartError> {
        let mut references: Vec<_> = secret_names(template.spec.as_json())
            .into_iter()
            .map(|name| self.secret_reference(namespace, name))
            .collect();
        if let Some(sandbox) = release.and_then(LoadedRelease::sandbox) {
            if sandbox.fork && !references.is_empty() {
                return Err(StartError::broken("its pod's spec names a Secret, and a fork's preview gets none"));
            }
            template.labels.insert(names::SANDBOX.into(), String::new());
        }
        let mut copies = BTreeMap::new();
        template.spec.rename_config_maps(&mut |name| {
            let reference = self.config_reference(namespace, release, name);
            if let Reference::OwnConfig(_, own) = &reference {
                let copy = copy_of(namespace, name, &own.clone().contents().digest, (**own).clone());
                *name = copy.name_any();
                copies.insert(name.clone(), copy);
            }
            references.push(reference);
        });
        let mut digests = Vec::new();
        for reference in &references {
            if let Reference::Secret(_, found) | Reference::Config(_, found) = reference {
                // One that is absent may be optional. If it is not, the kubelet says so.
                digests.push(found.clone()?.map(|contents| contents.digest.clone()));
            }
        }
        let digest = short_digest(&(&template, digests));
        Ok(Draft { digest, template, copies: copies.into_values().collect(), references })
    }

    /// Whether the name would be resolved in the same way now.
    pub(super) fn is_current(&self, reference: &Reference, namespace: &str, release: Option<&LoadedRelease>) -> bool {
        let current = match reference {
            Reference::Secret(name, _) => self.secret_reference(namespace, name),
            Reference::Config(name, _) | Reference::OwnConfig(name, _) => {
                self.config_reference(namespace, release, name)
            }
        };
        current == *reference
    }

    /// The Release's own ConfigMap of this name, unless a detached one takes its place.
    pub(super) fn own_config<'a>(&self, release: Option<&'a LoadedRelease>, name: &str) -> Option<&'a ConfigMap> {
        let release = release?;
        if release.sandbox().is_none() && self.configs.is_detached(&release.id.namespace, name) {
            return None;
        }
        release.other_resources.config_map(name)
    }

    fn secret_reference(&self, namespace: &str, name: &str) -> Reference {
        Reference::Secret(name.to_owned(), self.secrets.get(namespace, name))
    }

    fn config_reference(&self, namespace: &str, release: Option<&LoadedRelease>, name: &str) -> Reference {
        match self.own_config(release, name) {
            Some(own) => Reference::OwnConfig(name.to_owned(), own.clone().into()),
            None => Reference::Config(name.to_owned(), self.configs.get(namespace, name)),
        }
    }
}

impl Draft {
    /// Gives the pods their digest. Nothing may be added to the template after this.
    pub fn finish(self, namespace: String, stem: String, tenancy: Tenancy) -> Arc<PodPlan> {
        let Self { mut template, copies, digest, .. } = self;
        if !copies.is_empty() {
            let names = Vec::from_iter(copies.iter().map(ResourceExt::name_any));
            template.annotations.insert(labels::COPIES.into(), names.join(","));
        }
        let digest = short_digest(&(&namespace, digest, &template));
        Arc::new(PodPlan { digest, namespace, stem, template, copies, tenancy })
    }
}

/// An immutable ConfigMap with the data of another, named by its content.
pub(super) fn copy_of(namespace: &str, name: &str, digest: &str, data: ConfigMap) -> ConfigMap {
    let metadata = ObjectMeta {
        name: Some(format!("meitner-{}-{digest:.20}", format!("{name:.40}").trim_end_matches(['.', '-']))),
        namespace: Some(namespace.to_owned()),
        labels: Some([(labels::MANAGED_BY.into(), "executor".into())].into()),
        ..ObjectMeta::default()
    };
    ConfigMap { metadata, immutable: Some(true), ..data }
}
