//! Writes down what was detected, as a `meitner.yaml` to start from.

use std::sync::Arc;

use meitner_detect::{Recipe, Request, Serve, Written};
use serde_json::json;

use super::recipe::{recipe, undecided};
use crate::files::Files;
use crate::{Problem, Tree};

/// The `meitner.yaml` that deploys a tree just as detection does with none.
pub fn suggest(tree: Arc<dyn Tree>) -> Result<String, Box<Problem>> {
    let files = Files::new(tree)?;
    let detected = recipe(&files, &Request::default(), undecided)?;
    let (key, value, written) = match &detected.serve {
        Serve::Command(command) => ("run", command.as_str(), Written::Run(command.clone())),
        Serve::Handler(name) => ("handler", name.as_str(), Written::Handler(name.clone())),
        Serve::Static { directory, .. } => {
            ("static", if directory.is_empty() { "." } else { directory }, Written::Static(directory.clone()))
        }
    };
    // To write it down can end more of the detection, such as that of a single-page app. Then it is only a comment.
    let request = Request { runtime: detected.runtime, serve: Some(written), ..Request::default() };
    let without_words = |recipe: &Recipe| Recipe { reasons: Vec::new(), warnings: Vec::new(), ..recipe.clone() };
    let is_same = recipe(&files, &request, undecided).is_ok_and(|it| without_words(&it) == without_words(&detected));

    let mut lines = vec!["functions:".to_owned(), "  app:".to_owned()];
    lines.extend(detected.reasons.iter().map(|reason| format!("    # {}", reason.replace(char::is_control, " "))));
    let indent = if is_same { "    " } else { "    # " };
    lines.extend(detected.runtime.map(|runtime| format!("{indent}runtime: {runtime}")));
    lines.push(format!("{indent}{key}: {}", json!(value)));
    lines.push(r#"    routes: ["/*"]"#.to_owned());
    Ok(lines.join("\n") + "\n")
}
