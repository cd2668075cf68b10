use meitner_crds::Bundle;

use super::*;

fn overlaid(files: &[&str]) -> Result<Bundle, Problems> {
    let tree = files
        .iter()
        .zip('a'..)
        .fold(hello(), |tree, (text, name)| tree.file(&format!("overlays/prod/{name}.yaml"), *text));
    try_with(tree, &Options { overlay: Some("prod".into()), ..Options::default() }).map(|rendered| rendered.bundle)
}

#[test]
fn patches_apply_in_file_order() {
    let bundle = overlaid(&[
        "kind: Function\nmetadata: {name: hello}\nspec: {Concurrency: 2, retainPods: 1}",
        "target: {kind: Function, labelSelector: tier=web}\npatch: [{op: replace, path: /spec/concurrency, value: 3}]",
        "target: {kind: Function, name: hello}\npatch: {spec: {retainPods: null, requestsPerPod: 4}}",
        "target: {kind: Environment}\npatch: |\n  - {op: add, path: /spec/poolsize, value: 5}",
    ]);
    let bundle = bundle.unwrap();
    let spec = &bundle.functions[0].spec;
    assert_eq!(
        (spec.concurrency, spec.retain_pods, spec.requests_per_pod, bundle.environments[0].spec.poolsize),
        (3, 0, 4, 5)
    );
}

#[test]
fn objects_are_added_and_removed() {
    let bundle = overlaid(&[
        "kind: HTTPTrigger\nmetadata: {name: hello}\n$patch: delete",
        "kind: HTTPTrigger\nmetadata: {name: hi}\nspec: {relativeurl: /hi, method: GET, functionref: {name: hello}}",
    ]);
    assert_eq!(Vec::from_iter(bundle.unwrap().http_triggers.into_iter().map(|it| it.spec.relativeurl)), ["/hi"]);
}

#[test]
fn webassembly_objects_are_added_without_a_runtime() {
    let bundle = overlaid(&[
        "kind: Environment\nmetadata: {name: go}\nspec: {builder: {image: golang, command: make}}",
        "kind: Function\nmetadata: {name: module}\nspec:\n  package: {subpath: hello}\n  \
         InvokeStrategy: {ExecutionStrategy: {ExecutorType: wasm}}",
    ]);
    let bundle = bundle.unwrap();
    assert_eq!((bundle.environments.len(), bundle.functions.len()), (2, 2));
}

#[test]
fn a_mistake_points_into_the_overlay() {
    let copies = "{op: copy, from: /spec, path: /spec/spec},".repeat(100);
    let cases = [
        ("kind: Function\nmetadata: {name: helo}\nspec: {concurrency: 2}", "a.yaml:2: this patch matches nothing"),
        ("target:\n  kind: Function\n  name: helo\npatch: []", "a.yaml:3: this patch matches nothing"),
        ("target: {kind: Function, labelSelector: tier=db}\n$patch: delete", "a.yaml:1: this patch matches nothing"),
        ("target: {kind: Function, nmae: x}\n$patch: delete", "a.yaml:1: cannot use the target's nmae"),
        ("target: {kind: Function}\npatch:\n- {op: remove, path: /spec/gone}", "a.yaml:3: cannot patch Function hello"),
        (
            "target: {kind: Function}\npatch:\n- op: add\n  path: /spec/concurrency\n  value: x",
            "a.yaml:5: spec.concurrency must be",
        ),
        (
            "kind: Environment\nmetadata: {name: node}\nspec:\n  runtime: {podspec: {hostPID: true}}",
            "a.yaml:4: hostPID is not",
        ),
        (
            "target: {kind: Function}\npatch: |\n  - op: add\n    path: /spec/concurrency\n    value: x",
            "a.yaml:5: spec.concurrency must be",
        ),
        ("target: {kind: Function}\npatch: |\n  - op: add\n    value: @daily", "a.yaml:4: invalid YAML"),
        (&format!("target: {{kind: Function}}\npatch: [{copies}]"), "it grows past"),
    ];
    for (overlay, expected) in cases {
        let summary = overlaid(&[overlay]).unwrap_err().summary();
        assert!(summary.contains(expected), "{summary}");
    }
    assert!(overlaid(&[]).unwrap_err().summary().contains("overlays/prod does not exist"));
}

#[test]
fn a_target_and_a_test_compare_text_as_it_was_typed() {
    let bundle = overlaid(&[
        "kind: ConfigMap\nmetadata: {name: 404, labels: {v: 1.10}}\ndata: {a: 010, gone: x, blank: x}",
        "target: {kind: ConfigMap, name: 404, labels: {v: 1.10}}\npatch:\n- {op: test, path: /data/a, value: 010}\n\
         - {op: copy, from: /data/a, path: /data/b}",
        "kind: ConfigMap\nmetadata: {name: 404}\ndata:\n  gone: null\n  blank:\n",
    ]);
    let data = serde_json::json!(bundle.unwrap().config_maps[0].data);
    assert_eq!(data, serde_json::json!({"a": "010", "b": "010", "blank": ""}));
}
