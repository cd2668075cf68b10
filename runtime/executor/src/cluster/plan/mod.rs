//! Resolves a function against the caches: its pod, its code and its files.

mod accounts;
mod api_keys;
mod batches;
mod calls;
mod deployment;
mod draft;
mod hosted;
mod payload;
mod pool;
mod state;
mod variables;
mod wasm;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::ObjectMeta;
use kube::{Client, ResourceExt};
use meitner_catalog::{Catalog, LoadedRelease, ServedFunction};
use meitner_cluster::podspec::Fetcher;
use meitner_cluster::{Cache, Key, Watch};
use meitner_crds::validate::Validate;
use meitner_crds::{Environment, ExecutorType, FunctionsPerContainer, Package, Repository, owner};
use meitner_wire::digest::sha256_of_json;
use meitner_wire::seal::PublicKey;
use tokio::time::{sleep, timeout};
use tracing::warn;

use self::accounts::AccountGrants;
pub use self::batches::batches;
use self::calls::Calls;
pub use self::payload::claim_id;
use self::payload::{PackageView, Payload};
pub use self::pool::Memo;
use self::pool::{KnownPools, WaitingPods};
use super::Settings;
use super::template::{Template, WasmHost};
use super::values::Values;
use crate::backend::Sharing;
use crate::{Notice, Notices, StartError};

/// Holds the caches that plans are made from.
pub struct Planner {
    environments: Cache<Environment>,
    packages: Cache<Package, PackageView>,
    grants: Cache<Repository, AccountGrants>,
    secrets: Values<Secret>,
    configs: Values<ConfigMap>,
    known_pools: KnownPools,
    fetcher: Fetcher,
    wasm: WasmHost,
    static_resources: serde_json::Value,
    trusted: Vec<PublicKey>,
    calls: Calls,
    storage: meitner_storage_client::Client,
}

/// All that it takes to start an instance of one function.
#[derive(Clone)]
pub struct Plan {
    pub function: ServedFunction,
    /// A digest of what an instance is made of. It leaves out the sidecar, so that an upgrade of Meitner replaces none.
    pub inputs: String,
    pub sharing: Sharing,
    pub pods: Arc<PodPlan>,
    /// The function's archive in storagesvc, if it has one there.
    pub archive_id: Option<String>,
    /// What to load into a pool's pod. A Deployment's pods have it in their spec.
    pub payload: Option<Payload>,
    /// Set if `pods` are the function's own for its variables alone, and a claim could bring those instead.
    pub waiting_pods: Option<WaitingPods>,
}

/// Everything needed to make pods of one kind.
pub struct PodPlan {
    pub namespace: String,
    /// The beginning of the pods' names, which is the whole name of a Deployment.
    pub stem: String,
    /// Tells such pods from any others.
    pub digest: String,
    pub template: Template,
    /// Immutable ConfigMaps to make first.
    pub copies: Vec<ConfigMap>,
    pub tenancy: Tenancy,
}

/// How many functions a pod loads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tenancy {
    /// One.
    Single,
    /// Any number, for good. There is one such pod.
    Infinite,
    /// Many WebAssembly functions or static sites, which come and go. There are as many hosts as they need.
    Host,
}

impl Plan {
    /// The same instance, made of a pod that waits in the Environment's pool. Its claim brings the variables.
    pub fn in_waiting_pod(&self) -> Option<Self> {
        let WaitingPods { pods, variables } = self.waiting_pods.clone()?;
        let mut payload = self.payload.clone()?;
        payload.variables = variables;
        Some(Self {
            function: self.function.clone(),
            inputs: self.inputs.clone(),
            sharing: self.sharing,
            pods,
            archive_id: self.archive_id.clone(),
            payload: Some(payload),
            waiting_pods: None,
        })
    }

    pub fn is_pooled(&self) -> bool {
        self.sharing != Sharing::Scaled
    }

    /// Whether it may have been made from one of these Packages.
    pub fn uses_any(&self, packages: &HashSet<String>) -> bool {
        let Some(payload) = &self.payload else { return !packages.is_empty() };
        packages.contains(&self.function.function.spec.package.packageref.name)
            || payload.code.dependencies.as_ref().is_some_and(|name| packages.contains(name))
    }
}

