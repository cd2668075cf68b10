//! A Function's `tool`, which offers it to MCP clients.
//!
//! The API server stores that field as it was written, and a function serves its routes whatever the field holds.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::FunctionSpec;
use crate::validate::Violation;
use crate::{InputSchema, Raw, is_default};

const MAX_NAME_BYTES: usize = 64;
const MAX_DESCRIPTION_BYTES: usize = 16 << 10;

/// Offers the function to MCP clients as a tool.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ToolSettings {
    /// What the tool does and when to use it, for a model to read. It is required.
    pub description: String,
    /// The JSON Schema that its arguments must fit. Default: any object.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "crate::or_default")]
    pub input_schema: Raw,
    /// Its name, of up to 64 letters, digits, `_` and `-`. Default: `<namespace>-<function>`.
    #[serde(skip_serializing_if = "is_default")]
    pub tool_name: String,
    /// Fission's alias of a function version. It has no effect.
    #[serde(skip_serializing_if = "is_default")]
    pub alias: String,
}

/// A tool whose settings are valid.
pub struct Tool {
    /// What it does.
    pub description: String,
    /// What its arguments must fit.
    pub input_schema: InputSchema,
}

impl FunctionSpec {
    /// Whether the function asks to be a tool. A static site cannot be one.
    pub fn is_tool(&self) -> bool {
        !self.tool.is_empty() && !self.is_static()
    }

    /// The name that its tool asks for. `namespace` and `function` make the default.
    pub fn tool_name(&self, namespace: &str, function: &str) -> String {
        match self.tool.0.get("toolName").and_then(|name| name.as_str()) {
            None | Some("") => format!("{namespace}-{function}"),
            Some(name) => name.to_owned(),
        }
    }

    /// The field `tool`, with its types.
    pub fn tool_settings(&self) -> Result<ToolSettings, serde_json::Error> {
        self.tool.parse()
    }

    /// Checks the field `tool`, and compiles its schema.
    pub fn compile_tool(&self) -> Result<Tool, Vec<Violation>> {
        let settings = self.tool_settings().map_err(|error| vec![violation("", error.to_string(), None)])?;
        let mut found = Vec::new();
        if settings.description.trim().is_empty() {
            let hint = "say what it does and when to use it; a model chooses tools by that";
            found.push(violation("/description", "a tool needs a description".into(), Some(hint)));
        } else if settings.description.len() > MAX_DESCRIPTION_BYTES {
            let message = format!("the description is larger than {} KiB", MAX_DESCRIPTION_BYTES >> 10);
            found.push(violation("/description", message, None));
        }
        let name = &settings.tool_name;
        if name.len() > MAX_NAME_BYTES || !name.chars().all(|it| it.is_ascii_alphanumeric() || matches!(it, '_' | '-'))
        {
            let hint = "use up to 64 letters, digits, `_` and `-`";
            found.push(violation("/toolName", format!("{name:?} is not a valid name for a tool"), Some(hint)));
        }
        let schema =
            if settings.input_schema.is_empty() { json!({"type": "object"}) } else { settings.input_schema.0.into() };
        match InputSchema::compile(schema) {
            Ok(input_schema) if found.is_empty() => {
                return Ok(Tool { description: settings.description, input_schema });
            }
            Ok(_) => {}
            Err(wrong) => found.push(violation(&format!("/inputSchema{}", wrong.pointer), wrong.message, wrong.hint)),
        }
        Err(found)
    }
}

fn violation(within_tool: &str, message: String, hint: Option<&'static str>) -> Violation {
    Violation { pointer: format!("/spec/tool{within_tool}"), message, hint }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value};

    use super::*;
    use crate::Function;
    use crate::validate::Validate;

    fn spec(tool: Value) -> FunctionSpec {
        from_value(json!({"environment": {"name": "node"}, "package": {"packageref": {"name": "a"}}, "tool": tool}))
            .unwrap()
    }

    #[test]
    fn the_defaults_are_fissions() {
        let function = spec(json!({"description": "Greets."}));
        assert_eq!(function.tool_name("shop", "hello"), "shop-hello");
        assert_eq!(Value::from(function.compile_tool().unwrap().input_schema.to_object()), json!({"type": "object"}));
        assert!(function.is_tool() && function.ignored_fields().is_empty());
    }

    #[test]
    fn a_malformed_tool_names_its_field_and_leaves_the_function_valid() {
        let cases = [
            (json!({"description": 7}), ""),
            (json!({"description": " "}), "/description"),
            (json!({"description": "a", "toolName": "two words"}), "/toolName"),
            (json!({"description": "a", "toolName": "a".repeat(65)}), "/toolName"),
            (json!({"description": "a", "inputSchema": {"type": "string"}}), "/inputSchema/type"),
        ];
        for (tool, pointer) in cases {
            let function = spec(tool);
            let found = Vec::from_iter(function.compile_tool().err().unwrap().into_iter().map(|it| it.pointer));
            assert_eq!(found, [format!("/spec/tool{pointer}")]);
            assert_eq!(Function::new("a", function).validate(), Ok(()));
        }
    }
}
