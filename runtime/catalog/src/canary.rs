//! A canary's weights on a route from Git.
//!
//! They stand in the CanaryConfig's status and not in the trigger, so there is no drift to heal. They count only for
//! the trial that they came from, so a Release that changes the trial switches back to Git's weights at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::ResourceExt;
use meitner_crds::{CanaryConfig, ReferenceKind};
use meitner_wire::digest::sha256_of_json;

use crate::{Catalog, ServedTrigger};

pub struct Trial {
    pub id: String,
    pub trigger: Arc<ServedTrigger>,
}

impl Catalog {
    pub fn trial(&self, canary: &CanaryConfig) -> Result<Trial, String> {
        let (namespace, spec) = (canary.namespace().unwrap_or_default(), &canary.spec);
        let trigger = self.http_triggers.get(&(namespace.clone(), spec.trigger.clone()));
        let trigger = trigger.ok_or_else(|| format!("there is no HTTPTrigger {}", spec.trigger))?.clone();
        let reference = &trigger.trigger.spec.functionref;
        let revision = |name: &String| {
            if reference.kind != ReferenceKind::Weights || !reference.functionweights.contains_key(name) {
                return Err(format!("HTTPTrigger {} gives {name} no weight; it may be 0", spec.trigger));
            }
            let function = self.function(&namespace, name).ok_or_else(|| format!("there is no Function {name}"))?;
            Ok(&function.target.revision)
        };
        let (new, _) = (revision(&spec.newfunction)?, revision(&spec.oldfunction)?);
        // A plain trigger's weights are the canary's own work.
        let from_git = trigger.release.as_ref().map(|_| (new, &reference.functionweights));
        Ok(Trial { id: sha256_of_json(&(spec, from_git))[..20].to_owned(), trigger })
    }

    pub(crate) fn follow_canary(&mut self, canary: &CanaryConfig) {
        let (Ok(trial), Some(status)) = (self.trial(canary), &canary.status) else { return };
        if status.trial == trial.id && trial.trigger.release.is_some() {
            let served = ServedTrigger { canary_weights: status.weights.clone(), ..(*trial.trigger).clone() };
            let key = (canary.namespace().unwrap_or_default(), canary.spec.trigger.clone());
            self.http_triggers.insert(key, Arc::new(served));
        }
    }
}

impl ServedTrigger {
    /// Each function's share of the requests.
    pub fn weights(&self) -> BTreeMap<&str, u64> {
        let reference = &self.trigger.spec.functionref;
        let weight = |name: &str| {
            let weight = self.canary_weights.get(name).or_else(|| reference.functionweights.get(name));
            match reference.kind {
                ReferenceKind::Name => 1,
                ReferenceKind::Weights => weight.and_then(|weight| u64::try_from(*weight).ok()).unwrap_or(0),
            }
        };
        reference.names().into_iter().map(|name| (name, weight(name))).collect()
    }
}
