//! A value with no quotes, in a field that holds text, is the text as it was typed.

use std::sync::OnceLock;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::*;
use crate::{Parsed, render_after};

/// A place for text: a spec or an overlay in which `$` stands for the value, and where that value is in the bundle.
struct Field {
    file: &'static str,
    yaml: &'static str,
    pointer: &'static str,
    null: Null,
}

/// What `null` and `~` mean in a field.
#[derive(PartialEq)]
enum Null {
    Text,
    Unset,
}

const SPEC: &str = "specs/typed.yaml";
const OVERLAY: &str = "overlays/prod/typed.yaml";

/// What the overlays patch. Its values are numbers, so that a spelling which is taken from the wrong place shows.
const BASE: &str = "\
kind: ConfigMap
metadata: {name: zzz}
data: {key: 1.50}
---
kind: Function
metadata: {name: zzz}
spec: {environment: node, package: {subpath: hello}, env: [{name: A, value: 2.50}]}
";

#[rustfmt::skip]
const FIELDS: [Field; 17] = [
    Field { file: SPEC, null: Null::Text, pointer: "/configMaps/0/data/KEY",
        yaml: "kind: ConfigMap\nmetadata: {name: a}\ndata:\n  KEY: $\n  key: 3.50\n" },
    Field { file: SPEC, null: Null::Text, pointer: "/configMaps/0/data/key",
        yaml: "kind: ConfigMap\nmetadata: {name: a}\nData:\n  key: $\n  null: x\n  KEY: 3.50\n" },
    Field { file: SPEC, null: Null::Text, pointer: "/configMaps/0/data/b",
        yaml: "kind: ConfigMap\nmetadata: {name: a}\ndata:\n  a: &same $\n  b: *same\n" },
    Field { file: SPEC, null: Null::Text, pointer: "/configMaps/0/metadata/labels/key",
        yaml: "kind: ConfigMap\nmetadata:\n  name: a\n  labels:\n    key: $\n" },
    Field { file: SPEC, null: Null::Text, pointer: "/configMaps/0/metadata/annotations/a.b~1c",
        yaml: "kind: List\nitems:\n- kind: ConfigMap\n  metadata:\n    annotations:\n      \"a.b/c\": $\n    name: a\n" },
    Field { file: SPEC, null: Null::Unset, pointer: "/configMaps/0/metadata/name",
        yaml: "kind: ConfigMap\nmetadata:\n  name: $\n" },
    Field { file: SPEC, null: Null::Text, pointer: "/functions/0/spec/env/0/value",
        yaml: "kind: Function\nmetadata: {name: a}\nspec:\n  environment: node\n  package: {subpath: hello}\n  \
               env:\n  - name: A\n    value: $\n" },
    Field { file: SPEC, null: Null::Text, pointer: "/environments/0/spec/runtime/container/args/0",
        yaml: "kind: Environment\nmetadata: {name: a}\nspec:\n  runtime:\n    image: x\n    container:\n      \
               args:\n      - $\n" },
    Field { file: SPEC, null: Null::Unset, pointer: "/messageQueueTriggers/0/spec/respTopic",
        yaml: "kind: MessageQueueTrigger\nmetadata: {name: a}\nspec:\n  respTopic: $\n  topic: orders-in\n  \
               messageQueueType: kafka\n  functionref: {name: hello}\n" },
    Field { file: OVERLAY, null: Null::Text, pointer: "/configMaps/0/data/key",
        yaml: "kind: ConfigMap\nmetadata: {name: a}\ndata:\n  key: $\n" },
    Field { file: OVERLAY, null: Null::Unset, pointer: "/configMaps/0/data/key",
        yaml: "kind: ConfigMap\nmetadata: {name: zzz}\ndata:\n  key: $\n" },
    Field { file: OVERLAY, null: Null::Unset, pointer: "/configMaps/0/data/key",
        yaml: "target: {kind: ConfigMap}\npatch: |\n  data:\n    key: $\n" },
    Field { file: OVERLAY, null: Null::Text, pointer: "/functions/1/spec/env/0/value",
        yaml: "target: {kind: Function}\npatch:\n  spec:\n    env:\n    - name: A\n      value: $\n" },
    Field { file: OVERLAY, null: Null::Text, pointer: "/configMaps/0/data/key",
        yaml: "target: {kind: ConfigMap}\npatch:\n- op: replace\n  path: /data/key\n  value: $\n" },
    Field { file: OVERLAY, null: Null::Text, pointer: "/configMaps/0/data/key",
        yaml: "target: {kind: ConfigMap}\npatch: |\n  - op: replace\n    path: /data/key\n    value: $\n" },
    Field { file: OVERLAY, null: Null::Text, pointer: "/functions/1/spec/env/1/value",
        yaml: "target: {kind: Function, name: zzz}\npatch:\n- op: add\n  path: /spec/env/-\n  value:\n    name: B\n    \
               value: $\n" },
    Field { file: OVERLAY, null: Null::Text, pointer: "/functions/1/spec/env/1/value",
        yaml: "target: {kind: Function, name: zzz}\npatch:\n- op: add\n  path: /spec/env/0\n  value:\n    name: B\n    \
               value: $\n- {op: add, path: /spec/env/0, value: {name: C, value: 4.50}}\n" },
];

