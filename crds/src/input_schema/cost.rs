//! Estimates the work of a check before it is made, as the validator cannot be interrupted.
//!
//! A small schema can ask for any amount: each level of references can double it. The estimate takes every branch that
//! the validator might, and gives up at a limit. A step is about the work of applying one subschema to one value.

use serde_json::{Map, Value};

use super::limits::PatternSizes;

const MAX_STEPS: usize = 200_000;
/// How many subschemas may apply within each other. The validator recurses for each.
const MAX_DEPTH: usize = 100;
/// How many cheap operations, such as comparing two scalars, count as a step.
const OPERATIONS_PER_STEP: usize = 8;
/// How many bytes of a text can be read in a step.
const BYTES_PER_STEP: usize = 256;
/// At worst, a match takes time in proportion to the text's length times the compiled pattern's size.
const MATCHED_BYTES_PER_STEP: usize = 32 << 10;

/// Whether `value` can be checked against `schema` within the limits.
pub(super) fn is_affordable(schema: &Value, pattern_sizes: &PatternSizes, value: &Value) -> bool {
    Estimate { root: schema, pattern_sizes, steps_left: MAX_STEPS }.apply(schema, value, 0).is_ok()
}

struct OverLimit;

type Counted = Result<(), OverLimit>;

struct Estimate<'a> {
    root: &'a Value,
    pattern_sizes: &'a PatternSizes,
    steps_left: usize,
}

impl Estimate<'_> {
    fn spend(&mut self, steps: usize) -> Counted {
        self.steps_left = self.steps_left.checked_sub(steps).ok_or(OverLimit)?;
        Ok(())
    }

    fn apply(&mut self, schema: &Value, value: &Value, depth: usize) -> Counted {
        if depth > MAX_DEPTH {
            return Err(OverLimit);
        }
        // An error holds the path to its value, so a deep one costs more.
        self.spend(1 + (depth + width(schema) + width(value)) / OPERATIONS_PER_STEP)?;
        for (keyword, inner) in schema.as_object().into_iter().flatten() {
            self.any_keyword(keyword, inner, value, depth + 1)?;
            match value {
                Value::Object(members) => self.object_keyword(keyword, inner, schema, members, depth + 1)?,
                Value::Array(items) => self.array_keyword(keyword, inner, items, depth + 1)?,
                Value::String(text) => self.text_keyword(keyword, inner, text)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Counts a keyword that applies to a value of any type. `inner` is what the keyword holds.
    fn any_keyword(&mut self, keyword: &str, inner: &Value, value: &Value, depth: usize) -> Counted {
        match (keyword, inner) {
            ("$ref", Value::String(reference)) => {
                let root = self.root;
                let target = reference.strip_prefix('#').and_then(|pointer| root.pointer(pointer));
                self.apply(target.ok_or(OverLimit)?, value, depth)
            }
            ("not" | "if" | "then" | "else", _) => self.apply(inner, value, depth),
            ("allOf" | "anyOf" | "oneOf", Value::Array(schemas)) => {
                schemas.iter().try_for_each(|schema| self.apply(schema, value, depth))
            }
            ("dependentSchemas" | "dependencies", Value::Object(schemas)) => {
                schemas.values().try_for_each(|schema| self.apply(schema, value, depth))
            }
            ("enum" | "const" | "required" | "dependentRequired", _) => self.spend(size(inner) / OPERATIONS_PER_STEP),
            _ => Ok(()),
        }
    }

    fn object_keyword(
        &mut self,
        keyword: &str,
        inner: &Value,
        schema: &Value,
        members: &Map<String, Value>,
        depth: usize,
    ) -> Counted {
        let mut members = members.iter();
        match (keyword, inner) {
            ("properties", Value::Object(schemas)) => members.try_for_each(|(name, member)| match schemas.get(name) {
                Some(schema) => self.apply(schema, member, depth),
                None => Ok(()),
            }),
            ("patternProperties", Value::Object(schemas)) => members.try_for_each(|(name, member)| {
                for (pattern, schema) in schemas {
                    self.match_pattern(pattern, name)?;
                    self.apply(schema, member, depth)?;
                }
                Ok(())
            }),
            ("additionalProperties" | "unevaluatedProperties", _) => members
                .filter(|(name, _)| schema["properties"].get(name.as_str()).is_none())
                .try_for_each(|(_, member)| self.apply(inner, member, depth)),
            ("propertyNames", _) => {
                members.try_for_each(|(name, _)| self.apply(inner, &Value::from(name.as_str()), depth))
            }
            _ => Ok(()),
        }
    }

    fn array_keyword(&mut self, keyword: &str, inner: &Value, items: &[Value], depth: usize) -> Counted {
        match (keyword, inner) {
            ("items" | "prefixItems", Value::Array(schemas)) => {
                schemas.iter().zip(items).try_for_each(|(schema, item)| self.apply(schema, item, depth))
            }
            ("items" | "additionalItems" | "unevaluatedItems" | "contains", _) => {
                items.iter().try_for_each(|item| self.apply(inner, item, depth))
            }
            ("uniqueItems", Value::Bool(true)) => {
                let operations: usize = items.iter().map(size).sum();
                // Items that are lists or objects can be made to have one hash, and each pair is then compared.
                let rounds = 1 + items.iter().filter(|item| item.is_array() || item.is_object()).count() / 32;
                self.spend(operations.saturating_mul(rounds) / OPERATIONS_PER_STEP)
            }
            _ => Ok(()),
        }
    }

    fn text_keyword(&mut self, keyword: &str, inner: &Value, text: &str) -> Counted {
        let squared = text.len().saturating_mul(text.len());
        match (keyword, inner.as_str()) {
            ("pattern", Some(pattern)) => self.match_pattern(pattern, text),
            ("format", Some("regex")) => self.spend(squared / OPERATIONS_PER_STEP),
            ("format", Some("idn-email" | "idn-hostname")) => self.spend(squared / BYTES_PER_STEP),
            ("format", _) => self.spend(text.len() / OPERATIONS_PER_STEP),
            _ => Ok(()),
        }
    }

    fn match_pattern(&mut self, pattern: &str, text: &str) -> Counted {
        let size = *self.pattern_sizes.get(pattern).ok_or(OverLimit)?;
        self.spend(size.saturating_mul(text.len()) / MATCHED_BYTES_PER_STEP)
    }
}

/// The operations that it takes to go over the top level of a value.
fn width(value: &Value) -> usize {
    match value {
        Value::Object(members) => members.len(),
        Value::Array(items) => items.len(),
        Value::String(text) => text.len() * OPERATIONS_PER_STEP / BYTES_PER_STEP,
        _ => 0,
    }
}

/// The operations that it takes to go over all of a value.
fn size(value: &Value) -> usize {
    let inner: usize = match value {
        Value::Object(members) => members.values().map(size).sum(),
        Value::Array(items) => items.iter().map(size).sum(),
        scalar => width(scalar),
    };
    1 + inner
}
