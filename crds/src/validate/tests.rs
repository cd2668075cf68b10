use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::{Environment, HTTPTrigger, MessageQueueTrigger, Repository, TimeTrigger};

fn refused<K: Validate + DeserializeOwned>(spec: Value) -> Vec<String> {
    let object: K = serde_json::from_value(json!({"metadata": {"name": "a"}, "spec": spec})).unwrap();
    object.violations().into_iter().map(|violation| violation.pointer).collect()
}

#[test]
fn a_mistyped_pool_size_is_refused() {
    let with_pool = |size: i32| refused::<Environment>(json!({"runtime": {"image": "a"}, "poolsize": size}));
    assert!(with_pool(MAX_STANDING_PODS).is_empty());
    assert_eq!(with_pool(i32::MAX), ["/spec/poolsize"]);
}

#[test]
fn a_repository_names_each_duration_that_is_too_long() {
    let spec = json!({"interval": "2562047788015215h", "builds": {"timeout": "2562047788015215h"}});
    assert_eq!(refused::<Repository>(spec), ["/spec/interval", "/spec/builds/timeout"]);
}

#[test]
fn the_routers_paths_are_free_under_a_host_name() {
    let at =
        |host| refused::<HTTPTrigger>(json!({"relativeurl": "/readyz", "host": host, "functionref": {"name": "f"}}));
    assert!(at("shop.example.com").is_empty());
    for host in ["", "10.244.0.7:8888", "[::1]:8888"] {
        assert_eq!(at(host), ["/spec/relativeurl"], "{host}");
    }
}

#[test]
fn a_trigger_calls_a_function_or_starts_a_workflow() {
    let timer = |reference| refused::<TimeTrigger>(json!({"cron": "@daily", "functionref": reference}));
    assert!(timer(json!({"workflow": "order"})).is_empty());
    assert_eq!(timer(json!({"workflow": "order", "name": "f"})), ["/spec/functionref/workflow"]);
    assert_eq!(timer(json!({"workflow": "a/b"})), ["/spec/functionref/workflow"]);
}

#[test]
fn only_the_stores_topics_have_its_rules_for_names() {
    let reading = |kind| {
        refused::<MessageQueueTrigger>(json!({"messageQueueType": kind, "topic": "a/b", "functionref": {"name": "f"}}))
    };
    assert!(reading("redis").is_empty());
    assert_eq!(reading("statestore"), ["/spec/topic"]);
}
