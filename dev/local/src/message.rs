//! What `meitner dev` has to tell its user.

use std::sync::Arc;
use std::time::Duration;

/// Takes each message, from any task.
pub type Output = Arc<dyn Fn(Message) + Send + Sync>;

/// One piece of news for the terminal.
#[derive(Debug, PartialEq)]
pub enum Message {
    /// `.env` was read, at the start or after a change.
    ReadEnvFile {
        /// How many variables it has.
        variables: usize,
    },
    /// A function, a build or an installation has printed a line.
    Printed {
        /// The name of what printed it.
        label: String,
        /// The line, without its end.
        line: String,
    },
    /// The source cannot be read, with the cause.
    CannotRead(String),
    /// A deploy begins, with the name of its commit.
    Reading(String),
    /// Something that does not stop a deploy, or background work that has failed for good.
    Warning(String),
    /// The build of this function begins.
    Building(String),
    /// A deploy has made no progress for a while, with what it waits for.
    Waiting(String),
    /// A function needs what this machine lacks. The others run.
    CannotRun {
        /// The function's name.
        function: String,
        /// What is lacking.
        why: String,
    },
    /// A function runs, but differently from how it would in a cluster.
    Note {
        /// The function's name.
        function: String,
        /// What is different.
        remark: String,
    },
    /// A deploy has failed.
    Failed {
        /// Why it has.
        cause: String,
        /// The Release that serves meanwhile.
        serving: Option<String>,
    },
    /// A Release serves.
    Live {
        /// The Release's name.
        release: String,
        /// How long its deploy took.
        took: Duration,
    },
    /// A gate has passed. One that fails is a [`Message::Failed`].
    GatePassed {
        /// The Release's name.
        release: String,
        /// The gate's list and function.
        gate: String,
    },
    /// A rollout has come to another step, or has been paused.
    RollingOut {
        /// The new Release's name.
        release: String,
        /// Its part of the traffic, and what it waits for.
        progress: String,
    },
    /// A rollout is completed or cancelled. One that fails is a [`Message::Failed`].
    RolloutEnded {
        /// The Release, and how it ended.
        summary: String,
        /// Whether it was judged, or what cancelled it.
        outcome: String,
    },
    /// This Release serves because of a rollback.
    RolledBack(String),
    /// What the Release that now serves has changed.
    Changes(Vec<String>),
    /// It has triggers that only a cluster runs.
    TriggersNotRun,
    /// Its routes, if they have changed.
    Routes(Vec<RouteLine>),
    /// Its MCP tools, if it has any and their names have changed.
    Tools {
        /// Where a client connects.
        url: String,
        /// The tools' names.
        names: Vec<String>,
    },
    /// A trigger has failed to call its function.
    TriggerFailed {
        /// The trigger's kind and name.
        trigger: String,
        /// Why it has.
        cause: String,
    },
}

/// One route, as a user would call it.
#[derive(Debug, PartialEq)]
pub struct RouteLine {
    /// Its methods, with commas between them.
    pub methods: String,
    /// Its address on this machine.
    pub url: String,
    /// The functions that answer, or the Workflow that it starts.
    pub functions: String,
    /// The `Host` header that it needs, if any.
    pub host: Option<String>,
}
