//! Functions and HTTPTriggers as they are served, each with the Release that it came from.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use meitner_crds::{Bundle, Function, HTTPTrigger, ReferenceKind};
use meitner_wire::calls::Grant;
use meitner_wire::digest::sha256;
use meitner_wire::link::Target;
use meitner_wire::{site, wasm};

use crate::release::LoadedRelease;

/// A Function that can be called.
#[derive(Clone, Debug)]
pub struct ServedFunction {
    /// The revision that its instances belong to.
    pub target: Target,
    /// The object, with no status.
    pub function: Arc<Function>,
    /// The Release that it came from. A plain or detached Function has none.
    pub release: Option<Arc<LoadedRelease>>,
}

/// An HTTPTrigger that may get a route.
#[derive(Clone, Debug)]
pub struct ServedTrigger {
    /// The object, with no status.
    pub trigger: Arc<HTTPTrigger>,
    /// Its age, for precedence. All triggers of one Repository have the same.
    pub created: Timestamp,
    /// The weights that a canary has reached, which take the place of the trigger's own.
    pub canary_weights: BTreeMap<String, i32>,
    /// The Release that it came from. A plain or detached trigger has none.
    pub release: Option<Arc<LoadedRelease>>,
}

impl ServedFunction {
    pub(crate) fn plain(function: Arc<Function>) -> Self {
        // With the UID, a Function that is deleted and made again starts afresh.
        let mut revision = sha256(Bundle::default().revision(&function) + &function.uid().unwrap_or_default());
        revision.truncate(20);
        let namespace = function.namespace().unwrap_or_default();
        Self { target: Target { namespace, name: function.name_any(), revision }, function, release: None }
    }

    /// Whether it is the very same function as `other`, in a Release that differs in nothing that bears on it.
    pub fn runs_as(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|served| served.release.as_ref().map(|release| &release.context));
        Arc::ptr_eq(&self.function, &other.function) && ours == theirs
    }

    /// What its calls to `MEITNER_URL` may reach: its own track, or for a plain function its namespace.
    pub fn grant(&self) -> Grant {
        Grant {
            namespace: self.target.namespace.clone(),
            track: self.release.as_ref().map(|loaded| loaded.release.spec.repository.clone()),
            function: Some(self.target.name.clone()),
        }
    }

    /// What the WebAssembly host needs to know to run it.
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

    /// What the host of static sites needs to know to serve it.
    pub fn site_manifest(&self) -> site::Manifest {
        let spec = &self.function.spec;
        site::Manifest {
            key: wasm::key(&self.target),
            directory: spec.package.function_name.clone(),
            fallback: spec.site.as_ref().map(|site| site.fallback.clone()).unwrap_or_default(),
        }
    }
}

impl ServedTrigger {
    pub(crate) fn plain(trigger: Arc<HTTPTrigger>) -> Self {
        Self { created: creation_time(&*trigger), trigger, canary_weights: BTreeMap::new(), release: None }
    }

    /// The namespace of the trigger, and so of its functions.
    pub fn namespace(&self) -> &str {
        self.trigger.metadata.namespace.as_deref().unwrap_or_default()
    }

    /// Each function's share of the requests.
    pub fn weights(&self) -> BTreeMap<&str, u64> {
        let reference = &self.trigger.spec.functionref;
        let weight_of = |name: &str| {
            if reference.kind == ReferenceKind::Name {
                return 1;
            }
            let weight = self.canary_weights.get(name).or_else(|| reference.functionweights.get(name));
            weight.and_then(|weight| u64::try_from(*weight).ok()).unwrap_or(0)
        };
        reference.names().into_iter().map(|name| (name, weight_of(name))).collect()
    }
}

impl LoadedRelease {
    /// All of its functions, by order of name.
    pub fn functions(self: &Arc<Self>) -> impl Iterator<Item = ServedFunction> {
        self.functions.values().map(|entry| self.serve(entry))
    }

    /// Those of its functions that `other` lacks, or has at another revision.
    pub fn functions_unlike<'a>(self: &'a Arc<Self>, other: &'a Self) -> impl Iterator<Item = ServedFunction> {
        // Both are in order of name, and walking them side by side is much quicker than a search for each.
        let mut others = other.functions.iter().peekable();
        let differing = self.functions.iter().filter(move |(name, (target, _))| {
            while others.next_if(|(other_name, _)| other_name < name).is_some() {}
            others.peek().is_none_or(|(_, (other_target, _))| other_target != target)
        });
        differing.map(|(_, entry)| self.serve(entry))
    }

    /// Its function of this name.
    pub fn function(self: &Arc<Self>, name: &str) -> Option<ServedFunction> {
        self.functions.get(name).map(|entry| self.serve(entry))
    }

    /// All of its HTTPTriggers.
    pub fn http_triggers(self: &Arc<Self>) -> impl Iterator<Item = ServedTrigger> {
        self.http_triggers.iter().cloned().map(|trigger| ServedTrigger {
            trigger,
            created: self.created,
            canary_weights: BTreeMap::new(),
            release: Some(self.clone()),
        })
    }

    fn serve(self: &Arc<Self>, (target, function): &(Target, Arc<Function>)) -> ServedFunction {
        ServedFunction { target: target.clone(), function: function.clone(), release: Some(self.clone()) }
    }
}

pub(crate) fn creation_time(object: &impl Resource) -> Timestamp {
    object.meta().creation_timestamp.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0)
}
