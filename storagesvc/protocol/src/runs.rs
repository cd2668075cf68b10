//! The runs of workflows.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Scope;
use crate::jobs::Status;

/// A Workflow as a run follows it.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Definition {
    /// The Workflow's name.
    pub name: String,
    /// Its spec, as JSON. The store keeps equal ones once.
    pub spec: Arc<str>,
    /// For each function that it calls, how many of that function's jobs run at once.
    pub max_running: BTreeMap<String, u32>,
}

/// Starts a run. The reply is its id, or that of the unfinished run of this Workflow with the same dedup key.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StartRun {
    /// A new id, or the UID of a WorkflowRun. If the store has a run with it, nothing is done.
    pub id: String,
    /// Whose it is.
    pub scope: Scope,
    /// The Release that it stays on.
    pub release: Option<String>,
    /// What it follows.
    pub definition: Definition,
    /// Its first state's input.
    pub input: Value,
    /// What its starter tells repeats by.
    pub dedup_key: Option<String>,
    /// The name of the WorkflowRun that stands for it, if there is one. The run is then kept until that is deleted.
    pub object: Option<String>,
    /// The `traceparent` that its steps get.
    pub trace: Option<String>,
    /// How many destinations led to it. One that is above 0 is work that was already accepted, and no quota refuses it.
    pub depth: u32,
}

/// How far a run is, in the words of a WorkflowRun's status.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum RunPhase {
    /// It has begun and not ended.
    Running,
    /// It reached an end.
    Succeeded,
    /// An error was not caught.
    Failed,
    /// A person ended it.
    Cancelled,
    /// It outlasted the Workflow's timeout.
    TimedOut,
}

impl RunPhase {
    /// The same in the words of a job.
    pub fn status(self) -> Status {
        match self {
            Self::Running => Status::Running,
            Self::Succeeded => Status::Succeeded,
            Self::Failed | Self::Cancelled | Self::TimedOut => Status::Failed,
        }
    }
}

/// A run as a listing shows it.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunSummary {
    /// Its id.
    pub id: String,
    /// Whose it is.
    pub scope: Scope,
    /// The Release that it stays on.
    pub release: Option<String>,
    /// The Workflow's name.
    pub workflow: String,
    /// How far it is.
    pub phase: RunPhase,
    /// The type of the error that ended it.
    pub error_type: Option<String>,
    /// That error's cause, as text of at most 1,024 bytes.
    pub cause: Option<String>,
    /// The number of its history's last event. It changes whenever the run does.
    pub last_event: u64,
    /// When it began.
    pub started_at: Timestamp,
    /// When it ended.
    pub finished_at: Option<Timestamp>,
}

/// All of a run but its history.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunDetail {
    /// What a listing shows.
    #[serde(flatten)]
    pub summary: RunSummary,
    /// The states that it is in, with no repeats.
    pub active_states: Vec<String>,
    /// How many tries of steps it has had.
    pub attempts: u32,
    /// Its result, once it has succeeded.
    pub output: Option<Value>,
}

/// Reads one run.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct GetRun {
    /// A scope that [reaches](Scope::reaches) it. With none, any run is found.
    pub scope: Option<Scope>,
    /// Its id.
    pub id: String,
}

/// Does for a run what [`crate::jobs::WaitForJob`] does for a job.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct WaitForRun(pub GetRun);

/// Lists runs, the newest first.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListRuns {
    /// Only those that this scope reaches.
    pub scope: Option<Scope>,
    /// Only those of this Workflow.
    pub workflow: Option<String>,
    /// Only those that are this far.
    pub phase: Option<RunPhase>,
    /// Only those with these ids, unless it is empty. At most [`crate::limits::MAX_PAGE`].
    pub ids: Vec<String>,
    /// The most to return.
    pub limit: u32,
    /// The cursor of the page before.
    pub cursor: Option<String>,
}

/// Reads a run's history, in order. A page may be short to stay within a message's size; only an empty one is the end.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunHistory {
    /// A scope that reaches the run. With none, any run is found.
    pub scope: Option<Scope>,
    /// The run's id.
    pub id: String,
    /// The number of the event before the first to return.
    pub after: u64,
    /// The most to return.
    pub limit: u32,
    /// Whether inputs, outputs and the spec are included.
    pub with_data: bool,
}

/// One event of a run's history.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RunEvent {
    /// Its number, from 1.
    pub seq: u64,
    /// When.
    pub at: Timestamp,
    /// Such as `RunStarted` or `StepSucceeded`.
    #[serde(rename = "type")]
    pub kind: String,
    /// The state that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    /// The number of a step's try.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    /// The index of the branch or the item that the state is in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<u32>,
    /// The Parallel or Map state that the branch is of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// The Workflow's spec, when the run starts or is moved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spec: Option<Value>,
    /// What the run or the step was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Value>,
    /// What it gave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Value>,
    /// The type of its error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_type: Option<String>,
    /// That error's cause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Value>,
}

/// Gives a run an outside event. One that no state waits for yet is kept until one does.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct SignalRun {
    /// A new id. If the run has had an event with it, nothing is done.
    pub id: String,
    /// A scope that reaches the run.
    pub scope: Scope,
    /// The run's id.
    pub run: String,
    /// The event's name.
    pub name: String,
    /// The result of the state that waits for it.
    pub data: Value,
}

/// Ends a run as cancelled. Tries that are under way go on. One that has ended stays as it is.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct CancelRun {
    /// A scope that reaches it. With none, any run is found.
    pub scope: Option<Scope>,
    /// Its id.
    pub id: String,
    /// Whether the run and its history are deleted too. An absent run is then no error.
    pub delete: bool,
}

/// Continues a failed run from the state that failed, on the live Release. Steps that had finished do not run again.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct RetryRun {
    /// A scope that reaches it.
    pub scope: Scope,
    /// Its id.
    pub id: String,
    /// The live Release.
    pub release: Option<String>,
    /// The Workflow as that has it.
    pub definition: Definition,
}

/// Moves an unfinished run to another Release. It is refused as [`crate::Code::WrongState`] if a state that the run is in is not
/// in the new definition, or has another type there.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct MoveRun {
    /// A scope that reaches it.
    pub scope: Scope,
    /// Its id.
    pub id: String,
    /// The live Release.
    pub release: Option<String>,
    /// The Workflow as that has it.
    pub definition: Definition,
}
