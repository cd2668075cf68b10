//! Resolves a function against the caches: its pod, its code and its files.

mod deployment;
mod payload;
mod wasm;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::ObjectMeta;
use kube::{Api, Client, ResourceExt};
use meitner_catalog::{Catalog, LoadedRelease, ServedFunction};
use meitner_cluster::podspec::Fetcher;
use meitner_cluster::{Cache, key_of};
use meitner_crds::validate::{Validate, secret_names};
use meitner_crds::{Environment, ExecutorType, FunctionsPerContainer, Package, names, owner};
use meitner_wire::digest::sha256_of_json;
use meitner_wire::fetcher::Flags;
use meitner_wire::link::ReleaseId;
use meitner_wire::seal::PublicKey;
use serde_json::json;
use tokio::time::{sleep, timeout};

pub use self::payload::claim_id;
use self::payload::{Code, Payload};
pub use self::wasm::WasmHost;
use super::template::{Template, shared_mounts};
use super::values::{HasContents, Values};
use super::{Settings, labels};
use crate::backend::Sharing;
use crate::{Failure, Notice, Notices};

pub struct Planner {
    environments: Cache<Environment>,
    packages: Cache<Package, Code>,
    secrets: Values<Secret>,
    configs: Values<ConfigMap>,
    fetcher: Fetcher,
    wasm: WasmHost,
    trusted: Vec<PublicKey>,
    storage: meitner_storage_client::Client,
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

/// Everything needed to make pods of one kind.
pub struct Pods {
    pub namespace: String,
    /// Begins the pods' names.
    pub stem: String,
    pub digest: String,
    pub template: Template,
    /// Immutable ConfigMaps to make first.
    pub copies: Vec<ConfigMap>,
    pub tenancy: Tenancy,
}

/// How many functions a pod loads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tenancy {
    Single,
    /// Any number, for good. There is one such pod.
    Infinite,
    /// Many WebAssembly functions, which come and go. There are as many hosts as they need.
    Host,
}

/// A pool, and the digest of what its instances take from it.
type PlannedPool = Result<(Arc<Pods>, String), Failure>;

/// Thousands of functions share a few pools. By Release, namespace and Environment, which a host has none of.
#[derive(Default)]
pub struct Memo(HashMap<(Option<ReleaseId>, String, String), PlannedPool>);

