use meitner_store_protocol::Code;
use meitner_store_protocol::state::{DeleteKey, EraseKeyspace, GetKey, Keyspace, ListKeys, ListKeyspaces, PutKey};

use super::harness::{SECOND, blob, on_both, scope};

pub fn keyspace(track: &str) -> Keyspace {
    Keyspace { scope: scope(track), name: "cart".into() }
}

pub fn put(key: &str, value: &str) -> PutKey {
    let (key, value) = (key.to_owned(), blob(value));
    PutKey { keyspace: keyspace("shop"), key, value, expect_version: None, ttl: None, max_keys: 100 }
}

pub fn get(key: &str) -> GetKey {
    GetKey { keyspace: keyspace("shop"), key: key.into() }
}

#[test]
fn a_write_needs_the_version_that_it_expects() {
    on_both(|store| {
        let write = |version: u64| store.try_call(PutKey { expect_version: Some(version), ..put("k", "") });
        let conflict = Err(Code::VersionConflict);
        assert_eq!([1, 0, 0, 1].map(write), [conflict, Ok(1), conflict, Ok(2)]);
        assert_eq!(store.call(get("k")).unwrap().value, blob(""));
        let delete = |expect_version: Option<u64>| {
            store.try_call(DeleteKey { keyspace: keyspace("shop"), key: "k".into(), expect_version }).is_ok()
        };
        assert_eq!([Some(1), Some(2), Some(2), None].map(delete), [false, true, false, true]);
        assert_eq!(store.counter("bytes"), 0);
        assert_eq!(store.call(put("k", "")), 1);
    });
}

#[test]
fn an_expired_key_is_absent_and_makes_room() {
    on_both(|store| {
        let limited = |key: &str| PutKey { max_keys: 2, ttl: Some(SECOND), ..put(key, "v") };
        assert_eq!(["a", "b", "b"].map(|key| store.call(limited(key))), [1, 1, 2]);
        assert_eq!(store.try_call(limited("c")), Err(Code::QuotaKeys));
        store.advance(SECOND);
        assert_eq!(store.call(get("a")), None);
        assert_eq!(["b", "c"].map(|key| store.call(limited(key))), [1, 1]);
        assert_eq!(store.try_call(limited("a")), Err(Code::QuotaKeys));
    });
}

#[test]
fn keys_are_listed_in_the_order_of_their_bytes() {
    on_both(|store| {
        for key in ["b", "a\u{e9}", "a_", "aZ", "a\0", "a", "A"] {
            store.call(put(key, ""));
        }
        let list = |cursor: Option<String>| {
            store.call(ListKeys { keyspace: keyspace("shop"), prefix: "a".into(), limit: 3, cursor })
        };
        let first = list(None);
        assert_eq!(first.items, ["a", "a\0", "aZ"]);
        let second = list(first.cursor);
        assert_eq!(second.items, ["a_", "a\u{e9}"]);
        assert_eq!(second.cursor, None);
    });
}

#[test]
fn a_repository_shares_a_keyspace_only_with_plain_objects() {
    on_both(|store| {
        store.call(put("k", "shop's"));
        let sees = |track: &str| store.call(GetKey { keyspace: keyspace(track), ..get("k") }).is_some();
        assert_eq!(["shop", "", "blog", "shop.pr-1"].map(sees), [true, true, false, false]);
        assert_eq!(store.call(PutKey { keyspace: keyspace(""), ..put("k", "ours") }), 2);
        let listed = store.call(ListKeyspaces { scope: scope("") });
        assert_eq!((listed.len(), listed[0].keys, listed[0].bytes), (1, 1, 5));
        assert_eq!(["blog", "shop"].map(|track| store.call(EraseKeyspace { keyspace: keyspace(track) })), [0, 1]);
        assert_eq!((store.call(get("k")), store.counter("bytes")), (None, 0));
    });
}

#[test]
fn the_first_repository_that_writes_to_a_plain_keyspace_takes_it_over() {
    on_both(|store| {
        let write = |track: &str| store.call(PutKey { keyspace: keyspace(track), ..put("k", track) });
        let read = |track: &str| store.call(GetKey { keyspace: keyspace(track), ..get("k") }).map(|entry| entry.value);
        assert_eq!(["", "shop"].map(write), [1, 2]);
        assert_eq!(read("blog"), None);
        assert_eq!(write("blog"), 1);
        assert_eq!(["", "shop", "blog"].map(read), ["shop", "shop", "blog"].map(|value| Some(blob(value))));
    });
}
