//! The state API under `MEITNER_URL`, with the real store.

use super::fixtures::catalog;
use super::jobs::{Rig, object, release_with};
use super::*;

/// The Repositories `shop` and `blog`, each with a function `web`. Another of the shop's names the same keyspace.
fn start() -> Rig {
    let web = object("web", json!({"state": {"keyspace": "carts", "maxKeys": 5}}));
    let other = object("other", json!({"state": {"keyspace": "carts", "maxKeys": 2, "maxValueBytes": 4}}));
    let shop = release_with("shop-1", json!({"functions": [other, web]}));
    let blog = release_with("blog-1", json!({"functions": [object("web", json!({"state": {"keyspace": "carts"}}))]}));
    Rig::start(&catalog(&[&shop, &blog]))
}

/// An answer's status, with its version or its error's code.
fn gist(answer: &Message) -> String {
    match answer.header("x-fission-state-version") {
        Some(version) => format!("{} v{version}", answer.start),
        None if answer.body.is_empty() => answer.start.clone(),
        None => format!("{} {}", answer.start, answer.json()["code"].as_str().unwrap()),
    }
}

#[test]
fn keys_are_written_swapped_listed_and_deleted_as_in_fission() {
    let rig = start();
    for (start, headers, body, expected) in [
        ("GET /state/a%2Fb", "", "", "404 not_found"),
        ("PUT /v1/state/a%2Fb", "If-Match: 0\r\n", "one", "204 v1"),
        ("PUT /state/a%2Fb", "If-Match: 0\r\n", "two", "412 version_conflict"),
        ("POST /state/a%2Fb/cas", "", r#"{"expectVersion":1,"value":"dHdv"}"#, "204 v2"),
        ("POST /state/a%2Fb/cas", "", r#"{"expectVersion":-1}"#, "400 bad_request"),
        ("PUT /state/c", "X-Fission-State-TTL: soon\r\n", "", "400 bad_request"),
        ("PUT /state/c", "X-Fission-State-TTL: 1h\r\n", "", "204 v1"),
        ("DELETE /state/c", "If-Match: 0\r\n", "", "400 bad_request"),
        ("GET /state?limit=0", "", "", "400 bad_request"),
    ] {
        assert_eq!(gist(&rig.as_function("shop", start, headers, body)), expected, "{start} {headers}");
    }
    assert_eq!(rig.as_function("shop", "GET /state/a%2Fb", "", "").body, b"two");
    assert_eq!(rig.as_function("shop", "GET /v1/state", "", "").json(), json!({"keys": ["a/b", "c"]}));
    assert_eq!(gist(&rig.as_function("shop", "DELETE /state/c", "", "")), "204");
    assert_eq!(rig.as_function("shop", "GET /state?prefix=c", "", "").json(), json!({"keys": []}));
}

#[test]
fn a_shared_keyspace_has_the_smallest_quotas_and_another_repository_shares_nothing() {
    let rig = start();
    for (track, key, value, expected) in [
        ("shop", "a", "12345", "413 quota_value_bytes"),
        ("shop", "a", "1234", "204 v1"),
        ("shop", "b", "", "204 v1"),
        ("shop", "c", "", "429 quota_keys"),
        ("blog", "a", "12345", "204 v1"),
    ] {
        assert_eq!(gist(&rig.as_function(track, &format!("PUT /state/{key}"), "", value)), expected, "{track} {key}");
    }
}

#[test]
fn a_function_that_names_a_keyspace_gets_that_one_or_none() {
    let rig = start();
    for (track, headers, expected) in [
        ("shop", "X-Fission-State-Namespace: shop\r\nX-Fission-State-Keyspace: carts\r\n", "404 not_found"),
        ("shop", "X-Fission-State-Keyspace: orders\r\n", "403 forbidden"),
        ("shop", "X-Fission-State-Namespace: bank\r\n", "403 forbidden"),
        ("gone", "", "403 forbidden"),
    ] {
        assert_eq!(gist(&rig.as_function(track, "GET /state/a", headers, "")), expected, "{track} {headers}");
    }
}
