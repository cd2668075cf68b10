//! The bodies of the calls about workflows' runs.

use jiff::Timestamp;
use meitner_store_protocol::runs::{self, RunDetail, RunPhase, RunSummary};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// One run of a Workflow.
#[derive(Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    /// What its 202 gave, or its WorkflowRun's UID.
    pub id: String,
    /// Such as `shop` or `shop.pr-7`. It is empty for a plain Workflow's run.
    pub track: String,
    /// The Release that it stays on. Without one, each step goes where a new request would.
    pub release: Option<String>,
    /// The name of the Workflow.
    pub workflow: String,
    /// `Running`, `Succeeded`, `Failed`, `Cancelled` or `TimedOut`.
    #[schemars(with = "String")]
    pub phase: RunPhase,
    /// The type of the error that ended it.
    pub error_type: Option<String>,
    /// That error's cause.
    pub cause: Option<String>,
    /// When it began, in RFC 3339.
    #[schemars(with = "String")]
    pub started_at: Timestamp,
    /// When it ended.
    #[schemars(with = "Option<String>")]
    pub finished_at: Option<Timestamp>,
}

/// A run, with where it is or what it gave.
#[derive(Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunDetails {
    /// What a listing shows.
    #[serde(flatten)]
    pub run: Run,
    /// The states that it is in.
    pub active_states: Vec<String>,
    /// How many tries of steps it has had.
    pub attempts: u32,
    /// Its result, once it has succeeded.
    pub output: Option<Value>,
}

/// One event of a run's history.
#[derive(Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunEvent {
    /// Its number, from 1.
    pub seq: u64,
    /// When it happened, in RFC 3339.
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// Such as `RunStarted` or `StepSucceeded`.
    #[serde(rename = "type")]
    pub kind: String,
    /// The state that it is about.
    pub state: Option<String>,
    /// The number of a step's try.
    pub attempt: Option<u32>,
    /// The index of the branch or the item that the state is in.
    pub branch: Option<u32>,
    /// The Parallel or Map state that the branch is of.
    pub region: Option<String>,
    /// What the run or the step was given, if data was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Value>,
    /// What it gave, if data was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Value>,
    /// The type of its error.
    pub error_type: Option<String>,
    /// That error's cause.
    pub cause: Option<Value>,
}

/// A request to start a run on the live Release.
#[derive(Deserialize, JsonSchema, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct NewRun {
    /// The name of the Workflow.
    pub workflow: String,
    /// Its first state's input.
    #[serde(default)]
    pub input: Value,
    /// While a run of the Workflow with this key is unfinished, that one is returned and none is started.
    pub dedup_key: Option<String>,
}

/// An outside event for a run.
#[derive(Deserialize, JsonSchema, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Signal {
    /// The `event` of a Wait state.
    pub name: String,
    /// That state's result.
    #[serde(default)]
    pub data: Value,
}

/// Which unfinished runs to move to the live Release. An empty object means all.
#[derive(Clone, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct RunsToMove {
    /// Only these, of which there may be 1,000.
    pub ids: Vec<String>,
    /// Only this Workflow's.
    pub workflow: Option<String>,
    /// Only those that stay on this Release.
    pub release: Option<String>,
    /// The cursor of the answer before.
    pub cursor: Option<String>,
}

/// What became of some of the runs that were to be moved. Those that were on the live Release already are left out.
#[derive(Default, Deserialize, JsonSchema, Serialize)]
pub struct MovedRuns {
    /// The ids of those that are now on the live Release.
    pub moved: Vec<String>,
    /// Those that stay where they were.
    pub refused: Vec<RefusedRun>,
    /// The `cursor` with which to repeat the request, if runs are left.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
}

/// A run that cannot be moved.
#[derive(Deserialize, JsonSchema, Serialize)]
pub struct RefusedRun {
    /// Its id.
    pub id: String,
    /// Why not.
    pub reason: String,
}

impl From<RunSummary> for Run {
    fn from(run: RunSummary) -> Self {
        let RunSummary { id, scope, release, workflow, phase, error_type, cause, started_at, finished_at, .. } = run;
        Self { id, track: scope.track, release, workflow, phase, error_type, cause, started_at, finished_at }
    }
}

impl From<RunDetail> for RunDetails {
    fn from(detail: RunDetail) -> Self {
        let RunDetail { summary, active_states, attempts, output, .. } = detail;
        Self { run: summary.into(), active_states, attempts, output }
    }
}

impl From<runs::RunEvent> for RunEvent {
    fn from(event: runs::RunEvent) -> Self {
        let runs::RunEvent { seq, at, kind, state, attempt, branch, region, input, output, error_type, cause, .. } =
            event;
        Self { seq, at, kind, state, attempt, branch, region, input, output, error_type, cause }
    }
}
