//! The spec reader: a tree of files in, resources and archives out. It does no I/O but through [`Tree`].
//!
//! ```text
//! files ─► documents ─► conform to the schema ─► overlay ─► typed objects ─► packages ─► cross-checks ─► Bundle
//! ```
//!
//! Every step reports into one list and goes on, so that all mistakes come at once.

mod archive;
mod changes;
mod conform;
mod crosscheck;
mod document;
mod entry_point;
mod files;
mod include;
mod kind;
pub mod limits;
mod line;
mod objects;
mod overlay;
mod packages;
mod parsed;
mod problem;
mod read;
mod routes;
mod syntax;
#[cfg(test)]
mod tests;
mod tree;
mod yaml;

use std::path::Path;
use std::sync::Arc;

use meitner_crds::Bundle;

pub use crate::archive::LocalArchive;
pub use crate::changes::{Change, Verb, changes};
use crate::files::Files;
pub use crate::packages::PlannedPackage;
pub use crate::parsed::Parsed;
use crate::problem::Report;
pub use crate::problem::{Fix, Location, Problem, Problems, Severity};
pub use crate::tree::{
    BlobId, Directory, DirectoryTree, Entry, EntryKind, MemoryTree, NoSources, Source, Sources, Tree, TreeError,
    path_to_bytes, path_to_text,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// The Repository's name, which begins the names of its Packages.
    pub repository: String,
    pub namespace: String,
    /// The specs directory, from the root of the tree.
    pub path: String,
    pub overlay: Option<String>,
    /// Whatever else decides a build's result, such as the architecture and the build secrets' names.
    pub build_context: String,
}

impl Default for Options {
    fn default() -> Self {
        let (repository, namespace, path) = ("local".into(), "default".into(), "specs".into());
        Self { repository, namespace, path, overlay: None, build_context: String::new() }
    }
}

impl Options {
    /// A preview gets the overlay `preview` where the tree has one, and never production's.
    pub fn for_preview(&self, tree: &dyn Tree) -> Self {
        let overlay = Path::new(self.path.trim_start_matches("./")).with_file_name("overlays/preview");
        let exists = tree.entries().iter().any(|entry| Path::new(&entry.path).starts_with(&overlay));
        Self { overlay: exists.then(|| "preview".to_owned()), ..self.clone() }
    }
}

pub struct Rendered {
    pub bundle: Bundle,
    /// Sorted by name.
    pub packages: Vec<PlannedPackage>,
    pub warnings: Vec<Problem>,
}

/// What a push of `tree` would apply. Equal trees give equal results.
pub fn render(tree: Arc<dyn Tree>, sources: &dyn Sources, options: &Options) -> Result<Rendered, Problems> {
    render_after(&mut Parsed::default(), tree, sources, options)
}

/// The same result, sooner: `parsed` has the files of an earlier tree, and then those of this one.
pub fn render_after(
    parsed: &mut Parsed,
    tree: Arc<dyn Tree>,
    sources: &dyn Sources,
    options: &Options,
) -> Result<Rendered, Problems> {
    let mut report = Report::default();
    let rendered = Files::new(tree).map_err(|problem| report.push(*problem)).ok().and_then(|files| {
        let mut specs = read::specs(&files, options, parsed, &mut report)?;
        *parsed = std::mem::take(&mut specs.parsed);
        if let Some(name) = &options.overlay {
            overlay::apply(&files, name, &mut specs, &mut report);
        }
        let mut objects = objects::read(&specs.documents, options, &mut report);
        let (packages, pins) = packages::plan(&files, &specs.base, sources, &mut objects, options, &mut report);
        crosscheck::check(&objects, &mut report);
        routes::check(&objects, &mut report);
        entry_point::check(&objects, &packages, &mut report);
        let names = packages.iter().map(|planned| planned.name().to_owned()).collect();
        Some((objects.into_bundle(names, pins), packages))
    });
    let warnings = report.verdict()?;
    let (bundle, packages) = rendered.expect("a step that gives up reports an error");
    Ok(Rendered { bundle, packages, warnings })
}
