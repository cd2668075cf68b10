//! Tests of the interpreter, on Workflows that validation accepts.

use std::time::Duration;

use meitner_crds::{FunctionSpec, Workflow};
use meitner_store_protocol::jobs::Answer;
use meitner_store_protocol::workers::Outcome;
use meitner_store_protocol::{Blob, Payload};
use serde_json::{Value, from_value, json};

use crate::limits::{MAX_DOCUMENT_BYTES, MAX_ITEMS, MAX_TRANSITIONS};
use crate::*;

fn program(spec: Value) -> Program {
    let workflow = Workflow::new("flow", from_value(spec).unwrap());
    let program = Program::new(&definition(&workflow, |_| Some(4))).unwrap();
    program.validate().unwrap();
    program
}

fn document(value: Value) -> Document {
    Document::of(&value).unwrap()
}

fn at(state: &str, input: Value) -> Position {
    Position { branch: None, state: state.to_owned(), document: document(input) }
}

fn answer(status: u16, body: &str) -> Outcome {
    let payload = Payload { content_type: String::new(), body: Blob(body.to_owned().into()) };
    Outcome::Answered(Answer { status, payload, truncated: false })
}

fn failed_with(next: Next) -> String {
    match next {
        Next::Fail(failure) => failure.error_type,
        other => panic!("it did not fail: {other:?}"),
    }
}

fn order() -> Program {
    program(json!({"startAt": "charge", "defaultRetry": {"maxAttempts": 3, "jitter": false}, "states": {
        "charge": {"function": {"name": "charge"}, "inputPath": "$.card", "resultPath": "$.order.charge",
            "outputPath": "$.order", "timeout": "30s", "next": "ship",
            "catch": [{"errorType": "Declined", "resultPath": "$.error", "next": "ask"},
                      {"errorType": "Fission.All", "next": "stop"}]},
        "ship": {"function": {"name": "ship"}, "retry": {"backoffBase": "1h"}, "end": true},
        "ask": {"type": "Wait", "event": "card", "timeout": "1h", "resultPath": "$.card", "next": "charge"},
        "stop": {"type": "Fail"},
    }}))
}

fn map() -> Program {
    let branch = json!({"startAt": "one", "states": {"one": {"function": {"name": "one"}, "end": true}}});
    program(json!({"startAt": "each", "states": {
        "each": {"type": "Map", "inputPath": "$.job", "itemsPath": "$.items", "branches": [branch], "end": true,
            "catch": [{"errorType": "Fission.All", "next": "done"}]},
        "done": {"type": "Succeed"},
    }}))
}

#[test]
fn a_task_gets_its_input_path_and_its_result_goes_into_the_whole_input() {
    let program = order();
    let mut interpreter = Interpreter::new(&program, 0);
    let mut position = at("charge", json!({"card": "4242", "order": {"id": 7}}));
    let input = document(json!("4242"));
    let charge = Task { function: "charge".into(), input, timeout: Duration::from_secs(30), max_running: 4 };
    assert_eq!(interpreter.enter(&mut position), Next::Call(charge));

    let output = interpreter.output(&position, document(json!("paid")));
    let Ok(Next::Call(ship)) = interpreter.leave(&mut position, output) else { panic!("{position:?}") };
    assert_eq!((ship.input, ship.timeout), (document(json!({"id": 7, "charge": "paid"})), Duration::from_mins(5)));

    let output = interpreter.output(&position, document(json!("shipped")));
    assert_eq!(interpreter.leave(&mut position, output), Ok(Next::Succeed));
    assert_eq!(position.document, document(json!("shipped")));
}

#[test]
fn the_first_catch_that_matches_gets_the_error() {
    let program = order();
    let mut interpreter = Interpreter::new(&program, 0);
    let mut position = at("charge", json!({"card": 1}));
    let next = interpreter.leave(&mut position, Err(Failure::new("Declined", "no funds")));
    assert_eq!(next, Ok(Next::Await { event: "card".into(), timeout: Some(Duration::from_hours(1)) }));
    let error = json!({"errorType": "Declined", "cause": "no funds"});
    assert_eq!(position.document, document(json!({"card": 1, "error": error})));

    let mut position = at("charge", json!({"order": "not an object"}));
    let output = interpreter.output(&position, Document::default());
    assert_eq!(failed_with(interpreter.leave(&mut position, output).unwrap()), error_type::FAILED);
    assert_eq!(position.document.parse().unwrap()["errorType"], error_type::INVALID_PATH);
}

