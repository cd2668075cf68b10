//! What all kinds of trigger share: the reference to a function, and the status.

use std::collections::BTreeMap;

use kube::CustomResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::{Condition, Time};
use crate::definitions::Definition;
use crate::deployable::names_where;
use crate::validate::{Violations, escape, is_subdomain};
use crate::{FunctionCall, Kind, ParentField, WorkflowStart, is_default};

/// A trigger belongs to the function that it calls.
pub(super) const CALLED_FUNCTION: ParentField = ParentField { kind: Kind::Function, pointer: "/spec/functionref/name" };
/// The path of that function's name, for a column.
pub(super) const FUNCTION_NAME: &str = ".spec.functionref.name";

/// Begins the definition of a kind that has a `functionref`.
pub(super) fn definition<K: CustomResourceExt>() -> Definition {
    let names_function = "has(self.functionref) \
        && (has(self.functionref.name) && self.functionref.name != '' || has(self.functionref.functionweights) \
        || has(self.functionref.workflow) && self.functionref.workflow != '')";
    Definition::of::<K>().rule(names_function, "functionref must name a function or a Workflow")
}

/// Ends the definition of a kind whose status is a [`RunStatus`].
pub(super) fn with_run_columns(definition: Definition) -> Definition {
    definition.column("Last run", "date", ".status.lastRun").ready_columns()
}

/// What a trigger calls, in its own namespace.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FunctionReference {
    /// Which of the two fields counts. Only HTTP triggers take weights.
    #[serde(rename = "type")]
    pub kind: ReferenceKind,
    /// Its name.
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    /// Each function's share of the requests, relative to the sum.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "crate::or_default")]
    pub functionweights: BTreeMap<String, i32>,
    /// A Workflow to start a run of, in place of calling a function.
    #[serde(skip_serializing_if = "is_default")]
    pub workflow: String,
    /// Fission's function aliases: accepted, not acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub alias: String,
    /// Fission's function versions: accepted, not acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub version: String,
}

impl FunctionReference {
    /// The Workflow that it starts a run of, if it calls no function.
    pub fn workflow(&self) -> Option<&str> {
        if self.workflow.is_empty() { None } else { Some(&self.workflow) }
    }

    /// Every function that it names. One that starts a Workflow names none.
    pub fn names(&self) -> Vec<&str> {
        if self.workflow().is_some() {
            return Vec::new();
        }
        match self.kind {
            ReferenceKind::Name => vec![&self.name],
            ReferenceKind::Weights => self.functionweights.keys().map(String::as_str).collect(),
        }
    }

    /// Every function that it names, with the field that names it.
    pub(super) fn calls(&self) -> Vec<FunctionCall<'_>> {
        let call = |function| match self.kind {
            ReferenceKind::Name => FunctionCall { function, pointer: "/spec/functionref/name".into(), is_key: false },
            ReferenceKind::Weights => {
                let pointer = format!("/spec/functionref/functionweights/{}", escape(function));
                FunctionCall { function, pointer, is_key: true }
            }
        };
        self.names().into_iter().map(call).collect()
    }

    /// The Workflow that it names, with the field that names it.
    pub(super) fn starts(&self) -> Vec<WorkflowStart<'_>> {
        let start = |workflow| WorkflowStart { workflow, pointer: "/spec/functionref/workflow".into() };
        self.workflow().into_iter().map(start).collect()
    }

    /// Checks a reference that may have weights.
    pub(super) fn check(&self, found: &mut Violations) {
        if let Some(workflow) = self.workflow() {
            if !self.name.is_empty() || !self.functionweights.is_empty() {
                found.add("/spec/functionref/workflow", "a trigger calls a function or starts a Workflow, not both");
            } else if !is_subdomain(workflow) {
                found.add("/spec/functionref/workflow", format!("{workflow:?} is not the name of a Workflow"));
            }
            return;
        }
        let weights = || self.functionweights.values();
        match self.kind {
            ReferenceKind::Name if self.name.is_empty() => {
                found.add("/spec/functionref", "the trigger names no function").hint("set functionref.name");
            }
            ReferenceKind::Weights if weights().any(|weight| *weight < 0) || weights().all(|weight| *weight == 0) => {
                found.add("/spec/functionref/functionweights", "weights cannot be negative, and one must be positive");
            }
            ReferenceKind::Name | ReferenceKind::Weights => {}
        }
    }

    /// Checks a reference that must name one function.
    pub(super) fn check_single(&self, found: &mut Violations) {
        if self.kind == ReferenceKind::Weights {
            found.add("/spec/functionref/type", "only an HTTPTrigger takes weights");
        } else {
            self.check(found);
        }
    }

    /// What every kind of trigger ignores in its `functionref`.
    pub(super) fn ignored_fields(&self) -> Vec<&'static str> {
        names_where([
            ("functionref.alias", !self.alias.is_empty()),
            ("functionref.version", !self.version.is_empty()),
            ("functionref.name", self.kind == ReferenceKind::Weights && !self.name.is_empty()),
            ("functionref.functionweights", self.kind == ReferenceKind::Name && !self.functionweights.is_empty()),
        ])
    }
}

string_enum! {
    /// Which field of a [`FunctionReference`] counts.
    ReferenceKind {
        /// `name` gives one function.
        Name = "name",
        /// `functionweights` shares the requests among several.
        Weights = "function-weights",
    }
}

/// Whether the route is served.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TriggerStatus {
    /// The generation that this status is about.
    #[serde(skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    /// Ready, and Reconciling or Stalled while they hold, as kstatus reads them.
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
}

/// What a trigger has done. It is written at most every few seconds.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RunStatus {
    /// The generation that this status is about.
    #[serde(skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    /// Ready, and Reconciling or Stalled while they hold, as kstatus reads them.
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// When the function was last called.
    #[serde(skip_serializing_if = "is_default")]
    pub last_run: Option<Time>,
    /// A timer's next tick.
    #[serde(skip_serializing_if = "is_default")]
    pub next_run: Option<Time>,
    /// The latest failure, which later successes leave here.
    #[serde(skip_serializing_if = "is_default")]
    pub last_error: String,
    /// When that failure happened.
    #[serde(skip_serializing_if = "is_default")]
    pub last_error_time: Option<Time>,
}
