//! A wait that nothing wakes gives `None`, so each test that gets its job has shown a wake.

use meitner_store_protocol::Code;
use meitner_store_protocol::jobs::{CancelJobs, GetJob, Status, WaitForJob};
use tempfile::TempDir;

use super::databases::new_postgres;
use super::harness::{Harness, SECOND, answered, blob, enqueue, on_both, scope};
use crate::{Location, Settings};

fn wait(id: &str) -> WaitForJob {
    WaitForJob(GetJob { scope: None, id: id.to_owned() })
}

#[test]
fn a_wait_outlasts_a_failed_try_and_gets_the_jobs_answer() {
    on_both(|store| {
        let id = store.call(enqueue("f"));
        let ended = store.wait_during(wait(&id), || {
            store.settle(&store.lease_one(), answered(500, ""));
            store.advance(SECOND);
            store.settle(&store.lease_one(), answered(200, "out"));
        });
        assert_eq!(ended.unwrap().unwrap().answer.unwrap().payload.body, blob("out"));
        assert_eq!(store.call(wait(&id)), Some(store.job(&id)));
    });
}

#[test]
fn nobody_waits_for_a_job_that_is_absent_or_out_of_reach() {
    on_both(|store| {
        let id = store.call(enqueue("f"));
        assert_eq!(store.try_call(wait("absent")), Err(Code::NotFound));
        assert_eq!(store.try_call(WaitForJob(GetJob { scope: Some(scope("blog")), id })), Err(Code::NotFound));
    });
}

#[test]
fn a_wait_ends_though_its_job_does_not() {
    let directory = TempDir::new().unwrap();
    let store = Harness::new(Location::Sqlite(directory.path().join("db")), Settings::default());
    assert_eq!(store.call(wait(&store.call(enqueue("f")))), None);
}

/// The commit ends more jobs than one notification can name.
#[test]
fn an_end_wakes_a_waiter_at_another_replica() {
    let store = Harness::new(new_postgres(), Settings::default());
    let other = store.replica();
    let ids = Vec::from_iter((0..250).map(|_| other.call(enqueue("f"))));
    let ended = store.wait_during(wait(&ids[249]), || {
        assert_eq!(other.call(CancelJobs { scope: None, ids: ids.clone() }), 250);
    });
    assert_eq!(ended.unwrap().unwrap().summary.status, Status::Failed);
}
