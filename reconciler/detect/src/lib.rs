//! Tells from an app's files how to install, build and serve it. It does no I/O but through [`Files`].
//!
//! ```text
//! Request ─► the Procfile ─► the languages that may be meant ─► the first one's Draft ─► Recipe
//! ```
//!
//! Each language has a module that makes a draft. The shell functions that a draft's steps call are in `scripts/`.

#![warn(missing_docs)]

mod binary;
mod choose;
mod draft;
mod error;
mod files;
mod go;
mod node;
mod path;
mod procfile;
mod project;
mod python;
mod recipe;
mod shell;
mod site;
#[cfg(test)]
mod tests;
mod text;

pub use crate::error::Error;
pub use crate::files::{Entry, Files, ReadError};
use crate::procfile::Procfile;
use crate::project::Project;
pub use crate::recipe::{
    BUILD_SCRIPT, Dependencies, INSTALL_SCRIPT, PYTHON_PACKAGES, Recipe, Request, Runtime, Serve, Written,
};

/// Works out the recipe of one function. Equal files and requests give equal recipes.
pub fn detect(files: &dyn Files, request: &Request) -> Result<Recipe, Error> {
    let mut project = Project::new(files, request);
    let procfile = if request.serve.is_none() { Procfile::read(&project)? } else { Procfile::default() };
    let source = if procfile.web.is_some() { "the Procfile's `web` line" } else { "`run` in meitner.yaml" };
    if let Some(command) = procfile.web {
        project.serve = Some(Written::Run(command));
    }
    let mut draft = choose::draft(&project)?;
    if let Some(command) = project.command() {
        draft.reasons.push(format!("It starts with `{command}`, from {source}."));
    }
    draft.warnings.extend(procfile.warnings);
    Ok(draft.finish())
}
