//! Fits a document to its schema: field names in any case, nulls as unset, and text as it was typed.

use meitner_crds::validate::escape;
use meitner_crds::{Kind, resembles_auth};
use serde_json::{Map, Value, json};

use crate::document::{Document, field};
use crate::kind::{DocumentKind, FREE_TEXT};
use crate::problem::{Report, did_you_mean};
use crate::yaml::Origin;
use crate::{Problem, syntax};

/// What is being fitted, which decides what a null means and whether the file still shows each value.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    /// An object as it was written.
    Spec,
    /// A partial object as it was written, in which a null deletes.
    MergePatch,
    /// An object whose parts were each fitted already, and may since have moved.
    Patched,
}

/// Leaves only what the schema knows, under the schema's spelling and with the schema's types.
pub(crate) fn conform(document: &mut Document, stage: Stage, report: &mut Report) {
    let errors = report.errors();
    let value = document.take_value();
    let conformed = Walk { document, stage, is_strict: false, report }.value(value, document.kind.schema(), "");
    document.set_value(conformed.unwrap_or_else(|| json!({})));
    document.has_errors |= report.errors() > errors;
}

/// Fits a document to `schema`, and takes an unknown field for an error.
pub(crate) fn conform_strictly(document: &mut Document, schema: &Value, report: &mut Report) {
    let value = document.take_value();
    let conformed = Walk { document, stage: Stage::Spec, is_strict: true, report }.value(value, schema, "");
    document.set_value(conformed.unwrap_or_else(|| json!({})));
}

/// Fits the `value` of an RFC 6902 step to the field at its `path`, while it is still known where the value was typed.
pub(crate) fn conform_step(step: &mut Value, kind: DocumentKind, origin: &Origin, report: &mut Report) {
    let Some(path) = step["path"].as_str().map(str::to_owned) else { return };
    let Some(value) = step.get_mut("value") else { return };
    let schema = path.split('/').skip(1).fold(kind.schema(), |schema, name| match schema["type"].as_str() {
        Some("array") => &schema["items"],
        _ if schema["properties"].is_object() => field(&schema["properties"], name),
        _ => &schema["additionalProperties"],
    });
    let mut document = Document::new(kind, Value::Null, origin.clone());
    document.patched(&path, origin.within("/value"));
    let mut walk = Walk { document: &document, stage: Stage::Spec, is_strict: false, report };
    *value = walk.value(value.take(), schema, &path).unwrap_or_default();
}

struct Walk<'a> {
    document: &'a Document,
    stage: Stage,
    /// Whether an unknown field is an error.
    is_strict: bool,
    report: &'a mut Report,
}

