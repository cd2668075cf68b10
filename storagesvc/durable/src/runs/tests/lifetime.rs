//! Starting, finding, moving, cancelling and deleting runs.

use futures::future::try_join_all;
use meitner_store_protocol::runs::{CancelRun, GetRun, ListRuns, MoveRun, RunPhase, StartRun};
use meitner_store_protocol::tracks::{ErasePreview, Hold, ListHolds, ListPreviews, Unpin};
use meitner_store_protocol::workers::Outcome;
use meitner_store_protocol::{Code, Scope};
use serde_json::{Value, json};

use super::{
    answer_step, assert_error, assert_output, call_of, definition, retry, run, signal, start, task, two_steps,
};
use crate::Settings;
use crate::runs::TABLES;
use crate::tests::harness::{Harness, SECOND, answered, on_both, on_both_with, scope};

/// A Workflow whose runs end as they start.
fn instant(kind: &str) -> Value {
    json!({"startAt": "z", "states": {"z": {"type": kind}}})
}

fn listed(store: &Harness, request: ListRuns) -> Vec<String> {
    store.call(request).items.into_iter().map(|run| run.id).collect()
}

#[track_caller]
fn assert_nothing_is_left(store: &Harness) {
    for table in TABLES.iter().chain(&["jobs"]) {
        assert_eq!(store.number(&format!("SELECT COUNT(*) FROM {table}")), 0, "{table}");
    }
    assert_eq!((store.counter("runs"), store.counter("bytes")), (0, 0));
}

#[test]
fn a_start_is_repeatable_and_a_dedup_key_holds_for_one_workflow_until_its_run_ends() {
    on_both(|store| {
        let keyed = || StartRun { dedup_key: Some("order-7".into()), ..start(&two_steps(), json!(1)) };
        let first = keyed();
        assert_eq!([first.clone(), first.clone(), keyed()].map(|request| store.call(request)), [first.id.as_str(); 3]);
        answer_step(store, 200, "");
        answer_step(store, 200, "");

        let again = store.call(keyed());
        assert_ne!(again, first.id);
        assert_ne!(store.call(StartRun { scope: scope("blog"), ..keyed() }), again);
        let mut other = keyed();
        other.definition.name = "refund".into();
        assert_ne!(store.call(other), again);
        assert_eq!(store.number("SELECT COUNT(*) FROM run_definitions"), 2);
    });
}

#[test]
fn a_bad_start_is_refused_and_leaves_nothing() {
    on_both(|store| {
        let broken = json!({"startAt": "a", "states": {"a": task("missing")}});
        assert_eq!(store.try_call(start(&broken, json!(1))), Err(Code::BadRequest));
        assert_eq!(store.try_call(start(&json!("no spec"), json!(1))), Err(Code::BadRequest));
        assert_eq!(store.try_call(start(&two_steps(), json!("x".repeat(256 << 10)))), Err(Code::TooLarge));
        assert_nothing_is_left(store);
    });
}

#[test]
fn a_full_quota_refuses_new_runs_and_stops_none_that_has_begun() {
    on_both_with(Settings { max_runs: 1, max_bytes: 64 << 10, ..Settings::default() }, |store| {
        let first = start(&two_steps(), json!(1));
        let id = store.call(first.clone());
        assert_eq!(store.try_call(start(&two_steps(), json!(1))), Err(Code::Quota));
        assert_eq!(store.call(first), id);

        let large = "x".repeat(100 << 10);
        answer_step(store, 200, &large);
        answer_step(store, 200, &large);
        assert_output(store, &id, json!(large));
        assert_eq!(store.try_call(start(&two_steps(), json!(1))), Err(Code::Quota));
        store.call(CancelRun { scope: None, id, delete: true });
        store.call(start(&two_steps(), json!(1)));
    });
}

