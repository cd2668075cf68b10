//! Tests of the validation, the paths and the comparisons of workflows.

use serde_json::{Value, from_value, json};

use super::*;
use crate::validate::Validate;

fn task(next: &str) -> Value {
    json!({"type": "Task", "function": {"name": "work"}, "next": next})
}

/// The places of the faults in a Workflow that starts at `a`, and has a last state `z`.
fn faults(mut states: Value) -> Vec<String> {
    states["z"] = json!({"type": "Succeed"});
    let spec: WorkflowSpec = from_value(json!({"startAt": "a", "states": states})).unwrap();
    spec.violations().into_iter().map(|violation| violation.pointer).collect()
}

#[test]
fn a_workflow_with_every_type_of_state_is_valid_and_is_stored_as_written() {
    let branch = json!({"startAt": "b", "states": {"b": {"type": "Task", "function": {"type": "name", "name": "b"}, "end": true}}});
    let written = json!({"startAt": "a", "timeout": "720h", "defaultRetry": {"jitter": false}, "states": {
        "a": {"type": "Choice", "default": "no", "choices": [
            {"variable": "$.tier", "stringEquals": "", "next": "both"},
            {"and": [{"variable": "$.sum", "numericLessThan": 9.5}], "next": "each"},
        ]},
        "both": {"type": "Parallel", "branches": [branch, branch], "next": "nap"},
        "each": {"type": "Map", "itemsPath": "$.items", "maxConcurrency": 2, "branches": [branch], "next": "nap"},
        "nap": {"type": "Wait", "duration": "1h", "next": "ask"},
        "ask": {"type": "Wait", "event": "order.paid", "timeout": "1h", "resultPath": "$.paid", "end": true,
            "catch": [{"errorType": "Fission.Timeout", "next": "a"}]},
        "no": {"type": "Fail"},
    }});
    let spec: WorkflowSpec = from_value(written.clone()).unwrap();
    assert_eq!(spec.validate(), Ok(()));
    assert_eq!(json!(spec), written);
    assert_eq!(spec.calls()[1].pointer, "/spec/states/both/branches/1/states/b/function/name");
}

#[test]
fn a_broken_graph_is_reported_where_it_breaks() {
    assert_eq!(faults(json!({"a": task("typo")})), ["/spec/states/a/next"]);
    assert_eq!(faults(json!({"b": task("z")})), ["/spec/startAt"]);
    assert_eq!(faults(json!({"a": task("z"), "lost": task("z")})), ["/spec/states/lost"]);
    assert_eq!(faults(json!({"a": task("a")})), ["/spec/states/z", "/spec/startAt"]);
    let leaves = json!({"startAt": "b", "states": {"b": task("z")}});
    assert_eq!(
        faults(json!({"a": {"type": "Parallel", "branches": [leaves], "next": "z"}})),
        ["/spec/states/a/branches/0/states/b/next"]
    );
}

#[test]
fn a_loop_needs_more_than_choices() {
    let choice = |next| json!({"type": "Choice", "default": "z", "choices": [{"variable": "$.go", "isPresent": true, "next": next}]});
    assert_eq!(faults(json!({"a": choice("b"), "b": choice("a")})), ["/spec/states/a"]);
    assert_eq!(faults(json!({"a": choice("b"), "b": task("a")})), [""; 0]);
}

#[test]
fn each_wrong_field_of_a_task_is_named() {
    let caught = json!({"errorType": "Late", "next": "z"});
    for (field, value, place) in [
        ("end", json!(true), ""),
        ("function", json!({}), ""),
        ("function", json!({"name": "work", "alias": "live"}), "/function"),
        ("duration", json!("1s"), "/duration"),
        ("itemsPath", json!("$"), "/itemsPath"),
        ("timeout", json!("0s"), "/timeout"),
        ("retry", json!({"maxAttempts": 11}), "/retry/maxAttempts"),
        ("retry", json!({"backoffBase": "2m", "backoffCap": "1m"}), "/retry/backoffCap"),
        ("catch", json!([caught, caught]), "/catch/1/errorType"),
        ("inputPath", json!("order"), "/inputPath"),
        ("resultPath", json!("$.items[*]"), "/resultPath"),
    ] {
        let mut state = task("z");
        state[field] = value;
        assert_eq!(faults(json!({"a": state})), [format!("/spec/states/a{place}")], "{field}");
    }
}