impl Planner {
    pub async fn start(client: &Client, settings: &Settings, trusted: Vec<PublicKey>, notices: Notices) -> Self {
        fn tell<T>(notices: &Notices) -> impl Fn(&Key, Option<&T>, Option<&T>) + use<T> {
            let notices = notices.clone();
            move |_, _, _| _ = notices.send(Notice::Inputs)
        }
        let package_notices = notices.clone();
        let tell_of_package = move |(_, name): &Key, _: Option<&_>, _: Option<&_>| {
            package_notices.send(Notice::Package(name.clone())).ok();
        };
        let without_status = |environment: Environment| Environment {
            metadata: ObjectMeta { resource_version: None, ..environment.metadata },
            status: None,
            ..environment
        };
        let (environments, packages, grants, secrets, configs) = tokio::join!(
            Cache::start(Watch::all(client).within(&settings.scope), without_status, tell(&notices)),
            Cache::start(Watch::all(client).within(&settings.scope), PackageView::of, tell_of_package),
            Cache::start(Watch::all(client), AccountGrants::of, tell(&notices)),
            Values::start(client, notices.clone()),
            Values::start(client, notices.clone()),
        );
        Self {
            environments,
            packages,
            grants,
            secrets,
            configs,
            known_pools: KnownPools::default(),
            fetcher: settings.fetcher.clone(),
            wasm: settings.wasm.clone(),
            static_resources: settings.static_resources.clone(),
            trusted,
            calls: Calls::new(client, settings.keyring.clone()),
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
        if timeout(Duration::from_secs(5), read).await.is_err() {
            warn!("leading while Secrets and ConfigMaps are still being read");
        }
    }

    /// Plans a function's instances from the caches alone.
    pub fn plan(&self, served: &ServedFunction, memo: &mut Memo) -> Result<Plan, StartError> {
        let spec = &served.function.spec;
        let release = served.release.as_deref();
        // The spec reader has validated what is in a Release.
        if release.is_none() {
            served.function.validate().map_err(|violations| StartError::broken(violations.to_string()))?;
        }
        self.check_account(served)?;
        if spec.is_static() {
            return self.plan_static(served, memo);
        }
        match spec.executor() {
            ExecutorType::Container => return self.plan_container(served),
            ExecutorType::Wasm => return self.plan_wasm(served, memo),
            ExecutorType::Newdeploy | ExecutorType::Poolmgr => {}
        }
        let environment = self.environment(release, &served.target.namespace, &spec.environment.name)?;
        let mut payload = self.payload(served, &environment.spec)?;
        if spec.executor() == ExecutorType::Newdeploy {
            return self.plan_deployment(served, &environment, payload);
        }
        let pool = self.pool_for(served, &environment, memo)?;
        let mut grant = served.grant();
        if pool.pods.tenancy == Tenancy::Infinite {
            grant.function = None;
        }
        payload.calls = Some(self.calls.access(&grant));
        Ok(Plan {
            function: served.clone(),
            inputs: short_digest(&(pool.inputs, payload.digest())),
            sharing: if pool.pods.tenancy == Tenancy::Infinite { Sharing::One } else { Sharing::Slots },
            pods: pool.pods,
            archive_id: payload.archive_id.clone(),
            payload: Some(payload),
            waiting_pods: self.waiting_pods(served, &environment, memo),
        })
    }

    /// The Environment of a function that runs in `namespace`: a detached one, else its Release's, else a plain one.
    fn environment(
        &self,
        release: Option<&LoadedRelease>,
        namespace: &str,
        name: &str,
    ) -> Result<Environment, StartError> {
        let home = release.map_or(namespace, |release| &release.id.namespace);
        let is_preview = release.is_some_and(|release| release.sandbox().is_some());
        let plain = self.environments.get(home, name);
        let detached = plain.as_deref().filter(|environment| !is_preview && owner::is_detached(&environment.metadata));
        let chosen =
            detached.or(release.and_then(|release| release.other_resources.environment(name))).or(plain.as_deref());
        let mut environment = chosen.cloned().ok_or_else(|| missing("Environment", home, name))?;
        if is_preview {
            environment.metadata.namespace = Some(namespace.to_owned());
            environment.spec.allowed_functions_per_container = FunctionsPerContainer::Single;
        }
        Ok(environment)
    }
}

fn check_runnable(environment: &Environment) -> Result<(), StartError> {
    let broken = |why: String| StartError::broken(format!("Environment {}: {why}", environment.name_any()));
    environment.validate().map_err(|violations| broken(violations.to_string()))?;
    if environment.spec.runtime_image().is_none() {
        return Err(broken("it has no runtime image".into()));
    }
    Ok(())
}

fn missing(kind: &str, namespace: &str, name: &str) -> StartError {
    StartError::unavailable(format!("there is no {kind} {name} in namespace {namespace}"))
}

fn short_digest(value: &impl serde::Serialize) -> String {
    sha256_of_json(value)[..20].to_owned()
}
