//! The kind WorkflowRun.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::condition::{Condition, Time};
use crate::definitions::Definition;
use crate::deployable::{Deployable, has_all};
use crate::validate::{Validate, Violations, common, is_subdomain};
use crate::{FunctionCall, Kind, ParentField, PreviewScope, WorkflowStart, is_default};

/// Starts one run of a Workflow, and shows how far it is. Runs that start in other ways have no such object.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(group = "fission.io", version = "v1", kind = "WorkflowRun", namespaced, status = "WorkflowRunStatus")]
#[kube(derive = "Default", derive = "PartialEq", category = "meitner", shortname = "wfr")]
#[kube(doc = "Starts one run of a Workflow, and shows how far it is.")]
#[serde(default, rename_all = "camelCase")]
pub struct WorkflowRunSpec {
    /// The name of the Workflow, in the same namespace.
    #[serde(skip_serializing_if = "is_default")]
    pub workflow_ref: String,
    /// A note of the Workflow's generation when the run was asked for.
    #[serde(skip_serializing_if = "is_default")]
    pub workflow_generation: i64,
    /// The first state's input: any JSON value of up to 256 KiB.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(schema_with = "super::any_json")]
    pub input: Option<Value>,
}

string_enum! {
    /// How far a WorkflowRun is.
    WorkflowRunPhase {
        /// It has not begun.
        Pending = "Pending",
        /// It has begun and not ended.
        Running = "Running",
        /// It reached an end.
        Succeeded = "Succeeded",
        /// An error was not caught.
        Failed = "Failed",
        /// A person ended it.
        Cancelled = "Cancelled",
        /// It outlasted the Workflow's timeout.
        TimedOut = "TimedOut",
    }
}

impl WorkflowRunPhase {
    /// Whether the run has ended.
    pub fn is_finished(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}

/// How far the run is.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkflowRunStatus {
    /// Pending, Running, Succeeded, Failed, Cancelled or TimedOut.
    pub phase: WorkflowRunPhase,
    /// The states that it is in.
    #[serde(skip_serializing_if = "is_default")]
    pub active_states: Vec<String>,
    /// When it began.
    #[serde(skip_serializing_if = "is_default")]
    pub started_at: Option<Time>,
    /// When it ended.
    #[serde(skip_serializing_if = "is_default")]
    pub finished_at: Option<Time>,
    /// Its result, if that has at most 64 KiB.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(schema_with = "super::any_json")]
    pub output: Option<Value>,
    /// Where a larger result can be read.
    #[serde(skip_serializing_if = "is_default")]
    pub output_ref: String,
    /// The type of the error that ended it.
    #[serde(skip_serializing_if = "is_default")]
    pub error_type: String,
    /// That error's cause, in at most 1,024 bytes.
    #[serde(skip_serializing_if = "is_default")]
    pub cause: String,
    /// The last 20 events of its history.
    #[serde(skip_serializing_if = "is_default")]
    pub recent_events: Vec<WorkflowRunEvent>,
    /// The generation that this status is about.
    #[serde(skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    /// Accepted, which holds once the run has begun.
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
}

impl WorkflowRunStatus {
    /// The type of the condition that says whether the run has begun.
    pub const ACCEPTED: &str = "Accepted";
    /// The largest `output`, as JSON.
    pub const MAX_OUTPUT_BYTES: usize = 64 << 10;
    /// The most `recentEvents`.
    pub const MAX_RECENT_EVENTS: usize = 20;
}

/// One event of a run's history, without its data.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkflowRunEvent {
    /// Its number, from 1.
    pub seq: i64,
    /// Such as `RunStarted` or `StepSucceeded`.
    #[serde(rename = "type")]
    pub kind: String,
    /// The state that it is about.
    #[serde(skip_serializing_if = "is_default")]
    pub state: String,
    /// The number of a step's try.
    #[serde(skip_serializing_if = "is_default")]
    pub attempt: i32,
    /// When it happened.
    #[serde(skip_serializing_if = "is_default")]
    pub at: Option<Time>,
    /// The type of its error.
    #[serde(skip_serializing_if = "is_default")]
    pub note: String,
}

impl WorkflowRun {
    /// The annotation that cancels a run, with any value.
    pub const CANCEL_ANNOTATION: &str = "fission.io/cancel-requested";
    /// The finalizer that keeps the object until its run is deleted from the store.
    pub const FINALIZER: &str = "fission.io/workflow-gc";
    /// The largest `input`, as JSON.
    pub const MAX_INPUT_BYTES: usize = 256 << 10;
}

impl Deployable for WorkflowRun {
    const PARENT: Option<ParentField> = Some(ParentField { kind: Kind::Workflow, pointer: "/spec/workflowRef" });

    fn definition() -> Option<Definition> {
        let definition = Definition::of::<Self>()
            .rule("has(self.workflowRef)", "workflowRef is required")
            .immutable()
            .text_column("Workflow", ".spec.workflowRef")
            .text_column("Phase", ".status.phase")
            .column("Started", "date", ".status.startedAt");
        Some(definition)
    }

    fn is_complete(manifest: &Value) -> bool {
        has_all(manifest, &["/spec/workflowRef"])
    }

    fn ignored_fields(&self) -> Vec<&'static str> {
        Vec::new()
    }

    fn calls(&self) -> Vec<FunctionCall<'_>> {
        Vec::new()
    }

    fn starts(&self) -> Vec<WorkflowStart<'_>> {
        vec![WorkflowStart { workflow: &self.spec.workflow_ref, pointer: "/spec/workflowRef".into() }]
    }

    fn for_preview(self, _: &PreviewScope) -> Option<Self> {
        None
    }
}

impl Validate for WorkflowRun {
    fn check(&self, found: &mut Violations) {
        common::metadata(&self.metadata, is_subdomain, found);
        if !is_subdomain(&self.spec.workflow_ref) {
            found.add("/spec/workflowRef", format!("{:?} is not the name of a Workflow", self.spec.workflow_ref));
        }
        if self.spec.input.as_ref().is_some_and(|input| input.to_string().len() > Self::MAX_INPUT_BYTES) {
            found.add("/spec/input", format!("the input may have at most {} KiB", Self::MAX_INPUT_BYTES >> 10));
        }
    }
}
