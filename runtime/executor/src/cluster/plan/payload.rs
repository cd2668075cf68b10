//! A function's code and files, and the claim that loads them.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::ResourceExt;
use meitner_catalog::ServedFunction;
use meitner_crds::{BuildState, EnvironmentSpec, MountReference, Package};
use meitner_wire::claim::{Archive, Blob, Claim, FunctionClaim, Load, Location, Work};
use meitner_wire::digest::sha256_of_json;
use meitner_wire::link::Target;
use meitner_wire::wasm::Manifest;
use serde_json::json;

use super::{Planner, Tenancy, missing, short, wasm};
use crate::cluster::labels;
use crate::cluster::template::directories;
use crate::cluster::values::{Contents, HasContents, Lookup};
use crate::{Effect, StartError};

/// A Package, as far as running it goes.
#[derive(PartialEq)]
pub(super) struct Code {
    /// With its digest; or why there is none.
    pub(super) deployment: Result<(meitner_crds::Archive, String), String>,
}

/// What is loaded into an environment's pod.
pub struct Payload {
    pub(super) code: Arc<Code>,
    /// Absent for a literal.
    pub(super) location: Option<Location>,
    pub(super) protocol: u8,
    pub(super) keep_archive: bool,
    pub(super) secrets: Vec<(String, Arc<Contents>)>,
    pub(super) configs: Vec<(String, Arc<Contents>)>,
    pub(super) manifest: Option<Manifest>,
}

pub fn claim_id(target: &Target, inputs: &str) -> String {
    short(&(target, inputs))
}

impl Payload {
    pub(super) fn digest(&self) -> String {
        let digests = Vec::from_iter(self.secrets.iter().chain(&self.configs).map(|(_, contents)| &contents.digest));
        let code = self.code.deployment.as_ref().map(|(_, digest)| digest).ok();
        short(&(code, digests, self.protocol, self.keep_archive))
    }

    pub fn claim(&self, function: &ServedFunction, inputs: &str, tenancy: Tenancy) -> Claim {
        let (target, spec) = (&function.target, &function.function.spec);
        let (archive, _) = self.code.deployment.as_ref().expect("a payload is made of built code only");
        let location = self.location.clone().unwrap_or_else(|| Location::Literal(Blob(archive.literal.0.clone())));
        let id = claim_id(target, inputs);
        let (mut secrets, mut configs) = (files(&self.secrets), files(&self.configs));
        if let Some(manifest) = &self.manifest {
            (secrets, configs) = (wasm::files(&id, manifest, [secrets, configs]), BTreeMap::new());
        }
        let uid = function.function.uid().unwrap_or_else(|| target.revision.clone());
        let work = Work::Function(FunctionClaim {
            archive: Archive { location, sha256: Some(archive.checksum.sum.clone()).filter(|sum| !sum.is_empty()) },
            keep_archive: self.keep_archive,
            target: (tenancy != Tenancy::Single).then(|| id.clone()),
            secrets,
            configs,
            load: Load {
                env_version: self.protocol,
                entrypoint: spec.package.function_name.clone(),
                metadata: json!({"name": target.name, "namespace": target.namespace, "uid": uid}),
            },
            timeout_seconds: spec.start_timeout().as_secs(),
        });
        Claim { id, labels: labels::identity(target, inputs), work }
    }
}

impl Planner {
    pub(super) fn payload(
        &self,
        served: &ServedFunction,
        environment: &EnvironmentSpec,
    ) -> Result<(Payload, Option<String>), StartError> {
        let (function, namespace) = (&*served.function, &served.target.namespace);
        let in_directories = |references: &[MountReference], kind, get: &dyn Fn(&str) -> Lookup| {
            // Every one is asked for before any fails, so that all are read at once.
            let found: Vec<_> = references.iter().map(|it| (it, get(&it.name))).collect();
            let mut placed = Vec::new();
            for (reference, contents) in found {
                let contents = contents?.ok_or_else(|| missing(kind, namespace, &reference.name))?;
                placed.extend(
                    directories(function, reference).into_iter().map(|directory| (directory, contents.clone())),
                );
            }
            Ok::<_, StartError>(placed)
        };
        let secrets = in_directories(&function.spec.secrets, "Secret", &|name| self.secrets.get(namespace, name));
        let configs = in_directories(&function.spec.configmaps, "ConfigMap", &|name| self.config(served, name));
        // Before the code, so that a build which is under way does not hide a Secret that is gone.
        let (secrets, configs) = (secrets?, configs?);
        // A preview's Packages are production's, or are beside them.
        let namespace = served.release.as_ref().map_or(namespace, |release| &release.id.namespace);
        let name = &function.spec.package.packageref.name;
        let code = self.packages.get(namespace, name).ok_or_else(|| StartError {
            // A Release's Package is made again, with the same content.
            effect: if served.release.is_some() { Effect::Pending } else { Effect::Blocks },
            ..missing("Package", namespace, name)
        })?;
        let (archive, _) =
            code.deployment.as_ref().map_err(|why| StartError::pending(format!("Package {name} {why}")))?;
        let url = Some(&archive.url).filter(|_| archive.literal.0.is_empty());
        let location = url.map(|url| {
            Ok(self.storage.granted_url(url, namespace)?.map_or(Location::Url(url.clone()), Location::Stored))
        });
        let location = location
            .transpose()
            .map_err(|error: meitner_storage_client::Error| StartError::broken(error.to_string()))?;
        let archive_id = url.and_then(|url| meitner_storage_client::archive_id(url)).map(|id| id.to_string());
        let (protocol, keep_archive) = (environment.protocol(), environment.keeparchive);
        Ok((Payload { code, location, protocol, keep_archive, secrets, configs, manifest: None }, archive_id))
    }

    pub(super) fn config(&self, served: &ServedFunction, name: &str) -> Lookup {
        match self.own_config(served.release.as_deref(), name) {
            Some(own) => Ok(Some(Arc::new(own.clone().contents()))),
            None => self.configs.get(&served.target.namespace, name),
        }
    }
}

impl Code {
    /// The last deployment keeps serving while its source is built again.
    pub(super) fn of(package: Package) -> Self {
        let deployment = match (package.build_state(), package.spec.deployment) {
            (_, archive) if !archive.literal.0.is_empty() || !archive.url.is_empty() => {
                let digest = sha256_of_json(&archive);
                Ok((archive, digest))
            }
            (_, archive) if !archive.oci.is_empty() => Err("is an OCI image, which Meitner does not deliver".into()),
            (BuildState::Failed, _) => Err("failed to build; its status says why".into()),
            _ => Err("is not built yet".into()),
        };
        Self { deployment }
    }
}

fn files(placed: &[(String, Arc<Contents>)]) -> BTreeMap<String, Blob> {
    let all = placed.iter().flat_map(|(directory, contents)| contents.files.iter().map(move |file| (directory, file)));
    all.map(|(directory, (key, value))| (format!("{directory}/{key}"), value.clone())).collect()
}
