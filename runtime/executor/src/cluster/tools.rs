//! The condition that says whether a Function is served as an MCP tool. No I/O.

use jiff::Timestamp;
use meitner_catalog::{ServedFunction, ToolCache, Tools};
use meitner_crds::condition::{self, Condition, Statement};

/// The condition's type, and its reason while it holds.
const TOOL_EXPOSED: &str = "ToolExposed";

/// Works the condition out by the rules that routers serve tools by.
pub struct ToolConditions {
    serves_mcp: bool,
    compiled: ToolCache,
}

impl ToolConditions {
    pub fn new(serves_mcp: bool) -> Self {
        Self { serves_mcp, compiled: ToolCache::default() }
    }

    /// Sets the condition, or removes it from a function that is no tool.
    pub fn state(
        &self,
        conditions: &mut Vec<Condition>,
        served: &ServedFunction,
        tools: &Tools,
        generation: Option<i64>,
        now: Timestamp,
    ) {
        if !served.function.spec.is_tool() {
            return condition::remove(conditions, TOOL_EXPOSED);
        }
        let (reason, message) = self.verdict(served, tools);
        let statement =
            Statement { kind: TOOL_EXPOSED, holds: Some(reason == TOOL_EXPOSED), reason, message: &message };
        condition::set(conditions, statement, generation, now);
    }

    fn verdict(&self, served: &ServedFunction, tools: &Tools) -> (&'static str, String) {
        if !self.serves_mcp {
            return ("McpDisabled", "this installation serves no tools; the chart's mcp.enabled turns that on".into());
        }
        if let Err(cause) = self.compiled.get(&served.function) {
            return ("InvalidTool", cause);
        }
        let name = served.tool_name();
        // The holder is not named, as it may be another tenant's.
        if tools.get(&name).is_some_and(|holder| holder.target != served.target) {
            return ("ToolNameConflict", format!("another function has the tool name {name}; set another toolName"));
        }
        (TOOL_EXPOSED, format!("it is the MCP tool {name}"))
    }
}

#[cfg(test)]
mod tests {
    use meitner_catalog::Catalog;
    use meitner_crds::Function;
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_condition_says_why_a_function_is_not_served_as_a_tool_and_goes_with_the_field() {
        let mut catalog = Catalog::default();
        let find = json!({"description": "Finds.", "toolName": "find"});
        for (name, tool) in [("a", find.clone()), ("b", find), ("c", json!({"description": 7})), ("d", json!({}))] {
            let function = json!({"metadata": {"namespace": "shop", "name": name}, "spec": {"tool": tool}});
            catalog.add_function(from_value::<Function>(function).unwrap());
        }
        let mut conditions = Vec::new();
        let mut state = |serves_mcp: bool, name: &str| {
            let served = catalog.function("shop", name).unwrap();
            ToolConditions::new(serves_mcp).state(
                &mut conditions,
                served,
                &catalog.tools(),
                None,
                Timestamp::UNIX_EPOCH,
            );
            String::from_iter(conditions.iter().map(|it| format!("{} {}", it.status, it.reason)))
        };
        assert_eq!(state(false, "a"), "False McpDisabled");
        assert_eq!(state(true, "a"), "True ToolExposed");
        assert_eq!(state(true, "b"), "False ToolNameConflict");
        assert_eq!(state(true, "c"), "False InvalidTool");
        assert_eq!(state(true, "d"), "");
    }
}
