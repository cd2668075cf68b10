//! What one route table is built from. A router compares these to see which of its tables it can keep.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::api::ObjectMeta;
use meitner_cluster::{Key, key_of};
use meitner_crds::owner;

use crate::catalog::Catalog;
use crate::release::LoadedRelease;
use crate::routes::ServedRoute;
use crate::served::{ServedFunction, ServedTrigger};
use crate::work::ServedWorkflow;

/// The triggers and functions of one Release, or all the plain ones, with the other functions that those triggers name.
#[derive(Default)]
pub struct RouteSet {
    /// The functions, by namespace and name.
    pub functions: BTreeMap<Key, Arc<ServedFunction>>,
    /// The Workflows that the triggers name, by namespace and name.
    pub workflows: BTreeMap<Key, Arc<ServedWorkflow>>,
    triggers: Vec<Arc<ServedTrigger>>,
}

impl RouteSet {
    /// The routes of the triggers that get one. [`Catalog::routes`] says why the others do not.
    pub fn routes(&self) -> impl Iterator<Item = ServedRoute> {
        self.triggers.iter().filter_map(|served| {
            let has_function = |name: &str| self.functions.contains_key(&(served.namespace().into(), name.into()));
            let has_workflow = |name: &str| self.workflows.contains_key(&(served.namespace().into(), name.into()));
            served.admit(has_function, has_workflow).ok()
        })
    }

    /// Whether a table that was built from `other` is right for this set too.
    ///
    /// It compares addresses and not contents. Snapshots share an object for as long as it does not change.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let mut functions = self.functions.values().zip(other.functions.values());
        let mut triggers = self.triggers.iter().zip(&other.triggers);
        let mut workflows = self.workflows.values().zip(other.workflows.values());
        self.functions.len() == other.functions.len()
            && self.triggers.len() == other.triggers.len()
            && self.workflows.len() == other.workflows.len()
            && workflows.all(|(a, b)| Arc::ptr_eq(&a.workflow, &b.workflow))
            && functions.all(|(a, b)| Arc::ptr_eq(&a.function, &b.function))
            && triggers.all(|(a, b)| {
                Arc::ptr_eq(&a.trigger, &b.trigger) && a.created == b.created && a.canary_weights == b.canary_weights
            })
    }

    /// Adds the functions that the triggers name and the set lacks.
    fn add_named_functions(&mut self, find: impl Fn(&Key) -> Option<Arc<ServedFunction>>) {
        for served in &self.triggers {
            for name in served.trigger.spec.functionref.names() {
                let key = (served.namespace().to_owned(), name.to_owned());
                if !self.functions.contains_key(&key)
                    && let Some(function) = find(&key)
                {
                    self.functions.insert(key, function);
                }
            }
        }
    }

    /// Adds the Workflows that the triggers name.
    fn add_named_workflows(&mut self, find: impl Fn(&Key) -> Option<Arc<ServedWorkflow>>) {
        for served in &self.triggers {
            let Some(name) = served.trigger.spec.functionref.workflow() else { continue };
            let key = (served.namespace().to_owned(), name.to_owned());
            if let Some(workflow) = find(&key) {
                self.workflows.insert(key, workflow);
            }
        }
    }
}

/// All that the route sets of one catalog and of its previews follow from.
///
/// Comparing two of these is much quicker than making those sets.
#[derive(Default)]
pub struct RouteSources {
    releases: Vec<Arc<LoadedRelease>>,
    functions: Vec<Arc<ServedFunction>>,
    triggers: Vec<Arc<ServedTrigger>>,
    workflows: Vec<Arc<ServedWorkflow>>,
}

impl RouteSources {
    /// Those of a catalog.
    pub fn of(catalog: &Catalog) -> Self {
        Self {
            releases: catalog.live.clone(),
            functions: catalog.functions.values().cloned().collect(),
            triggers: catalog.http_triggers.values().cloned().collect(),
            workflows: catalog.workflows.values().cloned().collect(),
        }
    }

    /// Whether both have the very same objects, and so the same route sets. If not, single sets may still be the same.
    pub fn is_same_as(&self, other: &Self) -> bool {
        same_addresses(&self.releases, &other.releases)
            && same_addresses(&self.functions, &other.functions)
            && same_addresses(&self.triggers, &other.triggers)
            && same_addresses(&self.workflows, &other.workflows)
    }
}