impl Walk<'_> {
    fn value(&mut self, value: Value, schema: &Value, at: &str) -> Option<Value> {
        let is_scalar = !value.is_object() && !value.is_array();
        match (schema["type"].as_str(), value) {
            (Some("string"), scalar) if is_scalar => self.text(scalar, schema, at),
            (_, Value::Null) if self.is_forgotten_guard(at) => {
                let problem = Problem::error(format!("{} is empty", dotted(at))).at(self.document.at_key(at));
                self.report.push(problem.hint("indent its fields below it, or remove it"));
                None
            }
            (_, Value::Null) => self.unset(),
            (Some("object"), Value::Object(fields)) => Some(self.object(fields, schema, at).into()),
            (Some("object"), name) if is_scalar && at.to_lowercase().ends_with("/spec/environment") => {
                Some(json!({"name": self.text(name, &schema["properties"]["name"], at)?}))
            }
            (Some("array"), Value::Array(items)) => Some(self.array(items, &schema["items"], at)),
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

    /// Whether the field is, or is in, a route's `auth` or `rateLimit`. To ignore a mistake there would let callers in.
    fn is_in_guard(&self, at: &str) -> bool {
        let mut fields = at.split('/').skip(1).map(str::to_ascii_lowercase);
        self.document.kind == Kind::HTTPTrigger.into()
            && fields.next().is_some_and(|field| field == "spec")
            && fields.next().is_some_and(|field| field == "auth" || field == "ratelimit")
    }

    /// Whether a null is a guard whose fields were left out. In a partial object, one that is spelled out deletes.
    fn is_forgotten_guard(&self, at: &str) -> bool {
        let deletes = || self.stage == Stage::MergePatch && self.document.spelling(at).is_some_and(|it| !it.is_empty());
        self.is_in_guard(at) && !deletes()
    }

    /// Whether an unknown field is likely a route's `auth`, mistyped or in the wrong place.
    fn is_stray_auth(&self, key: &str) -> bool {
        match self.document.kind {
            DocumentKind::Member(Kind::HTTPTrigger) => resembles_auth(key),
            DocumentKind::Member(Kind::Function) => key.eq_ignore_ascii_case("auth"),
            _ => false,
        }
    }

    /// What stands for a null in a field that holds no free text.
    fn unset(&self) -> Option<Value> {
        if self.stage == Stage::MergePatch { Some(Value::Null) } else { None }
    }

    /// A scalar as it was typed, whatever type YAML took it for.
    fn text(&mut self, scalar: Value, schema: &Value, at: &str) -> Option<Value> {
        if self.stage == Stage::Patched {
            return match scalar {
                Value::Null => None,
                Value::String(text) => self.choice(text, schema, at),
                moved => self.choice(moved.to_string(), schema, at),
            };
        }
        if self.document.has_foreign_tag(at) {
            let problem = Problem::error(format!("{} begins with `!`, which YAML reads as a tag", dotted(at)));
            self.report.push(problem.at(self.document.at_key(at)).hint("put the value in quotes, or remove the tag"));
            return None;
        }
        let is_null = scalar.is_null();
        let text = match scalar {
            Value::String(text) => text,
            Value::Null => self.document.spelling(at).unwrap_or_default(),
            other => self.document.spelling(at).unwrap_or_else(|| other.to_string()),
        };
        if text.is_empty() {
            self.warn_of_lost_text(at);
        }
        let deletes = self.stage == Stage::MergePatch && !text.is_empty();
        if is_null && (schema[FREE_TEXT] != true || deletes) {
            return self.unset();
        }
        self.choice(text, schema, at)
    }

    /// Warns where a value is empty because YAML took what was typed for its own notation, as in `colour: #fff`.
    fn warn_of_lost_text(&mut self, at: &str) {
        let Some(rest) = self.document.rest_of_line(at) else { return };
        let cause = match rest.strip_prefix(':').map(|value| value.trim_start_matches([' ', '\t']).as_bytes()) {
            None => "it has no colon, and inside braces a comma ends the value before it",
            Some([b'#', next, ..]) if *next != b' ' => "YAML reads `#` as the start of a comment",
            Some([b'&', ..]) => "YAML reads `&` as the start of an anchor",
            Some([b'|' | b'>', ..]) => "YAML reads `|` and `>` as the start of a block of lines",
            Some(_) => return,
        };
        let problem = Problem::warning(format!("{} is empty: {cause}", dotted(at))).at(self.document.at_key(at));
        self.report.push(problem.hint("put the value in quotes, or write \"\" for an empty one"));
    }

    fn array(&mut self, items: Vec<Value>, schema: &Value, at: &str) -> Value {
        // A merge patch replaces a list whole, so a null inside one deletes nothing.
        let stage = if self.stage == Stage::MergePatch { Stage::Spec } else { self.stage };
        let mut walk = Walk { document: self.document, stage, is_strict: self.is_strict, report: self.report };
        let mut conformed = Vec::new();
        for (index, item) in items.into_iter().enumerate() {
            let is_null = item.is_null();
            match walk.value(item, schema, &format!("{at}/{index}")) {
                // A dash with nothing after it is no item.
                Some(text) if is_null && text == "" => {}
                item => conformed.extend(item),
            }
        }
        conformed.into()
    }

    fn object(&mut self, fields: Map<String, Value>, schema: &Value, at: &str) -> Map<String, Value> {
        let known = schema["properties"].as_object();
        let mut conformed = Map::new();
        let has_source = fields.iter().any(|(key, value)| key.eq_ignore_ascii_case("valueFrom") && value.is_object());
        for (key, value) in fields {
            // Tools write `value: null` beside a variable's `valueFrom`.
            if has_source && value.is_null() {
                continue;
            }
            let at = format!("{at}/{}", escape(&key));
            let (name, schema) = match known.map(|known| known.iter().find(|(name, _)| name.eq_ignore_ascii_case(&key)))
            {
                None => (key.clone(), &schema["additionalProperties"]),
                Some(Some((name, schema))) => (name.clone(), schema),
                Some(None) => {
                    self.report_unknown(
                        &key,
                        known.into_iter().flatten().map(|(name, _)| name.as_str()).collect(),
                        &at,
                    );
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

    fn report_unknown(&mut self, key: &str, known: Vec<&str>, at: &str) {
        let problem = if self.is_strict || self.is_in_guard(at) {
            Problem::error(format!("unknown key {}", dotted(at)))
                .hint(format!("the keys here are {}", known.join(", ")))
        } else if self.is_stray_auth(key) {
            Problem::error(format!("unknown field {}, which would leave the route open", dotted(at)))
                .hint("a route's `auth` is a field of its HTTPTrigger's spec")
        } else {
            Problem::warning(format!("unknown field {}, which is ignored", dotted(at)))
        };
        let hint = syntax::odd_space(key).or_else(|| did_you_mean(key, known));
        self.report.push(problem.at(self.document.at_key(at)).maybe_hint(hint));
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
