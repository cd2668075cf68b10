//! `meitner.yaml`, and the repository that has neither it nor specs. Both expand to the documents that specs would hold.
//!
//! ```text
//! meitner.yaml ─► entries ─► a recipe for each ─► Functions, triggers and Environments
//! ```
//!
//! Each document points back at its entry, so a later step's error has a line of `meitner.yaml`.

mod code;
mod environments;
mod function;
mod parse;
mod recipe;
mod routes;
mod schema;
mod suggest;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use meitner_crds::{Kind, RuntimeImages};

pub(crate) use self::code::Code;
use self::environments::Environments;
use self::parse::{Contents, Entry};
use self::recipe::Detector;
pub use self::schema::json_schema;
pub use self::suggest::suggest;
use crate::document::Document;
use crate::files::{Dir, File, Files, Item, Result};
use crate::problem::Report;
use crate::read::Specs;
use crate::{Options, Problem};

/// The name of the file, which stands beside the specs directory.
pub const APP_FILE: &str = "meitner.yaml";

/// What a repository with neither the file nor specs is read as.
const IMPLIED: &str = "functions:\n  app:\n    routes: [\"/*\"]\n";
/// What stands for a file's name in the places of [`IMPLIED`].
const IMPLIED_NAME: &str = "the implied meitner.yaml";

/// How one function of `meitner.yaml` is built and served, for its author to read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Detection {
    /// The function's name.
    pub function: String,
    /// What answers its requests, in a few words.
    pub summary: String,
    /// What was detected and why, a sentence each.
    pub reasons: Vec<String>,
}

/// Where the functions that have no specs are described.
pub(crate) enum Description {
    /// In this `meitner.yaml`.
    Written(File),
    /// Nowhere: the repository is one app.
    Implied,
}

/// What an expansion gives besides documents.
#[derive(Default)]
pub(crate) struct Expansion {
    pub detections: Vec<Detection>,
    /// The images of the runtimes that are used.
    pub runtimes: BTreeMap<String, RuntimeImages>,
    /// The name of the app, if the repository does not describe it.
    pub implied_function: Option<String>,
}

/// Finds `meitner.yaml` in `base`.
///
/// A name that is nearly right is an error: to pass the file over would publish the app without its routes' guards.
pub(crate) fn find(files: &Files, base: &Rc<Dir>) -> Result<Option<File>> {
    if let Some(Item::File(file)) = files.open(base, APP_FILE)? {
        return Ok(Some(file));
    }
    let is_near = |name: &str| {
        let name = name.to_lowercase();
        matches!(name.trim().trim_end_matches(".txt"), "meitner.yaml" | "meitner.yml")
    };
    match base.names().into_iter().find(|name| is_near(name)) {
        Some(name) => {
            let problem = Problem::error(format!("{}{name} is not read, as it is no file named {APP_FILE}", base.path));
            Err(problem.hint(format!("rename it to {APP_FILE}")).into())
        }
        None => Ok(None),
    }
}

/// Adds the documents that the description stands for to `specs`.
pub(crate) fn expand(
    files: &Files,
    description: &Description,
    specs: &mut Specs,
    options: &Options,
    report: &mut Report,
) -> Expansion {
    let is_implied = matches!(description, Description::Implied);
    let Contents { entries, gates } = match description {
        Description::Written(file) => parse::file(file, &mut specs.budget, report),
        Description::Implied => parse::entries(IMPLIED_NAME, IMPLIED.as_bytes(), &mut specs.budget, report),
    };
    let is_environment = |document: &&Document| document.kind == Kind::Environment.into();
    let declared: BTreeSet<_> = specs.documents.iter().filter(is_environment).map(Document::name).collect();
    let detector = Detector::new(files, &specs.base, options, &entries, declared, is_implied);

    let mut expansion = Expansion::default();
    let mut environments = Environments::new(options);
    let mut documents = Vec::new();
    for entry in &entries {
        let code = if entry.has_errors { None } else { detector.code(entry, report) };
        match code {
            Some(code) => {
                expansion.detections.push(code.detection(&entry.name));
                documents.push(function::document(entry, code, &mut environments));
            }
            None => documents.push(function::placeholder(entry)),
        }
        documents.extend(routes::documents(entry, &options.hosts, report));
        documents.extend(function::timer(entry));
        documents.extend(function::topic_triggers(entry));
    }
    expansion.runtimes = environments.images();
    if is_implied {
        expansion.implied_function = entries.first().map(|entry: &Entry| entry.name.clone());
    }
    documents.extend(environments.into_documents());
    documents.extend(gates);
    specs.budget.spend_objects(documents.len());
    if specs.budget.is_spent() {
        report.push(Problem::error(format!("with {APP_FILE}, the specs grow past their limits")));
        return expansion;
    }
    specs.documents.extend(documents);
    expansion
}
