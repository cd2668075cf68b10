//! The states of a Workflow.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::WorkflowChoice;
use crate::{FunctionReference, duration, is_default};

string_enum! {
    /// What a state does.
    WorkflowStateType {
        /// Calls a function.
        Task = "Task",
        /// Picks the next state by the document.
        Choice = "Choice",
        /// Runs several branches on one input.
        Parallel = "Parallel",
        /// Runs one branch for each item of a list.
        Map = "Map",
        /// Waits for a time or for an event.
        Wait = "Wait",
        /// Ends the run or the branch well.
        Succeed = "Succeed",
        /// Ends the run or the branch with an error.
        Fail = "Fail",
    }
}

/// One state of a Workflow.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkflowState {
    /// The fields that the states of a branch have too.
    #[serde(flatten)]
    pub step: WorkflowStep,
    /// The 1 to 10 branches of a Parallel state, or the one of a Map.
    #[serde(skip_serializing_if = "is_default")]
    pub branches: Vec<WorkflowBranch>,
    /// The JSONPath of a Map's list, which may have 10,000 items.
    #[serde(skip_serializing_if = "is_default")]
    pub items_path: String,
    /// How many branches or items are under way at once. Default: 10.
    #[serde(skip_serializing_if = "is_default")]
    pub max_concurrency: i32,
}

impl WorkflowState {
    /// How many branches or items are under way at once.
    pub fn max_concurrency(&self) -> u32 {
        if self.max_concurrency > 0 { self.max_concurrency.unsigned_abs() } else { 10 }
    }
}

/// The states that a Parallel or a Map state runs. None of them is a Parallel or a Map, as a schema cannot be recursive.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkflowBranch {
    /// The name of its first state.
    #[serde(skip_serializing_if = "is_default")]
    pub start_at: String,
    /// Up to 20 states, by name.
    #[serde(skip_serializing_if = "is_default")]
    pub states: BTreeMap<String, WorkflowStep>,
}

/// A state, less its branches.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkflowStep {
    /// What it does. Default: Task.
    #[serde(rename = "type")]
    pub kind: WorkflowStateType,
    /// The function that a Task calls, by name.
    #[serde(skip_serializing_if = "is_default")]
    pub function: Option<FunctionReference>,
    /// How long one try of a Task may take (default: 5m), or how long a Wait waits for its event.
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<String>,
    /// A Task's retries. It replaces all of `defaultRetry`.
    #[serde(skip_serializing_if = "is_default")]
    pub retry: Option<WorkflowRetry>,
    /// Where errors lead, after any retries. The first that matches counts.
    #[serde(skip_serializing_if = "is_default")]
    pub catch: Vec<WorkflowCatch>,
    /// The rules of a Choice. The first that matches counts.
    #[serde(skip_serializing_if = "is_default")]
    pub choices: Vec<WorkflowChoice>,
    /// The state that a Choice leads to when no rule matches.
    #[serde(skip_serializing_if = "is_default")]
    pub default: String,
    /// How long a Wait lasts, such as `10m`.
    #[serde(skip_serializing_if = "is_default")]
    pub duration: Option<String>,
    /// The name of the event that a Wait waits for, in place of a `duration`.
    #[serde(skip_serializing_if = "is_default")]
    pub event: String,
    /// The JSONPath of the part of the document that the state works on. Default: all of it.
    #[serde(skip_serializing_if = "is_default")]
    pub input_path: String,
    /// The JSONPath at which the result is put into the document. By default it replaces the document.
    #[serde(skip_serializing_if = "is_default")]
    pub result_path: String,
    /// The JSONPath of the part of the document that is passed on. Default: all of it.
    #[serde(skip_serializing_if = "is_default")]
    pub output_path: String,
    /// The name of the next state.
    #[serde(skip_serializing_if = "is_default")]
    pub next: String,
    /// Whether the run or the branch ends after this state, in place of `next`.
    #[serde(skip_serializing_if = "is_default")]
    pub end: bool,
}

