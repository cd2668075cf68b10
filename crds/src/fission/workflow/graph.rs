//! Checks how the states of a Workflow or of a branch lead to each other.

use std::collections::{BTreeMap, BTreeSet};

use super::{WorkflowStateType, WorkflowStep};
use crate::validate::{Violations, escape};

/// The states of a Workflow or of one branch.
pub(super) struct Graph<'a> {
    /// The JSON pointer of the object that has `startAt` and `states`.
    pub at: &'a str,
    pub start: &'a str,
    pub states: BTreeMap<&'a str, &'a WorkflowStep>,
}

impl<'a> Graph<'a> {
    pub fn check(&self, found: &mut Violations) {
        // One mistyped name would also make every state behind it unreachable.
        if !self.check_targets(found) {
            return;
        }
        let reached = self.reach(vec![self.start], |_| true);
        for name in self.states.keys().copied().filter(|name| !reached.contains(name)) {
            let message = format!("no state leads to the state {name}");
            found.add(self.pointer(name), message).hint("name it in a `next`, or remove it");
        }
        let is_end =
            |step: &WorkflowStep| step.end || matches!(step.kind, WorkflowStateType::Succeed | WorkflowStateType::Fail);
        if !reached.iter().any(|name| is_end(self.states[name])) {
            let message = format!("no end can be reached from the state {}", self.start);
            found.add(format!("{}/startAt", self.at), message).hint("give the last state `end: true`");
        }
        self.check_choice_loops(found);
    }

    /// The JSON pointer of one of its states.
    pub fn pointer(&self, name: &str) -> String {
        format!("{}/states/{}", self.at, escape(name))
    }

    /// Reports each name that is not a state's, and tells whether there was none.
    fn check_targets(&self, found: &mut Violations) -> bool {
        let mut targets = vec![(format!("{}/startAt", self.at), self.start)];
        for (name, step) in &self.states {
            let at = self.pointer(name);
            targets.extend(step.targets().into_iter().map(|(field, target)| (format!("{at}{field}"), target)));
        }
        targets.retain(|(_, target)| !self.states.contains_key(target));
        for (at, target) in &targets {
            if target.is_empty() {
                let field = at.rsplit('/').next().unwrap_or_default();
                found.add(at, format!("{field} must name a state"));
            } else {
                found.add(at, format!("there is no state {target} here"));
            }
        }
        targets.is_empty()
    }

    /// Reports the first loop of Choices alone. They do not change the document, so a run that went round once would never stop.
    fn check_choice_loops(&self, found: &mut Violations) {
        let is_choice = |step: &WorkflowStep| step.kind == WorkflowStateType::Choice;
        for (&name, &step) in &self.states {
            if !is_choice(step) {
                continue;
            }
            let next = step.targets().into_iter().map(|(_, target)| target).collect();
            if self.reach(next, is_choice).contains(name) {
                let message = format!("the state {name} leads back to itself through Choices alone");
                found.add(self.pointer(name), message).hint("put a Task or a Wait into the loop");
                return;
            }
        }
    }

    /// The states that can be reached from `pending`, going on only from those that `passes` accepts.
    fn reach(&self, mut pending: Vec<&'a str>, passes: impl Fn(&WorkflowStep) -> bool) -> BTreeSet<&'a str> {
        let mut reached = BTreeSet::new();
        while let Some(name) = pending.pop() {
            let step: &'a WorkflowStep = self.states[name];
            if reached.insert(name) && passes(step) {
                pending.extend(step.targets().into_iter().map(|(_, target)| target));
            }
        }
        reached
    }
}