#[test]
fn an_error_that_is_not_caught_leaves_the_position_for_a_retry() {
    let program = order();
    for (state, failure) in [("ship", Failure::new("Lost", "at sea")), ("charge", Failure::limit("too much".into()))] {
        let mut position = at(state, json!(1));
        assert_eq!(Interpreter::new(&program, 0).leave(&mut position, Err(failure.clone())), Err(failure));
        assert_eq!(position, at(state, json!(1)));
    }
}

#[test]
fn only_function_errors_and_timeouts_are_retried_and_a_tasks_policy_replaces_the_default_whole() {
    let program = order();
    let delay = |state: &str, attempt: u32, error: &str| {
        let delay =
            Interpreter::new(&program, 0).retry_delay(&at(state, json!(1)), attempt, &Failure::new(error, 0), 0.5);
        delay.map(|delay| delay.as_secs())
    };
    assert_eq!([1, 2, 3].map(|attempt| delay("charge", attempt, error_type::FUNCTION)), [Some(1), Some(2), None]);
    assert_eq!(delay("charge", 1, error_type::TIMEOUT), Some(1));
    assert_eq!(delay("charge", 1, error_type::PERMANENT), None);
    assert_eq!(delay("charge", 1, "Declined"), None);
    assert_eq!(delay("ship", 1, error_type::FUNCTION), None);
}

#[test]
fn any_answer_with_a_2xx_status_is_a_result() {
    for (body, result) in
        [("", "null"), ("{\"b\": 1, \"a\": 2}", "{\"b\": 1, \"a\": 2}"), ("]", "\"]\""), ("1e999", "\"1e999\"")]
    {
        assert_eq!(result_of(&answer(200, body)).unwrap().as_str(), result);
    }
}

