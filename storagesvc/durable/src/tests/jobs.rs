use meitner_store_protocol::jobs::{
    CancelJobs, Destination, Enqueue, GetJob, ListJobs, RetryJobs, Status, Work, reason,
};
use meitner_store_protocol::workers::{LeasedJob, Outcome, WorkerKind};
use meitner_store_protocol::{Code, Scope};
use serde_json::{Value, json};

use super::harness::{SECOND, answered, blob, enqueue, on_both, scope};

fn record_of(job: &LeasedJob) -> Value {
    let Work::Forward { payload, .. } = &job.work else { panic!("{job:?}") };
    serde_json::from_slice(&payload.body.0).unwrap()
}

#[test]
fn a_call_waits_for_its_delay_and_keeps_its_answer() {
    on_both(|store| {
        let request = Enqueue { delay: 5 * SECOND, ..enqueue("f") };
        let id = store.call(request.clone());
        assert_eq!(store.call(request.clone()), id);
        store.advance(4 * SECOND);
        assert!(store.lease(9).is_empty());
        store.advance(SECOND);
        let job = store.lease_one();
        assert_eq!((job.attempt, &job.work), (1, &Work::Call(request.call)));
        assert!(store.settle(&job, answered(201, "out")));
        assert!(!store.settle(&job, answered(500, "again")));

        let done = store.job(&id);
        assert_eq!((done.summary.status, done.summary.attempts, done.work), (Status::Succeeded, 1, None));
        assert_eq!(done.answer.unwrap().payload.body, blob("out"));
        assert_eq!(store.try_call(GetJob { scope: Some(scope("blog")), id }), Err(Code::NotFound));
    });
}

#[test]
fn a_call_is_retried_until_it_is_a_dead_letter_which_can_be_retried() {
    on_both(|store| {
        let id = store.call(Enqueue { release: Some("shop-1".into()), ..enqueue("f") });
        for (outcome, delay) in [(answered(429, ""), 1), (Outcome::Failed("a\0b".into()), 2), (answered(503, ""), 60)] {
            store.settle(&store.lease_one(), outcome);
            store.advance((delay - 1) * SECOND);
            assert!(store.lease(9).is_empty());
            store.advance(SECOND);
        }
        let dead = store.job(&id).summary;
        assert_eq!((dead.status, dead.attempts, dead.reason.as_deref()), (Status::Failed, 3, Some(reason::EXHAUSTED)));

        store.advance(7200 * SECOND);
        assert_eq!(store.call(RetryJobs { scope: Some(scope("blog")), ids: vec![id.clone()] }), 0);
        assert_eq!(store.call(RetryJobs { scope: None, ids: vec![id.clone(), id.clone()] }), 1);
        let job = store.lease_one();
        assert_eq!((job.attempt, job.release.as_deref()), (1, None));
        store.settle(&job, answered(404, ""));
        assert_eq!(store.job(&id).summary.reason.as_deref(), Some(reason::HTTP_4XX));
    });
}

#[test]
fn a_dedup_key_is_one_functions_until_its_call_ends() {
    on_both(|store| {
        let keyed = |function: &str| Enqueue { dedup_key: Some("k".into()), ..enqueue(function) };
        let first = store.call(keyed("f"));
        let job = store.lease_one();
        assert_eq!(store.call(keyed("f")), first);
        assert_ne!(store.call(keyed("g")), first);
        assert_ne!(store.call(Enqueue { scope: scope("blog"), ..keyed("f") }), first);
        store.settle(&job, answered(200, ""));
        assert_ne!(store.call(keyed("f")), first);
    });
}

#[test]
fn a_destination_gets_fissions_record_up_to_depth_three() {
    on_both(|store| {
        let mut request = Enqueue { depth: 2, ..enqueue("f") };
        request.policy.on_success = Some(Destination::Function("next".into()));
        let id = store.call(request.clone());
        store.settle(&store.lease_one(), answered(200, "out"));
        let forward = store.lease_one();
        assert_eq!(forward.depth, 3);
        let context = json!({
            "invocationId": format!("asyncinv/{id}"), "functionRef": "team/f", "condition": "Success", "attempts": 1, "depth": 2,
        });
        let record = json!({
            "version": "1.0", "requestContext": context, "requestPayload": "aW4=",
            "responseContext": {"statusCode": 200}, "responsePayload": "b3V0",
        });
        assert_eq!(record_of(&forward), record);

        store.call(Enqueue { id: "deeper".into(), depth: 3, ..request });
        store.settle(&store.lease_one(), answered(200, ""));
        assert!(store.lease(9).is_empty());
    });
}

#[test]
fn a_call_that_expires_unrun_reaches_its_destination_by_a_broker() {
    on_both(|store| {
        let mut request = enqueue("f");
        request.policy.on_failure = Some(Destination::Kafka("failed".into()));
        let id = store.call(request);
        store.advance(3601 * SECOND);
        assert!(store.lease(9).is_empty());
        assert_eq!(store.job(&id).summary.reason.as_deref(), Some(reason::EXPIRED));
        let forward = store.lease_as(WorkerKind::Broker, 9).remove(0);
        assert_eq!(record_of(&forward)["requestContext"]["condition"], "EventAgeExceeded");
    });
}

#[test]
fn cancelling_voids_a_lease_and_deletes_a_dead_letter() {
    on_both(|store| {
        let dead = store.call(enqueue("f"));
        store.settle(&store.lease_one(), Outcome::Undeliverable("no such function".into()));
        let running = store.call(enqueue("f"));
        let job = store.lease_one();
        let [pending, spared] = [(); 2].map(|()| store.call(enqueue("f")));
        let cancel = CancelJobs { scope: Some(scope("")), ids: vec![dead.clone(), running.clone(), pending] };
        assert_eq!([store.call(cancel.clone()), store.call(cancel)], [3, 0]);
        assert!(!store.settle(&job, answered(200, "")));
        assert_eq!(store.job(&running).summary.reason.as_deref(), Some(reason::CANCELLED));
        assert_eq!(store.try_call(GetJob { scope: None, id: dead }), Err(Code::NotFound));
        assert_eq!(store.lease_one().lease.job, spared);
    });
}

#[test]
fn a_listing_pages_through_what_its_scope_reaches() {
    on_both(|store| {
        let ids = ["f", "g", "f"].map(|function| store.call(enqueue(function)));
        store.lease(1);
        store.call(Enqueue { scope: scope("shop.pr-1"), ..enqueue("f") });
        store.call(Enqueue { scope: Scope::new("other", None), ..enqueue("f") });
        let list = |list: ListJobs| {
            let page = store.call(list);
            (page.items.into_iter().map(|job| job.id).collect::<Vec<_>>(), page.cursor)
        };
        let plain = ListJobs { scope: Some(scope("")), limit: 2, ..ListJobs::default() };
        let (first, cursor) = list(plain.clone());
        assert_eq!(first, [ids[2].as_str(), ids[1].as_str()]);
        assert_eq!(list(ListJobs { cursor, ..plain.clone() }), (vec![ids[0].clone()], None));
        assert_eq!(list(ListJobs { target: Some("g".into()), ..plain }).0, [ids[1].as_str()]);
        assert_eq!(list(ListJobs { status: Some(Status::Pending), ..ListJobs::default() }).0.len(), 4);
    });
}
