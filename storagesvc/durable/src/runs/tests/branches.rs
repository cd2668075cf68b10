//! Parallel and Map states.

use std::collections::BTreeSet;

use meitner_store_protocol::runs::RunPhase;
use meitner_store_protocol::workers::LeasedJob;
use serde_json::{Value, json};

use super::{answer_step, assert_error, assert_output, body, header, retry, run, signal, start, task};
use crate::tests::harness::{Harness, SECOND, answered, on_both};

/// A Workflow of one Map over its input, whose branch has one state.
fn map(state: Value, max_concurrency: u32) -> Value {
    let branch = json!({"startAt": "one", "states": {"one": state}});
    json!({"startAt": "each", "states": {
        "each": {"type": "Map", "itemsPath": "$", "maxConcurrency": max_concurrency, "branches": [branch], "end": true},
    }})
}

/// The due jobs, in the order of their branches.
fn lease_branches(store: &Harness) -> Vec<LeasedJob> {
    let mut jobs = store.lease(100);
    jobs.sort_by_key(|job| header(job, "x-fission-workflow-branch").parse::<u32>().unwrap());
    jobs
}

#[test]
fn a_map_keeps_to_its_concurrency_and_joins_in_order() {
    // Three of these fill a page of inputs.
    let items: Vec<Value> = (0..12).map(|n| json!({"n": n, "text": "a\n".repeat(2000)})).collect();
    on_both(|store| {
        let id = store.call(start(&map(task(""), 4), json!(items)));
        assert_eq!(run(store, &id).active_states, ["each", "one"]);
        let mut keys = BTreeSet::new();
        for _ in 0..3 {
            let jobs = lease_branches(store);
            assert_eq!(jobs.len(), 4);
            for job in jobs.iter().rev() {
                keys.insert(header(job, "idempotency-key").to_owned());
                store.settle(job, answered(200, &body(job)["n"].to_string()));
            }
        }
        assert_eq!(keys.len(), 12);
        assert_output(store, &id, json!(Vec::from_iter(0..12)));
        assert_eq!(store.number("SELECT (SELECT COUNT(*) FROM run_branches) + (SELECT COUNT(*) FROM run_inputs)"), 0);
    });
}

#[test]
fn a_map_takes_no_items_or_ten_thousand() {
    on_both(|store| {
        let spec = map(json!({"type": "Succeed"}), 10);
        assert_output(store, &store.call(start(&spec, json!([]))), json!([]));

        let items = json!(Vec::from_iter(0..10_000));
        let id = store.call(start(&spec, items.clone()));
        for _ in 0..1000 {
            if run(store, &id).summary.phase != RunPhase::Running {
                break;
            }
            store.advance(SECOND);
        }
        assert_output(store, &id, items);
    });
}

#[test]
fn a_branch_that_fails_stops_the_others_and_is_caught() {
    let branch = json!({"startAt": "one", "states": {"one": task("")}});
    let spec = json!({"startAt": "both", "states": {
        "both": {"type": "Parallel", "inputPath": "$.order", "branches": [branch, branch], "end": true,
            "catch": [{"errorType": "Fission.BranchFailed", "resultPath": "$.error", "next": "undo"}]},
        "undo": task(""),
    }});
    on_both(|store| {
        store.call(start(&spec, json!({"order": 7})));
        let jobs = lease_branches(store);
        assert_eq!(jobs.iter().map(body).collect::<Vec<_>>(), [json!(7), json!(7)]);
        store.settle(&jobs[1], answered(409, r#"{"errorType": "SoldOut"}"#));
        assert!(!store.settle(&jobs[0], answered(200, "1")));
        let cause = json!({"branch": "1", "errorType": "SoldOut", "cause": null});
        let error = json!({"errorType": "Fission.BranchFailed", "cause": cause});
        assert_eq!(body(&store.lease_one()), json!({"order": 7, "error": error}));
    });
}

#[test]
fn a_retry_repeats_no_branch_that_had_finished() {
    on_both(|store| {
        let spec = map(task(""), 1);
        let id = store.call(start(&spec, json!(["a", "b", "c"])));
        answer_step(store, 200, "A");
        answer_step(store, 500, "");
        assert_error(store, &id, RunPhase::Failed, "Fission.BranchFailed");

        store.call(retry(&id, &spec));
        store.advance(SECOND);
        assert_eq!(body(&answer_step(store, 200, "B")), "b");
        assert_eq!(body(&answer_step(store, 200, "C")), "c");
        assert_output(store, &id, json!(["A", "B", "C"]));
    });
}

#[test]
fn branches_sleep_and_each_event_goes_to_one_of_them() {
    on_both(|store| {
        let sleepers = map(json!({"type": "Wait", "duration": "1m", "end": true}), 10);
        let voters = map(json!({"type": "Wait", "event": "vote", "end": true}), 10);
        let [sleeping, voting] = [sleepers, voters].map(|spec| store.call(start(&spec, json!([1, 2]))));
        store.call(signal(&voting, "vote", json!("yes")));
        store.advance(60 * SECOND);
        assert_output(store, &sleeping, json!([1, 2]));
        assert_eq!(run(store, &voting).summary.phase, RunPhase::Running);
        store.call(signal(&voting, "vote", json!("no")));
        assert_output(store, &voting, json!(["yes", "no"]));
    });
}

#[test]
fn results_that_are_too_large_to_join_fail_the_run_before_the_rest_begin() {
    on_both(|store| {
        let id = store.call(start(&map(task(""), 1), json!([1, 2, 3, 4])));
        for _ in 0..3 {
            answer_step(store, 200, &"x".repeat(3 << 20));
        }
        assert_error(store, &id, RunPhase::Failed, "Meitner.LimitExceeded");
        assert!(store.lease(1).is_empty());
    });
}
