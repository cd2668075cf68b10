use super::*;

#[test]
fn all_mistakes_come_at_once_each_with_its_line() {
    let specs = "\
kind: Function
metadata: {name: Bad_Name}
spec:
  environment: node
  concurrency: many
  package: {subpath: helo}
---
kind: HTTPTrigger
metadata: {name: [unclosed}
---
kind: HTTPTrigger
metadata: {name: twin}
spec:
  relativeurl: /hello
  method: GET
  functionref: {name: helloo}
";
    let problems = problems(hello().file("specs/more.yaml", specs));
    let lines = Vec::from_iter(problems.errors().map(|problem| problem.at.as_ref().unwrap().line));
    assert_eq!(lines, [2, 5, 6, 9, 14, 16], "{problems}");
    assert!(problems.errors().all(|problem| problem.hint.is_some()), "{problems}");
    let text = problems.to_string();
    for expected in
        ["specs/more.yaml:5:16", "concurrency: many", "^^^^", "did you mean `hello`?", "specs/hello.yaml:10"]
    {
        assert!(text.contains(expected), "{expected} is not in\n{text}");
    }
}

#[test]
fn unknown_fields_and_kinds_only_warn() {
    let specs = HELLO.replace("  environment:", "  concurency: 2\n  environment:") + "---\nkind: Deployment\n";
    let result = rendered(hello().file("specs/hello.yaml", specs));
    let expected = [
        "specs/hello.yaml:5: unknown field spec.concurency, which is ignored",
        "specs/hello.yaml:13: the kind Deployment is not Fission's, and is skipped",
    ];
    assert_eq!(warnings(&result), expected);
    assert_eq!(result.warnings[0].hint.as_deref(), Some("did you mean `concurrency`?"));
}

#[test]
fn a_secrets_values_are_never_quoted() {
    let good = rendered(hello().file("specs/s.yaml", "{kind: Secret, stringData: {password: hunter2}}"));
    let bad = problems(hello().file("specs/s.yaml", "kind: Secret\nstringData:\n  password: hunter2: x\n"));
    assert!(!format!("{}{bad}", good.warnings[0]).contains("hunter2"));
}

#[test]
fn a_missing_directory_is_an_error_and_not_an_empty_commit() {
    let problems = problems(MemoryTree::new().file("spec/env.yaml", ENVIRONMENT));
    assert!(problems.to_string().contains("specs does not exist") && problems.to_string().contains("`spec`"));
}

#[test]
fn a_pod_spec_cannot_reach_the_node() {
    let environment = "kind: Environment\nmetadata: {name: node}\nspec:\n  runtime:\n    image: x\n    podspec:\n      HostNetwork: true\n";
    assert_eq!(errors(hello().file("specs/env.yaml", environment)), ["specs/env.yaml:7: hostNetwork is not allowed"]);
}

#[test]
fn a_source_with_no_builder_names_the_field() {
    let problems =
        problems(hello().file("specs/hello.yaml", HELLO.replace("subpath: hello", "subpath: hello, buildcmd: make")));
    assert!(problems.to_string().contains("spec.builder.image"), "{problems}");
}

#[test]
fn oversized_input_is_refused() {
    let levels = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
    let cases = [
        (format!("a0: &a0 x\n{}", String::from_iter(levels)), "invalid YAML"),
        (format!("a: {}{}", "[".repeat(100_000), "]".repeat(100_000)), "invalid YAML"),
        ("#".repeat(17 << 20), "larger than 16 MiB"),
        (format!("kind: ConfigMap\nmetadata: {{name: c}}\ndata: {{a: {}}}", "x".repeat(1 << 20)), "larger than 1 MiB"),
        (format!("kind: List\nitems: [{}]", "1,".repeat(50_001)), "more than 50000 objects"),
    ];
    for (specs, expected) in cases {
        let errors = errors(hello().file("specs/big.yaml", specs));
        assert!(errors[0].contains(expected), "{errors:?}");
    }
}
