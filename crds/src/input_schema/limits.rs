//! What a schema may hold: its size, its references and its patterns.

use std::collections::BTreeMap;

use regex::RegexBuilder;
use serde_json::Value;

use super::violation;
use crate::validate::{Violation, escape};

const MAX_BYTES: usize = 64 << 10;
const MAX_SUBSCHEMAS: usize = 2000;
const MAX_LEVELS: usize = 24;
const MAX_POINTER_BYTES: usize = 1024;
/// The validator's work on a pattern grows with the square of its length.
const MAX_PATTERN_BYTES: usize = 1024;
const MAX_ALL_PATTERNS_BYTES: usize = 8 << 10;
/// The sizes that a compiled pattern is rounded up to. The library tells only whether it is over a limit.
const COMPILED_SIZES: [usize; 5] = [4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20];
const MAX_ALL_COMPILED_BYTES: usize = 4 << 20;

/// The keywords that hold a schema, or a list of them.
const WITH_SCHEMAS: [&str; 16] = [
    "additionalItems",
    "additionalProperties",
    "allOf",
    "anyOf",
    "contains",
    "contentSchema",
    "else",
    "if",
    "items",
    "not",
    "oneOf",
    "prefixItems",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
];
/// The keywords that hold schemas by name.
const WITH_NAMED_SCHEMAS: [&str; 6] =
    ["$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"];

/// The bytes that each pattern of a schema takes once it is compiled, at most.
pub(super) type PatternSizes = BTreeMap<String, usize>;

/// A schema and all schemas in it, by their JSON pointers.
type Subschemas<'a> = BTreeMap<String, &'a Value>;

/// Refuses a schema that is over a limit.
pub(super) fn check(schema: &Value) -> Result<PatternSizes, Violation> {
    if schema.to_string().len() > MAX_BYTES {
        return Err(violation("", format!("inputSchema is larger than {} KiB", MAX_BYTES >> 10)));
    }
    let mut subschemas = Subschemas::new();
    collect(schema, String::new(), &mut subschemas)?;
    check_references(&subschemas)?;
    check_patterns(&subschemas)
}

fn collect<'a>(schema: &'a Value, at: String, all: &mut Subschemas<'a>) -> Result<(), Violation> {
    if !schema.is_object() && !schema.is_boolean() {
        return Ok(());
    }
    if at.matches('/').count() > MAX_LEVELS {
        return Err(violation(&at, format!("inputSchema is nested more than {MAX_LEVELS} levels deep")));
    }
    if at.len() > MAX_POINTER_BYTES {
        return Err(violation(&at, format!("the names that lead here take more than {MAX_POINTER_BYTES} bytes")));
    }
    if all.len() >= MAX_SUBSCHEMAS {
        return Err(violation("", format!("inputSchema has more than {MAX_SUBSCHEMAS} subschemas")));
    }
    all.insert(at.clone(), schema);
    for keyword in WITH_SCHEMAS {
        collect(&schema[keyword], format!("{at}/{keyword}"), all)?;
        for (index, inner) in schema[keyword].as_array().into_iter().flatten().enumerate() {
            collect(inner, format!("{at}/{keyword}/{index}"), all)?;
        }
    }
    for keyword in WITH_NAMED_SCHEMAS {
        for (name, inner) in schema[keyword].as_object().into_iter().flatten() {
            collect(inner, format!("{at}/{keyword}/{}", escape(name)), all)?;
        }
    }
    Ok(())
}

/// Allows only references that are plain pointers to a subschema, as the estimate of a check's cost must follow them.
fn check_references(subschemas: &Subschemas<'_>) -> Result<(), Violation> {
    let refuse = |pointer: String, message: String| Violation {
        pointer,
        message,
        hint: Some("put the schema under $defs, and refer to it as `$ref: \"#/$defs/name\"`"),
    };
    for (at, schema) in subschemas {
        for keyword in ["$dynamicRef", "$recursiveRef", "$id", "id", "$schema"] {
            let is_allowed = at.is_empty() && !keyword.ends_with("Ref");
            if schema[keyword].is_string() && !is_allowed {
                return Err(refuse(format!("{at}/{keyword}"), format!("{keyword} is not supported here")));
            }
        }
        if let Some(reference) = schema["$ref"].as_str() {
            let pointer = reference.strip_prefix('#').filter(|pointer| !pointer.contains('%'));
            if !pointer.is_some_and(|pointer| subschemas.contains_key(pointer)) {
                return Err(refuse(format!("{at}/$ref"), format!("{reference:?} is no part of this inputSchema")));
            }
        }
    }
    Ok(())
}

fn check_patterns(subschemas: &Subschemas<'_>) -> Result<PatternSizes, Violation> {
    let mut patterns = Vec::new();
    for (at, schema) in subschemas {
        if let Some(pattern) = schema["pattern"].as_str() {
            patterns.push((format!("{at}/pattern"), pattern));
        }
        for (pattern, _) in schema["patternProperties"].as_object().into_iter().flatten() {
            patterns.push((format!("{at}/patternProperties/{}", escape(pattern)), pattern.as_str()));
        }
    }
    let mut sizes = PatternSizes::new();
    let (mut written_bytes, mut compiled_bytes) = (0, 0);
    for (at, pattern) in patterns {
        let size = compiled_size(pattern).map_err(|cause| violation(&at, format!("this pattern {cause}")))?;
        written_bytes += pattern.len();
        compiled_bytes += size;
        if written_bytes > MAX_ALL_PATTERNS_BYTES || compiled_bytes > MAX_ALL_COMPILED_BYTES {
            let hint = Some("put a pattern that is repeated under $defs");
            return Err(Violation { hint, ..violation(&at, "the patterns of inputSchema are too large together") });
        }
        sizes.insert(pattern.to_owned(), size);
    }
    Ok(sizes)
}

/// The size of a pattern once it is compiled, or the end of a sentence that says why it cannot be.
fn compiled_size(pattern: &str) -> Result<usize, String> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(format!("is longer than {MAX_PATTERN_BYTES} bytes"));
    }
    let pattern = with_ascii_classes(pattern);
    for size in COMPILED_SIZES {
        match RegexBuilder::new(&pattern).size_limit(size).build() {
            Ok(_) => return Ok(size),
            Err(regex::Error::CompiledTooBig(_)) => {}
            Err(error) => {
                let text = error.to_string();
                let cause = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
                return Err(format!("cannot be used: {cause}"));
            }
        }
    }
    Err("repeats too much; limit a length with maxLength".into())
}

/// Spells out `\d` and `\w`. In a schema they mean ASCII alone, and Unicode's classes would be far larger.
fn with_ascii_classes(pattern: &str) -> String {
    let mut spelled = String::new();
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            spelled.push(character);
            continue;
        }
        match characters.next() {
            Some('d') => spelled.push_str("[0-9]"),
            Some('D') => spelled.push_str("[^0-9]"),
            Some('w') => spelled.push_str("[0-9A-Z_a-z]"),
            Some('W') => spelled.push_str("[^0-9A-Z_a-z]"),
            other => {
                spelled.push('\\');
                spelled.extend(other);
            }
        }
    }
    spelled
}
