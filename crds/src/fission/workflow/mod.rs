//! The kinds Workflow and WorkflowRun.

mod check;
mod choice;
mod graph;
mod path;
mod run;
mod state;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

pub use choice::*;
use kube::CustomResource;
pub use path::*;
pub use run::*;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
pub use state::*;

use crate::condition::Condition;
use crate::definitions::Definition;
use crate::deployable::{Deployable, has_all};
use crate::validate::escape;
use crate::{FunctionCall, ParentField, PreviewScope, duration, is_default};

/// Calls functions in steps, and keeps its place through any restart.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(group = "fission.io", version = "v1", kind = "Workflow", namespaced, status = "WorkflowStatus")]
#[kube(derive = "Default", derive = "PartialEq", category = "meitner", shortname = "wf")]
#[kube(doc = "Calls functions in steps, and keeps its place through any restart.")]
#[serde(default, rename_all = "camelCase")]
pub struct WorkflowSpec {
    /// The name of the first state.
    #[serde(skip_serializing_if = "is_default")]
    pub start_at: String,
    /// The states, by name. A name has up to 64 letters, digits, dashes and underscores.
    #[serde(skip_serializing_if = "is_default")]
    pub states: BTreeMap<String, WorkflowState>,
    /// The retries of each Task that has no `retry` of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub default_retry: Option<WorkflowRetry>,
    /// How long a run may take, with all its waiting. Default: 24h.
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<String>,
    /// When finished runs are deleted.
    #[serde(skip_serializing_if = "is_default")]
    pub history_retention: Option<WorkflowRetention>,
}

impl WorkflowSpec {
    /// How long a run may take.
    pub fn timeout(&self) -> Duration {
        duration::of_field(&self.timeout).unwrap_or(Duration::from_hours(24))
    }

    /// Every state, those of branches too, with its place as a JSON pointer.
    pub fn steps(&self) -> Vec<(String, &WorkflowStep)> {
        let mut all = Vec::new();
        for (name, state) in &self.states {
            let at = format!("/spec/states/{}", escape(name));
            all.push((at.clone(), &state.step));
            for (index, branch) in state.branches.iter().enumerate() {
                for (name, step) in &branch.states {
                    all.push((format!("{at}/branches/{index}/states/{}", escape(name)), step));
                }
            }
        }
        all
    }

    /// The function of each Task.
    pub fn calls(&self) -> Vec<FunctionCall<'_>> {
        let mut calls = Vec::new();
        for (at, step) in self.steps() {
            if let Some(function) = step.function.as_ref().filter(|function| !function.name.is_empty()) {
                let pointer = format!("{at}/function/name");
                calls.push(FunctionCall { function: &function.name, pointer, is_key: false });
            }
        }
        calls
    }
}

/// When the finished runs of a Workflow are deleted.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkflowRetention {
    /// How many of the newest are kept.
    #[serde(skip_serializing_if = "is_default")]
    pub max_count: Option<i32>,
    /// How long each is kept after its end, such as `72h`.
    #[serde(skip_serializing_if = "is_default")]
    pub max_age: Option<String>,
}

impl WorkflowRetention {
    /// How many runs are kept, if that is limited.
    pub fn max_count(&self) -> Option<u32> {
        u32::try_from(self.max_count?).ok()
    }

    /// How long a run is kept, if that is set.
    pub fn max_age(&self) -> Option<Duration> {
        duration::of_field(&self.max_age)
    }
}

/// Whether runs of the Workflow can start.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkflowStatus {
    /// The generation that this status is about.
    #[serde(skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    /// Validated, and Ready as kstatus reads it.
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
}

impl WorkflowStatus {
    /// The type of the condition that says whether the spec is valid.
    pub const VALIDATED: &str = "Validated";
    /// That condition's reason when it holds.
    pub const GRAPH_VALID: &str = "GraphValid";
    /// That condition's reason when it does not.
    pub const GRAPH_INVALID: &str = "GraphInvalid";
}

impl Deployable for Workflow {
    const PARENT: Option<ParentField> = None;

    fn definition() -> Option<Definition> {
        let definition = Definition::of::<Self>()
            .rule("has(self.startAt) && has(self.states)", "startAt and states are required")
            .limit("states", json!({"minProperties": 1, "maxProperties": check::MAX_STATES}))
            .text_column("StartAt", ".spec.startAt")
            .text_column("Validated", r#".status.conditions[?(@.type=="Validated")].status"#)
            .ready_columns();
        Some(definition)
    }

    fn is_complete(manifest: &Value) -> bool {
        has_all(manifest, &["/spec/startAt", "/spec/states"])
    }

    fn ignored_fields(&self) -> Vec<&'static str> {
        Vec::new()
    }

    fn calls(&self) -> Vec<FunctionCall<'_>> {
        self.spec.calls()
    }

    fn for_preview(self, _: &PreviewScope) -> Option<Self> {
        Some(self)
    }
}

/// The schema of a field that holds any JSON value.
fn any_json(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}
