//! The pods that wait in an Environment's pool.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem;
use std::sync::Arc;

use kube::ResourceExt;
use meitner_catalog::{Catalog, LoadedRelease, ServedFunction};
use meitner_cluster::{Key, key_of};
use meitner_crds::validate::Validate;
use meitner_crds::{Environment, Function, FunctionSpec, FunctionsPerContainer, owner};
use meitner_wire::calls::{URL_VARIABLE, relay_url};
use meitner_wire::claim::Blob;
use meitner_wire::fetcher::Flags;
use meitner_wire::link::ReleaseId;
use parking_lot::Mutex;

use super::draft::Reference;
use super::{Planner, PodPlan, Tenancy, check_runnable, short_digest, state, variables};
use crate::StartError;
use crate::cluster::labels;
use crate::cluster::template::{Template, shared_mounts};

/// The pods of one pool.
#[derive(Clone)]
pub(super) struct Pool {
    pub pods: Arc<PodPlan>,
    /// A digest of what an instance takes from its pod.
    pub inputs: String,
}

/// An Environment's pool, and the variables that one function's claim must set in its pods.
#[derive(Clone)]
pub struct WaitingPods {
    pub pods: Arc<PodPlan>,
    pub(super) variables: BTreeMap<String, Blob>,
}

pub(super) type PlannedPool = Result<Pool, StartError>;

/// The pools that one pass has planned. Thousands of functions share a few.
#[derive(Default)]
pub struct Memo(HashMap<MemoKey, PlannedPool>);

#[derive(Eq, Hash, PartialEq)]
struct MemoKey {
    release: Option<ReleaseId>,
    namespace: String,
    kind: PoolKind,
}

/// What a pool's pods run.
#[derive(Eq, Hash, PartialEq)]
pub(super) enum PoolKind {
    /// The Environment of this name.
    Environment(String),
    WasmHosts,
    StaticHosts,
}

impl Memo {
    pub(super) fn pool(
        &mut self,
        served: &ServedFunction,
        kind: PoolKind,
        plan: impl FnOnce() -> PlannedPool,
    ) -> PlannedPool {
        let release = served.release.as_ref().map(|release| release.id.clone());
        let key = MemoKey { release, namespace: served.target.namespace.clone(), kind };
        self.0.entry(key).or_insert_with(plan).clone()
    }
}

/// The pools of earlier passes, by their Environment.
///
/// Every change in the cluster asks for every pool. Comparing what one was made from costs far less than making it.
#[derive(Default)]
pub(super) struct KnownPools(Mutex<HashMap<Key, Vec<KnownPool>>>);

struct KnownPool {
    environment: Environment,
    /// In a preview, whether it is a fork's.
    fork: Option<bool>,
    references: Vec<Reference>,
    planned: Pool,
    was_used: bool,
}

impl KnownPools {
    fn forget_unused(&self) {
        self.0.lock().retain(|_, versions| {
            versions.retain_mut(|known| mem::take(&mut known.was_used));
            !versions.is_empty()
        });
    }
}

impl Planner {
    /// The pools that wait for functions, and their sizes. A Release's Environment and its plain copy give the same.
    pub fn pools(&self, catalog: &Catalog) -> Vec<(Arc<PodPlan>, u32)> {
        let mut pools = Vec::new();
        let mut add = |environment: &Environment, release: Option<&LoadedRelease>| {
            let size = match release {
                Some(preview) if preview.sandbox().is_some() => preview_pool_size(environment, preview, catalog),
                _ => environment.spec.pool_size(),
            };
            // An Environment that cannot be planned says why in its status.
            if let Ok(pool) = self.pool(environment, release) {
                pools.push((pool.pods, size));
            }
        };
        let mut in_releases = HashSet::new();
        for release in catalog.live.iter().chain(&catalog.warming) {
            for environment in &release.other_resources.environments {
                add(environment, Some(&**release));
                in_releases.insert(key_of(environment));
            }
        }
        for environment in self.environments.all() {
            if owner::is_detached(&environment.metadata) || !in_releases.contains(&key_of(&*environment)) {
                add(&environment, None);
            }
        }
        self.known_pools.forget_unused();
        pools
    }

    /// The pool of one of production's Environments. One that only builds has none.
    pub fn pool_of(&self, catalog: &Catalog, namespace: &str, name: &str) -> Result<Option<Arc<PodPlan>>, StartError> {
        let mut releases =
            catalog.live.iter().filter(|release| release.id.namespace == namespace && release.sandbox().is_none());
        let release =
            releases.find(|release| release.other_resources.environment(name).is_some()).map(|release| &**release);
        let environment = self.environment(release, namespace, name)?;
        let only_builds = environment.spec.runtime_image().is_none() && environment.validate().is_ok();
        if only_builds { Ok(None) } else { Ok(Some(self.pool(&environment, release)?.pods)) }
    }

