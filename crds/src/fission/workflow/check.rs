//! What makes a Workflow unusable.

use std::collections::BTreeSet;

use super::WorkflowStateType::{Choice, Fail, Map, Parallel, Succeed, Task, Wait};
use super::choice::quantity;
use super::graph::Graph;
use super::{
    Workflow, WorkflowChoice, WorkflowCondition, WorkflowPath, WorkflowRetry, WorkflowSpec, WorkflowState, WorkflowStep,
};
use crate::validate::{Validate, Violations, common, escape, is_subdomain};
use crate::{FunctionReference, duration, is_default};

pub(super) const MAX_STATES: usize = 100;
const MAX_BRANCHES: usize = 10;
const MAX_BRANCH_STATES: usize = 20;
const MAX_ATTEMPTS: i32 = 10;
/// The size of a spec as JSON. Each start of a run carries it to the store.
const MAX_SPEC_BYTES: usize = 256 << 10;
const NAME_HINT: &str = "use up to 64 letters, digits, dashes and underscores";

impl Validate for Workflow {
    fn check(&self, found: &mut Violations) {
        common::metadata(&self.metadata, is_subdomain, found);
        self.spec.check(found);
    }
}

impl Validate for WorkflowSpec {
    fn check(&self, found: &mut Violations) {
        if serde_json::to_vec(self).is_ok_and(|json| json.len() > MAX_SPEC_BYTES) {
            found.add("/spec", format!("a Workflow's spec may have at most {} KiB", MAX_SPEC_BYTES >> 10));
            return;
        }
        positive_duration(self.timeout.as_deref(), "/spec/timeout", found);
        if let Some(policy) = &self.default_retry {
            retry(policy, "/spec/defaultRetry", found);
        }
        if let Some(retention) = &self.history_retention {
            if retention.max_count.is_some_and(|count| count < 0) {
                found.add("/spec/historyRetention/maxCount", "maxCount cannot be negative");
            }
            if let Some(age) = &retention.max_age {
                common::duration(age, "/spec/historyRetention/maxAge", found);
            }
        }
        let states = self.states.iter().map(|(name, state)| (name.as_str(), &state.step)).collect();
        graph(&Graph { at: "/spec", start: &self.start_at, states }, MAX_STATES, found);
        for (name, state) in &self.states {
            branches(state, &format!("/spec/states/{}", escape(name)), found);
        }
    }
}

fn graph(graph: &Graph<'_>, max_states: usize, found: &mut Violations) {
    if !(1..=max_states).contains(&graph.states.len()) {
        found.add(format!("{}/states", graph.at), format!("there must be 1 to {max_states} states here"));
        return;
    }
    for (name, state) in &graph.states {
        let at = graph.pointer(name);
        if !is_name(name) {
            found.add(&at, format!("{name:?} is not a valid name for a state")).hint(NAME_HINT);
        }
        foreign_fields(state, &at, found);
        required_fields(state, &at, found);
        values(state, &at, found);
    }
    graph.check(found);
}

