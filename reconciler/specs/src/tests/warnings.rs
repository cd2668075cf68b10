//! What deploys, and is probably not what was meant.

use super::*;
use crate::path_to_text;

#[test]
fn a_file_that_is_nearly_named_as_a_spec_is_not_skipped_in_silence() {
    for name in ["x.YAML", "x.Yml", "x.yaml.txt", "x.yaml "] {
        let tree = hello().file(&format!("specs/{name}"), "kind: [");
        let expected = format!("specs/{name} is skipped, because its name does not end in .yaml or .yml");
        assert_eq!(warnings(&rendered(tree.clone())), [expected]);
        assert_eq!(warnings(&rendered(tree.file("specs/.specignore", "x.*"))), [""; 0]);
    }
}

#[test]
fn indentation_of_no_break_spaces_is_named() {
    let result =
        rendered(hello().file("specs/c.yaml", "kind: ConfigMap\nmetadata: {name: c}\ndata:\n\u{a0}\u{a0}a: b"));
    assert!(result.warnings[0].to_string().contains("a no-break space"));
}

#[test]
fn a_name_that_an_archive_cannot_keep_is_pointed_out() {
    let with = |path: &[u8]| warnings(&rendered(hello().file(&path_to_text(path), "x")));
    assert!(with(b"hello/caf\xe9.txt")[0].contains("is not UTF-8"));
    assert_eq!(with(b"docs/caf\xe9.txt"), [""; 0]);
}

#[test]
fn a_field_with_no_effect_warns_in_every_kind() {
    let specs = "\
kind: HTTPTrigger
metadata: {name: a}
spec:
  invocationMode: later
  relativeurl: /a
  method: POST
  functionref: {name: hello}
  routeConfig: {annotations: {example.com/server-snippet: x}}
---
{kind: TimeTrigger, metadata: {name: a}, spec: {cron: '@daily', functionref: {name: hello, alias: live}}}
---
{kind: KubernetesWatchTrigger, metadata: {name: a}, spec: {type: pod, functionref: {name: hello, version: v1}}}
---
kind: MessageQueueTrigger
metadata: {name: a}
spec: {messageQueueType: kafka, topic: t, maxReplicaCount: 5, functionref: {name: hello}}
---
{kind: Environment, metadata: {name: old}, spec: {version: 2, poolsize: 9, runtime: {image: x}}}
---
kind: Function
metadata: {name: image}
spec:
  InvokeStrategy: {ExecutionStrategy: {ExecutorType: container}}
  podspec: {containers: [{name: a, image: x, ports: [{containerPort: 80}]}]}
  package: {subpath: hello}
---
{kind: Function, metadata: {name: b}, spec: {environment: node, package: {subpath: hello, ref: v1}}}
";
    let expected = [
        "specs/a.yaml:4: invocationMode has no effect on this HTTPTrigger",
        "specs/a.yaml:8: the annotation example.com/server-snippet is left out",
        "specs/a.yaml:10: functionref.alias has no effect on this TimeTrigger",
        "specs/a.yaml:12: functionref.version has no effect on this KubernetesWatchTrigger",
        "specs/a.yaml:16: maxReplicaCount has no effect on this MessageQueueTrigger",
        "specs/a.yaml:18: poolsize has no effect on this Environment",
        "specs/a.yaml:25: package has no effect on this container function",
        "specs/a.yaml:27: package.ref has no effect without package.url",
    ];
    assert_eq!(warnings(&rendered(hello().file("specs/a.yaml", specs))), expected);
}

#[test]
fn a_function_that_cannot_scale_and_an_annotation_that_no_pod_gets_are_named() {
    let specs = "\
kind: Function
metadata: {name: stuck}
spec:
  environment: node
  package: {subpath: hello}
  InvokeStrategy: {ExecutionStrategy: {ExecutorType: newdeploy, MaxScale: 3}}
---
kind: Function
metadata: {name: scales}
spec:
  environment: sized
  package: {subpath: hello}
  InvokeStrategy: {ExecutionStrategy: {ExecutorType: newdeploy, MaxScale: 3}}
---
kind: Environment
metadata: {name: sized, annotations: {team: a, k8s.v1.cni.cncf.io/networks: storage}}
spec: {runtime: {image: x}, resources: {limits: {cpu: 1}}}
";
    let expected = [
        "specs/a.yaml:6: it requests no CPU, so it cannot scale up to MaxScale",
        "specs/a.yaml:16: the annotation k8s.v1.cni.cncf.io/networks is not passed on to pods",
    ];
    assert_eq!(warnings(&rendered(hello().file("specs/a.yaml", specs))), expected);
}

#[test]
fn an_entry_point_that_is_not_in_an_unbuilt_package_warns() {
    let check = |environment: &str, name: &str| {
        let tree = hello()
            .file("specs/env.yaml", ENVIRONMENT.replace("runtime: {image: node-env}", environment))
            .file("specs/hello.yaml", HELLO.replace("index", name))
            .file("hello/run.sh", ":")
            .file("hello/app/views.py", "");
        rendered(tree).warnings.pop().map(|problem| format!("{}; {}", problem.message, problem.hint.unwrap()))
    };
    let cases = [
        ("env-node", "index index.js ./index.handler", "indx.handler", "no module indx, and no build"),
        ("env-node", "index", "indx", "did you mean `index`?"),
        ("ghcr.io/fission/python-env:1", "app.views.main app/views.main app.main", "handler", "no module main"),
        ("env-binary", "run.sh /run.sh", "run", "no file run,"),
        ("node.example.com/jvm-env", "io.fission.Hello Handler", "start.sh", "files include app/views.py, index.js"),
    ];
    for (image, found, missing, expected) in cases {
        let runtime = format!("runtime: {{image: '{image}'}}");
        found.split(' ').for_each(|name| assert_eq!(check(&runtime, name), None, "{name}"));
        let warning = check(&runtime, missing).unwrap();
        assert!(warning.contains(expected), "{warning}");
        assert_eq!(check(&format!("{runtime}, builder: {{image: b}}"), missing), None);
    }
}

#[test]
fn an_origin_that_matches_no_page_is_named() {
    let specs = "\
kind: HTTPTrigger
metadata: {name: a}
spec:
  relativeurl: /a
  method: POST
  functionref: {name: hello}
  corsConfig: {allowOrigins: ['https://a.example', 'https://b.example/']}
";
    let expected =
        r#"specs/a.yaml:7: the origin "https://b.example/" matches no page, as it is not SCHEME://HOST[:PORT]"#;
    assert_eq!(warnings(&rendered(hello().file("specs/a.yaml", specs))), [expected]);
}
