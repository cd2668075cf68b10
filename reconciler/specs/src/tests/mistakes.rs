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

#[test]
fn invalid_yaml_is_told_its_cause() {
    let cases = [
        ("spec:\n  cron: */5 * * * *\n", 2, "`*` at the start of a value as an alias"),
        ("spec:\n  cron: * * * * *\n", 2, "`*` at the start of a value as an alias"),
        ("spec:\n  cron: @every 1m\n", 2, "`@` at the start"),
        ("hosts:\n  - *.example.com\n", 2, "`*` at the start"),
        ("spec: &shared {a: b}\n---\nspec: {<<: *shared, c: d}\n", 3, "does not reach past `---`"),
        ("data:\n  host: {{ .Values.host }}\n", 2, "looks like a template"),
        ("{{- if .Values.on }}\nkind: ConfigMap\n{{- end }}\n", 1, "looks like a template"),
        ("kind: ConfigMap\nmetadata:\u{a0}x\ndata: {}\n", 2, "a no-break space (U+00A0)"),
        ("data:\n  a: [x\n  b: y\n  c: z\n", 3, "the bracket on the line above is not closed"),
        ("kind:\u{a0}ConfigMap\nmetadata: {name: n}\n", 2, "a no-break space (U+00A0)"),
        ("data:\n  note: see: here\n", 2, "a colon before a space"),
        ("data:\n  path: \"C:\\work\"\n", 2, "a backslash begins an escape"),
        ("spec: {relativeurl: /a/{id}}\n", 1, "needs quotes"),
        ("kind: ConfigMap\ndata: {}\nkind: ConfigMap\n", 3, "put `---` before it"),
        ("```yaml\nkind: ConfigMap\n```\n", 1, "a code block in Markdown"),
        ("kind: ConfigMap\n  data: {a: b}\n", 2, "check the indentation"),
        ("data:\n    a: '{{ x }}\u{a0}!'\n  b: \"c\"\n", 3, "check the indentation"),
        ("a: b\n<<<<<<< HEAD\nc: d\n", 2, "a merge conflict"),
        ("data:\n\ta: b\n", 2, "not tabs"),
    ];
    let wrong = Vec::from_iter(cases.into_iter().filter_map(|(specs, line, cause)| {
        let problems = problems(hello().file("specs/more.yaml", specs));
        let problem = problems.errors().next().unwrap();
        let is_right = problem.at.as_ref().unwrap().line == line && problem.hint.as_ref().unwrap().contains(cause);
        (!is_right).then(|| problem.to_string())
    }));
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_document_may_nest_up_to_the_limit() {
    let depth = crate::limits::NESTING - 1;
    let result =
        rendered(hello().file("specs/deep.yaml", format!("a: {}1{}", "{a: ".repeat(depth), "}".repeat(depth))));
    assert_eq!(warnings(&result), ["specs/deep.yaml:1: this document has no kind, and is skipped"]);
}
