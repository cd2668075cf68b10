//! Tests that every field which is accepted and has no effect is named.

use serde_json::{Value, from_value, json};

use crate::{CorsConfig, Kind, PackageSpec};

fn ignored(kind: &str, spec: Value) -> Vec<&'static str> {
    if kind == "Package" {
        return from_value::<PackageSpec>(spec).unwrap().ignored_fields();
    }
    let object = Kind::named(kind).unwrap().parse(json!({"metadata": {}, "spec": spec})).unwrap();
    object.as_member().ignored_fields()
}

/// Each field below `schema` that is documented as not acted on: its path, and an object that sets only it.
fn documented(schema: &Value) -> Vec<(String, Value)> {
    let mut found = Vec::new();
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        if field["description"].as_str().is_some_and(|text| text.replace('\n', " ").contains("not acted on")) {
            let sample = match field["type"].as_str() {
                Some("string") => json!("async"),
                Some("integer") => json!(1),
                Some("boolean") => json!(true),
                _ => json!({"key": "value"}),
            };
            found.push((name.clone(), json!({name: sample})));
        }
        for (path, inner) in documented(field) {
            found.push((format!("{name}.{path}"), json!({name: inner})));
        }
        assert_eq!(documented(&field["items"]), [], "the fields of {name}'s items have no dotted path");
    }
    found
}

#[test]
fn every_field_that_is_documented_as_not_acted_on_is_named() {
    let mut seen = 0;
    for definition in crate::definitions::all() {
        let kind = definition["spec"]["names"]["kind"].as_str().unwrap();
        let schema = &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        for (path, spec) in documented(&schema["properties"]["spec"]) {
            assert_eq!(ignored(kind, spec), [path.as_str()], "{kind}");
            seen += 1;
        }
    }
    assert!(seen > 0, "no description says \"not acted on\"");
}

#[test]
fn a_field_that_another_one_overrules_is_named() {
    let on = |executor| json!({"ExecutionStrategy": {"ExecutorType": executor}});
    let cases = [
        ("Function", json!({"InvokeStrategy": on("newdeploy"), "concurrency": 2}), "concurrency"),
        ("Function", json!({"InvokeStrategy": on("container"), "environment": {"name": "go"}}), "environment"),
        (
            "Function",
            json!({"InvokeStrategy": {"ExecutionStrategy": {"MinScale": 2}}}),
            "InvokeStrategy.ExecutionStrategy.MinScale",
        ),
        ("Function", json!({"static": {}, "env": [{"name": "MODE"}]}), "env"),
        ("Function", json!({"state": {"backend": "redis"}}), "state.backend"),
        ("Environment", json!({"version": 2, "poolsize": 10}), "poolsize"),
        ("Package", json!({"buildcmd": "make", "deployment": {"url": "archive://a"}}), "buildcmd"),
        ("HTTPTrigger", json!({"prefix": "/a", "relativeurl": "/b"}), "relativeurl"),
        ("HTTPTrigger", json!({"ingressconfig": {"tls": "certificate"}}), "ingressconfig"),
        ("HTTPTrigger", json!({"routeConfig": {"gateway": {}}}), "routeConfig.gateway"),
        ("HTTPTrigger", json!({"functionref": {"functionweights": {"a": 1}}}), "functionref.functionweights"),
        ("CanaryConfig", json!({"failureType": "latency"}), "failureType"),
    ];
    for (kind, spec, field) in cases {
        assert_eq!(ignored(kind, spec), [field]);
    }
}

#[test]
fn the_defaults_of_the_fission_cli_are_not_named() {
    let newdeploy = json!({"ExecutionStrategy": {"ExecutorType": "newdeploy", "MinScale": 1, "MaxScale": 4}});
    let cases = [
        ("Function", json!({"InvokeStrategy": newdeploy, "concurrency": 500, "requestsPerPod": 1})),
        ("Function", json!({"InvokeStrategy": {"ExecutionStrategy": {"MaxScale": 1, "TargetCPUPercent": 80}}})),
        ("Environment", json!({"version": 1, "poolsize": 3})),
        ("HTTPTrigger", json!({"relativeurl": "/a", "ingressconfig": {"host": "*", "path": "/a"}})),
    ];
    for (kind, spec) in cases {
        assert_eq!(ignored(kind, spec), [""; 0]);
    }
}

#[test]
fn an_origin_that_no_browser_sends_is_named() {
    let problems =
        |origin: &str| from_value::<CorsConfig>(json!({"allowOrigins": [origin]})).unwrap().origin_problems();
    for origin in ["*", "null", "https://app.example", "http://[::1]:3000", "capacitor://localhost"] {
        assert!(problems(origin).is_empty(), "{origin}");
    }
    for origin in ["", "app.example", "https://", "https://app.example/", "https://*.example", "https://me@app.example"]
    {
        assert_eq!(problems(origin).len(), 1, "{origin}");
    }
}
