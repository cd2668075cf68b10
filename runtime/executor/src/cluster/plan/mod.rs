//! Resolves a function against the caches: its pod, its code and its files.

mod deployment;
mod draft;
mod payload;
mod pool;
mod wasm;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::ObjectMeta;
use kube::{Client, ResourceExt};
use meitner_catalog::{Catalog, LoadedRelease, ServedFunction};
use meitner_cluster::podspec::Fetcher;
use meitner_cluster::{Cache, Watch};
use meitner_crds::validate::Validate;
use meitner_crds::{Environment, ExecutorType, FunctionsPerContainer, Package, owner};
use meitner_wire::digest::sha256_of_json;
use meitner_wire::seal::PublicKey;
use tokio::time::{sleep, timeout};

pub use self::payload::claim_id;
use self::payload::{Code, Payload};
use self::pool::KnownPools;
pub use self::pool::Memo;
pub use self::wasm::WasmHost;
use super::Settings;
use super::template::Template;
use super::values::Values;
use crate::backend::Sharing;
use crate::{Notice, Notices, StartError};

pub struct Planner {
    environments: Cache<Environment>,
    packages: Cache<Package, Code>,
    secrets: Values<Secret>,
    configs: Values<ConfigMap>,
    known_pools: KnownPools,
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
    pub pods: Arc<PodPlan>,
    pub archive_id: Option<String>,
    pub payload: Option<Payload>,
}

/// Everything needed to make pods of one kind.
pub struct PodPlan {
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
            Cache::start(Watch::all(client).within(&settings.scope), without_status, tell(&notices)),
            Cache::start(Watch::all(client).within(&settings.scope), Code::of, tell(&notices)),
            Values::start(client, notices.clone()),
            Values::start(client, notices.clone()),
        );
        Self {
            environments,
            packages,
            secrets,
            configs,
            known_pools: KnownPools::default(),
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

    pub fn plan(&self, served: &ServedFunction, memo: &mut Memo) -> Result<Plan, StartError> {
        let (function, release, namespace) = (&*served.function, served.release.as_deref(), &served.target.namespace);
        if release.is_none() {
            function.validate().map_err(StartError::broken)?;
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
        let (pods, digest) = self.pool_for(served, &environment, memo)?;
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

    fn environment(
        &self,
        release: Option<&LoadedRelease>,
        namespace: &str,
        name: &str,
    ) -> Result<Environment, StartError> {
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
}

fn runnable(environment: &Environment) -> Result<(), StartError> {
    let has_image = || environment.spec.runtime_image().map(drop).ok_or("it has no runtime image".to_owned());
    let verdict = environment.validate().and_then(|()| has_image());
    verdict.map_err(|why| StartError::broken(format!("Environment {}: {why}", environment.name_any())))
}

fn missing(kind: &str, namespace: &str, name: &str) -> StartError {
    StartError::unavailable(format!("there is no {kind} {name} in namespace {namespace}"))
}

fn short(value: &impl serde::Serialize) -> String {
    sha256_of_json(value)[..20].to_owned()
}