fn is_name(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

/// Checks the fields that only a state outside a branch has.
fn branches(state: &WorkflowState, at: &str, found: &mut Violations) {
    let kind = state.step.kind;
    let has_branches = matches!(kind, Parallel | Map);
    for (field, is_set, is_allowed) in [
        ("branches", !state.branches.is_empty(), has_branches),
        ("maxConcurrency", state.max_concurrency != 0, has_branches),
        ("itemsPath", !state.items_path.is_empty(), kind == Map),
    ] {
        if is_set && !is_allowed {
            found.add(format!("{at}/{field}"), format!("a {kind} state cannot have {field}"));
        }
    }
    if state.max_concurrency < 0 {
        found.add(format!("{at}/maxConcurrency"), "maxConcurrency cannot be negative");
    }
    if kind == Parallel && !(1..=MAX_BRANCHES).contains(&state.branches.len()) {
        found.add(format!("{at}/branches"), format!("a Parallel state must have 1 to {MAX_BRANCHES} branches"));
    }
    if kind == Map {
        if state.branches.len() != 1 {
            found.add(format!("{at}/branches"), "a Map state must have one branch, which runs for each item");
        }
        if state.items_path.is_empty() {
            found.add(at, "a Map state must have an itemsPath").hint("write `itemsPath: $` if its input is the list");
        } else if let Err(message) = state.items_path.parse::<WorkflowPath>() {
            found.add(format!("{at}/itemsPath"), message);
        }
    }
    for (index, branch) in state.branches.iter().enumerate() {
        let at = format!("{at}/branches/{index}");
        let states = branch.states.iter().map(|(name, step)| (name.as_str(), step)).collect();
        let inner = Graph { at: &at, start: &branch.start_at, states };
        for (name, _) in inner.states.iter().filter(|(_, step)| matches!(step.kind, Parallel | Map)) {
            found.add(format!("{}/type", inner.pointer(name)), "a branch cannot hold a Parallel or a Map state");
        }
        graph(&inner, MAX_BRANCH_STATES, found);
    }
}

/// Refuses the fields that mean nothing for a state's type.
fn foreign_fields(step: &WorkflowStep, at: &str, found: &mut Violations) {
    let kind = step.kind;
    let awaits_event = kind == Wait && !step.event.is_empty();
    let has_input = matches!(kind, Task | Parallel | Map);
    let has_result = has_input || awaits_event;
    for (field, is_set, is_allowed) in [
        ("function", step.function.is_some(), kind == Task),
        ("retry", step.retry.is_some(), kind == Task),
        ("timeout", step.timeout.is_some(), kind == Task || awaits_event),
        ("choices", !step.choices.is_empty(), kind == Choice),
        ("default", !step.default.is_empty(), kind == Choice),
        ("duration", step.duration.is_some(), kind == Wait),
        ("event", !step.event.is_empty(), kind == Wait),
        ("inputPath", !step.input_path.is_empty(), has_input),
        ("resultPath", !step.result_path.is_empty(), has_result),
        ("outputPath", !step.output_path.is_empty(), has_result),
        ("catch", !step.catch.is_empty(), has_result),
        ("next", !step.next.is_empty(), has_input || kind == Wait),
        ("end", step.end, has_input || kind == Wait),
    ] {
        if is_set && !is_allowed {
            found.add(format!("{at}/{field}"), format!("this {kind} state cannot have {field}"));
        }
    }
}

fn required_fields(step: &WorkflowStep, at: &str, found: &mut Violations) {
    let kind = step.kind;
    if !matches!(kind, Choice | Succeed | Fail) && step.next.is_empty() != step.end {
        found.add(at, format!("a {kind} state must have either next or `end: true`"));
    }
    if kind == Task && step.function.as_ref().is_none_or(|function| function.name.is_empty()) {
        found.add(at, "a Task state must name a function").hint("set function.name");
    }
    if kind == Choice && step.choices.is_empty() {
        found.add(at, "a Choice state must have choices");
    }
    if kind == Wait && step.duration.is_none() == step.event.is_empty() {
        found.add(at, "a Wait state must have either a duration or an event");
    }
}

/// Checks the value of each field that a state has.
fn values(step: &WorkflowStep, at: &str, found: &mut Violations) {
    if let Some(function) = &step.function {
        if *function != (FunctionReference { name: function.name.clone(), ..FunctionReference::default() }) {
            found.add(format!("{at}/function"), "a Task's function is given by its name alone");
        }
        if !function.name.is_empty() && !is_subdomain(&function.name) {
            let message = format!("{:?} is not a valid name", function.name);
            found.add(format!("{at}/function/name"), message).hint(common::NAME_HINT);
        }
    }
    positive_duration(step.timeout.as_deref(), &format!("{at}/timeout"), found);
    positive_duration(step.duration.as_deref(), &format!("{at}/duration"), found);
    if let Some(policy) = &step.retry {
        retry(policy, &format!("{at}/retry"), found);
    }
    if !step.event.is_empty() && !is_name(&step.event.replace('.', "-")) {
        let message = format!("{:?} is not a valid name for an event", step.event);
        found.add(format!("{at}/event"), message).hint("use up to 64 letters, digits, dots, dashes and underscores");
    }
    let mut caught = BTreeSet::new();
    for (index, catch) in step.catch.iter().enumerate() {
        let at = format!("{at}/catch/{index}/errorType");
        if catch.error_type.is_empty() {
            found.add(at, "a catch must have an errorType").hint("Fission.All matches any");
        } else if !caught.insert(&catch.error_type) {
            found.add(at, format!("{} is caught twice", catch.error_type));
        }
    }
    for (index, rule) in step.choices.iter().enumerate() {
        choice(rule, &format!("{at}/choices/{index}"), found);
    }
    paths(step, at, found);
}

fn paths(step: &WorkflowStep, at: &str, found: &mut Violations) {
    for (field, path) in step.read_paths() {
        if let Err(message) = path.parse::<WorkflowPath>() {
            found.add(format!("{at}{field}"), message);
        }
    }
    for (field, path) in step.written_paths() {
        let message = match path.parse::<WorkflowPath>() {
            Ok(parsed) if parsed.is_search() => format!("{path:?} must name one place, by names and indexes alone"),
            Ok(_) => continue,
            Err(message) => message,
        };
        found.add(format!("{at}{field}"), message);
    }
}

fn choice(rule: &WorkflowChoice, at: &str, found: &mut Violations) {
    if count([!is_default(&rule.condition), !rule.and.is_empty(), !rule.or.is_empty(), rule.not.is_some()]) > 1 {
        found.add(at, "a rule must have only one of a comparison, `and`, `or` and `not`");
    }
    for (field, comparison) in rule.conditions() {
        condition(comparison, &format!("{at}{field}"), found);
    }
}

fn condition(condition: &WorkflowCondition, at: &str, found: &mut Violations) {
    if condition.variable.is_empty() {
        found.add(at, "a comparison must have a variable");
    }
    let mut comparisons = count([
        condition.string_equals.is_some(),
        condition.boolean_equals.is_some(),
        condition.is_present.is_some(),
        condition.is_null.is_some(),
    ]);
    for (field, bound, _) in condition.numeric_bounds() {
        let Some(bound) = bound else { continue };
        comparisons += 1;
        if quantity(bound).is_none() {
            found.add(format!("{at}/{field}"), format!("{field} must be a number, or a quantity such as 1.5k"));
        }
    }
    if comparisons != 1 {
        found.add(at, "a variable must have exactly one comparison").hint(
            "use stringEquals, numericEquals, numericGreaterThan, numericLessThan, booleanEquals, isPresent or isNull",
        );
    }
}

fn count(flags: [bool; 4]) -> usize {
    flags.into_iter().filter(|flag| *flag).count()
}

fn retry(policy: &WorkflowRetry, at: &str, found: &mut Violations) {
    if policy.max_attempts.is_some_and(|attempts| !(1..=MAX_ATTEMPTS).contains(&attempts)) {
        found.add(format!("{at}/maxAttempts"), format!("maxAttempts must be between 1 and {MAX_ATTEMPTS}"));
    }
    for (field, text) in [("backoffBase", &policy.backoff_base), ("backoffCap", &policy.backoff_cap)] {
        if let Some(text) = text {
            common::duration(text, &format!("{at}/{field}"), found);
        }
    }
    if let (Some(base), Some(cap)) = (duration::of_field(&policy.backoff_base), duration::of_field(&policy.backoff_cap))
        && cap < base
    {
        found.add(format!("{at}/backoffCap"), "backoffCap cannot be less than backoffBase");
    }
}

fn positive_duration(text: Option<&str>, at: &str, found: &mut Violations) {
    let Some(text) = text else { return };
    common::duration(text, at, found);
    if duration::parse(text).is_ok_and(|duration| duration.is_zero()) {
        found.add(at, "the duration must be more than zero");
    }
}
