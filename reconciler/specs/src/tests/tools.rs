//! `tool`, in a spec and in `meitner.yaml`.

use serde_json::json;

use super::*;

const ENTRY: &str = "functions:\n  find:\n    handler: find.sh\n";

fn described(rest: &str) -> MemoryTree {
    MemoryTree::new().file("meitner.yaml", format!("{ENTRY}{rest}")).file("find.sh", "#!/bin/sh\ncat")
}

#[test]
fn a_schema_reaches_the_function_as_it_was_written() {
    let tool =
        "    tool:\n      description: Finds.\n      inputSchema: {type: object, properties: {ID: {default: null}}}\n";
    let rendered = rendered(described(tool));
    let schema = json!({"type": "object", "properties": {"ID": {"default": null}}});
    assert_eq!(json!(rendered.bundle.functions[0].spec.tool), json!({"description": "Finds.", "inputSchema": schema}));
    assert!(warnings(&rendered).is_empty());
}

#[test]
fn a_mistake_in_meitner_yaml_has_its_line() {
    let wrong_type =
        "    tool:\n      description: a\n      inputSchema:\n        type: object\n        required: id\n";
    let second = "    tool: {description: a}\n  other:\n    handler: find.sh\n    tool: {description: b, toolName: default-find}\n";
    let cases = [
        (wrong_type, "meitner.yaml:8: inputSchema is not a valid JSON Schema: want array, but got string"),
        (
            "    tool:\n      description: a\n      toolName: a b\n",
            "meitner.yaml:6: \"a b\" is not a valid name for a tool",
        ),
        ("    tool: {}\n", "meitner.yaml:4: a tool needs a description"),
        ("    tool: {description: a, name: b}\n", "meitner.yaml:4: unknown key functions.find.tool.name"),
        (second, "meitner.yaml:7: two tools have the name \"default-find\""),
    ];
    for (rest, expected) in cases {
        assert_eq!(errors(described(rest)), [expected]);
    }
}

#[test]
fn a_mistake_in_a_spec_has_its_line() {
    let spec = "\
kind: Function
metadata: {name: find}
spec:
  environment: node
  package: {subpath: hello, functionName: index}
  tool:
    description: Finds.
    inputSchema:
      type: object
      properties:
        id: {$ref: common.json}
";
    let found = errors(hello().file("specs/find.yaml", spec));
    assert_eq!(found, ["specs/find.yaml:11: \"common.json\" is no part of this inputSchema"]);
}
