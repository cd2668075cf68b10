//! The spec reader: a tree of files in, resources and archives out. It does no I/O but through [`Tree`].
//!
//! ```text
//! files ─► documents ─► conform to the schema ─┬► overlay ─► typed objects ─► packages ─► cross-checks ─► Bundle
//! meitner.yaml ─► detection ─► documents ──────┘
//! ```
//!
//! Every step reports into one list and goes on, so that all mistakes come at once.

#![warn(missing_docs)]

mod app;
mod archive;
mod changes;
mod conform;
mod crosscheck;
mod document;
mod entry_point;
mod files;
mod gates;
mod include;
mod kind;
pub mod limits;
mod line;
mod objects;
mod overlay;
mod packages;
mod parsed;
mod preview;
mod problem;
mod read;
mod routes;
mod secrets;
mod syntax;
#[cfg(test)]
mod tests;
mod tools;
mod tree;
mod yaml;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use meitner_crds::{Bundle, RuntimeImages, names};

pub use crate::app::{APP_FILE, Detection, json_schema, suggest};
pub use crate::archive::LocalArchive;
pub use crate::changes::{Change, Verb, changes};
use crate::files::Files;
pub use crate::packages::PlannedPackage;
pub use crate::parsed::Parsed;
pub use crate::preview::PreviewOptions;
use crate::problem::Report;
pub use crate::problem::{Fix, Location, Problem, Problems, Severity};
pub use crate::secrets::{ENV_FILE, secret_files, why_invalid_secret};
pub use crate::tree::{
    BlobId, Directory, DirectoryTree, Entry, EntryKind, MemoryTree, NoSources, Source, Sources, Tree, TreeError,
    path_to_bytes, path_to_text,
};
pub use crate::yaml::decode_text;

/// The settings under which a tree is read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// The Repository's name, which begins the names of its Packages.
    pub repository: String,
    /// The Repository's namespace, which every object is moved to.
    pub namespace: String,
    /// The specs directory, from the root of the tree.
    pub path: String,
    /// The overlay to apply, by the name of its directory under `overlays/`.
    pub overlay: Option<String>,
    /// The Repository's hosts. A route of `meitner.yaml` that names no host is served at each of them.
    pub hosts: Vec<String>,
    /// Whatever else decides a build's result, such as the architecture and the build secrets' names.
    pub build_context: String,
    /// For a Repository that follows another: the name of the Repository that made its builds.
    pub built_by: Option<String>,
    /// The images of the runtimes that need no Environment, by name. One that is missing has the chart's defaults.
    pub runtimes: BTreeMap<String, RuntimeImages>,
    /// Set if the tree is read for a preview.
    pub preview: Option<PreviewOptions>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            repository: "local".into(),
            namespace: "default".into(),
            path: "specs".into(),
            overlay: None,
            hosts: Vec::new(),
            build_context: String::new(),
            built_by: None,
            runtimes: BTreeMap::new(),
            preview: None,
        }
    }
}

impl Options {
    /// The options for a preview. It gets the overlay `preview` where the tree has one, and never production's.
    pub fn for_preview(&self, tree: &dyn Tree) -> Self {
        let overlay = Path::new(self.path.trim_start_matches("./")).with_file_name("overlays/preview");
        let exists = tree.entries().iter().any(|entry| Path::new(&entry.path).starts_with(&overlay));
        let overlay = if exists { Some("preview".to_owned()) } else { None };
        Self { overlay, preview: Some(PreviewOptions::default()), ..self.clone() }
    }
}

/// What a tree with no errors resolves to.
pub struct Rendered {
    /// The objects of its Release.
    pub bundle: Bundle,
    /// The Packages that its functions need, sorted by name.
    pub packages: Vec<PlannedPackage>,
    /// What deserves a look and stops nothing, in file order.
    pub warnings: Vec<Problem>,
    /// How each function that has no spec is built and served, sorted by name.
    pub detections: Vec<Detection>,
}

/// Works out what a push of `tree` would apply. Equal trees give equal results.
pub fn render(tree: Arc<dyn Tree>, sources: &dyn Sources, options: &Options) -> Result<Rendered, Problems> {
    render_after(&mut Parsed::default(), tree, sources, options)
}

/// Does what [`render`] does, and parses only the files that changed.
///
/// `parsed` holds the files of an earlier tree, and afterwards those of this one.
pub fn render_after(
    parsed: &mut Parsed,
    tree: Arc<dyn Tree>,
    sources: &dyn Sources,
    options: &Options,
) -> Result<Rendered, Problems> {
    let mut report = Report::default();
    let result = run_steps(parsed, tree, sources, options, &mut report);
    let warnings = report.verdict()?;
    Ok(Rendered { warnings, ..result.expect("a step that gives up reports an error") })
}

/// Runs the reader's steps in order. It gives `None` if the specs cannot be read at all.
fn run_steps(
    parsed: &mut Parsed,
    tree: Arc<dyn Tree>,
    sources: &dyn Sources,
    options: &Options,
    report: &mut Report,
) -> Option<Rendered> {
    let mut files = report.value_of(Files::new(tree.clone()))?;
    files.earlier_non_pointers = parsed.non_pointers.clone();
    let (mut specs, description) = read::repository(&files, options, parsed, report)?;
    *parsed = std::mem::take(&mut specs.parsed);
    let has_apps = description.is_some();
    let expansion = description.map(|it| app::expand(&files, &it, &mut specs, options, report)).unwrap_or_default();
    if let Some(name) = &options.overlay {
        overlay::apply(&files, name, &mut specs, report);
    }
    let mut objects = objects::read(&specs.documents, options, report);
    let (packages, pins) = packages::plan(&files, &specs.base, sources, &mut objects, options, report);
    parsed.non_pointers = Arc::new(files.non_pointers.take());
    crosscheck::check(&objects, report);
    routes::check(&objects, report);
    tools::check_names(&objects, &options.namespace, report);
    let gates = gates::read(&specs.documents, &objects, report);
    entry_point::check(&objects, &packages, report);
    if has_apps {
        secrets::check_env_file(&specs.base, &packages, report);
    }
    let names = packages.iter().map(|planned| planned.name().to_owned()).collect();
    let mut bundle = Bundle { runtimes: expansion.runtimes, gates, ..objects.into_bundle(names, pins) };
    if let Some(app) = bundle.functions.iter_mut().find(|it| it.metadata.name == expansion.implied_function) {
        app.metadata.annotations.get_or_insert_default().insert(names::DETECTED.into(), "true".into());
    }
    secrets::add(&files, &*tree, &specs.base.path, options, &mut bundle, report);
    if let Some(preview) = &options.preview {
        preview::drop_service_accounts(preview, &mut bundle, report);
    }
    Some(Rendered { bundle, packages, warnings: Vec::new(), detections: expansion.detections })
}
