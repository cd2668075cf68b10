//! Background calls, topics, state and Workflows.

use meitner_crds::{InvocationTarget, PreviewScope};
use serde_json::json;

use super::*;

const ORDER: &str = "\
kind: Workflow
metadata: {name: order}
spec:
  startAt: charge
  states:
    charge: {type: Task, function: {name: hello}, end: true}
";

const RUN: &str = "{kind: WorkflowRun, metadata: {name: first}, spec: {workflowRef: order, input: [1, {a: null}]}}";

/// A Function with these further lines in its spec, of which the first is line 6.
fn worker(lines: &str) -> MemoryTree {
    let head = "kind: Function\nmetadata: {name: worker}\nspec:\n  environment: node\n  package: {subpath: hello}\n";
    hello().file("specs/worker.yaml", format!("{head}{lines}"))
}

fn app(lines: &str) -> MemoryTree {
    let file = format!("functions:\n  hello:\n    run: node server.js\n{lines}");
    MemoryTree::new().file("server.js", "hi").file("meitner.yaml", file)
}

#[test]
fn state_and_invocation_are_read_with_no_warning_but_for_the_backend() {
    let read =
        rendered(worker("  state: {}\n  invocation: {Retry: {maxAttempts: 25}, onFailure: {function: {name: hello}}}"));
    assert_eq!(warnings(&read), [""; 0]);
    let spec = &read.bundle.function("worker").unwrap().spec;
    let invocation = spec.invocation_settings().unwrap();
    assert_eq!((invocation.max_attempts(), invocation.on_failure()), (25, Some(InvocationTarget::Function("hello"))));
    assert!(spec.state_settings().is_some());

    let expected = "specs/worker.yaml:7: state.backend has no effect on this poolmgr function";
    assert_eq!(warnings(&rendered(worker("  state:\n    backend: redis"))), [expected]);
}

#[test]
fn a_mistake_in_the_settings_is_one_error_on_its_line() {
    for (lines, message) in [
        ("  invocation:\n    retry: {maxAttempts: 26}", "maxAttempts must be from 1 to 25"),
        ("  invocation:\n    maxConcurrency: many", "must be a whole number"),
        ("  invocation:\n    onSuccess: {function: {name: helo}}", "Function \"helo\" is not in the specs"),
        ("  invocation:\n    onFailure: {workflow: refund}", "Workflow \"refund\" is not in the specs"),
        ("  state:\n    keyspace: Carts", "is not a valid keyspace"),
    ] {
        let found = errors(worker(lines));
        let [error] = &found[..] else { panic!("{lines}: {found:?}") };
        assert!(error.starts_with("specs/worker.yaml:7: ") && error.contains(message), "{error}");
    }
}

#[test]
fn what_a_task_a_trigger_or_a_run_names_must_be_in_the_specs() {
    let timer =
        "kind: TimeTrigger\nmetadata: {name: nightly}\nspec:\n  cron: '@daily'\n  functionref: {workflow: order}";
    let starters = || hello().file("specs/run.yaml", RUN).file("specs/timer.yaml", timer);
    let expected = [
        "specs/run.yaml:1: Workflow \"order\" is not in the specs",
        "specs/timer.yaml:5: Workflow \"order\" is not in the specs",
    ];
    assert_eq!(errors(starters()), expected);
    let mistyped = starters().file("specs/order.yaml", ORDER.replace("hello", "helo"));
    assert_eq!(errors(mistyped), ["specs/order.yaml:6: Function \"helo\" is not in the specs"]);

    let read = rendered(starters().file("specs/order.yaml", ORDER));
    assert_eq!(warnings(&read), [""; 0]);
    assert_eq!(read.bundle.workflow_runs[0].spec.input, Some(json!([1, {"a": null}])));
}

#[test]
fn the_app_file_has_async_routes_topics_and_settings_and_a_workflow_calls_its_functions() {
    let lines = "    routes: [{path: /jobs, async: true}, /]
    topics: [orders, Order_Events]
    invocation: {}
    state: {maxKeys: 5}";
    let read = rendered(app(lines).file("specs/order.yaml", ORDER));
    assert_eq!(warnings(&read), [""; 0]);
    let bundle = read.bundle;
    assert_eq!(Vec::from_iter(bundle.http_triggers.iter().map(|it| it.spec.is_async())), [true, false]);
    let spec = &bundle.functions[0].spec;
    assert_eq!((spec.invocation_settings().is_some(), spec.state_settings().unwrap().max_keys()), (true, 5));
    let [plain, odd] = &bundle.message_queue_triggers[..] else { panic!("{:?}", bundle.message_queue_triggers) };
    assert_eq!((plain.metadata.name.as_deref(), plain.spec.reads_store()), (Some("hello.orders"), true));
    assert_eq!(odd.spec.topic, "Order_Events");

    let expected = "meitner.yaml:5: timeout must be above 0 and at most 1h";
    assert_eq!(errors(app("    invocation:\n      timeout: 2h")), [expected]);
    assert_eq!(errors(app("    state: {}\n    spec: {state: {}}")).len(), 1);
}

#[test]
fn a_preview_keeps_what_runs_on_its_own_store_and_nothing_that_reaches_a_broker() {
    let reading = |kind: &str| {
        let spec = json!({"messageQueueType": kind, "topic": "orders", "functionref": {"workflow": "order"}});
        json!({"kind": "MessageQueueTrigger", "metadata": {"name": kind}, "spec": spec}).to_string()
    };
    let destinations = "  invocation:
    onSuccess: {topic: {topic: done}}
    onFailure: {topic: {messageQueueType: kafka, topic: failed}}";
    let tree = worker(destinations)
        .file("specs/order.yaml", ORDER)
        .file("specs/run.yaml", RUN)
        .file("specs/own.yaml", reading("statestore"))
        .file("specs/kafka.yaml", reading("kafka"));
    let preview = rendered(tree).bundle.into_preview(&PreviewScope { namespace: "preview".into(), fork: false });
    let triggers = preview.message_queue_triggers.iter().map(|it| it.spec.message_queue_type.as_str());
    assert_eq!(Vec::from_iter(triggers), ["statestore"]);
    assert_eq!((preview.workflows.len(), preview.workflow_runs.len()), (1, 0));
    let invocation = preview.function("worker").unwrap().spec.invocation_settings().unwrap();
    assert_eq!((invocation.on_success(), invocation.on_failure()), (Some(InvocationTarget::Topic("done")), None));
}
