//! Writes down what was detected, as a `meitner.yaml` to start from.

use std::sync::Arc;

use meitner_detect::{Recipe, Request, Written};
use serde_json::json;

use super::recipe::{recipe, undecided};
use crate::files::Files;
use crate::{Problem, Tree};

/// The `meitner.yaml` that deploys a tree just as detection does with none.
pub fn suggest(tree: Arc<dyn Tree>) -> Result<String, Box<Problem>> {
    let files = Files::new(tree)?;
    let detected = recipe(&files, &Request::default(), undecided)?;
    // To write something down can end more of the detection, such as that of a single-page app. Then it is left out.
    let without_words = |recipe: &Recipe| Recipe { reasons: Vec::new(), warnings: Vec::new(), ..recipe.clone() };
    let changes_nothing = |serve: Option<Written>| {
        let request = Request { runtime: detected.runtime, serve, ..Request::default() };
        recipe(&files, &request, undecided).is_ok_and(|it| without_words(&it) == without_words(&detected))
    };

    let mut lines = vec!["functions:".to_owned(), "  app:".to_owned()];
    lines.extend(detected.reasons.iter().map(|reason| format!("    # {}", reason.replace(char::is_control, " "))));
    if let Some(runtime) = detected.runtime
        && changes_nothing(None)
    {
        lines.push(format!("    runtime: {runtime}"));
    }
    let root = if detected.root.is_empty() { "." } else { &detected.root };
    if detected.runtime.is_none() && changes_nothing(Some(Written::Static(detected.root.clone()))) {
        lines.push(format!("    static: {}", json!(root)));
    }
    lines.push(r#"    routes: ["/*"]"#.to_owned());
    Ok(lines.join("\n") + "\n")
}
