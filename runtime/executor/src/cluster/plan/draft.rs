//! Resolves the Secrets and ConfigMaps that a pod's spec names.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use meitner_catalog::LoadedRelease;
use meitner_crds::names;
use meitner_crds::validate::secret_names;

use super::{Planner, PodPlan, Tenancy, short};
use crate::StartError;
use crate::cluster::labels;
use crate::cluster::template::Template;
use crate::cluster::values::{HasContents, Lookup};

/// A template whose references are resolved.
pub(super) struct Draft {
    pub template: Template,
    pub copies: Vec<ConfigMap>,
    pub digest: String,
    pub references: Vec<Reference>,
}

/// A name, and what stood behind it.
#[derive(PartialEq)]
pub(super) enum Reference {
    Secret(String, Lookup),
    Config(String, Lookup),
    OwnConfig(String, Box<ConfigMap>),
}

impl Planner {
    /// A Release's ConfigMaps are applied only after its switch, so its pods mount copies that are named by content.
    pub(super) fn resolve(
        &self,
        mut template: Template,
        namespace: &str,
        release: Option<&LoadedRelease>,
    ) -> Result<Draft, StartError> {
        let mut references: Vec<_> =
            secret_names(&template.spec).into_iter().map(|name| self.secret_reference(namespace, name)).collect();
        if let Some(sandbox) = release.and_then(LoadedRelease::sandbox) {
            if sandbox.fork && !references.is_empty() {
                return Err(StartError::broken("its pod's spec names a Secret, and a fork's preview gets none"));
            }
            template.labels.insert(names::SANDBOX.into(), String::new());
        }
        let mut copies = BTreeMap::new();
        template.rename_config_maps(&mut |name| {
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
        let digest = short(&(&template, digests));
        Ok(Draft { digest, template, copies: copies.into_values().collect(), references })
    }

    pub(super) fn is_current(&self, reference: &Reference, namespace: &str, release: Option<&LoadedRelease>) -> bool {
        let current = match reference {
            Reference::Secret(name, _) => self.secret_reference(namespace, name),
            Reference::Config(name, _) | Reference::OwnConfig(name, _) => {
                self.config_reference(namespace, release, name)
            }
        };
        current == *reference
    }

    pub(super) fn own_config<'a>(&self, release: Option<&'a LoadedRelease>, name: &str) -> Option<&'a ConfigMap> {
        release
            .filter(|it| it.sandbox().is_some() || !self.configs.is_detached(&it.id.namespace, name))?
            .bundle
            .config_map(name)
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

pub(super) fn finish(
    namespace: String,
    stem: String,
    Draft { mut template, copies, digest, .. }: Draft,
    tenancy: Tenancy,
) -> Arc<PodPlan> {
    if !copies.is_empty() {
        template
            .annotations
            .insert(labels::COPIES.into(), copies.iter().map(ResourceExt::name_any).collect::<Vec<_>>().join(","));
    }
    Arc::new(PodPlan { digest: short(&(&namespace, digest, &template)), namespace, stem, template, copies, tenancy })
}

pub(super) fn copy_of(namespace: &str, name: &str, digest: &str, data: ConfigMap) -> ConfigMap {
    let metadata = ObjectMeta {
        name: Some(format!("meitner-{}-{digest:.20}", format!("{name:.40}").trim_end_matches(['.', '-']))),
        namespace: Some(namespace.to_owned()),
        labels: Some([(labels::MANAGED_BY.into(), "executor".into())].into()),
        ..ObjectMeta::default()
    };
    ConfigMap { metadata, immutable: Some(true), ..data }
}
