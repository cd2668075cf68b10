//! Resolves a function against the caches: its pod, its code and its files.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::ObjectMeta;
use kube::{Api, Client, ResourceExt};
use meitner_catalog::{Catalog, LoadedRelease, ServedFunction};
use meitner_cluster::podspec::{Fetcher, merge};
use meitner_cluster::{Cache, key_of};
use meitner_crds::validate::{Validate, secret_names};
use meitner_crds::{
    BuildState, Environment, ExecutorType, FunctionsPerContainer, MountReference, Package, names, owner,
};
use meitner_wire::claim::{Archive, Blob, Claim, FunctionClaim, Load, Location, PublicKey, Work};
use meitner_wire::digest::sha256_of_json;
use meitner_wire::fetcher::{Flags, PORT, READINESS_PATH, Startup};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::template::{Template, directories, shared_mounts};
use super::values::{Contents, HasContents, Lookup, Values};
use super::{Settings, labels};
use crate::backend::Sharing;
use crate::{Failure, Notice, Notices};

const LITERAL_DIR: &str = "/archive";

pub struct Planner {
    environments: Cache<Environment>,
    packages: Cache<Package, Code>,
    secrets: Values<Secret>,
    configs: Values<ConfigMap>,
    fetcher: Fetcher,
    trusted: Vec<PublicKey>,
    storage: meitner_storage_client::Client,
}

/// A Package, as far as running it goes.
#[derive(PartialEq)]
struct Code {
    /// With its digest; or why there is none.
    deployment: Result<(meitner_crds::Archive, String), String>,
}

pub struct Plan {
    pub function: ServedFunction,
    /// Leaves out the sidecar, so that an upgrade of Meitner replaces no instance.
    pub inputs: String,
    pub sharing: Sharing,
    pub pods: Arc<Pods>,
    pub archive_id: Option<String>,
    pub payload: Option<Payload>,
}

/// What is loaded into an environment's pod.
pub struct Payload {
    code: Arc<Code>,
    /// Absent for a literal.
    location: Option<Location>,
    protocol: u8,
    keep_archive: bool,
    secrets: Vec<(String, Arc<Contents>)>,
    configs: Vec<(String, Arc<Contents>)>,
}

/// Everything needed to make pods of one kind.
pub struct Pods {
    pub namespace: String,
    /// Begins the pods' names.
    pub stem: String,
    pub digest: String,
    pub template: Template,
    /// Immutable ConfigMaps to make first.
    pub copies: Vec<ConfigMap>,
    pub is_shared: bool,
}

/// A template whose references are resolved.
struct Draft {
    template: Template,
    copies: Vec<ConfigMap>,
    digest: String,
}

impl Plan {
    pub fn is_pooled(&self) -> bool {
        self.sharing != Sharing::Scaled
    }
}

