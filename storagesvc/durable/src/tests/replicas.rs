use std::collections::BTreeSet;
use std::pin::pin;

use futures::FutureExt;
use meitner_store_protocol::Code;
use meitner_store_protocol::jobs::ListJobs;
use meitner_store_protocol::runs::ListRuns;
use meitner_store_protocol::state::PutKey;
use meitner_store_protocol::tracks::ListPreviews;
use meitner_store_protocol::workers::{LeaseJobs, WorkerKind};

use super::databases::new_postgres;
use super::harness::{Harness, answered, blob, enqueue, on_both, scope};
use super::state::{get, put};
use crate::database::Announcement;
use crate::{Settings, database};

fn increment(store: &Harness) {
    loop {
        let entry = store.call(get("n")).unwrap();
        let value: u32 = std::str::from_utf8(&entry.value.0).unwrap().parse().unwrap();
        match store.try_call(PutKey { expect_version: Some(entry.version), ..put("n", &(value + 1).to_string()) }) {
            Ok(_) => return,
            Err(code) => assert_eq!(code, Code::VersionConflict),
        }
    }
}

#[test]
fn concurrent_compare_and_swap_loses_no_increment() {
    on_both(|store| {
        store.call(put("n", "0"));
        let other = store.replica();
        std::thread::scope(|threads| {
            for replica in [store, store, &other, &other] {
                threads.spawn(move || (0..15).for_each(|_| increment(replica)));
            }
        });
        assert_eq!(store.call(get("n")).unwrap().value, blob("60"));
    });
}

#[test]
fn two_replicas_lease_each_job_once_and_settle_each_others() {
    on_both(|store| {
        let other = store.replica();
        let accepted: BTreeSet<String> = [store, &other].repeat(6).iter().map(|at| at.call(enqueue("f"))).collect();
        let mut leased = Vec::new();
        for (giver, settler) in [(store, &other), (&other, store)].repeat(3) {
            for job in giver.lease(2) {
                assert!(settler.settle(&job, answered(200, "")));
                leased.push(job.lease.job);
            }
        }
        leased.sort();
        assert!(leased.iter().eq(&accepted));
    });
}

/// The clock stands still, so no tick brings the job.
#[test]
fn a_job_wakes_a_worker_at_another_replica() {
    let store = Harness::new(new_postgres(), Settings::default());
    let other = store.replica();
    let jobs = store.runtime.block_on(async {
        let mut lease = pin!(store.client.call(LeaseJobs { kind: WorkerKind::Router, count: 1 }));
        assert!(lease.as_mut().now_or_never().is_none());
        store.client.call(ListPreviews {}).await.unwrap();
        other.client.call(enqueue("f")).await.unwrap();
        lease.await.unwrap()
    });
    assert_eq!(jobs.len(), 1);
}

#[test]
fn lost_connections_are_made_again_unnoticed() {
    let store = Harness::new(new_postgres(), Settings::default());
    store.call(put("k", "1"));
    store.call(get("k"));
    store.script(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
         WHERE datname = current_database() AND pid <> pg_backend_pid()",
    );
    assert_eq!(store.call(put("k", "2")), 2);
    assert_eq!(store.call(get("k")).unwrap().version, 2);
}

#[test]
fn a_frozen_replica_holds_up_no_read_and_loses_the_lock() {
    let store = Harness::new(new_postgres(), Settings::default());
    store.call(put("k", "1"));
    let mut frozen = database::connect(&store.location).unwrap();
    frozen.begin().unwrap();
    assert!(store.call(get("k")).is_some());
    assert_eq!(store.call(put("k", "2")), 2);
    assert!(frozen.commit(Some(1), &Announcement::default()).is_err());
}

#[test]
fn a_listing_is_not_the_writers_work() {
    on_both(|store| {
        store.call(enqueue("f"));
        let mut other = database::connect(&store.location).unwrap();
        other.begin_maintenance().unwrap();
        assert_eq!(store.call(ListJobs { scope: Some(scope("shop")), ..ListJobs::default() }).items.len(), 1);
        assert!(store.call(ListRuns::default()).items.is_empty());
        other.commit(None, &Announcement::default()).unwrap();
    });
}
