//! The store as a whole, on objects in memory and in a directory.

use object_store::memory::InMemory;

use super::*;
use crate::{Position, Query, now};

const SECOND: i64 = 1_000_000_000;
const LINE: Line<'static> = Line {
    namespace: "team",
    track: "shop",
    function: "cart",
    at: 0,
    release: "shop-1",
    request: "",
    job: "",
    pod: "",
    route: "",
    method: "",
    path: "",
    status: 0,
    micros: 0,
    text: "",
};

fn in_memory() -> LogStore {
    LogStore::in_bucket(Arc::new(InMemory::new()), Retention::default())
}

fn append(store: &LogStore, line: Line<'_>) {
    let mut batch = String::new();
    line.write_to(&mut batch);
    store.append(&batch).unwrap();
}

fn everything() -> Query {
    Query { namespace: "team".into(), limit: 1000, ..Query::default() }
}

/// The texts of all pages.
async fn texts(store: &LogStore, mut query: Query) -> Vec<String> {
    let mut texts = Vec::new();
    loop {
        let found = store.search(query.clone()).await.unwrap();
        texts.extend(found.lines.iter().map(|line| Line::parse(line).unwrap().text.to_owned()));
        query.before = found.next;
        if found.next.is_none() {
            return texts;
        }
    }
}

#[tokio::test]
async fn each_filter_holds_in_memory_and_in_segments() {
    let (store, at) = (in_memory(), now());
    append(&store, Line { at, text: "Out of stock", request: "r1", ..LINE });
    append(&store, Line { at: at + 1, text: "failed", status: 502, route: "buy", job: "j1", ..LINE });
    append(&store, Line { at: at + 2, text: "plain", track: "", function: "old", release: "", ..LINE });
    append(&store, Line { at, text: "preview", track: "shop.pr-7", request: "r1", ..LINE });
    append(&store, Line { at, text: "foreign", namespace: "team-2", request: "r1", ..LINE });
    append(&store, Line { at: at - 8 * 86400 * SECOND, text: "expired", ..LINE });
    let some = |text: &str| Some(text.to_owned());
    for _ in 0..2 {
        for (query, expected) in [
            (everything(), "plain,failed,Out of stock"),
            (Query { track: some("shop"), ..everything() }, "failed,Out of stock"),
            (Query { track: some("shop.pr-7"), ..everything() }, "preview"),
            (Query { track: some("shop.pr-70"), ..everything() }, ""),
            (Query { function: some("old"), ..everything() }, "plain"),
            (Query { release: some("shop-1"), is_request: Some(false), ..everything() }, "Out of stock"),
            (Query { request: some("r1"), ..everything() }, "Out of stock"),
            (Query { request: some("j1"), ..everything() }, "failed"),
            (Query { route: some("buy"), failed: true, ..everything() }, "failed"),
            (Query { grep: some("out OF"), ..everything() }, "Out of stock"),
            (Query { grep: some("."), ..everything() }, ""),
            (Query { since: at + 1, before: Some(Position::after(at + 1)), ..everything() }, "failed"),
        ] {
            assert_eq!(texts(&store, query.clone()).await.join(","), expected, "{query:?}");
        }
        store.flush().await;
        assert_eq!(store.0.memory.lock().bytes, 0);
    }
}

#[tokio::test]
async fn pages_show_each_line_once_though_times_are_equal_and_batches_come_twice() {
    let (store, at) = (in_memory(), now());
    for _ in 0..2 {
        for number in 0..10 {
            append(&store, Line { at: at + number / 4, text: &number.to_string(), ..LINE });
        }
        store.flush().await;
    }
    let mut found = texts(&store, Query { limit: 3, ..everything() }).await;
    found.sort();
    assert_eq!(found.concat(), "0123456789");
}

#[tokio::test(start_paused = true)]
async fn another_replica_finds_each_request_after_merging_and_nothing_after_expiry() {
    let (store, at) = (in_memory(), now());
    let replica = LogStore::in_bucket(store.0.objects.clone(), Retention::default());
    let padding = "x".repeat(400);
    for round in 0..8 {
        for number in round * 1000..(round + 1) * 1000 {
            let id = format!("request-{number}");
            append(&store, Line { at, request: &id, text: &id, pod: &padding, ..LINE });
        }
        store.flush().await;
    }
    assert!(store.maintain(at + 2 * 86400 * SECOND).await.unwrap());
    assert_eq!(replica.list(None).await.unwrap().len(), 1);
    for id in (0..8000).step_by(499).map(|number| format!("request-{number}")) {
        assert_eq!(texts(&replica, Query { request: Some(id.clone()), ..everything() }).await, [id]);
    }
    replica.maintain(at + 8 * 86400 * SECOND).await.unwrap();
    assert!(store.list(None).await.unwrap().is_empty());
}

#[test]
fn the_index_leads_to_few_blocks_and_loses_no_id_that_overfills_its_bucket() {
    let (mut builder, text) = (Builder::new(Compression::fast()), "x".repeat(8000));
    for number in 0..9000 {
        let (id, mut written) = (number.to_string(), String::new());
        Line { request: &id, job: "everywhere", text: &text, ..LINE }.write_to(&mut written);
        builder.add_lines(&written).unwrap();
    }
    let (segment, bytes) = builder.finish(Segment::default()).unwrap().unwrap();
    let part = |range: std::ops::Range<u64>| &bytes[range.start as usize..range.end as usize];
    let blocks = segment.blocks(part(segment.table_range().unwrap())).unwrap().len();
    let count = |id: &str| {
        let candidates = segment::Candidates::in_bucket(part(segment.bucket_range(id).unwrap()), id);
        (0..blocks).filter(|block| candidates.contains(*block)).count()
    };
    let counts = Vec::from_iter((0..100).map(|number| count(&number.to_string())));
    assert!(!counts.contains(&0) && counts.iter().filter(|count| **count == 1).count() > 80, "{counts:?}");
    assert_eq!(count("everywhere"), blocks);
}

#[tokio::test]
async fn a_damaged_segment_is_reported_and_the_others_are_read() {
    let directory = tempfile::tempdir().unwrap();
    let store = LogStore::in_directory(directory.path(), Retention::default()).unwrap();
    for text in ["one", "two"] {
        append(&store, Line { at: now(), text, ..LINE });
        store.flush().await;
    }
    let [first, _] = &store.list(None).await.unwrap()[..] else { panic!() };
    std::fs::write(directory.path().join(first.path().to_string()), "cut").unwrap();
    let found = store.search(everything()).await.unwrap();
    assert_eq!((found.lines.len(), found.damaged), (1, 1));
}
