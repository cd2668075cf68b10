//! A Workflow that is parsed once for all of its runs.

use std::collections::{BTreeMap, HashMap};

use meitner_crds::validate::Validate;
use meitner_crds::{
    FunctionSpec, Workflow, WorkflowBranch, WorkflowPath, WorkflowSpec, WorkflowStateType, WorkflowStep,
};
use meitner_store_protocol::runs::Definition;

use crate::Branch;
use crate::failure::{Failure, error_type};

/// A Workflow as the store takes it. `max_running` tells how many jobs of a function run at once, by its name.
///
/// A function that it does not know gets the default, as that may be applied before its step is due.
pub fn definition(workflow: &Workflow, max_running: impl Fn(&str) -> Option<u32>) -> Definition {
    let calls = workflow.spec.calls();
    let limit_of = |name: &str| max_running(name).unwrap_or_else(|| FunctionSpec::default().max_running_jobs());
    Definition {
        name: workflow.metadata.name.clone().unwrap_or_default(),
        spec: serde_json::json!(workflow.spec).to_string().into(),
        max_running: calls.iter().map(|call| (call.function.to_owned(), limit_of(call.function))).collect(),
    }
}

/// A [`Definition`] with its spec and its paths parsed.
#[derive(Debug)]
pub struct Program {
    spec: WorkflowSpec,
    max_running: BTreeMap<String, u32>,
    paths: HashMap<String, Result<WorkflowPath, String>>,
}

impl Program {
    /// Parses a definition. It is not validated, so that a run which an earlier version accepted can go on.
    pub fn new(definition: &Definition) -> Result<Self, serde_json::Error> {
        let spec: WorkflowSpec = serde_json::from_str(&definition.spec)?;
        let mut texts: Vec<&str> = spec.states.values().map(|state| state.items_path.as_str()).collect();
        for (_, step) in spec.steps() {
            texts.extend(step.read_paths().into_iter().chain(step.written_paths()).map(|(_, text)| text));
        }
        let paths = texts.into_iter().map(|text| (text.to_owned(), text.parse())).collect();
        Ok(Self { spec, max_running: definition.max_running.clone(), paths })
    }

    /// Says what is wrong with it, if anything is.
    pub fn validate(&self) -> Result<(), String> {
        self.spec.validate()
    }

    /// The Workflow's spec.
    pub fn spec(&self) -> &WorkflowSpec {
        &self.spec
    }

    /// The name of the first state of a branch, or of the run.
    pub fn start(&self, branch: Option<&Branch>) -> &str {
        match branch {
            None => &self.spec.start_at,
            Some(branch) => self.branch(branch).map_or("", |found| found.start_at.as_str()),
        }
    }

    /// Looks a state up in a branch, or outside all branches.
    pub fn step(&self, branch: Option<&Branch>, state: &str) -> Option<&WorkflowStep> {
        match branch {
            None => self.spec.states.get(state).map(|found| &found.step),
            Some(branch) => self.branch(branch)?.states.get(state),
        }
    }

    /// Says why a run that has begun a state of `old` cannot finish it by this program, if it cannot.
    pub fn continues(&self, old: &Self, branch: Option<&Branch>, state: &str) -> Result<(), String> {
        let (Some(before), Some(after)) = (old.step(branch, state), self.step(branch, state)) else {
            return Err(format!("the Workflow no longer has the state {state}"));
        };
        if before.kind != after.kind {
            return Err(format!("the state {state} is now a {}, and was a {}", after.kind, before.kind));
        }
        if before.event != after.event {
            return Err(format!("the state {state} now waits for something else"));
        }
        let branches = |program: &Self| program.spec.states.get(state).map(|found| found.branches.len());
        if branch.is_none() && branches(old) != branches(self) {
            return Err(format!("the state {state} now has another number of branches"));
        }
        Ok(())
    }

    pub(crate) fn max_running(&self, function: &str) -> u32 {
        self.max_running.get(function).copied().unwrap_or(1)
    }

    pub(crate) fn path(&self, text: &str) -> Result<&WorkflowPath, Failure> {
        match self.paths.get(text) {
            Some(Ok(path)) => Ok(path),
            Some(Err(message)) => Err(Failure::new(error_type::INVALID_PATH, message.as_str())),
            None => Err(Failure::new(error_type::INVALID_PATH, format!("{text:?} is not a path"))),
        }
    }

    fn branch(&self, branch: &Branch) -> Option<&WorkflowBranch> {
        let state = self.spec.states.get(&branch.region)?;
        let index = if state.step.kind == WorkflowStateType::Map { 0 } else { branch.index as usize };
        state.branches.get(index)
    }
}
