//! What real specs directories hold, and how people save them.

use meitner_crds::names;

use super::*;

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let utf16: Vec<u8> = [0xfeff].into_iter().chain(HELLO.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let indented = HELLO.split("---\n").map(|document| format!("- {}\n", document.trim_end().replace('\n', "\n  ")));
    let variants: [Vec<u8>; 9] = [
        HELLO.replace('\n', "\r\n").into(),
        format!("\u{feff}{}", HELLO.replace("---\n", "---\n\u{feff}")).into(),
        utf16,
        format!("%YAML 1.1\n---\n{HELLO}...\n---\n# the end\n").into(),
        HELLO.replace("---", "-------\n--- # next").into(),
        HELLO.replace("kind:", "Kind:").replace("functionName", "FUNCTIONNAME").replace("spec:", "Spec:").into(),
        format!("apiVersion: v1\nkind: List\nitems:\n{}", String::from_iter(indented)).into(),
        HELLO.replace("environment: node", "<<: {environment: &e node}\n  secrets: null\n  resources:").into(),
        HELLO
            .replace(
                "labels:",
                "uid: u, resourceVersion: '4', creationTimestamp: null, annotations: {fission-uid: x}, labels:",
            )
            .replace("---", "status: {activePods: 3}\n---")
            .into(),
    ];
    let clean = rendered(hello()).bundle;
    for variant in variants {
        let result = rendered(hello().file("specs/hello.yaml", variant.clone()));
        assert_eq!(
            (result.bundle, result.warnings),
            (clean.clone(), Vec::new()),
            "{}",
            String::from_utf8_lossy(&variant)
        );
    }
}

#[test]
fn only_yaml_files_that_are_not_ignored_are_specs() {
    let tree = hello()
        .file("specs/README", "kind: [")
        .file("specs/._hello.yaml", vec![0, 5, 0xff])
        .file("specs/.specignore", "drafts/\r\n*.tmpl.yaml\r\n")
        .file("specs/drafts/next.yaml", "kind: [")
        .file("specs/a.tmpl.yaml", "kind: [")
        .file("specs/deep/er/words.yml", "kind: ConfigMap\nmetadata: {name: words}\ndata: {version: 1.10, loud: no}");
    let data = rendered(tree).bundle.config_maps.remove(0).data.unwrap();
    assert_eq!((data["version"].as_str(), data["loud"].as_str()), ("1.10", "no"));
}

#[test]
fn what_the_fission_cli_writes_deploys() {
    let specs = r#"
apiVersion: fission.io/v1
kind: DeploymentConfig
name: My Shop
uid: 0b0e8d4c
---
include: [hello/index.js]
kind: ArchiveUploadSpec
name: hello-index-js-Ab1_
---
apiVersion: fission.io/v1
kind: Package
metadata: {creationTimestamp: null, name: hello-pkg, namespace: staging}
spec:
  deployment: {checksum: {}, type: url, url: "archive://hello-index-js-Ab1_"}
  environment: {name: other, namespace: ""}
  source: {checksum: {}}
status: {buildstatus: pending, lastUpdateTimestamp: "2021-01-01T00:00:00Z"}
---
apiVersion: fission.io/v1
kind: Function
metadata: {creationTimestamp: null, name: hello, namespace: staging}
spec:
  InvokeStrategy:
    ExecutionStrategy: {ExecutorType: "", MaxScale: 0, MinScale: 0, SpecializationTimeout: 120, TargetCPUPercent: 0}
    StrategyType: execution
  Concurrency: 7
  configmaps: null
  secrets: [{name: db, namespace: vault}, {name: "", namespace: ""}]
  environment: {name: node, namespace: default}
  package:
    packageref: {name: hello-pkg, namespace: default, resourceversion: 1234}
  resources: {}
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata: {name: 6f1c0a52-route}
spec:
  createingress: false
  functionref: {functionweights: null, name: hello, type: name}
  host: ""
  ingressconfig: {annotations: null, host: '*', path: /hello, tls: ""}
  method: ""
  methods: [GET]
  prefix: ""
  relativeurl: /hello/{id:[0-9]+}
"#;
    let options = Options { namespace: "shop".into(), ..Options::default() };
    let result = try_with(hello().file("specs/hello.yaml", specs), &options).unwrap();
    assert_eq!(warnings(&result), [""; 0]);
    assert!(result.bundle.members().all(|member| member.json()["metadata"]["namespace"] == "shop"));
    let function = &result.bundle.functions[0];
    assert_eq!((function.spec.concurrency, function.spec.secrets.len()), (7, 1));
    assert_eq!(function.metadata.annotations.as_ref().unwrap()[names::PATH_NAMESPACES], "staging,vault");
    assert_eq!(function.spec.package.packageref.name, result.packages[0].name());
    assert_eq!((listing(&result.packages[0]).as_str(), result.bundle.deployment_uid.as_str()), ("hi", "0b0e8d4c"));
}

#[test]
fn pod_fields_keep_their_meaning() {
    let environment = "\
kind: Environment
metadata: {name: node}
spec:
  runtime:
    image: node-env
    container: {name: '', resources: {limits: {cpu: 1}}, env: [{name: DEBUG, value: true}]}
    podspec: {containers: null, hostNetwork: false, volumes: [{name: v, secret: {secretName: s, defaultMode: 0644}}], nodeSelecter: {}}
";
    let result = rendered(hello().file("specs/env.yaml", environment));
    let runtime = serde_json::json!(result.bundle.environments[0].spec.runtime);
    assert_eq!(runtime["podspec"]["volumes"][0]["secret"]["defaultMode"], 0o644);
    assert_eq!(runtime["container"]["env"][0]["value"], "true");
    assert_eq!(
        warnings(&result),
        ["specs/env.yaml:7: unknown field spec.runtime.podspec.nodeSelecter, which is ignored"]
    );
}

#[test]
fn an_undeclared_environment_is_left_to_the_cluster() {
    let result = rendered(hello().file("specs/env.yaml", ""));
    assert!(warnings(&result)[0].contains(r#"Environment "node" is not in the specs"#));
}

#[test]
fn includes_start_beside_a_nested_specs_directory() {
    let tree = MemoryTree::new()
        .file("apps/a/deploy/all.yml", format!("{ENVIRONMENT}---\n{HELLO}"))
        .file("apps/a/hello/i.js", "i");
    let result = try_with(tree, &Options { path: "./apps/a/deploy/".into(), ..Options::default() }).unwrap();
    assert_eq!(listing(&result.packages[0]), "i.js=i");
}
