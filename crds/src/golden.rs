//! Pins the stored form of a Bundle. If one of these values changed, an upgrade would make a new Release of every
//! commit, or replace the instances of every function.

use serde_json::{Value, json};

use crate::{Bundle, PreviewScope};

fn object(name: &str, spec: Value) -> Value {
    json!({"metadata": {"name": name, "namespace": "shop", "labels": {"tier": "web"}}, "spec": spec})
}

/// A bundle with each kind that the first format had.
fn sample() -> Bundle {
    let function = json!({
        "environment": {"name": "node"},
        "package": {"packageref": {"name": "shop-1"}, "functionName": "index"},
        "secrets": [{"name": "stripe"}],
        "configmaps": [{"name": "words"}],
        "env": [{"name": "A", "value": "1"}, {"name": "B", "valueFrom": {"secretKeyRef": {"name": "b", "key": "b"}}}],
        "InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "newdeploy", "MinScale": 2}},
        "idletimeout": 600,
        "retainPods": 1,
    });
    let environment = json!({"runtime": {"image": "node"}, "allowedFunctionsPerContainer": "infinite"});
    let calls = json!({"name": "web"});
    let route = json!({"functionref": calls, "prefix": "/", "host": "shop.example.com", "createingress": true});
    let mut bundle: Bundle = serde_json::from_value(json!({
        "environments": [object("node", environment)],
        "configMaps": [{"metadata": {"name": "words", "namespace": "shop"}, "data": {"greeting": "hi"}}],
        "functions": [object("web", function), object("api", json!({}))],
        "httpTriggers": [object("web", route)],
        "timeTriggers": [object("daily", json!({"functionref": calls, "cron": "@daily"}))],
        "messageQueueTriggers": [object("orders", json!({"functionref": calls, "topic": "orders"}))],
        "watchTriggers": [object("pods", json!({"functionref": calls, "type": "pod"}))],
        "canaryConfigs": [object("web", json!({"trigger": "web", "newfunction": "api", "oldfunction": "web"}))],
        "packages": ["shop-2", "shop-1", "shop-2"],
        "sources": [{"url": "https://example.com/lib.git", "ref": "main", "commit": "abc"}],
        "deploymentUid": "u1",
    }))
    .unwrap();
    bundle.sort();
    bundle
}

#[test]
fn an_empty_bundle_names_only_the_kinds_of_the_first_format() {
    let expected = concat!(
        r#"{"environments":[],"configMaps":[],"functions":[],"httpTriggers":[],"timeTriggers":[],"#,
        r#""messageQueueTriggers":[],"watchTriggers":[],"canaryConfigs":[],"packages":[],"sources":[]}"#,
    );
    assert_eq!(serde_json::to_string(&Bundle::default()).unwrap(), expected);
}

#[test]
fn digests_and_revisions_stay_as_they_were_stored() {
    let bundle = sample();
    let preview = sample().into_preview(&PreviewScope { namespace: "shop-preview".into(), fork: false });
    let fork = sample().into_preview(&PreviewScope { namespace: "shop-preview".into(), fork: true });
    let found = [
        bundle.pack().unwrap().digest,
        preview.pack().unwrap().digest,
        fork.pack().unwrap().digest,
        bundle.revision(bundle.function("web").unwrap()),
    ];
    let expected = [
        "f4ea554eecf2b7a665dc9e4cc284a7807f99982fcecd74490c260acd1af1f5da",
        "1ba0f89c055bef340f7716df70dab9539af4fda858387034585a2404e033d5f5",
        "21d90e11b986bb80407023f59ac7671596537cfa872a2b22b1ec68b731fae99a",
        "6b0a8ac32f1782248f59",
    ];
    assert_eq!(found, expected);
}
