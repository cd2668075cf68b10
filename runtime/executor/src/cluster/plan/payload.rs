//! A function's code and files, and the claim that loads them.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::ResourceExt;
use meitner_catalog::ServedFunction;
use meitner_crds::{BuildState, EnvironmentSpec, MountReference, Package};
use meitner_wire::calls::Access;
use meitner_wire::claim::{Archive, Blob, Claim, FunctionClaim, Load, Location, Work};
use meitner_wire::digest::sha256_of_json;
use meitner_wire::link::Target;
use meitner_wire::wasm::{DIRECTORIES, MANIFEST};
use serde_json::{Value, json};

use super::{Planner, Tenancy, missing, short_digest, state};
use crate::cluster::labels;
use crate::cluster::template::directories;
use crate::cluster::values::{Contents, HasContents, Lookup};
use crate::{Effect, StartError};

/// A Package, as far as running it goes.
#[derive(PartialEq)]
pub(super) struct PackageView(Result<Arc<Code>, NoCode>);

/// A Package's deployment archive.
#[derive(PartialEq)]
pub(super) struct Code {
    pub archive: meitner_crds::Archive,
    pub digest: String,
    /// The Package with the dependencies that it needs to run.
    pub dependencies: Option<String>,
    /// Whether it holds an image's files. Those are a directory, whatever the Environment's `keeparchive` says.
    is_image: bool,
}

/// Why a Package has nothing to run. The message follows its name.
#[derive(Debug, PartialEq, thiserror::Error)]
enum NoCode {
    #[error("has an image that is not pulled yet")]
    NotPulled,
    #[error("has an image that cannot be pulled; its status says why")]
    PullFailed,
    #[error("failed to build; its status says why")]
    BuildFailed,
    #[error("is not built yet")]
    NotBuilt,
}

/// The keys of a Secret or a ConfigMap, and the directory that they appear in.
#[derive(Clone)]
pub(super) struct Mounted {
    directory: String,
    contents: Arc<Contents>,
}

/// What is loaded into an environment's pod.
#[derive(Clone)]
pub struct Payload {
    pub(super) code: Arc<Code>,
    /// Where the pod fetches the code, unless it is a literal.
    pub(super) location: Option<Location>,
    pub(super) archive_id: Option<String>,
    /// The digest of the code's dependencies, and where the pod fetches them.
    dependencies: Option<(String, Archive)>,
    protocol: u8,
    keep_archive: bool,
    pub(super) secrets: Vec<Mounted>,
    pub(super) configs: Vec<Mounted>,
    /// What a shared host is told of the function.
    pub(super) manifest: Option<Value>,
    /// Set if the pod's fetcher relays the function's calls.
    pub(super) calls: Option<Access>,
    /// The function's variables, if its pod was started without them.
    pub(super) variables: BTreeMap<String, Blob>,
}

/// Names the claim of one function, so that a repeated claim loads nothing twice.
pub fn claim_id(target: &Target, inputs: &str) -> String {
    short_digest(&(target, inputs))
}

impl Payload {
    pub(super) fn digest(&self) -> String {
        let digests = Vec::from_iter(self.secrets.iter().chain(&self.configs).map(|mounted| &mounted.contents.digest));
        let digest = short_digest(&(&self.code.digest, digests, self.protocol, self.keep_archive));
        match &self.dependencies {
            Some((of_dependencies, _)) => short_digest(&(digest, of_dependencies)),
            None => digest,
        }
    }

    /// Where a pod fetches the code's dependencies, if it has any.
    pub fn dependencies(&self) -> Option<&Archive> {
        self.dependencies.as_ref().map(|(_, archive)| archive)
    }

    pub fn claim(&self, function: &ServedFunction, inputs: &str, tenancy: Tenancy) -> Claim {
        let target = &function.target;
        let spec = &function.function.spec;
        let id = claim_id(target, inputs);
        let mut secrets = files(&self.secrets);
        let mut configs = files(&self.configs);
        if let Some(manifest) = &self.manifest {
            secrets = host_files(&id, manifest, [secrets, std::mem::take(&mut configs)]);
        }
        let uid = function.function.uid().unwrap_or_else(|| target.revision.clone());
        let work = Work::Function(FunctionClaim {
            archive: self.code.at(self.location.clone()),
            dependencies: self.dependencies().cloned(),
            keep_archive: self.keep_archive,
            target: if tenancy == Tenancy::Single { None } else { Some(id.clone()) },
            secrets,
            configs,
            beside_code: state::files(function),
            load: Load {
                env_version: self.protocol,
                entrypoint: spec.package.function_name.clone(),
                metadata: json!({"name": target.name, "namespace": target.namespace, "uid": uid}),
                variables: self.variables.clone(),
            },
            timeout_seconds: spec.start_timeout().as_secs(),
            calls: self.calls.clone(),
        });
        Claim { id, labels: labels::identity(target, inputs), work }
    }
}