/// Scalars that YAML takes for another type, or for its own notation.
const TRICKY: &str = "1.10 1. .5 +1 -0 007 0644 089 0x1F 0o17 0b11 1_000 1e3 1E+3 1234e56789 1e-999 .inf -.Inf .NaN \
    123456789012345678901234567890 -9223372036854775809 18446744073709551615 12:30:45 2024-01-02 y N no On TRUE null \
    NULL ~ = << - ? : | > |- #fff &abc !abc !!abc ! *abc * @daily %d `a` [a] {a} {{a}} a: a,b a#b é \u{a0}a";

/// `Err` says how the reader failed to keep `typed` in the field, or to tell why it could not.
fn check(field: &Field, typed: &str) -> Result<(), String> {
    let yaml = field.yaml.replace('$', typed);
    let base = || hello().file("specs/zzz.yaml", BASE).file("overlays/prod/empty.yaml", "");
    let options = Options { overlay: Some("prod".into()), ..Options::default() };
    // The files that every case shares are parsed once.
    static SHARED: OnceLock<Parsed> = OnceLock::new();
    let shared = SHARED.get_or_init(|| {
        let mut parsed = Parsed::default();
        render_after(&mut parsed, Arc::new(base()), &NoSources, &options).unwrap();
        parsed
    });
    let tree = Arc::new(base().file(field.file, yaml.as_str()));
    let has_cause = |problem: &Problem| {
        let is_generic = |hint: &String| hint.starts_with("check the indentation");
        let is_here = problem.at.as_ref().is_some_and(|at| at.file == field.file);
        is_here && !problem.hint.as_ref().is_some_and(is_generic)
    };
    let result = match render_after(&mut shared.clone(), tree, &NoSources, &options) {
        Ok(result) => result,
        Err(problems) if is_refusable(field, typed) && problems.errors().any(has_cause) => return Ok(()),
        Err(problems) => return Err(format!("{yaml}is refused:\n{problems}")),
    };
    let bundle = json!(result.bundle);
    let found = bundle.pointer(field.pointer).and_then(Value::as_str);
    let is_unset = field.null == Null::Unset && ["null", "Null", "NULL", "~"].contains(&typed) && found.is_none();
    let is_told = found.unwrap_or_default().is_empty() && warnings(&result).iter().any(|it| it.contains("is empty: "));
    if found == Some(typed) || is_unset || is_told { Ok(()) } else { Err(format!("{yaml}gives {found:?}")) }
}