#[test]
fn far_past_the_quota_a_run_fails_without_its_new_document_and_can_be_retried() {
    on_both_with(Settings { max_bytes: 64 << 10, ..Settings::default() }, |store| {
        let one_step = json!({"startAt": "a", "states": {"a": task("")}});
        let begin = |spec: &Value| (store.call(start(spec, json!(1))), store.lease_one());
        let [(filling, fills), (growing, grows), (ending, ends)] = [&one_step, &two_steps(), &one_step].map(begin);
        let large = "x".repeat(2 << 20);
        store.settle(&fills, answered(200, &large));
        assert_output(store, &filling, json!(large));

        let bytes = store.counter("bytes");
        assert!(store.settle(&grows, answered(200, &large)));
        assert_error(store, &growing, RunPhase::Failed, "Meitner.LimitExceeded");
        assert!(store.counter("bytes") < bytes + 4096 && store.lease(9).is_empty());
        store.settle(&ends, answered(200, "2"));
        assert_output(store, &ending, json!(2));

        assert_eq!(store.try_call(retry(&growing, &two_steps())), Err(Code::Quota));
        store.call(CancelRun { scope: None, id: filling, delete: true });
        store.call(retry(&growing, &two_steps()));
        answer_step(store, 200, "2");
        answer_step(store, 200, "3");
        assert_output(store, &growing, json!(3));
        assert_eq!(store.counter("runs"), 0);
    });
}

#[test]
fn a_scope_sees_only_the_runs_that_it_reaches() {
    on_both(|store| {
        let [shop, blog, preview] = ["shop", "blog", "shop.pr-7"]
            .map(|track| store.call(StartRun { scope: scope(track), ..start(&two_steps(), json!(1)) }));
        let within = |scope: Scope| ListRuns { scope: Some(scope), ..ListRuns::default() };
        assert_eq!(listed(store, within(scope("shop"))), [shop.as_str()]);
        assert_eq!(listed(store, within(scope(""))), [blog.as_str(), shop.as_str()]);
        assert!(listed(store, within(Scope::new("other", None))).is_empty());
        assert!(listed(store, ListRuns { phase: Some(RunPhase::Failed), ..ListRuns::default() }).is_empty());
        let ids = vec![shop.clone(), preview.clone(), "absent".to_owned()];
        assert_eq!(listed(store, ListRuns { ids, ..within(scope("shop")) }), [shop.as_str()]);

        let cursor = store.call(ListRuns { limit: 2, ..ListRuns::default() }).cursor;
        assert_eq!(listed(store, ListRuns { cursor, ..ListRuns::default() }), [shop.as_str()]);

        assert_eq!(store.try_call(GetRun { scope: Some(scope("shop.pr-7")), id: shop }), Err(Code::NotFound));
        assert_eq!(store.try_call(signal(&preview, "go", json!(1))), Err(Code::NotFound));
        let foreign = CancelRun { scope: Some(scope("shop")), id: blog.clone(), delete: false };
        assert_eq!(store.try_call(foreign.clone()), Err(Code::NotFound));
        store.call(CancelRun { delete: true, ..foreign });
        assert_eq!(run(store, &blog).summary.phase, RunPhase::Running);
    });
}

#[test]
fn a_cancelled_run_ignores_the_step_that_was_under_way() {
    on_both(|store| {
        let id = store.call(start(&two_steps(), json!(1)));
        let job = store.lease_one();
        store.call(CancelRun { scope: None, id: id.clone(), delete: false });
        assert!(!store.settle(&job, answered(200, "2")));
        assert_eq!((run(store, &id).summary.phase, store.counter("runs")), (RunPhase::Cancelled, 0));
        assert!(store.lease(1).is_empty());
    });
}

#[test]
fn a_queued_step_follows_its_run_to_another_release_and_off_it() {
    on_both(|store| {
        let id = store.call(start(&two_steps(), json!(1)));
        let held_by = |release: &str| [Hold { scope: scope("shop"), release: release.into(), jobs: 0, runs: 1 }];
        assert_eq!(store.call(ListHolds {}), held_by("shop-1"));
        let to = |spec: Value| MoveRun {
            scope: scope("shop"),
            id: id.clone(),
            release: Some("shop-2".into()),
            definition: definition(&spec),
        };
        let waits = json!({"startAt": "a", "states": {"a": {"type": "Wait", "duration": "1s", "end": true}}});
        assert_eq!(store.try_call(to(waits)), Err(Code::WrongState));
        store.call(to(json!({"startAt": "a", "states": {"a": {"function": {"name": "renamed"}, "end": true}}})));
        assert_eq!(store.call(ListHolds {}), held_by("shop-2"));

        let job = store.lease_one();
        assert_eq!(job.release.as_deref(), Some("shop-2"));
        store.settle(&job, Outcome::Undeliverable("there is no function work".into()));
        assert_eq!(store.call(Unpin { scope: scope("shop"), release: "shop-2".into() }), 1);
        assert!(store.call(ListHolds {}).is_empty());
        let job = answer_step(store, 200, "2");
        assert_eq!((call_of(&job).function.as_str(), job.release.as_deref()), ("renamed", None));
        assert_output(store, &id, json!(2));
    });
}

