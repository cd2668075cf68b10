//! The conformance tests of runs. Each is done on SQLite and on PostgreSQL.

mod branches;
mod lifetime;
mod steps;
mod waits;

use meitner_store_protocol::jobs::{Call, Work};
use meitner_store_protocol::new_id;
use meitner_store_protocol::runs::{
    Definition, GetRun, RetryRun, RunDetail, RunEvent, RunHistory, RunPhase, SignalRun, StartRun,
};
use meitner_store_protocol::workers::LeasedJob;
use serde_json::{Value, json};

use crate::tests::harness::{Harness, answered, scope};

/// A Task that calls the function `work`. With no `next`, it is the last state.
fn task(next: &str) -> Value {
    json!({"function": {"name": "work"}, "next": next, "end": next.is_empty()})
}

fn definition(spec: &Value) -> Definition {
    Definition { name: "order".into(), spec: spec.to_string().into(), max_running: [("work".into(), 100)].into() }
}

/// A Workflow of the Tasks `a` and `b`.
fn two_steps() -> Value {
    json!({"startAt": "a", "states": {"a": task("b"), "b": task("")}})
}

/// A run on the Release `shop-1`.
fn start(spec: &Value, input: Value) -> StartRun {
    StartRun {
        id: new_id(),
        scope: scope("shop"),
        release: Some("shop-1".into()),
        definition: definition(spec),
        input,
        dedup_key: None,
        object: None,
        trace: None,
        depth: 0,
    }
}

/// A retry on the Release `shop-2`.
fn retry(id: &str, spec: &Value) -> RetryRun {
    RetryRun { scope: scope("shop"), id: id.into(), release: Some("shop-2".into()), definition: definition(spec) }
}

fn signal(run: &str, name: &str, data: Value) -> SignalRun {
    SignalRun { id: new_id(), scope: scope("shop"), run: run.into(), name: name.into(), data }
}

fn run(store: &Harness, id: &str) -> RunDetail {
    store.call(GetRun { scope: None, id: id.into() })
}

#[track_caller]
fn assert_output(store: &Harness, id: &str, output: Value) {
    let run = run(store, id);
    assert_eq!((run.summary.phase, run.output), (RunPhase::Succeeded, Some(output)), "{:?}", run.summary);
}

#[track_caller]
fn assert_error(store: &Harness, id: &str, phase: RunPhase, error_type: &str) {
    let summary = run(store, id).summary;
    assert_eq!((summary.phase, summary.error_type.as_deref()), (phase, Some(error_type)));
}

fn history(store: &Harness, id: &str, after: u64, limit: u32) -> Vec<RunEvent> {
    store.call(RunHistory { scope: None, id: id.into(), after, limit, with_data: true })
}

fn call_of(job: &LeasedJob) -> &Call {
    match &job.work {
        Work::Call(call) => call,
        Work::Forward { .. } => panic!("{job:?} is no call"),
    }
}

fn body(job: &LeasedJob) -> Value {
    serde_json::from_slice(&call_of(job).body.0).unwrap()
}

fn header<'a>(job: &'a LeasedJob, name: &str) -> &'a str {
    &call_of(job).headers.iter().find(|(found, _)| found == name).unwrap().1
}

/// Answers the one step that must be due, and gives its job.
#[track_caller]
fn answer_step(store: &Harness, status: u16, body: &str) -> LeasedJob {
    let job = store.lease_one();
    assert!(store.settle(&job, answered(status, body)));
    job
}
