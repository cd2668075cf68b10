//! `before` and `checks` of `meitner.yaml`.
//!
//! They expand to a DeploymentConfig with the file's name, so an overlay can change them as it does anything else.

use std::collections::BTreeSet;

use meitner_crds::{Gates, Kind};
use serde_json::{Value, json};

use crate::document::Document;
use crate::kind::DocumentKind;
use crate::objects::Objects;
use crate::problem::Report;
use crate::yaml::Origin;
use crate::{APP_FILE, Problem};

/// The most names in one list. A Release's status keeps the output of each.
const MAX_GATES: usize = 20;

/// The document for the lists of a file, unless it has neither.
pub(crate) fn document(file: &Value, origin: &Origin) -> Option<Document> {
    let mut value = json!({"name": APP_FILE});
    for key in ["before", "checks"] {
        if let Some(names) = file.get(key) {
            value[key] = names.clone();
        }
    }
    let has_lists = value.get("before").is_some() || value.get("checks").is_some();
    if has_lists { Some(Document::new(DocumentKind::DeploymentConfig, value, origin.clone())) } else { None }
}

/// Reads the lists, and refuses each name that is no function's.
pub(crate) fn read(documents: &[Document], objects: &Objects<'_>, report: &mut Report) -> Gates {
    let mut gates = Gates::default();
    for document in documents.iter().filter(|document| document.kind == DocumentKind::DeploymentConfig) {
        gates.before.extend(list(document, "before", objects, report));
        gates.checks.extend(list(document, "checks", objects, report));
    }
    gates
}

fn list(document: &Document, key: &str, objects: &Objects<'_>, report: &mut Report) -> Vec<String> {
    let pointer = format!("/{key}");
    let names = document.texts(&pointer);
    // A version that has no gates refuses them in `meitner.yaml`. Anywhere else it would deploy without them.
    if !names.is_empty() && document.name() != APP_FILE {
        let problem = Problem::error(format!("{key} belongs in {APP_FILE}")).at(document.at_key(&pointer));
        report
            .push(problem.hint("that file stands beside the specs directory, and can name the functions of the specs"));
        return Vec::new();
    }
    if names.len() > MAX_GATES {
        let problem = Problem::error(format!("{key} names more than {MAX_GATES} functions"));
        report.push(problem.at(document.at_key(&pointer)).hint("have one of them call the others"));
    }
    let mut seen = BTreeSet::new();
    for (index, name) in names.iter().enumerate() {
        let at = || document.at(&format!("{pointer}/{index}"));
        if objects.declared(Kind::Function, name).is_none() {
            let problem = Problem::error(format!("{key} names {name:?}, which is no function")).at(at());
            let problem = problem.hint("declare it, or remove the name");
            report.push(problem.maybe_hint(objects.nearest(Kind::Function, name)));
        } else if !seen.insert(*name) {
            report.push(Problem::error(format!("{key} names {name:?} twice")).at(at()).hint("remove one"));
        }
    }
    names.into_iter().map(str::to_owned).collect()
}