    /// The pool that a function takes its pods from.
    ///
    /// A function that has variables gets a pool to itself, of size zero, whose pods start with them. That suits any
    /// image. [`Self::waiting_pods`] is the faster way, for the images that allow it. A function with a service account
    /// has no faster way, as the account is fixed when a pod is created.
    pub(super) fn pool_for(&self, served: &ServedFunction, environment: &Environment, memo: &mut Memo) -> PlannedPool {
        let function = &*served.function;
        let release = served.release.as_deref();
        let spec = &function.spec;
        if !has_variables(spec) && spec.service_account_name.is_empty() {
            return self.shared_pool(served, environment, memo);
        }
        let (pool, _) = self.make_pool(environment, release, Some(function))?;
        Ok(pool)
    }

    /// The Environment's pool, if the function has variables that a claim can bring.
    pub(super) fn waiting_pods(
        &self,
        served: &ServedFunction,
        environment: &Environment,
        memo: &mut Memo,
    ) -> Option<WaitingPods> {
        let spec = &served.function.spec;
        if !has_variables(spec) {
            return None;
        }
        if !spec.service_account_name.is_empty() {
            return None;
        }
        let pods = self.shared_pool(served, environment, memo).ok()?.pods;
        if pods.tenancy != Tenancy::Single {
            return None;
        }
        // If a Secret or a key is missing, the function's own pod waits for it, and the kubelet says so.
        let mut values = self.variables(served).ok()?.values;
        for (name, value) in state::variables(spec) {
            values.entry(name).or_insert_with(|| Blob::from(value));
        }
        let container = &pods.template.spec.as_json()["containers"][0];
        let variables = variables::for_claim(values, spec, &environment.spec, container)?;
        Some(WaitingPods { pods, variables })
    }

    fn shared_pool(&self, served: &ServedFunction, environment: &Environment, memo: &mut Memo) -> PlannedPool {
        let plan = || self.pool(environment, served.release.as_deref());
        memo.pool(served, PoolKind::Environment(environment.name_any()), plan)
    }

    fn pool(&self, environment: &Environment, release: Option<&LoadedRelease>) -> PlannedPool {
        let key = key_of(environment);
        let fork = release.and_then(LoadedRelease::sandbox).map(|sandbox| sandbox.fork);
        let mut all = self.known_pools.0.lock();
        let known = all.get_mut(&key).into_iter().flatten().find(|known| {
            (&known.environment, known.fork) == (environment, fork)
                && known.references.iter().all(|reference| self.is_current(reference, &key.0, release))
        });
        if let Some(known) = known {
            known.was_used = true;
            return Ok(known.planned.clone());
        }
        let (planned, references) = self.make_pool(environment, release, None)?;
        let environment = environment.clone();
        let known = KnownPool { environment, fork, references, planned: planned.clone(), was_used: true };
        all.entry(key).or_default().push(known);
        Ok(planned)
    }

    /// Plans a pool, and says what its pods refer to.
    fn make_pool(
        &self,
        environment: &Environment,
        release: Option<&LoadedRelease>,
        function: Option<&Function>,
    ) -> Result<(Pool, Vec<Reference>), StartError> {
        check_runnable(environment)?;
        let namespace = environment.namespace().unwrap_or_default();
        let mut template = Template::of_environment(environment);
        if let Some(function) = function {
            template.add_variables(function);
            template.add_state_variables(&function.spec);
            template.run_as_account_of(function);
        }
        // A restarted runtime would be empty.
        template.spec.set_restart_policy("Never");
        template.labels.insert(labels::EXECUTOR.into(), "poolmgr".into());
        let mut draft = self.resolve(template, &namespace, release)?;
        let is_shared = environment.spec.allowed_functions_per_container == FunctionsPerContainer::Infinite;
        let flags = Flags {
            trusted: self.trusted.clone(),
            infinite: is_shared,
            port: draft.template.fetcher_port(),
            ..Flags::default()
        };
        draft.template.spec.default_variable(URL_VARIABLE, &relay_url());
        draft.template.spec.add_fetcher(&self.fetcher, &flags, shared_mounts());
        let inputs = short_digest(&(&draft.digest, is_shared));
        let references = mem::take(&mut draft.references);
        let tenancy = if is_shared { Tenancy::Infinite } else { Tenancy::Single };
        let pods = draft.finish(namespace, format!("poolmgr-{:.40}", environment.name_any()), tenancy);
        Ok((Pool { pods, inputs }, references))
    }
}

/// Whether a function needs variables that its Environment's pool does not have.
fn has_variables(spec: &FunctionSpec) -> bool {
    !spec.env.is_empty() || !spec.env_from.is_empty() || spec.state_settings().is_some()
}

/// Previews share one waiting pod for each of production's Environments. One that a pull request changes has none.
fn preview_pool_size(environment: &Environment, preview: &LoadedRelease, catalog: &Catalog) -> u32 {
    let production = catalog.live.iter().filter(|it| it.sandbox().is_none() && it.id.namespace == preview.id.namespace);
    let mut namesakes = production.filter_map(|release| release.other_resources.environment(&environment.name_any()));
    environment.spec.pool_size().min(namesakes.any(|it| it.spec.runtime == environment.spec.runtime).into())
}
