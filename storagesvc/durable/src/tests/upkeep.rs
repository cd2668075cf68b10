use std::time::Duration;

use futures::future::try_join_all;
use meitner_store_protocol::jobs::{Enqueue, GetJob};
use meitner_store_protocol::state::PutKey;
use meitner_store_protocol::topics::Publish;
use meitner_store_protocol::tracks::{ErasePreview, Hold, ListHolds, ListPreviews, Unpin};
use meitner_store_protocol::{Code, Scope};
use tempfile::TempDir;

use super::harness::{Harness, SECOND, answered, enqueue, on_both, on_both_with, scope};
use super::state::{get, keyspace, put};
use super::topics::publish;
use crate::sql::SWEEP_ROWS;
use crate::{Location, Settings};

#[test]
fn a_quota_refuses_one_namespaces_new_work_and_nothing_that_was_accepted() {
    on_both_with(Settings { max_jobs: 1, max_bytes: 4096, ..Settings::default() }, |store| {
        let large = "x".repeat(4096);
        let id = store.call(enqueue("f"));
        let job = store.lease_one();
        assert_eq!(store.try_call(enqueue("f")), Err(Code::Quota));
        assert_eq!(store.try_call(put("k", &large)), Err(Code::Quota));
        store.call(Enqueue { scope: Scope::new("other", None), ..enqueue("f") });
        store.call(Enqueue { depth: 1, ..enqueue("f") });
        assert!(store.settle(&job, answered(200, &large)));
        assert!(store.job(&id).answer.unwrap().truncated);
    });
}

#[test]
fn a_full_disk_refuses_new_work_while_accepted_work_settles() {
    let directory = TempDir::new().unwrap();
    let location = Location::Sqlite(directory.path().join("db"));
    Harness::new(location.clone(), Settings::default()).call(enqueue("f"));
    let store = Harness::new(location, Settings { reserve_bytes: u64::MAX, ..Settings::default() });
    assert_eq!(store.try_call(enqueue("f")), Err(Code::DiskFull));
    assert_eq!(store.try_call(put("k", "v")), Err(Code::DiskFull));
    assert!(store.settle(&store.lease_one(), answered(200, "")));
}

#[test]
fn all_is_swept_in_its_time_and_an_idle_store_writes_nothing() {
    on_both(|store| {
        let [done, dead] = [200, 400].map(|status| {
            let id = store.call(enqueue("f"));
            store.settle(&store.lease_one(), answered(status, "out"));
            id
        });
        store.call(publish("unread", Vec::new()));
        store.call(PutKey { ttl: Some(SECOND), ..put("k", "v") });
        store.advance(Duration::from_hours(25));
        assert_eq!(store.try_call(GetJob { scope: None, id: done }), Err(Code::NotFound));
        assert_eq!(store.job(&dead).summary.id, dead);
        store.advance(Duration::from_hours(14 * 24));
        for table in ["jobs", "queues", "events", "entries", "counters"] {
            assert_eq!(store.number(&format!("SELECT COUNT(*) FROM {table}")), 0, "{table}");
        }

        let sequence = store.number("SELECT sequence FROM store");
        store.advance(Duration::from_hours(1));
        assert!(store.lease(9).is_empty());
        assert_eq!(store.number("SELECT sequence FROM store"), sequence);
    });
}

#[test]
fn unfinished_jobs_hold_their_release_until_they_are_unpinned() {
    on_both(|store| {
        for _ in 0..3 {
            store.call(Enqueue { release: Some("shop-1".into()), ..enqueue("f") });
        }
        store.settle(&store.lease(2)[0], answered(200, ""));
        assert_eq!(
            store.call(ListHolds {}),
            [Hold { scope: scope("shop"), release: "shop-1".into(), jobs: 2, runs: 0 }]
        );
        assert_eq!(store.call(Unpin { scope: scope("shop"), release: "shop-1".into() }), 2);
        assert_eq!(store.lease_one().release, None);
        assert!(store.replica().call(ListHolds {}).is_empty());
    });
}

#[test]
fn a_preview_is_erased_whole_and_alone() {
    on_both(|store| {
        store.call(put("k", "v"));
        let (preview, bytes) = (scope("shop.pr-1"), store.counter("bytes"));
        for _ in 0..3 {
            store.call(Enqueue { scope: preview.clone(), ..enqueue("f") });
        }
        store.settle(&store.lease(2)[0], answered(400, ""));
        store.call(Publish { scope: preview.clone(), ..publish("", Vec::new()) });
        store.call(PutKey { keyspace: keyspace("shop.pr-1"), ..put("k", "v") });
        assert_eq!(store.call(ListPreviews {}), vec![preview.clone()]);
        assert_eq!(store.try_call(ErasePreview { scope: scope("shop") }), Err(Code::BadRequest));
        while store.call(ErasePreview { scope: preview.clone() }) {}
        assert!(store.call(ListPreviews {}).is_empty() && store.lease(9).is_empty());
        assert_eq!(store.counter("bytes"), bytes);
        assert!(store.call(get("k")).is_some());
    });
}

#[test]
fn a_large_preview_is_erased_in_pieces_and_is_listed_until_the_last() {
    on_both(|store| {
        let preview = scope("shop.pr-1");
        let writes = (0..=SWEEP_ROWS).map(|number| {
            let (client, scope) = (&store.client, preview.clone());
            async move {
                client.call(Enqueue { scope: scope.clone(), ..enqueue("f") }).await?;
                client.call(Publish { scope, ..publish("", Vec::new()) }).await?;
                let key = put(&number.to_string(), "v");
                client.call(PutKey { keyspace: keyspace("shop.pr-1"), max_keys: 1000, ..key }).await
            }
        });
        store.runtime.block_on(try_join_all(writes)).unwrap();

        let rows = || ["jobs", "events", "entries"].map(|table| store.number(&format!("SELECT COUNT(*) FROM {table}")));
        let all = SWEEP_ROWS as i64 + 1;
        for left in [[1, all, all], [0, 1, all], [0, 0, 1], [0, 0, 0]] {
            assert_eq!(store.call(ListPreviews {}), [scope("shop.pr-1")]);
            assert!(store.call(ErasePreview { scope: preview.clone() }));
            assert_eq!(rows(), left);
        }
        assert!(!store.call(ErasePreview { scope: preview }));
        assert_eq!((store.call(ListPreviews {}).len(), store.counter("bytes")), (0, 0));
    });
}
