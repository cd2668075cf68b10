//! A canary's weights on a route from Git.
//!
//! They stand in the CanaryConfig's status and not in the trigger, so there is no drift to heal. They count only for
//! the trial that they came from, so a Release that changes the trial switches back to Git's weights at once.

use std::sync::Arc;

use kube::ResourceExt;
use meitner_cluster::key_of;
use meitner_crds::{CanaryConfig, ReferenceKind};
use meitner_wire::digest::sha256_of_json;

use crate::catalog::Catalog;
use crate::served::{ServedFunction, ServedTrigger};

/// One attempt of a canary to move a route to a new function.
pub struct Trial {
    /// A digest of what is being tried. When it changes, the canary starts again.
    pub id: String,
    /// The trigger whose weights move.
    pub trigger: Arc<ServedTrigger>,
}

/// Why a canary cannot run.
#[derive(Debug, thiserror::Error)]
pub enum TrialError {
    /// Its trigger is not served.
    #[error("there is no HTTPTrigger {0}")]
    NoTrigger(String),
    /// One of its functions is not served.
    #[error("there is no Function {0}")]
    NoFunction(String),
    /// Its trigger does not list one of its functions.
    #[error("HTTPTrigger {trigger} gives {function} no weight; it may be 0")]
    NoWeight {
        /// The name of the trigger.
        trigger: String,
        /// The name of the function.
        function: String,
    },
}

impl Catalog {
    /// What a canary tries in this snapshot.
    pub fn trial(&self, canary: &CanaryConfig) -> Result<Trial, TrialError> {
        let spec = &canary.spec;
        let key = (canary.namespace().unwrap_or_default(), spec.trigger.clone());
        let trigger = self.http_triggers.get(&key).ok_or_else(|| TrialError::NoTrigger(spec.trigger.clone()))?;
        let new = self.weighted_function(trigger, &spec.newfunction)?;
        self.weighted_function(trigger, &spec.oldfunction)?;
        // A plain trigger's weights are the canary's own work, so they must not name the trial.
        let from_git = if trigger.release.is_some() {
            Some((&new.target.revision, &trigger.trigger.spec.functionref.functionweights))
        } else {
            None
        };
        Ok(Trial { id: sha256_of_json(&(spec, from_git))[..20].to_owned(), trigger: trigger.clone() })
    }

    fn weighted_function(&self, served: &ServedTrigger, name: &str) -> Result<&Arc<ServedFunction>, TrialError> {
        let reference = &served.trigger.spec.functionref;
        if reference.kind != ReferenceKind::Weights || !reference.functionweights.contains_key(name) {
            return Err(TrialError::NoWeight { trigger: served.trigger.name_any(), function: name.to_owned() });
        }
        self.function(served.namespace(), name).ok_or_else(|| TrialError::NoFunction(name.to_owned()))
    }

    /// Gives a trigger from Git the weights that its canary has reached.
    pub(crate) fn apply_canary(&mut self, canary: &CanaryConfig) {
        let Some(status) = &canary.status else { return };
        // The canary's controller says in its status why it has no trial.
        let Ok(trial) = self.trial(canary) else { return };
        if status.trial == trial.id && trial.trigger.release.is_some() {
            let served = ServedTrigger { canary_weights: status.weights.clone(), ..(*trial.trigger).clone() };
            self.http_triggers.insert(key_of(&*served.trigger), Arc::new(served));
        }
    }
}