#[test]
fn a_run_holds_its_release_only_while_it_is_unfinished() {
    on_both(|store| {
        let held = || Vec::from_iter(store.replica().call(ListHolds {}).into_iter().map(|it| (it.release, it.runs)));
        store.call(start(&instant("Succeed"), json!(1)));
        let failed = store.call(start(&two_steps(), json!(1)));
        answer_step(store, 400, "");
        assert!(held().is_empty());

        store.call(retry(&failed, &two_steps()));
        let [cancelled, deleted] = [1, 2].map(|input| store.call(start(&two_steps(), json!(input))));
        assert_eq!(held(), [("shop-1".to_owned(), 2), ("shop-2".to_owned(), 1)]);
        store.call(CancelRun { scope: None, id: cancelled, delete: false });
        store.call(CancelRun { scope: None, id: deleted, delete: true });
        assert_eq!(held(), [("shop-2".to_owned(), 1)]);
    });
}

#[test]
fn finished_runs_are_swept_but_one_of_an_object_stays_until_it_is_deleted() {
    let settings = Settings { keep_finished: 100 * SECOND, keep_dead: 1000 * SECOND, ..Settings::default() };
    on_both_with(settings, |store| {
        store.call(start(&instant("Succeed"), json!(1)));
        let failed = store.call(start(&instant("Fail"), json!(1)));
        let kept = store.call(StartRun { object: Some("first".into()), ..start(&instant("Succeed"), json!(1)) });
        store.advance(200 * SECOND);
        assert_eq!(listed(store, ListRuns::default()), [kept.as_str(), failed.as_str()]);
        store.advance(1000 * SECOND);
        assert_eq!(listed(store, ListRuns::default()), [kept.as_str()]);
        store.call(CancelRun { scope: None, id: kept, delete: true });
        store.advance(100 * SECOND);
        assert_nothing_is_left(store);
    });
}

#[test]
fn a_workflows_retention_keeps_the_newest_for_its_own_time() {
    let mut spec = instant("Succeed");
    spec["historyRetention"] = json!({"maxCount": 2, "maxAge": "100h"});
    on_both(|store| {
        let ids = [1, 2, 3].map(|input| store.call(start(&spec, json!(input))));
        store.advance(99 * 3600 * SECOND);
        assert_eq!(listed(store, ListRuns::default()), [ids[2].as_str(), ids[1].as_str()]);
        store.advance(3600 * SECOND);
        assert_nothing_is_left(store);
    });
}

#[test]
fn a_previews_runs_go_with_it() {
    let branch = json!({"startAt": "one", "states": {"one": task("")}});
    let spec = json!({"startAt": "all", "states": {"all": {"type": "Parallel", "branches": [branch], "end": true}}});
    on_both(|store| {
        let preview = scope("shop.pr-7");
        let id = store.call(StartRun { scope: preview.clone(), ..start(&spec, json!(1)) });
        let mut event = signal(&id, "early", json!(1));
        event.scope = preview.clone();
        store.call(event);
        assert_eq!(store.call(ListPreviews {}), [scope("shop.pr-7")]);
        assert!(!store.call(ErasePreview { scope: preview }));
        assert!(store.call(ListPreviews {}).is_empty());
        assert_nothing_is_left(store);
    });
}

#[test]
fn many_runs_of_a_preview_are_erased_in_pieces() {
    on_both(|store| {
        let in_preview = || StartRun { scope: scope("shop.pr-7"), ..start(&two_steps(), json!(1)) };
        store.runtime.block_on(try_join_all((0..201).map(|_| store.client.call(in_preview())))).unwrap();
        assert!(store.call(ErasePreview { scope: scope("shop.pr-7") }));
        assert_eq!(store.counter("runs"), 1);
        assert!(!store.call(ErasePreview { scope: scope("shop.pr-7") }));
        assert_nothing_is_left(store);
    });
}