impl Memo {
    fn pool(&mut self, served: &ServedFunction, environment: &str, plan: impl FnOnce() -> PlannedPool) -> PlannedPool {
        let release = served.release.as_ref().map(|release| release.id.clone());
        self.0.entry((release, served.target.namespace.clone(), environment.to_owned())).or_insert_with(plan).clone()
    }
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
            wasm: settings.wasm.clone(),
            trusted,
            storage: settings.storage.clone(),
        }
    }

    /// Reads what the catalog's functions and environments name, so that the first plans are whole.
    pub async fn load_values(&self, catalog: &Catalog) {
        self.pools(catalog);
        let mut memo = Memo::default();
        catalog.all_functions().for_each(|function| _ = self.plan(function, &mut memo));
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

    /// An Environment that only builds has none.
    pub fn pool_of(&self, catalog: &Catalog, namespace: &str, name: &str) -> Result<Option<Arc<Pods>>, Failure> {
        let mut releases =
            catalog.live.iter().filter(|release| release.id.namespace == namespace && release.sandbox().is_none());
        let release = releases.find(|release| release.bundle.environment(name).is_some()).map(|release| &**release);
        let environment = self.environment(release, namespace, name)?;
        let only_builds = environment.spec.runtime_image().is_none() && environment.validate().is_ok();
        (!only_builds).then(|| Ok(self.pool(&environment, release, None)?.0)).transpose()
    }

    pub fn plan(&self, served: &ServedFunction, memo: &mut Memo) -> Result<Plan, Failure> {
        let (function, release, namespace) = (&*served.function, served.release.as_deref(), &served.target.namespace);
        if release.is_none() {
            function.validate().map_err(Failure::broken)?;
        }
        if function.spec.executor() == ExecutorType::Container {
            return self.plan_container(served);
        }
        if function.spec.is_wasm() {
            return self.plan_wasm(served, memo);
        }
        let environment = self.environment(release, namespace, &function.spec.environment.name)?;
        let (payload, archive_id) = self.payload(served, &environment.spec)?;
        let loaded = payload.digest();
        if function.spec.executor() == ExecutorType::Newdeploy {
            return self.plan_deployment(served, &environment, payload, &loaded, archive_id);
        }
        let pool = || self.pool(&environment, release, Some(served));
        let is_ordinary = function.spec.env.is_empty() && function.spec.env_from.is_empty();
        let (pods, digest) = if is_ordinary { memo.pool(served, &environment.name_any(), pool) } else { pool() }?;
        let sharing = if pods.tenancy == Tenancy::Infinite { Sharing::One } else { Sharing::Slots };
        Ok(Plan {
            function: served.clone(),
            inputs: short(&(digest, loaded)),
            sharing,
            pods,
            archive_id,
            payload: Some(payload),
        })
    }

    /// Variables are fixed when a process starts, so a function that has some gets a pool to itself, of size zero.
    fn pool(
        &self,
        environment: &Environment,
        release: Option<&LoadedRelease>,
        function: Option<&ServedFunction>,
    ) -> PlannedPool {
        runnable(environment)?;
        let namespace = environment.namespace().unwrap_or_default();
        let mut template = Template::of_environment(environment);
        function.into_iter().for_each(|served| template.add_variables(&served.function));
        // A restarted runtime would be empty.
        template.spec["restartPolicy"] = json!("Never");
        template.labels.insert(labels::EXECUTOR.into(), "poolmgr".into());
        let mut draft = self.resolve(template, &namespace, release)?;
        let is_shared = environment.spec.allowed_functions_per_container == FunctionsPerContainer::Infinite;
        let flags = Flags { trusted: self.trusted.clone(), infinite: is_shared, ..Flags::default() };
        self.fetcher.add_to(&mut draft.template.spec, &flags, shared_mounts());
        let digest = short(&(&draft.digest, is_shared));
        let tenancy = if is_shared { Tenancy::Infinite } else { Tenancy::Single };
        Ok((finish(namespace, format!("poolmgr-{:.40}", environment.name_any()), draft, tenancy), digest))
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

fn runnable(environment: &Environment) -> Result<(), Failure> {
    let has_image = || environment.spec.runtime_image().map(drop).ok_or("it has no runtime image".to_owned());
    let verdict = environment.validate().and_then(|()| has_image());
    verdict.map_err(|why| Failure::broken(format!("Environment {}: {why}", environment.name_any())))
}

/// Previews share one waiting pod for each of production's Environments. One that a pull request changes has none.
fn preview_pool_size(environment: &Environment, preview: &LoadedRelease, catalog: &Catalog) -> u32 {
    let production = catalog.live.iter().filter(|it| it.sandbox().is_none() && it.id.namespace == preview.id.namespace);
    let mut namesakes = production.filter_map(|release| release.bundle.environment(&environment.name_any()));
    environment.spec.pool_size().min(namesakes.any(|it| it.spec.runtime == environment.spec.runtime).into())
}

fn finish(
    namespace: String,
    stem: String,
    Draft { mut template, copies, digest }: Draft,
    tenancy: Tenancy,
) -> Arc<Pods> {
    if !copies.is_empty() {
        template
            .annotations
            .insert(labels::COPIES.into(), copies.iter().map(ResourceExt::name_any).collect::<Vec<_>>().join(","));
    }
    Arc::new(Pods { digest: short(&(&namespace, digest, &template)), namespace, stem, template, copies, tenancy })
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

fn missing(kind: &str, namespace: &str, name: &str) -> Failure {
    Failure::unavailable(format!("there is no {kind} {name} in namespace {namespace}"))
}

fn short(value: &impl serde::Serialize) -> String {
    sha256_of_json(value)[..20].to_owned()
}