impl Planner {
    pub(super) fn payload(
        &self,
        served: &ServedFunction,
        environment: &EnvironmentSpec,
    ) -> Result<Payload, StartError> {
        let spec = &served.function.spec;
        let secrets = mounted(served, "Secret", &spec.secrets, |name| self.secrets.get(&served.target.namespace, name));
        let configs = mounted(served, "ConfigMap", &spec.configmaps, |name| self.config(served, name));
        // Before the code, so that a build which is under way does not hide a Secret that is gone.
        let secrets = secrets?;
        let configs = configs?;

        // A preview's Packages are production's, or are beside them.
        let namespace = served.release.as_ref().map_or(&served.target.namespace, |release| &release.id.namespace);
        let code = self.code(served, namespace, &spec.package.packageref.name)?;
        let mut dependencies = None;
        if let Some(name) = &code.dependencies {
            let found = self.code(served, namespace, name)?;
            dependencies = Some((found.digest.clone(), found.at(self.locate(&found, namespace)?)));
        }
        let location = self.locate(&code, namespace)?;
        let archive_id = location.as_ref().and(meitner_storage_client::archive_id(&code.archive.url));
        let keep_archive = environment.keeparchive && !code.is_image;
        Ok(Payload {
            archive_id: archive_id.map(|id| id.to_string()),
            code,
            location,
            dependencies,
            protocol: environment.protocol(),
            keep_archive,
            secrets,
            configs,
            manifest: None,
            calls: None,
            variables: BTreeMap::new(),
        })
    }

    /// The deployment of a Package that a function needs.
    fn code(&self, served: &ServedFunction, namespace: &str, name: &str) -> Result<Arc<Code>, StartError> {
        let package = self.packages.get(namespace, name).ok_or_else(|| StartError {
            // A Release's Package is made again, with the same content.
            effect: if served.release.is_some() { Effect::Pending } else { Effect::Blocks },
            ..missing("Package", namespace, name)
        })?;
        package.0.as_ref().cloned().map_err(|why| StartError::pending(format!("Package {name} {why}")))
    }

    /// Where a pod fetches an archive, unless it is a literal.
    fn locate(&self, code: &Code, namespace: &str) -> Result<Option<Location>, StartError> {
        if !code.archive.literal.0.is_empty() {
            return Ok(None);
        }
        let url = &code.archive.url;
        let stored = self.storage.granted_url(url, namespace).map_err(|error| StartError::broken(error.to_string()))?;
        Ok(Some(stored.map_or_else(|| Location::Url(url.clone()), Location::Stored)))
    }

    /// The contents of a ConfigMap, from the function's Release if it is there.
    pub(super) fn config(&self, served: &ServedFunction, name: &str) -> Lookup {
        match self.own_config(served.release.as_deref(), name) {
            Some(own) => Ok(Some(Arc::new(own.clone().contents()))),
            None => self.configs.get(&served.target.namespace, name),
        }
    }
}

impl Code {
    /// The archive as a claim names it: at `location`, or else as a literal.
    fn at(&self, location: Option<Location>) -> Archive {
        let location = location.unwrap_or_else(|| Location::Literal(Blob(self.archive.literal.0.clone())));
        Archive { location, sha256: Some(self.archive.checksum.sum.clone()).filter(|sum| !sum.is_empty()) }
    }
}

impl PackageView {
    /// The last deployment keeps serving while its source is built again.
    pub(super) fn of(package: Package) -> Self {
        let state = package.build_state();
        let dependencies = package.run_dependencies().map(str::to_owned);
        let is_image = package.spec.deployment.is_image();
        Self(if let Some(archive) = package.code() {
            Ok(Arc::new(Code { digest: sha256_of_json(&archive), archive, dependencies, is_image }))
        } else if package.has_failed_to_pull() {
            Err(NoCode::PullFailed)
        } else if is_image {
            Err(NoCode::NotPulled)
        } else if state == BuildState::Failed {
            Err(NoCode::BuildFailed)
        } else {
            Err(NoCode::NotBuilt)
        })
    }
}

/// Looks up the objects of one `kind` that a function names. A static site gets none, as no code of its own runs.
fn mounted(
    served: &ServedFunction,
    kind: &str,
    references: &[MountReference],
    look_up: impl Fn(&str) -> Lookup,
) -> Result<Vec<Mounted>, StartError> {
    if served.function.spec.is_static() {
        return Ok(Vec::new());
    }
    // Every one is asked for before any fails, so that all are read at once.
    let found = Vec::from_iter(references.iter().map(|reference| look_up(&reference.name)));
    let mut all = Vec::new();
    for (reference, contents) in references.iter().zip(found) {
        let contents = contents?.ok_or_else(|| missing(kind, &served.target.namespace, &reference.name))?;
        for directory in directories(&served.function, reference) {
            all.push(Mounted { directory, contents: contents.clone() });
        }
    }
    Ok(all)
}

/// Each key's value, by its path.
fn files(mounted: &[Mounted]) -> BTreeMap<String, Blob> {
    let mut files = BTreeMap::new();
    for Mounted { directory, contents } in mounted {
        files.extend(contents.files.iter().map(|(key, value)| (format!("{directory}/{key}"), value.clone())));
    }
    files
}

/// In a shared host, all of one function's files go into a directory of its own, in memory.
fn host_files(id: &str, manifest: &Value, mounted: [BTreeMap<String, Blob>; 2]) -> BTreeMap<String, Blob> {
    let placed = DIRECTORIES.into_iter().zip(mounted).flat_map(|(directory, files)| {
        files.into_iter().map(move |(path, content)| (format!("{id}/{directory}/{path}"), content))
    });
    placed.chain([(format!("{id}/{MANIFEST}"), manifest.to_string().into())]).collect()
}
