use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use meitner_cluster::{Key, key_of};
use meitner_crds::{Bundle, Function, HTTPTrigger, Previews, owner};
use meitner_wire::digest::sha256;
use meitner_wire::link::Target;
use meitner_wire::wasm;

use crate::LoadedRelease;

pub(crate) fn created(object: &impl Resource) -> Timestamp {
    object.meta().creation_timestamp.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0)
}

/// Objects here have no status, and those from a Release have no UID.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub functions: BTreeMap<Key, Arc<ServedFunction>>,
    /// A trigger's functions are those of this snapshot in its namespace.
    pub http_triggers: BTreeMap<Key, Arc<ServedTrigger>>,
    /// Each preview is a catalog of its own, under its namespace and its subject.
    pub previews: BTreeMap<Key, Catalog>,
    /// By Repository, for those that have previews on.
    pub preview_settings: BTreeMap<Key, Previews>,
    /// Those of previews too.
    pub live: Vec<Arc<LoadedRelease>>,
    /// Releases that wait to be proven. One moves from here to `live` between two snapshots.
    pub warming: Vec<Arc<LoadedRelease>>,
    /// The UIDs of the Repositories whose objects are served from a Release, and not from their plain copies.
    pub owners: BTreeSet<String>,
}

#[derive(Clone, Debug)]
pub struct ServedFunction {
    pub target: Target,
    pub function: Arc<Function>,
    /// Absent for a plain or detached Function.
    pub release: Option<Arc<LoadedRelease>>,
}

#[derive(Clone, Debug)]
pub struct ServedTrigger {
    pub trigger: Arc<HTTPTrigger>,
    /// Its age, for precedence. All triggers of one Repository have the same.
    pub created: Timestamp,
    /// They take the place of the trigger's own.
    pub canary_weights: BTreeMap<String, i32>,
    /// Absent for a plain or detached trigger.
    pub release: Option<Arc<LoadedRelease>>,
}

impl ServedFunction {
    pub fn wasm_manifest(&self, variables: BTreeMap<String, String>) -> wasm::Manifest {
        let spec = &self.function.spec;
        wasm::Manifest {
            name: self.target.name.clone(),
            key: wasm::key(&self.target),
            module: spec.package.function_name.clone(),
            variables,
            allowed_hosts: spec.allowed_hosts.clone(),
            memory_bytes: spec.instance_bytes(),
            timeout_seconds: spec.instance_timeout().as_secs(),
        }
    }
}

impl Catalog {
    pub fn of_releases(live: Vec<Arc<LoadedRelease>>, warming: Vec<Arc<LoadedRelease>>) -> Self {
        let previews = live.iter().filter_map(|release| {
            Some((
                (release.sandbox()?.namespace.clone(), release.release.spec.repository.clone()),
                Self::serving(vec![release.clone()]),
            ))
        });
        let production = Self::serving(live.iter().filter(|release| release.sandbox().is_none()).cloned().collect());
        Self { previews: previews.collect(), live, warming, ..production }
    }

    fn serving(live: Vec<Arc<LoadedRelease>>) -> Self {
        let functions = live.iter().flat_map(LoadedRelease::functions);
        let triggers = live.iter().flat_map(LoadedRelease::http_triggers);
        Self {
            functions: functions.map(|served| (key_of(&*served.function), Arc::new(served))).collect(),
            http_triggers: triggers.map(|served| (key_of(&*served.trigger), Arc::new(served))).collect(),
            live,
            ..Self::default()
        }
    }

    /// Production's, and those of every preview.
    pub fn all_functions(&self) -> impl Iterator<Item = &Arc<ServedFunction>> {
        self.functions.values().chain(self.previews.values().flat_map(|preview| preview.functions.values()))
    }

    pub fn function(&self, namespace: &str, name: &str) -> Option<&Arc<ServedFunction>> {
        self.functions.get(&(namespace.to_owned(), name.to_owned()))
    }

    /// Whether the object is served as it stands.
    pub fn is_plain(&self, object: &ObjectMeta) -> bool {
        owner::is_detached(object) || owner::repository_uid(object).is_none_or(|uid| !self.owners.contains(uid))
    }

    /// Adds a Function that is served as it stands. It displaces one from a Release only if it is detached.
    pub fn add_function(&mut self, function: impl Into<Arc<Function>>) {
        let function = function.into();
        let (namespace, name) = key_of(&*function);
        // With the UID, a Function that is deleted and made again starts afresh.
        let mut revision = sha256(Bundle::default().revision(&function) + &function.uid().unwrap_or_default());
        revision.truncate(20);
        let target = Target { namespace, name, revision };
        add(&mut self.functions, &*function.clone(), ServedFunction { target, function, release: None });
    }

    /// Like [`Catalog::add_function`].
    pub fn add_http_trigger(&mut self, trigger: impl Into<Arc<HTTPTrigger>>) {
        let trigger = trigger.into();
        let served = ServedTrigger {
            created: created(&*trigger),
            trigger: trigger.clone(),
            canary_weights: BTreeMap::new(),
            release: None,
        };
        add(&mut self.http_triggers, &*trigger, served);
    }
}

fn add<T>(served: &mut BTreeMap<Key, Arc<T>>, object: &impl Resource, value: T) {
    let key = key_of(object);
    if owner::is_detached(object.meta()) || !served.contains_key(&key) {
        served.insert(key, Arc::new(value));
    }
}