/// Only YAML's own notation may be refused, and what Kubernetes does not take as a name or a label.
fn is_refusable(field: &Field, typed: &str) -> bool {
    use meitner_crds::validate::is_dns_label;
    let is_checked = field.pointer.ends_with("/name") || field.pointer.contains("/labels/");
    let is_notation = typed.starts_with(|first| "*&!|>%@`[]{},".contains(first))
        || ["-", "?"].contains(&typed.split(' ').next().unwrap_or_default())
        || typed.contains(": ")
        || typed.ends_with(':');
    is_notation || (is_checked && (typed == "null" || !is_dns_label(typed)))
}

#[test]
fn tricky_scalars_are_kept_or_refused_with_their_cause() {
    let cases = FIELDS.iter().flat_map(|field| TRICKY.split(' ').map(move |typed| (field, typed)));
    let wrong = Vec::from_iter(cases.filter_map(|(field, typed)| check(field, typed).err()));
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

/// One line with no quotes, which is not a comment after a value, nor an anchor before one.
fn scalar() -> impl Strategy<Value = String> {
    let numeric = "[-+]?(0[xob]?)?[0-9a-f_]{0,22}(\\.[0-9]{0,3})?([eE][-+]?[0-9]{1,4})?";
    let anything = "[-?:,\\[\\]{}#&*!|>%@`~=<\\\\/. a1é]{1,5}|[!#-&(-~]{1,8}";
    prop_oneof![numeric, anything].prop_filter("is one scalar", |typed| {
        let is_anchored_value = typed.starts_with('&') && typed.contains(' ');
        let is_comment = typed == "#" || typed.starts_with("# ") || typed.contains(" #");
        !typed.is_empty() && typed.trim() == typed && !is_anchored_value && !is_comment
    })
}

proptest! {
    #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_scalar_is_kept_or_refused_with_its_cause(index in 0..FIELDS.len(), typed in scalar()) {
        let verdict = check(&FIELDS[index], &typed);
        prop_assert!(verdict.is_ok(), "{}", verdict.unwrap_err());
    }
}

fn data(yaml: &str) -> (Value, Vec<String>) {
    let result = rendered(hello().file(SPEC, format!("kind: ConfigMap\nmetadata: {{name: a}}\ndata:{yaml}")));
    (json!(result.bundle.config_maps[0].data), warnings(&result))
}

#[test]
fn keys_that_differ_in_case_keep_their_own_values() {
    let expected = json!({"PORT": "8080", "port": "9090", "RETRIES": "3", "retries": "five"});
    assert_eq!(data("\n  PORT: 8080\n  port: 9090\n  RETRIES: 3\n  retries: \"five\"\n"), (expected, Vec::new()));
}

#[test]
fn a_key_with_no_value_is_empty() {
    let expected = json!({"a": "", "null": "", "b": "", "c": ""});
    assert_eq!(data("\n  a:\n  null: # not yet\n  b: ''\n  c:"), (expected, Vec::new()));
    assert_eq!(data(" {a: , b: }"), (json!({"a": "", "b": ""}), Vec::new()));
}

#[test]
fn a_comma_that_cuts_a_value_short_is_pointed_out() {
    assert!(data(" {hosts: one,two}").1[0].contains("data.two is empty: it has no colon"));
}

#[test]
fn standard_tags_still_apply() {
    let yaml = "\n  a: !!str 1.10\n  b: !!int \"12\"\n  c: !!binary aGk=\n";
    assert_eq!(data(yaml), (json!({"a": "1.10", "b": "12", "c": "hi"}), Vec::new()));
}

#[test]
fn the_nulls_that_tools_write_stay_unset() {
    let fields = "  resources: {limits: {cpu: null}}\n  allowedHosts:\n  -\n  \
        env: [{name: A, value: null, valueFrom: {secretKeyRef: {name: s, key: k}}}]\n  environment:";
    let result = rendered(hello().file("specs/hello.yaml", HELLO.replace("  environment:", fields)));
    let spec = json!(result.bundle.functions[0].spec);
    assert_eq!(
        [&spec["env"][0]["value"], &spec["resources"]["limits"]["cpu"], &spec["allowedHosts"]],
        [&Value::Null; 3]
    );
    assert_eq!(warnings(&result), [""; 0]);
}
