//! The JSON Schema of a tool's arguments.
//!
//! One tenant writes the schema, and routers that all tenants share apply it. The validator has no limits of its own,
//! so `limits` bounds the work of compiling a schema, and `cost` that of each check.

mod cost;
mod limits;
#[cfg(test)]
mod tests;

use boon::{CompileError, Compiler, Draft, SchemaIndex, Schemas, SchemeUrlLoader, ValidationError};
use serde_json::{Map, Value, json};

use self::limits::PatternSizes;
use crate::condition::shorten;
use crate::validate::Violation;

/// The validator knows each schema by a URL. Nothing is loaded from it.
const URL: &str = "tool:///inputSchema";
/// How many of the arguments' mistakes are named.
const MAX_MISTAKES: usize = 10;
const MAX_MISTAKE_BYTES: usize = 300;

/// A valid schema, compiled.
pub struct InputSchema {
    written: Value,
    pattern_sizes: PatternSizes,
    compiled: Schemas,
    root: SchemaIndex,
}

impl InputSchema {
    /// Compiles a schema. A violation's pointer leads into the schema.
    pub(crate) fn compile(written: Value) -> Result<Self, Violation> {
        if written["type"] != "object" {
            let hint = "write `type: object`, and each argument under `properties`";
            return Err(Violation { hint: Some(hint), ..violation("/type", "the type of inputSchema must be object") });
        }
        let pattern_sizes = limits::check(&written)?;
        if !cost::is_affordable(&written, &pattern_sizes, &json!({})) {
            return Err(violation("", "the references of inputSchema form a cycle, or multiply too often"));
        }

        let mut document = written.clone();
        if let Some(keywords) = document.as_object_mut() {
            // The schema's own URL must not decide where a reference leads.
            keywords.remove("$id");
            keywords.remove("id");
        }
        let mut compiler = Compiler::new();
        compiler.set_default_draft(Draft::V2020_12);
        // The default loader reads files. This one knows no scheme.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        let mut compiled = Schemas::new();
        compiler.add_resource(URL, document).map_err(explain)?;
        let root = compiler.compile(URL, &mut compiled).map_err(explain)?;
        Ok(Self { written, pattern_sizes, compiled, root })
    }

    /// The schema as it was written.
    pub fn to_object(&self) -> Map<String, Value> {
        self.written.as_object().cloned().unwrap_or_default()
    }

    /// Checks a call's arguments. The error says what is wrong with them, for the caller to read.
    pub fn check(&self, arguments: &Value) -> Result<(), String> {
        if !cost::is_affordable(&self.written, &self.pattern_sizes, arguments) {
            return Err("the arguments are too large or too deeply nested to check against the tool's schema".into());
        }
        let Err(error) = self.compiled.validate(arguments, self.root) else { return Ok(()) };
        let mut text = String::from("the arguments do not fit the tool's schema:");
        for cause in causes(&error) {
            let line = format!("- arguments{}: {}", cause.instance_location, cause.kind);
            text.push('\n');
            text.push_str(&shorten(&line, MAX_MISTAKE_BYTES));
        }
        Err(text)
    }
}

fn violation(pointer: &str, message: impl Into<String>) -> Violation {
    Violation { pointer: pointer.to_owned(), message: message.into(), hint: None }
}

/// The first errors that have no cause of their own. The others only group those.
fn causes<'e, 's, 'v>(error: &'e ValidationError<'s, 'v>) -> Vec<&'e ValidationError<'s, 'v>> {
    let mut found = Vec::new();
    let mut pending = vec![error];
    while found.len() < MAX_MISTAKES
        && let Some(next) = pending.pop()
    {
        if next.causes.is_empty() {
            found.push(next);
        }
        pending.extend(next.causes.iter().rev());
    }
    found
}

fn explain(error: CompileError) -> Violation {
    let (pointer, cause) = match &error {
        CompileError::ValidationError { src, .. } => {
            let first = causes(src).first().copied().unwrap_or(src);
            (first.instance_location.to_string(), first.kind.to_string())
        }
        // References stay in the schema, so only this keyword can name another document.
        CompileError::LoadUrlError { .. } | CompileError::UnsupportedUrlScheme { .. } => {
            ("/$schema".to_owned(), "$schema names no known draft".to_owned())
        }
        other => (String::new(), format!("{other:#}")),
    };
    violation(&pointer, format!("inputSchema is not a valid JSON Schema: {}", shorten(&cause, MAX_MISTAKE_BYTES)))
}