fn same_addresses<T>(ours: &[Arc<T>], theirs: &[Arc<T>]) -> bool {
    ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| Arc::ptr_eq(a, b))
}

/// What a Release serves under a name, given what that name stands for in the catalog.
enum Precedence {
    /// The catalog's object: it is the Release's own, or it displaces the Release's.
    Catalog,
    /// The Release's own object, and nothing if it has none. No request sees two commits of one track.
    Release,
    /// The Release's own object if it has one, and otherwise the catalog's.
    ReleaseThenCatalog,
}

impl Precedence {
    fn of(release: &LoadedRelease, object: &ObjectMeta, origin: Option<&LoadedRelease>) -> Self {
        match origin {
            Some(origin) if origin.id != release.id && origin.is_on_track_of(release) => Self::Release,
            None if !owner::is_detached(object) => Self::ReleaseThenCatalog,
            _ => Self::Catalog,
        }
    }
}

impl Catalog {
    /// What one Release of this catalog's tracks serves. Detached objects and canaries have been applied.
    pub fn route_set(&self, release: &Arc<LoadedRelease>) -> RouteSet {
        let mut set = RouteSet::default();
        for (_, function) in release.functions.values() {
            let key = key_of(&**function);
            if let Some(served) = self.function_for(release, &key) {
                set.functions.insert(key, served);
            }
        }
        set.triggers = release.http_triggers().filter_map(|own| self.trigger_for(release, own)).collect();
        set.add_named_functions(|key| self.function_for(release, key));
        set.add_named_workflows(|key| self.workflow_for(release, key));
        set
    }

    /// What is served from no Release.
    pub fn plain_route_set(&self) -> RouteSet {
        let functions = self.functions.iter().filter(|(_, served)| served.release.is_none());
        let mut set = RouteSet {
            functions: functions.map(|(key, served)| (key.clone(), served.clone())).collect(),
            workflows: BTreeMap::new(),
            triggers: self.http_triggers.values().filter(|served| served.release.is_none()).cloned().collect(),
        };
        set.add_named_functions(|key| self.functions.get(key).cloned());
        set.add_named_workflows(|key| self.workflows.get(key).cloned());
        set
    }

    /// The function that a Release's triggers reach under a name.
    fn function_for(&self, release: &Arc<LoadedRelease>, key: &Key) -> Option<Arc<ServedFunction>> {
        let own = || release.function(&key.1).map(Arc::new);
        let Some(named) = self.functions.get(key) else { return own() };
        match Precedence::of(release, &named.function.metadata, named.release.as_deref()) {
            Precedence::Catalog => Some(named.clone()),
            Precedence::Release => own(),
            Precedence::ReleaseThenCatalog => own().or_else(|| Some(named.clone())),
        }
    }

    /// The Workflow that a Release's triggers reach under a name.
    fn workflow_for(&self, release: &Arc<LoadedRelease>, key: &Key) -> Option<Arc<ServedWorkflow>> {
        let own = || release.workflow(&key.1).map(Arc::new);
        let Some(named) = self.workflows.get(key) else { return own() };
        match Precedence::of(release, &named.workflow.metadata, named.release.as_deref()) {
            Precedence::Catalog => Some(named.clone()),
            Precedence::Release => own(),
            Precedence::ReleaseThenCatalog => own().or_else(|| Some(named.clone())),
        }
    }

    /// A Release's trigger as it is served, unless another has displaced it.
    fn trigger_for(&self, release: &LoadedRelease, own: ServedTrigger) -> Option<Arc<ServedTrigger>> {
        let Some(named) = self.http_triggers.get(&key_of(&*own.trigger)) else { return Some(Arc::new(own)) };
        match Precedence::of(release, &named.trigger.metadata, named.release.as_deref()) {
            // The catalog's has the canary's weights.
            Precedence::Catalog if Arc::ptr_eq(&named.trigger, &own.trigger) => Some(named.clone()),
            Precedence::Catalog => None,
            Precedence::Release | Precedence::ReleaseThenCatalog => Some(Arc::new(own)),
        }
    }
}
