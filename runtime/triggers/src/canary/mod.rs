//! Steps each canary from the routers' own counts.

mod step;

use std::collections::HashMap;
use std::sync::Arc;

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

pub(crate) struct Canaries {
    pub client: Client,
    pub events: Events,
    pub routers: Replicas,
    pub objects: Cache<CanaryConfig>,
    /// By UID and trial: when the present step began, and the counts then.
    pub windows: HashMap<(Option<String>, String), (Instant, Counts)>,
}

impl Canaries {
    pub async fn advance(&mut self, catalog: &Catalog) {
        let mut before = std::mem::take(&mut self.windows);
        for canary in self.objects.all() {
            let trial = match canary.validate().and_then(|()| catalog.trial(&canary).map_err(|error| error.to_string()))
            {
                Ok(trial) if has_ended(&canary, &trial) => continue,
                Ok(trial) => trial,
                Err(message) => {
                    self.write(&canary, obstructed(&canary, &message)).await;
                    continue;
                }
            };
            let id = (canary.uid(), trial.id.clone());
            let window = match before.remove(&id) {
                Some(window) if window.0.elapsed() < step::interval(&canary.spec) => Some(window),
                ended => self.step(&canary, &trial, ended.map(|(_, counts)| counts)).await,
            };
            self.windows.extend(window.map(|window| (id, window)));
        }
    }

    /// Returns the next window.
    async fn step(
        &self,
        canary: &Arc<CanaryConfig>,
        trial: &Trial,
        since: Option<Counts>,
    ) -> Option<(Instant, Counts)> {
        let (spec, namespace) = (&canary.spec, canary.namespace().unwrap_or_default());
        let counts = self.routers.ask(&format!("{}{namespace}", traffic::PATH)).await;
        let path = trial.trigger.trigger.spec.pattern();
        let seen = traffic::between(&since.unwrap_or_default(), &counts, path, &spec.newfunction);
        let step = step::next(spec, weights(canary, trial), seen);
        let status = stepped(canary, trial, &step);
        if trial.trigger.release.is_none() {
            let patch = Patch::Merge(json!({"spec": {"functionref": {"functionweights": status.weights}}}));
            let api = Api::<HTTPTrigger>::namespaced(self.client.clone(), &namespace);
            let written = api.patch(&spec.trigger, &PatchParams::default(), &patch).await;
            written
                .inspect_err(|error| tracing::warn!(namespace, trigger = spec.trigger, %error, "cannot move weight"))
                .ok()?;
        }
        if self.write(canary, status).await? {
            match step.state {
                State::Failed => self.events.warning(canary.object_ref(&()), "RolledBack", &step.message),
                _ => self.events.normal(canary.object_ref(&()), "Stepped", &step.message),
            }
        }
        Some((Instant::now(), counts))
    }

    /// Returns whether that changed anything.
    async fn write(&self, canary: &CanaryConfig, status: CanaryStatus) -> Option<bool> {
        let is_news = canary.status.as_ref() != Some(&status);
        if is_news {
            self.objects.put(put_status(&self.client, &key_of(canary), "/status", json!(status)).await?);
        }
        Some(is_news)
    }
}

/// One that Fission ran to its end names no trial.
fn has_ended(canary: &CanaryConfig, trial: &Trial) -> bool {
    canary.status.as_ref().is_some_and(|status| {
        matches!(status.status.as_str(), "succeeded" | "failed" | "aborted")
            && (status.trial == trial.id || (status.trial.is_empty() && trial.trigger.release.is_none()))
    })
}

/// The canary's own status may be ahead of the catalog.
fn weights(canary: &CanaryConfig, trial: &Trial) -> (i32, i32) {
    let own = canary.status.as_ref().filter(|status| status.trial == trial.id && trial.trigger.release.is_some());
    let weights = own.map_or(&trial.trigger.trigger.spec.functionref.functionweights, |status| &status.weights);
    let of = |name| weights.get(name).copied().unwrap_or(0);
    (of(&canary.spec.newfunction), of(&canary.spec.oldfunction))
}

fn stepped(canary: &CanaryConfig, trial: &Trial, step: &Step) -> CanaryStatus {
    let (word, health, reason) = match step.state {
        State::Pending => ("pending", Health::Reconciling, "Progressing"),
        State::Succeeded => ("succeeded", Health::Ready, "Succeeded"),
        State::Failed => ("failed", Health::Stalled, "RolledBack"),
    };
    let (spec, (new, old)) = (&canary.spec, step.weights);
    CanaryStatus {
        status: word.into(),
        weights: [(spec.newfunction.clone(), new), (spec.oldfunction.clone(), old)].into(),
        trial: trial.id.clone(),
        ..stated(canary, health, reason, &step.message)
    }
}

/// A canary that has ended stays so when its old function is removed.
fn obstructed(canary: &CanaryConfig, message: &str) -> CanaryStatus {
    let ended = canary.status.clone().filter(|status| !matches!(status.status.as_str(), "" | "pending"));
    ended.unwrap_or_else(|| CanaryStatus {
        status: "pending".into(),
        ..stated(canary, Health::Stalled, "Obstructed", message)
    })
}

fn stated(canary: &CanaryConfig, health: Health, reason: &str, message: &str) -> CanaryStatus {
    let generation = canary.metadata.generation;
    let mut status = CanaryStatus { observed_generation: generation, ..canary.status.clone().unwrap_or_default() };
    health.state(&mut status.conditions, reason, message, generation, Timestamp::now());
    status
}
