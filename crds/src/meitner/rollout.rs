//! How a Repository asks for rollouts, how a person steers one, and how its status shows it.

use std::collections::BTreeSet;
use std::time::Duration;

use kube::ResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::condition::Time;
use crate::{Repository, duration, is_default, names, owner};

const DEFAULT_STEPS: [u32; 2] = [10, 50];
const DEFAULT_HOLD: Duration = Duration::from_secs(60);

/// Gives a new Release its traffic step by step, and withdraws it if it does worse than the live one.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rollout {
    /// The percentages of traffic that a new Release has in turn, before it has all. Default: 10 and 50.
    #[schemars(length(max = 20), inner(range(max = 99)))]
    #[serde(skip_serializing_if = "is_default")]
    pub steps: Vec<u32>,
    /// How long each step lasts. Default: 1m.
    #[schemars(pattern(duration::PATTERN))]
    #[serde(skip_serializing_if = "is_default")]
    pub hold: Option<String>,
    /// The steps that last until `meitner rollout advance`. One that `steps` lacks is added to them.
    #[schemars(length(max = 20), inner(range(max = 99)))]
    #[serde(skip_serializing_if = "is_default")]
    pub wait_at: Vec<u32>,
    /// A GET or a HEAD that the new Release fails is answered by the live one.
    #[serde(skip_serializing_if = "is_default")]
    pub retry_on_previous: bool,
}

impl Rollout {
    /// The percentage of each step, from the least up.
    pub fn weights(&self) -> BTreeSet<u32> {
        let steps = if self.steps.is_empty() { &DEFAULT_STEPS[..] } else { &self.steps };
        steps.iter().chain(&self.wait_at).copied().filter(|weight| *weight < 100).collect()
    }

    /// How long each step lasts.
    pub fn hold(&self) -> Duration {
        duration::of_field(&self.hold).unwrap_or(DEFAULT_HOLD)
    }
}

string_enum! {
    /// Where a rollout stands.
    RolloutState {
        /// It goes on by itself.
        Progressing = "Progressing",
        /// It is at one of the steps in `waitAt`.
        Waiting = "Waiting",
        /// A person, a suspension or a newer commit keeps it at its step.
        Paused = "Paused",
        /// Its Release went live.
        Completed = "Completed",
        /// Its Release failed, or did worse than the live one.
        Withdrawn = "Withdrawn",
        /// A person ended it.
        Aborted = "Aborted",
        /// A rollback or a newer commit ended it.
        Cancelled = "Cancelled",
    }
}

/// The rollout that is under way, or else the last one.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutStatus {
    /// The new Release.
    pub release: String,
    /// The activation of that Release which is rolled out.
    pub activation: u32,
    /// What browsers' cookies are valid for. A rollout that replaces an unfinished one keeps it.
    pub id: String,
    /// Progressing, Waiting or Paused; and then Completed, Withdrawn, Aborted or Cancelled.
    pub state: RolloutState,
    /// The percentage of the present step, or of the one at which it ended.
    pub weight: u32,
    /// When that step began. Absent before the first, while routers learn of the Release.
    #[serde(skip_serializing_if = "is_default")]
    pub since: Option<Time>,
    /// The Release, the state and the weight, for `kubectl get`.
    #[serde(skip_serializing_if = "is_default")]
    pub summary: String,
    /// What it waits for, or why it ended.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// The steps that it has passed.
    #[serde(skip_serializing_if = "is_default")]
    pub passed: Vec<PassedStep>,
}

impl RolloutStatus {
    /// Whether it has not ended.
    pub fn is_under_way(&self) -> bool {
        matches!(self.state, RolloutState::Progressing | RolloutState::Waiting | RolloutState::Paused)
    }
}

/// A step of a rollout that is over.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PassedStep {
    /// Its percentage.
    pub weight: u32,
    /// Whether any changed function had enough calls to be compared with the live Release's.
    pub judged: bool,
    /// The same for people, with the functions that were not compared.
    pub message: String,
}

/// What the executor has seen of a Release's rollout.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutReport {
    /// The percentage of the step that this reports on.
    pub weight: u32,
    /// Whether every ready router gives the Release that percentage.
    pub routed: bool,
    /// How many functions the Release changes or adds.
    pub changed: u32,
    /// How many of them have had enough calls in this step to be compared with the live Release's.
    pub judged: u32,
    /// The first few of the others.
    #[serde(skip_serializing_if = "is_default")]
    pub not_judged: Vec<String>,
    /// How a function does worse than the live Release's, once one does.
    #[serde(skip_serializing_if = "is_default")]
    pub failure: String,
}

string_enum! {
    /// What a person can do to a rollout.
    RolloutAction {
        /// Keeps it at its step.
        Pause = "pause",
        /// Takes it to its next step now, and ends a pause.
        Advance = "advance",
        /// Gives all traffic back to the live Release, and fails the new one.
        Abort = "abort",
    }
}

/// The value of the annotation `meitner.dev/rollout`, as JSON.
///
/// It names the rollout and the step that its author saw, so it acts once however long it stays.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutRequest {
    /// What to do.
    pub action: RolloutAction,
    /// The Release that is rolled out.
    pub release: String,
    /// Its activation.
    pub activation: u32,
    /// The percentage of the step to advance from.
    pub weight: u32,
    /// Who asked.
    #[serde(skip_serializing_if = "is_default")]
    pub by: String,
    /// Why it was asked for.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: String,
}

impl RolloutRequest {
    /// The merge patch that asks a Repository for it.
    pub fn as_patch(&self) -> Value {
        json!({"metadata": {"annotations": {names::ROLLOUT: json!(self).to_string()}}})
    }

    /// Whether it is about this rollout.
    pub fn is_for(&self, rollout: &RolloutStatus) -> bool {
        self.release == rollout.release && self.activation == rollout.activation
    }
}

impl Repository {
    /// The rollout that is under way.
    pub fn rollout(&self) -> Option<&RolloutStatus> {
        self.status.as_ref()?.rollout.as_ref().filter(|rollout| rollout.is_under_way())
    }

    /// The request to do something to the rollout that is under way, at its present step.
    pub fn steer(&self, action: RolloutAction, by: String, reason: String) -> Result<RolloutRequest, String> {
        let rollout = self.rollout().ok_or_else(|| format!("{} has no rollout under way", self.name_any()))?;
        let RolloutStatus { release, activation, weight, .. } = rollout.clone();
        Ok(RolloutRequest { action, release, activation, weight, by, reason })
    }

    /// What the annotation `meitner.dev/rollout` asks for, if there is one.
    pub fn rollout_request(&self) -> Option<serde_json::Result<RolloutRequest>> {
        owner::annotation(&self.metadata, names::ROLLOUT).map(serde_json::from_str)
    }
}
