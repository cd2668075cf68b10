//! The rules of a Choice state.

use std::cmp::Ordering;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::is_default;

/// One rule of a Choice: a comparison of its own, or one of `and`, `or` and `not`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkflowChoice {
    /// Its own comparison.
    #[serde(flatten)]
    pub condition: WorkflowCondition,
    /// Comparisons that must all hold.
    #[serde(skip_serializing_if = "is_default")]
    pub and: Vec<WorkflowCondition>,
    /// Comparisons of which one must hold.
    #[serde(skip_serializing_if = "is_default")]
    pub or: Vec<WorkflowCondition>,
    /// A comparison that must not hold.
    #[serde(skip_serializing_if = "is_default")]
    pub not: Option<WorkflowCondition>,
    /// The name of the next state, if the rule matches.
    #[serde(skip_serializing_if = "is_default")]
    pub next: String,
}

impl WorkflowChoice {
    /// Its comparisons, each after its place, as a JSON pointer below the rule.
    pub fn conditions(&self) -> Vec<(String, &WorkflowCondition)> {
        let mut all = Vec::new();
        for (field, list) in [("and", &self.and), ("or", &self.or)] {
            all.extend(list.iter().enumerate().map(|(index, condition)| (format!("/{field}/{index}"), condition)));
        }
        if let Some(condition) = &self.not {
            all.push(("/not".to_owned(), condition));
        }
        if all.is_empty() {
            all.push((String::new(), &self.condition));
        }
        all
    }
}

/// A `variable` and one comparison.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkflowCondition {
    /// The JSONPath of the value to compare.
    #[serde(skip_serializing_if = "is_default")]
    pub variable: String,
    /// The value is this text.
    #[serde(skip_serializing_if = "is_default")]
    pub string_equals: Option<String>,
    /// The value is this number, which may be a quantity such as `1.5k`.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(schema_with = "super::any_json")]
    pub numeric_equals: Option<Value>,
    /// The value is a number above this one.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(schema_with = "super::any_json")]
    pub numeric_greater_than: Option<Value>,
    /// The value is a number below this one.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(schema_with = "super::any_json")]
    pub numeric_less_than: Option<Value>,
    /// The value is this boolean.
    #[serde(skip_serializing_if = "is_default")]
    pub boolean_equals: Option<bool>,
    /// Whether there is a value. Null is one.
    #[serde(skip_serializing_if = "is_default")]
    pub is_present: Option<bool>,
    /// Whether the value is null. A missing one is not.
    #[serde(skip_serializing_if = "is_default")]
    pub is_null: Option<bool>,
}

impl WorkflowCondition {
    /// Whether it holds for what `variable` selects, which is `None` if that is missing.
    pub fn holds(&self, value: Option<&Value>) -> bool {
        if let Some(wanted) = self.is_present {
            return value.is_some() == wanted;
        }
        if let Some(wanted) = self.is_null {
            return value.is_some_and(Value::is_null) == wanted;
        }
        match value {
            Some(Value::String(text)) => self.string_equals.as_ref() == Some(text),
            Some(Value::Bool(value)) => self.boolean_equals == Some(*value),
            Some(number @ Value::Number(_)) => self
                .numeric_bounds()
                .into_iter()
                .any(|(_, bound, wanted)| bound.is_some_and(|bound| compare(number, bound) == Some(wanted))),
            _ => false,
        }
    }

    /// Each numeric field's name and value, and how a number that matches compares to it.
    pub(super) fn numeric_bounds(&self) -> [(&'static str, Option<&Value>, Ordering); 3] {
        [
            ("numericEquals", self.numeric_equals.as_ref(), Ordering::Equal),
            ("numericGreaterThan", self.numeric_greater_than.as_ref(), Ordering::Greater),
            ("numericLessThan", self.numeric_less_than.as_ref(), Ordering::Less),
        ]
    }
}

/// Compares a number to a quantity. Whole numbers are compared exactly, as ids may be too long for a float.
fn compare(number: &Value, bound: &Value) -> Option<Ordering> {
    let whole_bound = bound.as_i64().or_else(|| bound.as_str()?.parse().ok());
    if let (Some(number), Some(bound)) = (number.as_i64(), whole_bound) {
        return Some(number.cmp(&bound));
    }
    number.as_f64()?.partial_cmp(&quantity(bound)?)
}

/// Reads a number, or a Kubernetes quantity such as `100m` or `2Ki`.
pub(super) fn quantity(value: &Value) -> Option<f64> {
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    const DECIMAL: [(char, i32); 9] =
        [('n', -9), ('u', -6), ('m', -3), ('k', 3), ('M', 6), ('G', 9), ('T', 12), ('P', 15), ('E', 18)];

    let Some(text) = value.as_str() else { return value.as_f64() };
    let parse = |text: &str| text.parse::<f64>().ok().filter(|number| number.is_finite());
    for (power, suffix) in (1..).zip(BINARY) {
        if let Some(number) = text.strip_suffix(suffix) {
            return Some(parse(number)? * 1024_f64.powi(power));
        }
    }
    for (suffix, exponent) in DECIMAL {
        if let Some(number) = text.strip_suffix(suffix) {
            // Multiplying would round twice, and then `1100m` would not equal 1.1.
            return parse(&format!("{number}e{exponent}"));
        }
    }
    parse(text)
}
