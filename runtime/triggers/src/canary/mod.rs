//! Steps each canary from the routers' own counts.

mod step;

use std::collections::HashMap;
use std::fmt::Display;

use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use meitner_catalog::{Catalog, Trial};
use meitner_cluster::{Cache, Events, Replicas, key_of, put_status};
use meitner_crds::condition::Health;
use meitner_crds::validate::Validate;
use meitner_crds::{CanaryConfig, CanaryStatus, HTTPTrigger};
use meitner_wire::traffic::{self, Counts};
use serde_json::json;
use tokio::time::Instant;

use self::step::{State, Step};

/// Steps all canaries.
pub(crate) struct Canaries {
    client: Client,
    events: Events,
    routers: Replicas,
    objects: Cache<CanaryConfig>,
    windows: HashMap<WindowKey, Window>,
}

/// Names one trial of one CanaryConfig.
#[derive(Eq, Hash, PartialEq)]
struct WindowKey {
    uid: Option<String>,
    trial: String,
}

/// The time since a canary's last step.
struct Window {
    began: Instant,
    /// The routers' counts when it began.
    counts: Counts,
}

impl Canaries {
    pub fn new(client: Client, events: Events, routers: Replicas, objects: Cache<CanaryConfig>) -> Self {
        Self { client, events, routers, objects, windows: HashMap::new() }
    }

    /// Takes the next step of each canary whose window has ended.
    pub async fn advance(&mut self, catalog: &Catalog) {
        let mut before = std::mem::take(&mut self.windows);
        for canary in self.objects.all() {
            if let Err(error) = canary.validate() {
                self.write(&canary, blocked_status(&canary, &error)).await;
                continue;
            }
            let trial = match catalog.trial(&canary) {
                Ok(trial) if has_ended(&canary, &trial) => continue,
                Ok(trial) => trial,
                Err(error) => {
                    self.write(&canary, blocked_status(&canary, &error)).await;
                    continue;
                }
            };
            let key = WindowKey { uid: canary.uid(), trial: trial.id.clone() };
            let window = match before.remove(&key) {
                Some(window) if window.began.elapsed() < step::interval(&canary.spec) => Some(window),
                ended => self.step(&canary, &trial, ended).await,
            };
            if let Some(window) = window {
                self.windows.insert(key, window);
            }
        }
    }

    /// Judges the window that has ended, if any, and moves the weights. Returns the next window, unless a write failed.
    async fn step(&self, canary: &CanaryConfig, trial: &Trial, ended: Option<Window>) -> Option<Window> {
        let spec = &canary.spec;
        let namespace = canary.namespace().unwrap_or_default();
        let counts = self.routers.ask(&format!("{}{namespace}", traffic::PATH)).await;
        let since = ended.map(|window| window.counts).unwrap_or_default();
        let seen = traffic::between(&since, &counts, trial.trigger.trigger.spec.pattern(), &spec.newfunction);
        let step = step::next(spec, weights(canary, trial), seen);
        let status = status_after(canary, trial, &step);
        if trial.trigger.release.is_none() {
            let patch = Patch::Merge(json!({"spec": {"functionref": {"functionweights": status.weights}}}));
            let api = Api::<HTTPTrigger>::namespaced(self.client.clone(), &namespace);
            if let Err(error) = api.patch(&spec.trigger, &PatchParams::default(), &patch).await {
                tracing::warn!(namespace, trigger = spec.trigger, %error, "cannot move weight");
                return None;
            }
        }
        if self.write(canary, status).await? {
            match step.state {
                State::Failed => self.events.warning(canary.object_ref(&()), "RolledBack", &step.message),
                _ => self.events.normal(canary.object_ref(&()), "Stepped", &step.message),
            }
        }
        Some(Window { began: Instant::now(), counts })
    }

    /// Writes a status, and returns whether that changed anything. A failure is logged, and gives `None`.
    async fn write(&self, canary: &CanaryConfig, status: CanaryStatus) -> Option<bool> {
        let is_new = canary.status.as_ref() != Some(&status);
        if is_new {
            self.objects.put(put_status(&self.client, &key_of(canary), "/status", json!(status)).await?);
        }
        Some(is_new)
    }
}

/// Whether this trial is over. A canary that Fission ran to its end names no trial.
fn has_ended(canary: &CanaryConfig, trial: &Trial) -> bool {
    canary.status.as_ref().is_some_and(|status| {
        matches!(status.status.as_str(), "succeeded" | "failed" | "aborted")
            && (status.trial == trial.id || (status.trial.is_empty() && trial.trigger.release.is_none()))
    })
}

/// The present weights of the new function and the old one. The canary's own status may be ahead of the catalog.
fn weights(canary: &CanaryConfig, trial: &Trial) -> (i32, i32) {
    let own = canary.status.as_ref().filter(|status| status.trial == trial.id && trial.trigger.release.is_some());
    let weights = own.map_or(&trial.trigger.trigger.spec.functionref.functionweights, |status| &status.weights);
    let of = |name| weights.get(name).copied().unwrap_or(0);
    (of(&canary.spec.newfunction), of(&canary.spec.oldfunction))
}

fn status_after(canary: &CanaryConfig, trial: &Trial, step: &Step) -> CanaryStatus {
    let (word, health, reason) = match step.state {
        State::Pending => ("pending", Health::Reconciling, "Progressing"),
        State::Succeeded => ("succeeded", Health::Ready, "Succeeded"),
        State::Failed => ("failed", Health::Stalled, "RolledBack"),
    };
    let spec = &canary.spec;
    let (new, old) = step.weights;
    CanaryStatus {
        status: word.into(),
        weights: [(spec.newfunction.clone(), new), (spec.oldfunction.clone(), old)].into(),
        trial: trial.id.clone(),
        ..with_condition(canary, health, reason, &step.message)
    }
}

/// The status of a canary that cannot run. One that has ended stays so when its old function is removed.
fn blocked_status(canary: &CanaryConfig, cause: &impl Display) -> CanaryStatus {
    let ended = canary.status.clone().filter(|status| !matches!(status.status.as_str(), "" | "pending"));
    ended.unwrap_or_else(|| CanaryStatus {
        status: "pending".into(),
        ..with_condition(canary, Health::Stalled, "Obstructed", &cause.to_string())
    })
}

fn with_condition(canary: &CanaryConfig, health: Health, reason: &str, message: &str) -> CanaryStatus {
    let generation = canary.metadata.generation;
    let mut status = CanaryStatus { observed_generation: generation, ..canary.status.clone().unwrap_or_default() };
    health.state(&mut status.conditions, reason, message, generation, Timestamp::now());
    status
}