#[test]
fn each_failure_has_its_error_type() {
    let oversize = Outcome::Answered(Answer { status: 200, truncated: true, ..Answer::default() });
    for (outcome, wanted) in [
        (answer(503, r#"{"errorType": "Declined"}"#), "Declined"),
        (answer(429, "slow down"), error_type::PERMANENT),
        (answer(500, "[1]"), error_type::FUNCTION),
        (answer(302, ""), error_type::FUNCTION),
        (oversize, error_type::FUNCTION),
        (Outcome::Failed("reset".into()), error_type::FUNCTION),
        (Outcome::TimedOut("late".into()), error_type::TIMEOUT),
        (Outcome::Undeliverable("gone".into()), error_type::PERMANENT),
    ] {
        assert_eq!(result_of(&outcome).unwrap_err().error_type, wanted, "{outcome:?}");
    }
    let long = result_of(&answer(500, &"x".repeat(1 << 20))).unwrap_err();
    assert!(long.cause.as_str().unwrap().len() <= limits::MAX_CAUSE_BYTES);
}

#[test]
fn a_choice_takes_its_first_rule_that_matches() {
    let large = json!({"variable": "$.sum", "numericGreaterThan": 100});
    let gold = json!({"variable": "$.tier", "stringEquals": "gold"});
    let end = json!({"type": "Succeed"});
    let program = program(json!({"startAt": "pick", "states": {
        "pick": {"type": "Choice", "choices": [
            {"and": [large, gold], "next": "both"},
            {"or": [large, gold], "next": "either"},
            {"not": {"variable": "$.sum", "isPresent": true}, "next": "again"},
        ]},
        "again": {"type": "Choice", "choices": [{"variable": "$.tier", "isNull": true, "next": "both"}], "default": "rest"},
        "both": end, "either": end, "rest": end,
    }}));
    for (input, state) in [
        (json!({"sum": 101, "tier": "gold"}), "both"),
        (json!({"sum": 100, "tier": "gold"}), "either"),
        (json!({}), "rest"),
    ] {
        let mut position = at("pick", input);
        assert_eq!(Interpreter::new(&program, 0).enter(&mut position), Next::Succeed);
        assert_eq!(position.state, state);
    }
    let next = Interpreter::new(&program, 0).enter(&mut at("pick", json!({"sum": "many"})));
    assert_eq!(failed_with(next), error_type::NO_CHOICE);
}

#[test]
fn a_map_forks_for_each_item_of_a_list_that_is_not_too_long() {
    let program = map();
    let enter = |items: Value| Interpreter::new(&program, 0).enter(&mut at("each", json!({"job": {"items": items}})));
    let inputs = Inputs::Items(vec![document(json!(1)), document(json!("b"))]);
    assert_eq!(enter(json!([1, "b"])), Next::Fork(Fork { count: 2, max_concurrency: 10, inputs }));
    assert!(matches!(enter(json!(vec![0; MAX_ITEMS])), Next::Fork(_)));
    assert_eq!(failed_with(enter(json!(vec![0; MAX_ITEMS + 1]))), error_type::PERMANENT);
    assert_eq!(failed_with(enter(json!("no list"))), error_type::PERMANENT);

    let last = Branch { region: "each".into(), index: 9999 };
    assert_eq!(program.start(Some(&last)), "one");
}

#[test]
fn a_document_is_limited_in_size_in_depth_and_in_values() {
    let nested = |depth: usize| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    let many = |item: &str, count: usize| format!("[{}]", vec![item; count].join(","));
    for body in [nested(101), nested(100_000), many("0", 500_000), many("{}", 100_001)] {
        assert_eq!(Document::from_body(body.as_bytes()).unwrap_err().error_type, error_type::LIMIT);
    }
    assert!(Document::from_body(nested(100).as_bytes()).is_ok());
    assert!(Document::of(&json!(format!("\"{}", nested(200)))).is_ok());
    let half = document(json!("x".repeat(MAX_DOCUMENT_BYTES / 2)));
    assert_eq!(Document::list(&[half.clone(), half]).unwrap_err().error_type, error_type::LIMIT);
}

#[test]
fn a_run_is_limited_in_states_and_in_searching() {
    let next = Interpreter::new(&order(), MAX_TRANSITIONS).enter(&mut at("charge", json!({})));
    assert_eq!(failed_with(next), error_type::LIMIT);

    let rules = vec![json!({"variable": "$..found", "isPresent": true, "next": "end"}); 40];
    let program = program(json!({"startAt": "pick", "states": {
        "pick": {"type": "Choice", "choices": rules, "default": "end"}, "end": {"type": "Succeed"},
    }}));
    let enter = |size: usize| Interpreter::new(&program, 0).enter(&mut at("pick", json!("x".repeat(size))));
    assert_eq!(enter(1000), Next::Succeed);
    assert_eq!(failed_with(enter(1 << 20)), error_type::LIMIT);
}

#[test]
fn a_state_is_continued_only_by_one_of_the_same_name_and_type() {
    let changed = program(json!({"startAt": "charge", "states": {
        "charge": {"function": {"name": "pay"}, "next": "ship"},
        "ship": {"type": "Wait", "duration": "1s", "next": "ask"},
        "ask": {"type": "Wait", "duration": "1s", "end": true},
    }}));
    let continued = ["charge", "ship", "ask", "stop"].map(|state| changed.continues(&order(), None, state).is_ok());
    assert_eq!(continued, [true, false, false, false]);
}

#[test]
fn a_function_that_is_not_known_yet_runs_as_many_steps_as_one_with_no_settings() {
    let spec = json!({"startAt": "a", "states": {"a": {"type": "Task", "function": {"name": "f"}, "end": true}}});
    let made = definition(&Workflow::new("flow", from_value(spec).unwrap()), |_| None);
    assert_eq!(made.max_running["f"], FunctionSpec::default().max_running_jobs());
}