impl WorkflowStep {
    /// Its `timeout`, if that is set and valid.
    pub fn timeout(&self) -> Option<Duration> {
        duration::of_field(&self.timeout)
    }

    /// Its `duration`, if that is set and valid.
    pub fn duration(&self) -> Option<Duration> {
        duration::of_field(&self.duration)
    }

    /// The names of the states that it can lead to, each after its field, as a JSON pointer below the state.
    pub(super) fn targets(&self) -> Vec<(String, &str)> {
        let mut targets = Vec::new();
        for (field, name) in [("/next", &self.next), ("/default", &self.default)] {
            if !name.is_empty() {
                targets.push((field.to_owned(), name.as_str()));
            }
        }
        for (index, choice) in self.choices.iter().enumerate() {
            targets.push((format!("/choices/{index}/next"), choice.next.as_str()));
        }
        for (index, catch) in self.catch.iter().enumerate() {
            targets.push((format!("/catch/{index}/next"), catch.next.as_str()));
        }
        targets
    }

    /// The JSONPaths that it reads, each after its field, as a JSON pointer below the state.
    pub fn read_paths(&self) -> Vec<(String, &str)> {
        let mut paths = vec![
            ("/inputPath".to_owned(), self.input_path.as_str()),
            ("/outputPath".to_owned(), self.output_path.as_str()),
        ];
        for (index, choice) in self.choices.iter().enumerate() {
            for (at, condition) in choice.conditions() {
                paths.push((format!("/choices/{index}{at}/variable"), condition.variable.as_str()));
            }
        }
        paths.retain(|(_, path)| !path.is_empty());
        paths
    }

    /// The JSONPaths that it writes at, each after its field, as a JSON pointer below the state.
    pub fn written_paths(&self) -> Vec<(String, &str)> {
        let mut paths = vec![("/resultPath".to_owned(), self.result_path.as_str())];
        for (index, catch) in self.catch.iter().enumerate() {
            paths.push((format!("/catch/{index}/resultPath"), catch.result_path.as_str()));
        }
        paths.retain(|(_, path)| !path.is_empty());
        paths
    }
}

/// How often and when a Task is tried.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkflowRetry {
    /// The most tries, from 1 to 10. Default: 1.
    #[serde(skip_serializing_if = "is_default")]
    pub max_attempts: Option<i32>,
    /// The delay after the first try. It doubles with each further one. Default: 1s.
    #[serde(skip_serializing_if = "is_default")]
    pub backoff_base: Option<String>,
    /// The longest delay. Default: 1m.
    #[serde(skip_serializing_if = "is_default")]
    pub backoff_cap: Option<String>,
    /// Whether each delay is drawn from between zero and its full length. Default: true.
    #[serde(skip_serializing_if = "is_default")]
    pub jitter: Option<bool>,
}

impl WorkflowRetry {
    /// The most tries.
    pub fn max_attempts(&self) -> u32 {
        self.max_attempts.unwrap_or(1).max(1).unsigned_abs()
    }

    /// The delay after the first try.
    pub fn backoff_base(&self) -> Duration {
        duration::of_field(&self.backoff_base).unwrap_or(Duration::from_secs(1))
    }

    /// The longest delay.
    pub fn backoff_cap(&self) -> Duration {
        duration::of_field(&self.backoff_cap).unwrap_or(Duration::from_mins(1))
    }

    /// Whether delays are drawn at random.
    pub fn jitter(&self) -> bool {
        self.jitter.unwrap_or(true)
    }
}

/// Where one type of error leads.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkflowCatch {
    /// The error's type. `Fission.All` matches any.
    #[serde(skip_serializing_if = "is_default")]
    pub error_type: String,
    /// The name of the next state.
    #[serde(skip_serializing_if = "is_default")]
    pub next: String,
    /// The JSONPath at which `{errorType, cause}` is put into the document. By default it replaces the document.
    #[serde(skip_serializing_if = "is_default")]
    pub result_path: String,
}
