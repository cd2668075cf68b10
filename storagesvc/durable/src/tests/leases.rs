use meitner_store_protocol::Scope;
use meitner_store_protocol::jobs::{Enqueue, Status, Work, reason};
use meitner_store_protocol::limits::{MAX_BODY_BYTES, MAX_MESSAGE_BYTES};
use meitner_store_protocol::workers::{LeaseJobs, Outcome, RenewLeases, WorkerKind};

use super::harness::{SECOND, answered, blob, enqueue, on_both, on_both_with};
use crate::Settings;

#[test]
fn a_waiting_worker_gets_a_job_in_the_commit_that_accepts_it() {
    on_both(|store| {
        let lease = store.client.call(LeaseJobs { kind: WorkerKind::Router, count: 1 });
        let (jobs, id) = store.runtime.block_on(futures::future::join(lease, store.client.call(enqueue("f"))));
        let job = jobs.unwrap().remove(0);
        assert_eq!(job.lease.job, id.unwrap());
        // A commit takes a number, so none came between the job's and its token.
        assert_eq!(job.lease.token, store.number("SELECT seq FROM jobs") + 1);
    });
}

#[test]
fn a_lost_lease_uses_no_attempt_and_is_void_once_another_has_the_job() {
    on_both(|store| {
        let id = store.call(enqueue("f"));
        let lost = store.lease_one();
        store.elapse(10);
        assert!(store.call(RenewLeases { leases: vec![lost.lease.clone()] }).is_empty());
        store.elapse(14);
        assert!(store.lease(9).is_empty());
        store.elapse(2);
        let job = store.lease_one();
        assert_eq!(job.attempt, 1);
        assert_eq!(store.call(RenewLeases { leases: vec![lost.lease.clone()] }), vec![lost.lease.clone()]);
        assert!(!store.settle(&lost, answered(200, "")));

        store.elapse(16);
        assert!(store.call(RenewLeases { leases: vec![job.lease.clone()] }).is_empty());
        assert!(store.lease(9).is_empty());
        store.elapse(16);
        assert_eq!(store.job(&id).summary.status, Status::Pending);
        assert!(store.settle(&job, answered(200, "")));
        assert!(store.lease(9).is_empty());
    });
}

#[test]
fn after_an_outage_a_worker_has_a_whole_lease_to_renew() {
    on_both(|store| {
        store.call(enqueue("f"));
        store.lease_one();
        store.advance(600 * SECOND);
        store.elapse(14);
        assert!(store.lease(9).is_empty());
        store.elapse(2);
        store.lease_one();
    });
}

#[test]
fn a_job_that_loses_every_worker_becomes_a_dead_letter() {
    on_both(|store| {
        let id = store.call(enqueue("f"));
        for _ in 0..10 {
            store.lease_one();
            store.elapse(16);
        }
        assert_eq!(store.job(&id).summary.reason.as_deref(), Some(reason::LEASE_EXPIRED));
    });
}

#[test]
fn a_job_that_was_not_run_uses_no_attempt_and_waits_ever_longer() {
    on_both(|store| {
        store.call(enqueue("f"));
        for delay in [250, 500, 1000, 2000, 4000].map(std::time::Duration::from_millis) {
            let job = store.lease_one();
            assert_eq!(job.attempt, 1);
            store.settle(&job, Outcome::NotRun("no pod".into()));
            store.advance(delay / 2);
            assert!(store.lease(9).is_empty());
            store.advance(delay / 2);
        }
    });
}

#[test]
fn namespaces_take_turns_and_so_do_their_functions() {
    on_both(|store| {
        for (namespace, function) in [("a", "f"), ("a", "g"), ("b", "h")] {
            for _ in 0..6 {
                store.call(Enqueue { scope: Scope::new(namespace, None), ..enqueue(function) });
            }
        }
        let mut order = String::new();
        for _ in 0..8 {
            let job = store.lease(1).remove(0);
            let Work::Call(call) = &job.work else { panic!("{job:?}") };
            order.push_str(&call.function);
            store.settle(&job, answered(200, ""));
        }
        assert_eq!(order, "fhghfhgh");
    });
}

#[test]
fn neither_a_function_nor_a_namespace_runs_more_than_it_may() {
    on_both_with(Settings { max_running: 5, ..Settings::default() }, |store| {
        for _ in 0..4 {
            let mut request = enqueue("narrow");
            request.policy.max_running = 2;
            store.call(request);
        }
        let running = store.lease(99);
        assert_eq!(running.len(), 2);
        store.settle(&running[0], answered(200, ""));
        store.lease_one();
        for _ in 0..9 {
            store.call(enqueue("wide"));
        }
        assert_eq!(store.lease(99).len(), 3);
        store.call(Enqueue { scope: Scope::new("other", None), ..enqueue("wide") });
        assert_eq!(store.replica().lease_one().scope.namespace, "other");
    });
}

#[test]
fn a_workers_jobs_fit_in_one_message() {
    on_both(|store| {
        let mut request = enqueue("f");
        request.call.body = blob(&"x".repeat(MAX_BODY_BYTES));
        for number in 0..26 {
            store.call(Enqueue { id: number.to_string(), ..request.clone() });
        }
        let first = store.lease(99).len();
        assert!(first < 26 && first * 2 * MAX_BODY_BYTES < MAX_MESSAGE_BYTES);
        assert_eq!(first + store.lease(99).len(), 26);
    });
}
