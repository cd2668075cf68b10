use super::*;

/// A schema whose one argument, `a`, has the schema `argument`.
fn with_argument(argument: Value) -> Value {
    json!({"type": "object", "properties": {"a": argument}})
}

/// Definitions in which `d0` applies the last one 2^`levels` times.
fn doubling(levels: usize) -> Value {
    let mut definitions = json!({});
    for level in 0..levels {
        let next = json!({"$ref": format!("#/$defs/d{}", level + 1)});
        definitions[format!("d{level}")] = json!({"allOf": [next, next]});
    }
    definitions[format!("d{levels}")] = json!({});
    definitions
}

fn is_too_costly(schema: &InputSchema, argument: Value) -> bool {
    schema.check(&json!({"a": argument})).is_err_and(|error| error.contains("too large or too deeply nested"))
}

#[test]
fn each_mistake_in_the_arguments_is_named_with_its_place() {
    let schema = InputSchema::compile(json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$id": "https://example.com/order",
        "type": "object",
        "properties": {"id": {"type": "string", "pattern": r"^\w{1,200}$"}, "lines": {"items": {"$ref": "#/definitions/n"}}},
        "required": ["id"],
        "definitions": {"n": {"type": "integer"}},
    }))
    .unwrap();
    assert_eq!(schema.check(&json!({"id": "a_1", "lines": [1, 2]})), Ok(()));
    let error = schema.check(&json!({"lines": [1, "two"]})).unwrap_err();
    assert!(error.contains("- arguments: missing properties 'id'"), "{error}");
    assert!(error.contains("- arguments/lines/1: want integer, but got string"), "{error}");

    let many = schema.check(&json!({"id": "-".repeat(1000), "lines": vec!["x"; 1000]})).unwrap_err();
    assert_eq!(many.lines().count(), 1 + MAX_MISTAKES);
    assert!(many.lines().all(|line| line.len() <= MAX_MISTAKE_BYTES));
}

#[test]
fn a_schema_that_is_refused_has_the_place_of_its_mistake() {
    let nested = (0..13).fold(json!({}), |inner, _| with_argument(inner));
    let cases = [
        (with_argument(json!({"type": "text"})), "/properties/a/type".to_owned()),
        (with_argument(json!({"pattern": "^(?!x)"})), "/properties/a/pattern".into()),
        (with_argument(json!({"pattern": "(a{1000}){1000}"})), "/properties/a/pattern".into()),
        (with_argument(json!({"$ref": "#/$defs/missing"})), "/properties/a/$ref".into()),
        (with_argument(json!({"$ref": "other.json"})), "/properties/a/$ref".into()),
        (with_argument(json!({"$ref": "#/properties/a/const", "const": {}})), "/properties/a/$ref".into()),
        (with_argument(json!({"$dynamicRef": "#a"})), "/properties/a/$dynamicRef".into()),
        (with_argument(json!({"$id": "inner"})), "/properties/a/$id".into()),
        (with_argument(json!({"description": "a".repeat(64 << 10)})), String::new()),
        (json!({"type": "object", "$ref": "#"}), String::new()),
        (json!({"type": "object", "$ref": "#/$defs/d0", "$defs": doubling(30)}), String::new()),
        (nested, "/properties/a".repeat(13)),
    ];
    for (schema, pointer) in cases {
        let found = InputSchema::compile(schema).err().unwrap();
        assert_eq!(found.pointer, pointer, "{found}");
    }
}

#[test]
fn no_file_is_read() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("schema.json");
    std::fs::write(&path, r#"{"$schema": "https://json-schema.org/draft/2020-12/schema"}"#).unwrap();
    for keyword in ["$ref", "$schema"] {
        let mut schema = json!({"type": "object"});
        schema[keyword] = format!("file://{}", path.display()).into();
        assert_eq!(InputSchema::compile(schema).err().unwrap().pointer, format!("/{keyword}"));
    }
}

#[test]
fn a_check_that_would_take_too_long_is_not_made() {
    let mut doubled = with_argument(json!({"$ref": "#/$defs/d0"}));
    doubled["$defs"] = doubling(30);
    assert!(is_too_costly(&InputSchema::compile(doubled).unwrap(), json!(1)));

    let tree = InputSchema::compile(with_argument(json!({"$ref": "#"}))).unwrap();
    let nested = |levels: usize| (0..levels).fold(json!({}), |inner, _| json!({"a": inner}));
    assert_eq!(tree.check(&nested(30)), Ok(()));
    assert!(is_too_costly(&tree, nested(60)));

    let pattern = InputSchema::compile(with_argument(json!({"pattern": "[ab]*a[ab]{2000}c"}))).unwrap();
    assert!(!is_too_costly(&pattern, "a".repeat(100).into()));
    assert!(is_too_costly(&pattern, "a".repeat(1 << 20).into()));
}

#[test]
fn large_plain_arguments_are_checked() {
    let rows = with_argument(json!({"items": {"properties": {"n": {"type": "integer"}}}}));
    let arguments = json!({"a": vec![json!({"n": 1}); 50_000]});
    assert_eq!(InputSchema::compile(rows).unwrap().check(&arguments), Ok(()));
    let text = InputSchema::compile(with_argument(json!({"pattern": "^[a-z]*$"}))).unwrap();
    assert_eq!(text.check(&json!({"a": "a".repeat(1 << 20)})), Ok(()));
}
