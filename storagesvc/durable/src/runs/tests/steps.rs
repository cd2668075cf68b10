//! Tasks and Waits.

use meitner_store_protocol::Code;
use meitner_store_protocol::runs::RunPhase;
use meitner_store_protocol::workers::Outcome;
use serde_json::{Value, json};

use super::{
    answer_step, assert_error, assert_output, body, call_of, header, history, retry, run, signal, start, task,
    two_steps,
};
use crate::tests::harness::{SECOND, answered, on_both};

#[test]
fn a_finished_step_does_not_run_again_on_a_store_that_has_only_the_database() {
    on_both(|store| {
        let id = store.call(start(&two_steps(), json!({"n": 1})));
        let first = answer_step(store, 200, r#"{"n": 2}"#);
        assert_eq!((body(&first), header(&first, "x-fission-workflow-run")), (json!({"n": 1}), id.as_str()));

        let replica = store.replica();
        assert!(!replica.settle(&first, answered(200, "99")));
        assert_eq!(run(&replica, &id).active_states, ["b"]);
        let second = answer_step(&replica, 200, "done");
        assert_eq!((body(&second), header(&second, "x-meitner-workflow-state")), (json!({"n": 2}), "b"));
        assert_output(store, &id, json!("done"));
        assert_eq!(store.number("SELECT COUNT(*) FROM jobs"), 0);
    });
}

#[test]
fn the_first_task_of_a_run_with_no_input_gets_an_empty_body() {
    on_both(|store| {
        store.call(start(&two_steps(), Value::Null));
        assert!(call_of(&answer_step(store, 200, "")).body.0.is_empty());
        assert_eq!(body(&store.lease_one()), Value::Null);
    });
}

#[test]
fn a_history_has_every_event_with_its_data_and_is_read_in_pages() {
    on_both(|store| {
        let id = store.call(start(&two_steps(), json!(1)));
        answer_step(store, 200, "2");
        answer_step(store, 200, "3");
        let events = history(store, &id, 0, 100);
        let kinds: Vec<&str> = events.iter().map(|event| event.kind.as_str()).collect();
        let step = ["StepScheduled", "StepSucceeded"];
        assert_eq!(kinds, [&["RunStarted"][..], &step[..], &step[..], &["RunSucceeded"][..]].concat());
        assert_eq!((&events[0].spec, &events[0].input), (&Some(two_steps()), &Some(json!(1))));
        assert_eq!((&events[3].input, &events[4].output), (&Some(json!(2)), &Some(json!(3))));
        assert_eq!(history(store, &id, 1, 2), events[1..3]);
        assert!(history(store, &id, run(store, &id).summary.last_event, 100).is_empty());
    });
}

#[test]
fn each_pass_of_a_loop_has_its_own_tries_and_its_own_idempotency_key() {
    let spec = json!({"startAt": "a", "defaultRetry": {"maxAttempts": 2, "jitter": false}, "states": {
        "a": task("again"),
        "again": {"type": "Choice", "choices": [{"variable": "$", "booleanEquals": true, "next": "a"}], "default": "z"},
        "z": {"type": "Succeed"},
    }});
    on_both(|store| {
        let id = store.call(start(&spec, Value::Null));
        let mut keys = Vec::new();
        for result in ["true", "false"] {
            let failed = answer_step(store, 503, "");
            assert!(store.lease(1).is_empty());
            store.advance(SECOND);
            let repeated = answer_step(store, 200, result);
            assert_eq!((failed.attempt, repeated.attempt), (1, 2));
            assert_eq!(header(&failed, "idempotency-key"), header(&repeated, "idempotency-key"));
            keys.push(header(&failed, "idempotency-key").to_owned());
        }
        assert_ne!(keys[0], keys[1]);
        assert_output(store, &id, json!(false));
    });
}

#[test]
fn a_step_that_the_platform_could_not_run_uses_no_try() {
    on_both(|store| {
        let id = store.call(start(&two_steps(), json!(1)));
        store.settle(&store.lease_one(), Outcome::NotRun("no node".into()));
        store.advance(SECOND);
        assert_eq!(answer_step(store, 200, "2").attempt, 1);
        assert_eq!(run(store, &id).active_states, ["b"]);
    });
}

#[test]
fn a_step_outlasts_more_lost_workers_than_a_job_may_and_uses_no_try() {
    on_both(|store| {
        let id = store.call(start(&two_steps(), json!(1)));
        for _ in 0..11 {
            store.lease_one();
            store.elapse(16);
        }
        assert_eq!(answer_step(store, 200, "2").attempt, 1);
        assert_eq!(run(store, &id).active_states, ["b"]);
    });
}

#[test]
fn a_retry_goes_on_from_the_state_that_failed_on_the_new_release() {
    on_both(|store| {
        let id = store.call(start(&two_steps(), json!(1)));
        assert_eq!(store.try_call(retry(&id, &two_steps())), Err(Code::WrongState));
        answer_step(store, 200, "2");
        let failed = answer_step(store, 402, r#"{"errorType": "Declined", "cause": "no\u0000funds"}"#);
        assert_error(store, &id, RunPhase::Failed, "Declined");
        assert_eq!(run(store, &id).summary.cause.as_deref(), Some("no funds"));

        let without_b = json!({"startAt": "a", "states": {"a": task("")}});
        assert_eq!(store.try_call(retry(&id, &without_b)), Err(Code::WrongState));
        store.call(retry(&id, &two_steps()));
        let repeated = answer_step(store, 200, "3");
        assert_eq!((body(&repeated), repeated.release.as_deref()), (json!(2), Some("shop-2")));
        assert_eq!(header(&failed, "idempotency-key"), header(&repeated, "idempotency-key"));
        assert_output(store, &id, json!(3));
    });
}

#[test]
fn a_wait_lasts_for_weeks_with_no_job_unless_the_run_times_out() {
    let states = json!({"nap": {"type": "Wait", "duration": "500h", "end": true}});
    on_both(|store| {
        let patient = store.call(start(&json!({"startAt": "nap", "states": states, "timeout": "501h"}), json!(1)));
        let hasty = store.call(start(&json!({"startAt": "nap", "states": states}), json!(1)));
        store.advance(SECOND * (500 * 3600 - 1));
        assert_eq!(run(store, &patient).active_states, ["nap"]);
        assert_eq!(store.number("SELECT COUNT(*) FROM jobs"), 0);
        assert_error(store, &hasty, RunPhase::TimedOut, "Fission.Timeout");
        store.advance(SECOND);
        assert_output(store, &patient, json!(1));
    });
}

#[test]
fn an_event_is_taken_once_whether_it_comes_early_or_late() {
    let spec = json!({"startAt": "a", "states": {
        "a": task("first"),
        "first": {"type": "Wait", "event": "vote", "resultPath": "$.first", "next": "second"},
        "second": {"type": "Wait", "event": "vote", "resultPath": "$.second", "end": true},
    }});
    on_both(|store| {
        let id = store.call(start(&spec, json!({})));
        let early = signal(&id, "vote", json!("yes"));
        store.call(early.clone());
        store.call(early.clone());
        store.call(signal(&id, "other", json!("ignored")));
        answer_step(store, 200, "{}");
        store.elapse(2);
        assert_eq!(run(store, &id).active_states, ["second"]);

        store.call(signal(&id, "vote", json!("no")));
        assert_output(store, &id, json!({"first": "yes", "second": "no"}));
        assert_eq!(store.try_call(early), Ok(()));
        assert_eq!(store.try_call(signal(&id, "vote", json!("late"))), Err(Code::WrongState));
    });
}

#[test]
fn an_event_that_does_not_come_is_an_error_to_catch() {
    let spec = json!({"startAt": "ask", "states": {
        "ask": {"type": "Wait", "event": "paid", "timeout": "1m", "end": true,
            "catch": [{"errorType": "Fission.Timeout", "next": "remind"}]},
        "remind": task(""),
    }});
    on_both(|store| {
        store.call(start(&spec, json!({})));
        store.advance(59 * SECOND);
        assert!(store.lease(1).is_empty());
        store.advance(SECOND);
        assert_eq!(body(&store.lease_one())["errorType"], "Fission.Timeout");
    });
}

#[test]
fn a_run_that_cannot_be_read_holds_up_no_other_runs_timer() {
    let spec = json!({"startAt": "nap", "states": {"nap": {"type": "Wait", "duration": "1s", "end": true}}});
    on_both(|store| {
        let [damaged, sound] = [1, 2].map(|input| store.call(start(&spec, json!(input))));
        store.script(&format!("UPDATE runs SET progress = '!' WHERE id = '{damaged}'"));
        store.advance(SECOND);
        assert_output(store, &sound, json!(2));
    });
}
