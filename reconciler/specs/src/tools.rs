//! Checks the functions that are MCP tools.

use std::collections::BTreeMap;

use meitner_crds::Function;

use crate::Problem;
use crate::document::Document;
use crate::objects::{Object, Objects};
use crate::problem::Report;

/// Reports what is wrong with one function's `tool`.
pub(crate) fn check_settings(function: &Function, document: &Document, report: &mut Report) {
    // A value of the wrong type was dropped, and its absence is no second mistake.
    if document.has_errors || document.get("/spec/tool").is_none() || function.spec.is_static() {
        return;
    }
    for violation in function.spec.compile_tool().err().unwrap_or_default() {
        let problem = Problem::error(violation.message).at(document.at(&violation.pointer));
        report.push(problem.maybe_hint(violation.hint.map(str::to_owned)));
    }
}

/// Refuses two tools of one name, as only one could be served.
pub(crate) fn check_names(objects: &Objects<'_>, namespace: &str, report: &mut Report) {
    const AT: &str = "/spec/tool/toolName";
    let mut seen = BTreeMap::new();
    for Object { object: function, document } in objects.functions().filter(|it| it.object.spec.is_tool()) {
        let name = function.spec.tool_name(namespace, document.name());
        if let Some(first) = seen.insert(name.clone(), document) {
            let problem = Problem::error(format!("two tools have the name {name:?}"));
            report.push(problem.at(document.at(AT)).and_at(first.at(AT)).hint("give one another toolName"));
        }
    }
}