#[test]
fn each_wrong_state_of_another_type_is_named() {
    let nested = json!({"startAt": "b", "states": {"b": {"type": "Map", "end": true}}});
    let choice = |rule: Value| json!({"type": "Choice", "choices": [rule]});
    for (state, place) in [
        (json!({"type": "Wait", "next": "z"}), ""),
        (json!({"type": "Wait", "duration": "1s", "event": "paid", "next": "z"}), ""),
        (json!({"type": "Wait", "duration": "1s", "timeout": "1s", "next": "z"}), "/timeout"),
        (json!({"type": "Wait", "event": "a/b", "next": "z"}), "/event"),
        (json!({"type": "Map", "itemsPath": "$", "next": "z"}), "/branches"),
        (json!({"type": "Parallel", "branches": [nested], "next": "z"}), "/branches/0/states/b/type"),
        (choice(json!({"variable": "$.a", "next": "z"})), "/choices/0"),
        (choice(json!({"variable": "$.a", "numericEquals": "many", "next": "z"})), "/choices/0/numericEquals"),
        (choice(json!({"or": [{"variable": "$[", "isNull": true}], "next": "z"})), "/choices/0/or/0/variable"),
    ] {
        assert_eq!(faults(json!({"a": state})), [format!("/spec/states/a{place}")], "{state}");
    }
}

#[test]
fn a_path_reads_its_first_match() {
    let document = json!({"a-b": 1, "odd key": 2, "none": null, "items": [{"id": "x", "n": 1}, {"id": "y", "n": 2}],
        "1st": [{"is-new": true}]});
    for (path, value) in [
        ("$", Some(document.clone())),
        ("$.a-b", Some(json!(1))),
        ("$['odd key']", Some(json!(2))),
        ("$[\"odd key\"]", Some(json!(2))),
        ("$.none", Some(Value::Null)),
        ("$.items[0].id", Some(json!("x"))),
        ("$.items[-1].id", Some(json!("y"))),
        ("$.items[*].id", Some(json!("x"))),
        ("$.items[1:].id", Some(json!("y"))),
        ("$.items[?(@.n > 1.5)].id", Some(json!("y"))),
        ("$.items[?(@.id == '$..?')]", None),
        ("$.1st[*].is-new", Some(json!(true))),
        ("$..is-new", Some(json!(true))),
        ("$.items[2]", None),
        ("$.a-b.c", None),
    ] {
        assert_eq!(path.parse::<WorkflowPath>().unwrap().get(&document), value.as_ref(), "{path}");
    }
}

#[test]
fn a_path_that_is_broken_or_could_be_slow_is_refused() {
    let long = format!("${}", ".a".repeat(200));
    for path in ["", "a.b", "@.a", "$.", "$[", "$['é", "$.a[?(@.b >]", "$..a..b", "$[?$.*]", "$[0,0,0][0,0,0]", &long]
    {
        assert!(path.parse::<WorkflowPath>().is_err(), "{path}");
    }
}

#[test]
fn a_path_writes_through_missing_objects_but_not_through_other_values() {
    let written = |path: &str, mut document: Value| {
        path.parse::<WorkflowPath>().unwrap().set(&mut document, json!(7)).ok().map(|()| document)
    };
    assert_eq!(written("$", json!([1])), Some(json!(7)));
    assert_eq!(written("$.a.b", json!({"kept": 1})), Some(json!({"kept": 1, "a": {"b": 7}})));
    assert_eq!(written("$.a", Value::Null), Some(json!({"a": 7})));
    assert_eq!(written("$[-1]", json!([1, 2])), Some(json!([1, 7])));
    assert_eq!(written("$.a.b", json!({"a": 5})), None);
    assert_eq!(written("$[2]", json!([1, 2])), None);
}

#[test]
fn a_comparison_holds_only_for_a_value_of_its_type() {
    for (condition, value, holds) in [
        (json!({"numericGreaterThan": 5}), Some(json!(5.5)), true),
        (json!({"numericGreaterThan": 5}), Some(json!("9")), false),
        (json!({"numericGreaterThan": 5}), None, false),
        (json!({"numericLessThan": "1Ki"}), Some(json!(1023)), true),
        (json!({"numericEquals": "1100m"}), Some(json!(1.1)), true),
        (json!({"numericEquals": "9007199254740993"}), Some(json!(9_007_199_254_740_992_i64)), false),
        (json!({"stringEquals": "1"}), Some(json!(1)), false),
        (json!({"booleanEquals": false}), Some(json!(false)), true),
        (json!({"isPresent": true}), Some(Value::Null), true),
        (json!({"isNull": true}), None, false),
        (json!({"isNull": false}), None, true),
    ] {
        let parsed: WorkflowCondition = from_value(condition.clone()).unwrap();
        assert_eq!(parsed.holds(value.as_ref()), holds, "{condition} for {value:?}");
    }
}
