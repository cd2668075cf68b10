//! Reads a document as Go would: keys in any case, nulls as unset, numbers as text where text is wanted.

use meitner_crds::validate::escape;
use serde_json::{Map, Value, json};

use crate::Problem;
use crate::document::Document;
use crate::problem::{Report, did_you_mean};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Nulls {
    Drop,
    /// In a merge patch, a null deletes.
    Keep,
}

/// Leaves only what the schema knows, under the schema's spelling and with the schema's types.
pub(crate) fn conform(document: &mut Document, nulls: Nulls, report: &mut Report) {
    let errors = report.errors();
    let value = document.value.take();
    let conformed = Walk { document, nulls, report }.value(value, document.kind.schema(), "");
    document.value = conformed.unwrap_or_else(|| json!({}));
    document.broken |= report.errors() > errors;
}

struct Walk<'a> {
    document: &'a Document,
    nulls: Nulls,
    report: &'a mut Report,
}

impl Walk<'_> {
    fn value(&mut self, value: Value, schema: &Value, at: &str) -> Option<Value> {
        match (schema["type"].as_str(), value) {
            (_, Value::Null) => (self.nulls == Nulls::Keep).then_some(Value::Null),
            (Some("object"), Value::Object(fields)) => Some(self.object(fields, schema, at).into()),
            (Some("object"), Value::String(name)) if at.eq_ignore_ascii_case("/spec/environment") => {
                Some(json!({"name": name}))
            }
            (Some("array"), Value::Array(items)) => Some(self.array(items, &schema["items"], at)),
            (Some("string"), Value::String(text)) => self.choice(text, schema, at),
            (Some("string"), value @ (Value::Number(_) | Value::Bool(_))) => {
                self.choice(self.document.spelling(at).unwrap_or_else(|| value.to_string()), schema, at)
            }
            (Some("integer"), Value::Number(number)) if fits(&number, schema) => Some(number.into()),
            (Some("boolean"), value @ Value::Bool(_)) | (Some("number"), value @ Value::Number(_)) | (None, value) => {
                Some(value)
            }
            (Some(wanted), value) => {
                let (wanted, hint) = match wanted {
                    "object" => ("a mapping", "write its fields as `key: value`, indented below it"),
                    "array" => ("a list", "write it as [one, two], or each item after a dash"),
                    "integer" => ("a whole number", "write it with no quotes and no unit"),
                    "boolean" => ("true or false", "write it with no quotes"),
                    "number" => ("a number", "write it with no quotes"),
                    _ => ("text", "put it in quotes if it begins with a bracket or holds a colon"),
                };
                let found = match value {
                    Value::Object(_) => "a mapping".to_owned(),
                    Value::Array(_) => "a list".to_owned(),
                    scalar => meitner_crds::condition::shorten(&scalar.to_string(), 60),
                };
                let message = format!("{} must be {wanted}, not {found}", dotted(at));
                self.report.push(Problem::error(message).at(self.document.at(at)).hint(hint));
                None
            }
        }
    }

    fn array(&mut self, items: Vec<Value>, schema: &Value, at: &str) -> Value {
        let items = items.into_iter().enumerate();
        items.filter_map(|(index, item)| self.value(item, schema, &format!("{at}/{index}"))).collect()
    }

    fn object(&mut self, fields: Map<String, Value>, schema: &Value, at: &str) -> Map<String, Value> {
        let known = schema["properties"].as_object();
        let mut conformed = Map::new();
        for (key, value) in fields {
            let at = format!("{at}/{}", escape(&key));
            let (name, schema) = match known.map(|known| known.iter().find(|(name, _)| name.eq_ignore_ascii_case(&key)))
            {
                None => (key.clone(), &schema["additionalProperties"]),
                Some(Some((name, schema))) => (name.clone(), schema),
                Some(None) => {
                    let hint = did_you_mean(&key, known.into_iter().flatten().map(|(name, _)| name.as_str()));
                    let message = format!("unknown field {}, which is ignored", dotted(&at));
                    self.report.push(Problem::warning(message).at(self.document.at_key(&at)).maybe_hint(hint));
                    continue;
                }
            };
            if let Some(value) = self.value(value, schema, &at)
                && conformed.insert(name.clone(), value).is_some()
            {
                let message = format!("{name} is set twice, in different case");
                self.report.push(Problem::error(message).at(self.document.at_key(&at)).hint("remove one"));
            }
        }
        conformed
    }

    fn choice(&mut self, text: String, schema: &Value, at: &str) -> Option<Value> {
        let Some(choices) = schema["enum"].as_array() else { return Some(text.into()) };
        let choices = choices.iter().filter_map(Value::as_str);
        let chosen = choices.clone().find(|choice| choice.eq_ignore_ascii_case(&text));
        if chosen.is_none() {
            let hint = format!("use one of: {}", Vec::from_iter(choices.filter(|it| !it.is_empty())).join(", "));
            let message = format!("{} cannot be {text:?}", dotted(at));
            self.report.push(Problem::error(message).at(self.document.at(at)).hint(hint));
        }
        chosen.map(Value::from)
    }
}

fn fits(number: &serde_json::Number, schema: &Value) -> bool {
    number.as_i64().is_some_and(|number| schema["format"] != "int32" || i32::try_from(number).is_ok())
}

pub(crate) fn dotted(pointer: &str) -> String {
    pointer.trim_start_matches('/').replace('/', ".").replace("~1", "/").replace("~0", "~")
}
