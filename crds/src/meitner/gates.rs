//! The functions that a Release must pass before it gets traffic, and how its status records them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::Time;
use crate::{Release, is_default};

/// The names of a commit's gates.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Gates {
    /// Called first, for one Release at a time.
    #[serde(skip_serializing_if = "is_default")]
    pub before: Vec<String>,
    /// Called next.
    #[serde(skip_serializing_if = "is_default")]
    pub checks: Vec<String>,
}

impl Gates {
    /// Each gate's stage and function, in the order in which they run.
    pub fn in_order(&self) -> impl Iterator<Item = (GateStage, &str)> {
        let before = self.before.iter().map(|name| (GateStage::Before, name.as_str()));
        before.chain(self.checks.iter().map(|name| (GateStage::Check, name.as_str())))
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.before.is_empty() && self.checks.is_empty()
    }
}

string_enum! {
    /// Which list a gate is in.
    GateStage {
        /// It is in `before`.
        Before = "before",
        /// It is in `checks`.
        Check = "check",
    }
}

string_enum! {
    /// Where a gate's call stands.
    GateState {
        /// It is being made.
        Running = "Running",
        /// It has no result and is not running, and will be made again.
        Waiting = "Waiting",
        /// Its answer was lost, so the function may still be running.
        Interrupted = "Interrupted",
        /// The function answered with a status from 200 to 299.
        Passed = "Passed",
        /// The function answered with another status, crashed or timed out.
        Failed = "Failed",
    }
}

/// The last call of one gate.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GateRun {
    /// `before` or `check`.
    pub stage: GateStage,
    /// The function that is called.
    pub function: String,
    /// Running, and then Passed or Failed. After the platform's trouble, Waiting or Interrupted.
    pub state: GateState,
    /// When the call has ended at the latest or, while it is Waiting, when it is made again.
    #[serde(skip_serializing_if = "is_default")]
    pub until: Option<Time>,
    /// How the call ended.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// The end of the function's answer.
    #[serde(skip_serializing_if = "is_default")]
    pub output: String,
}

impl GateRun {
    /// The gate as messages name it, such as `check smoke`.
    pub fn title(&self) -> String {
        match self.stage {
            GateStage::Before => format!("`before` function {}", self.function),
            GateStage::Check => format!("check {}", self.function),
        }
    }
}

impl Release {
    /// The gates that have been called for it, in order. All but the last have passed.
    pub fn gate_runs(&self) -> &[GateRun] {
        self.status.as_ref().map_or(&[], |status| &status.gates)
    }

    /// The gate whose call is being made.
    pub fn running_gate(&self) -> Option<&GateRun> {
        self.gate_runs().last().filter(|run| run.state == GateState::Running)
    }
}
