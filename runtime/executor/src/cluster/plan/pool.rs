//! The pods that wait in an Environment's pool.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::sync::{Arc, Mutex};

use kube::ResourceExt;
use meitner_catalog::{Catalog, LoadedRelease, ServedFunction};
use meitner_cluster::{Key, key_of};
use meitner_crds::validate::Validate;
use meitner_crds::{Environment, Function, FunctionsPerContainer, owner};
use meitner_wire::fetcher::Flags;
use meitner_wire::link::ReleaseId;
use serde_json::json;

use super::draft::{Reference, finish};
use super::{Planner, PodPlan, Tenancy, runnable, short};
use crate::StartError;
use crate::cluster::template::{Template, shared_mounts};
use crate::cluster::{labels, lock};

/// A pool, and the digest of what its instances take from it.
type Pool = (Arc<PodPlan>, String);
pub(super) type PlannedPool = Result<Pool, StartError>;

/// Thousands of functions share a few pools. By Release, namespace and Environment, which a host has none of.
#[derive(Default)]
pub struct Memo(HashMap<(Option<ReleaseId>, String, String), PlannedPool>);

impl Memo {
    pub(super) fn pool(
        &mut self,
        served: &ServedFunction,
        environment: &str,
        plan: impl FnOnce() -> PlannedPool,
    ) -> PlannedPool {
        let release = served.release.as_ref().map(|release| release.id.clone());
        self.0.entry((release, served.target.namespace.clone(), environment.to_owned())).or_insert_with(plan).clone()
    }
}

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
        lock(&self.0).retain(|_, versions| {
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
            let size = release
                .filter(|it| it.sandbox().is_some())
                .map_or(environment.spec.pool_size(), |it| preview_pool_size(environment, it, catalog));
            pools.extend(self.pool(environment, release).map(|(pods, _)| (pods, size)));
        };
        let mut in_releases = HashSet::new();
        for release in catalog.live.iter().chain(&catalog.warming) {
            for environment in &release.bundle.environments {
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

    /// An Environment that only builds has none.
    pub fn pool_of(&self, catalog: &Catalog, namespace: &str, name: &str) -> Result<Option<Arc<PodPlan>>, StartError> {
        let mut releases =
            catalog.live.iter().filter(|release| release.id.namespace == namespace && release.sandbox().is_none());
        let release = releases.find(|release| release.bundle.environment(name).is_some()).map(|release| &**release);
        let environment = self.environment(release, namespace, name)?;
        let only_builds = environment.spec.runtime_image().is_none() && environment.validate().is_ok();
        (!only_builds).then(|| Ok(self.pool(&environment, release)?.0)).transpose()
    }

    /// Variables are fixed when a process starts, so a function that has some gets a pool to itself, of size zero.
    pub(super) fn pool_for(&self, served: &ServedFunction, environment: &Environment, memo: &mut Memo) -> PlannedPool {
        let (function, release) = (&*served.function, served.release.as_deref());
        if function.spec.env.is_empty() && function.spec.env_from.is_empty() {
            return memo.pool(served, &environment.name_any(), || self.pool(environment, release));
        }
        Ok(self.make_pool(environment, release, Some(function))?.0)
    }

    fn pool(&self, environment: &Environment, release: Option<&LoadedRelease>) -> PlannedPool {
        let (key, fork) = (key_of(environment), release.and_then(LoadedRelease::sandbox).map(|it| it.fork));
        let mut all = lock(&self.known_pools.0);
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

    fn make_pool(
        &self,
        environment: &Environment,
        release: Option<&LoadedRelease>,
        function: Option<&Function>,
    ) -> Result<(Pool, Vec<Reference>), StartError> {
        runnable(environment)?;
        let namespace = environment.namespace().unwrap_or_default();
        let mut template = Template::of_environment(environment);
        function.into_iter().for_each(|function| template.add_variables(function));
        // A restarted runtime would be empty.
        template.spec["restartPolicy"] = json!("Never");
        template.labels.insert(labels::EXECUTOR.into(), "poolmgr".into());
        let mut draft = self.resolve(template, &namespace, release)?;
        let is_shared = environment.spec.allowed_functions_per_container == FunctionsPerContainer::Infinite;
        let flags = Flags { trusted: self.trusted.clone(), infinite: is_shared, ..Flags::default() };
        self.fetcher.add_to(&mut draft.template.spec, &flags, shared_mounts());
        let digest = short(&(&draft.digest, is_shared));
        let tenancy = if is_shared { Tenancy::Infinite } else { Tenancy::Single };
        let (references, stem) = (mem::take(&mut draft.references), format!("poolmgr-{:.40}", environment.name_any()));
        Ok(((finish(namespace, stem, draft, tenancy), digest), references))
    }
}

/// Previews share one waiting pod for each of production's Environments. One that a pull request changes has none.
fn preview_pool_size(environment: &Environment, preview: &LoadedRelease, catalog: &Catalog) -> u32 {
    let production = catalog.live.iter().filter(|it| it.sandbox().is_none() && it.id.namespace == preview.id.namespace);
    let mut namesakes = production.filter_map(|release| release.bundle.environment(&environment.name_any()));
    environment.spec.pool_size().min(namesakes.any(|it| it.spec.runtime == environment.spec.runtime).into())
}