impl Payload {
    pub fn claim(&self, function: &ServedFunction, inputs: &str, is_shared: bool) -> Claim {
        let (target, spec) = (&function.target, &function.function.spec);
        let (archive, _) = self.code.deployment.as_ref().expect("a payload is made of built code only");
        let location = self.location.clone().unwrap_or_else(|| Location::Literal(Blob(archive.literal.0.clone())));
        let id = short(&(target, inputs));
        let uid = function.function.uid().unwrap_or_else(|| target.revision.clone());
        let work = Work::Function(FunctionClaim {
            archive: Archive { location, sha256: Some(archive.checksum.sum.clone()).filter(|sum| !sum.is_empty()) },
            keep_archive: self.keep_archive,
            target: is_shared.then(|| id.clone()),
            secrets: files(&self.secrets),
            configs: files(&self.configs),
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
    pub async fn start(client: &Client, settings: &Settings, trusted: Vec<PublicKey>, notices: Notices) -> Self {
        fn tell<T>(notices: &Notices) -> impl Fn(&(String, String), Option<&T>, Option<&T>) + use<T> {
            let notices = notices.clone();
            move |_, _, _| _ = notices.send(Notice::Inputs)
        }
        let without_status = |environment: Environment| Environment {
            metadata: ObjectMeta { resource_version: None, ..environment.metadata },
            status: None,
            ..environment
        };
        let (environments, packages, secrets, configs) = tokio::join!(
            Cache::within(&settings.scope, Api::all(client.clone()), "", without_status, tell(&notices)),
            Cache::within(&settings.scope, Api::all(client.clone()), "", Code::of, tell(&notices)),
            Values::start(client, notices.clone()),
            Values::start(client, notices.clone()),
        );
        Self {
            environments,
            packages,
            secrets,
            configs,
            fetcher: settings.fetcher.clone(),
            trusted,
            storage: settings.storage.clone(),
        }
    }

    /// Reads what the catalog's functions and environments name, so that the first plans are whole.
    pub async fn load_values(&self, catalog: &Catalog) {
        self.pools(catalog);
        catalog.all_functions().for_each(|function| _ = self.plan(function));
        let read = async {
            while self.secrets.is_reading() || self.configs.is_reading() {
                sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(Duration::from_secs(5), read).await.ok();
    }

    /// The pools that wait for functions, and their sizes. A Release's Environment and its plain copy give the same.
    pub fn pools(&self, catalog: &Catalog) -> Vec<(Arc<Pods>, u32)> {
        let mut pools = Vec::new();
        let mut add = |environment: &Environment, release: Option<&LoadedRelease>| {
            let size = release
                .filter(|it| it.sandbox().is_some())
                .map_or(environment.spec.pool_size(), |it| preview_pool_size(environment, it, catalog));
            pools.extend(self.pool(environment, release, None).map(|(pods, _)| (pods, size)));
        };
        let mut in_releases = Vec::new();
        for release in catalog.live.iter().chain(&catalog.warming) {
            for environment in &release.bundle.environments {
                add(environment, Some(&**release));
                in_releases.push(key_of(environment));
            }
        }
        for environment in self.environments.all() {
            if owner::is_detached(&environment.metadata) || !in_releases.contains(&key_of(&*environment)) {
                add(&environment, None);
            }
        }
        pools
    }

    pub fn pool_of(&self, catalog: &Catalog, namespace: &str, name: &str) -> Result<Arc<Pods>, Failure> {
        let mut releases =
            catalog.live.iter().filter(|release| release.id.namespace == namespace && release.sandbox().is_none());
        let release = releases.find(|release| release.bundle.environment(name).is_some()).map(|release| &**release);
        Ok(self.pool(&self.environment(release, namespace, name)?, release, None)?.0)
    }

    pub fn plan(&self, served: &ServedFunction) -> Result<Plan, Failure> {
        let (function, release, namespace) = (&*served.function, served.release.as_deref(), &served.target.namespace);
        if release.is_none() {
            function.validate().map_err(Failure::broken)?;
        }
        if function.spec.executor() == ExecutorType::Container {
            let draft = self.resolve(Template::of_container(function), namespace, release)?;
            let inputs = draft.digest.clone();
            let pods = deployment_pods(served, &inputs, draft);
            return Ok(Plan {
                function: served.clone(),
                inputs,
                sharing: Sharing::Scaled,
                pods,
                archive_id: None,
                payload: None,
            });
        }
        let environment = self.environment(release, namespace, &function.spec.environment.name)?;
        let (payload, archive_id) = self.payload(served, &environment)?;
        let digests: Vec<_> =
            payload.secrets.iter().chain(&payload.configs).map(|(_, contents)| &contents.digest).collect();
        let code = payload.code.deployment.as_ref().map(|(_, digest)| digest).ok();
        let loaded = short(&(code, digests, payload.protocol, payload.keep_archive));
        if function.spec.executor() == ExecutorType::Newdeploy {
            return self.plan_deployment(served, &environment, payload, &loaded, archive_id);
        }
        let (pods, digest) = self.pool(&environment, release, Some(served))?;
        let sharing = if pods.is_shared { Sharing::One } else { Sharing::Slots };
        Ok(Plan {
            function: served.clone(),
            inputs: short(&(digest, loaded)),
            sharing,
            pods,
            archive_id,
            payload: Some(payload),
        })
    }

    fn plan_deployment(
        &self,
        served: &ServedFunction,
        environment: &Environment,
        mut payload: Payload,
        loaded: &str,
        archive_id: Option<String>,
    ) -> Result<Plan, Failure> {
        environment.validate().map_err(Failure::broken)?;
        let namespace = &served.target.namespace;
        let mut template = Template::of_environment(environment);
        template.add_own_settings(&served.function);
        template.mount_files(&served.function);
        let mut draft = self.resolve(template, namespace, served.release.as_deref())?;
        let inputs = short(&(&draft.digest, loaded));
        let mut mounts = shared_mounts();
        if let (None, Ok((archive, digest))) = (&payload.location, &payload.code.deployment) {
            let binary_data = Some([("archive".to_owned(), ByteString(archive.literal.0.clone()))].into());
            let copy = copy_of(namespace, "archive", digest, ConfigMap { binary_data, ..ConfigMap::default() });
            merge(
                &mut draft.template.spec,
                &json!({"volumes": [{"name": "meitner-archive", "configMap": {"name": copy.name_any()}}]}),
            );
            mounts
                .as_array_mut()
                .into_iter()
                .for_each(|all| all.push(json!({"name": "meitner-archive", "mountPath": LITERAL_DIR})));
            draft.copies.push(copy);
            payload.location = Some(Location::File(format!("{LITERAL_DIR}/archive").into()));
        }
        (payload.secrets, payload.configs) = Default::default();
        let startup = Some(Startup::Inline(json!(payload.claim(served, &inputs, false)).to_string()));
        self.fetcher.add_to(&mut draft.template.spec, &Flags { startup, ..Flags::default() }, mounts);
        let probe = json!({"httpGet": {"path": READINESS_PATH, "port": PORT}, "periodSeconds": 1, "timeoutSeconds": 3});
        merge(&mut draft.template.spec, &json!({"containers": [{"name": "fetcher", "readinessProbe": probe}]}));
        draft.template.annotations.extend(archive_id.clone().map(|id| (names::ARCHIVE.to_owned(), id)));
        let pods = deployment_pods(served, &inputs, draft);
        Ok(Plan { function: served.clone(), inputs, sharing: Sharing::Scaled, pods, archive_id, payload: None })
    }

    /// Variables are fixed when a process starts, so a function that has some gets a pool to itself, of size zero.
    fn pool(
        &self,
        environment: &Environment,
        release: Option<&LoadedRelease>,
        function: Option<&ServedFunction>,
    ) -> Result<(Arc<Pods>, String), Failure> {
        environment
            .validate()
            .map_err(|why| Failure::broken(format!("Environment {}: {why}", environment.name_any())))?;
        let namespace = environment.namespace().unwrap_or_default();
        let mut template = Template::of_environment(environment);
        function.into_iter().for_each(|served| template.add_variables(&served.function));
        // A restarted runtime would be empty.
        template.spec["restartPolicy"] = json!("Never");
        template.labels.insert("executorType".into(), "poolmgr".into());
        let mut draft = self.resolve(template, &namespace, release)?;
        let is_shared = environment.spec.allowed_functions_per_container == FunctionsPerContainer::Infinite;
        let flags = Flags { trusted: self.trusted.clone(), infinite: is_shared, ..Flags::default() };
        self.fetcher.add_to(&mut draft.template.spec, &flags, shared_mounts());
        let digest = short(&(&draft.digest, is_shared));
        Ok((finish(namespace, format!("poolmgr-{:.40}", environment.name_any()), draft, is_shared), digest))
    }

    fn environment(
        &self,
        release: Option<&LoadedRelease>,
        namespace: &str,
        name: &str,
    ) -> Result<Environment, Failure> {
        let (home, is_preview) = release.map_or((namespace, false), |it| (&it.id.namespace, it.sandbox().is_some()));
        let plain = self.environments.get(home, name);
        let detached = plain.as_deref().filter(|environment| !is_preview && owner::is_detached(&environment.metadata));
        let chosen = detached.or(release.and_then(|release| release.bundle.environment(name))).or(plain.as_deref());
        let mut environment = chosen.cloned().ok_or_else(|| missing("Environment", home, name))?;
        if is_preview {
            environment.metadata.namespace = Some(namespace.to_owned());
            environment.spec.allowed_functions_per_container = FunctionsPerContainer::Single;
        }
        Ok(environment)
    }

    fn payload(
        &self,
        served: &ServedFunction,
        environment: &Environment,
    ) -> Result<(Payload, Option<String>), Failure> {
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
            Ok::<_, Failure>(placed)
        };
        let secrets = in_directories(&function.spec.secrets, "Secret", &|name| self.secrets.get(namespace, name));
        let configs = in_directories(&function.spec.configmaps, "ConfigMap", &|name| match self
            .own_config(served.release.as_deref(), name)
        {
            Some(own) => Ok(Some(Arc::new(own.clone().contents()))),
            None => self.configs.get(namespace, name),
        });
        // A preview's Packages are production's, or are beside them.
        let namespace = served.release.as_ref().map_or(namespace, |release| &release.id.namespace);
        let name = &function.spec.package.packageref.name;
        let code = self.packages.get(namespace, name).ok_or_else(|| missing("Package", namespace, name))?;
        let (archive, _) =
            code.deployment.as_ref().map_err(|why| Failure::unavailable(format!("Package {name} {why}")))?;
        let url = Some(&archive.url).filter(|_| archive.literal.0.is_empty());
        let location = url.map(|url| {
            Ok(self.storage.granted_url(url, namespace)?.map_or(Location::Url(url.clone()), Location::Stored))
        });
        let location =
            location.transpose().map_err(|error: meitner_storage_client::Error| Failure::broken(error.to_string()))?;
        let archive_id = url.and_then(|url| meitner_storage_client::archive_id(url)).map(|id| id.to_string());
        let (protocol, keep_archive) = (environment.spec.protocol(), environment.spec.keeparchive);
        Ok((Payload { code, location, protocol, keep_archive, secrets: secrets?, configs: configs? }, archive_id))
    }

    /// A Release's ConfigMaps are applied only after its switch, so its pods mount copies that are named by content.
    fn resolve(
        &self,
        mut template: Template,
        namespace: &str,
        release: Option<&LoadedRelease>,
    ) -> Result<Draft, Failure> {
        let mut used: Vec<_> =
            secret_names(&template.spec).into_iter().map(|name| self.secrets.get(namespace, name)).collect();
        if let Some(sandbox) = release.and_then(LoadedRelease::sandbox) {
            if sandbox.fork && !used.is_empty() {
                return Err(Failure::broken("its pod's spec names a Secret, and a fork's preview gets none"));
            }
            template.labels.insert(names::SANDBOX.into(), String::new());
        }
        let mut copies = BTreeMap::new();
        template.rename_config_maps(&mut |name| match self.own_config(release, name) {
            Some(own) => {
                let copy = copy_of(namespace, name, &own.clone().contents().digest, own.clone());
                *name = copy.name_any();
                copies.insert(name.clone(), copy);
            }
            None => used.push(self.configs.get(namespace, name)),
        });
        // One that is absent may be optional. If it is not, the kubelet says so.
        let used = used
            .into_iter()
            .map(|contents| Ok(contents?.map(|it| it.digest.clone())))
            .collect::<Result<Vec<_>, Failure>>()?;
        Ok(Draft { digest: short(&(&template, used)), template, copies: copies.into_values().collect() })
    }

    fn own_config<'a>(&self, release: Option<&'a LoadedRelease>, name: &str) -> Option<&'a ConfigMap> {
        release
            .filter(|it| it.sandbox().is_some() || !self.configs.is_detached(&it.id.namespace, name))?
            .bundle
            .config_map(name)
    }
}

impl Code {
    /// The last deployment keeps serving while its source is built again.
    fn of(package: Package) -> Self {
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

/// Previews share one waiting pod for each of production's Environments. One that a pull request changes has none.
fn preview_pool_size(environment: &Environment, preview: &LoadedRelease, catalog: &Catalog) -> u32 {
    let production = catalog.live.iter().filter(|it| it.sandbox().is_none() && it.id.namespace == preview.id.namespace);
    let mut namesakes = production.filter_map(|release| release.bundle.environment(&environment.name_any()));
    environment.spec.pool_size().min(namesakes.any(|it| it.spec.runtime == environment.spec.runtime).into())
}

fn deployment_pods(served: &ServedFunction, inputs: &str, mut draft: Draft) -> Arc<Pods> {
    let (target, executor) = (&served.target, served.function.spec.executor().to_string());
    let name = format!("{executor}-{:.36}-{:.10}", target.name, short(&(target, inputs)));
    draft.template.labels.extend([
        ("executorType".into(), executor),
        (labels::FUNCTION_NAME.into(), target.name.clone()),
        ("functionNamespace".into(), target.namespace.clone()),
        (labels::DEPLOYMENT.into(), name.clone()),
    ]);
    draft.template.labels.extend(labels::preview_of(served).map(|preview| (names::SANDBOX.into(), preview.into())));
    draft.template.annotations.extend(labels::identity(target, inputs));
    draft.template.spec["restartPolicy"] = json!("Always");
    finish(target.namespace.clone(), name, draft, false)
}

fn finish(
    namespace: String,
    stem: String,
    Draft { mut template, copies, digest }: Draft,
    is_shared: bool,
) -> Arc<Pods> {
    if !copies.is_empty() {
        template
            .annotations
            .insert(labels::COPIES.into(), copies.iter().map(ResourceExt::name_any).collect::<Vec<_>>().join(","));
    }
    Arc::new(Pods { digest: short(&(&namespace, digest, &template)), namespace, stem, template, copies, is_shared })
}

fn copy_of(namespace: &str, name: &str, digest: &str, data: ConfigMap) -> ConfigMap {
    let metadata = ObjectMeta {
        name: Some(format!("meitner-{}-{digest:.20}", format!("{name:.40}").trim_end_matches(['.', '-']))),
        namespace: Some(namespace.to_owned()),
        labels: Some([(labels::MANAGED_BY.into(), "executor".into())].into()),
        ..ObjectMeta::default()
    };
    ConfigMap { metadata, immutable: Some(true), ..data }
}

fn files(placed: &[(String, Arc<Contents>)]) -> BTreeMap<String, Blob> {
    let all = placed.iter().flat_map(|(directory, contents)| contents.files.iter().map(move |file| (directory, file)));
    all.map(|(directory, (key, value))| (format!("{directory}/{key}"), value.clone())).collect()
}

fn missing(kind: &str, namespace: &str, name: &str) -> Failure {
    Failure::unavailable(format!("there is no {kind} {name} in namespace {namespace}"))
}

fn short(value: &impl serde::Serialize) -> String {
    sha256_of_json(value)[..20].to_owned()
}
