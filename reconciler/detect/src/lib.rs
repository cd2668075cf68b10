//! Tells from an app's files how to install, build and serve it. It does no I/O but through [`Files`].

#![warn(missing_docs)]

mod error;
mod files;
mod recipe;

use std::collections::BTreeMap;

pub use crate::error::Error;
pub use crate::files::{Entry, Files, ReadError};
pub use crate::recipe::{BUILD_SCRIPT, Dependencies, INSTALL_SCRIPT, Recipe, Request, Runtime, Serve, Written};

/// Works out the recipe of one function. Equal files and requests give equal recipes.
pub fn detect(files: &dyn Files, request: &Request) -> Result<Recipe, Error> {
    let entries = files.list(&request.path)?;
    let has = |name: &str| entries.iter().any(|entry| entry.name == name);
    let ends = |suffix: &str| entries.iter().any(|entry| entry.name.ends_with(suffix));
    let language = if ends(".js") || ends(".mjs") {
        Runtime::Node
    } else if ends(".py") {
        Runtime::Python
    } else {
        Runtime::Binary
    };
    let (serve, reason) = match &request.serve {
        _ if request.build.is_some() || !request.include.is_empty() => {
            let (message, hint) = ("build and include are not supported".into(), "remove them".into());
            return Err(Error::Undecided { message, hint });
        }
        Some(Written::Run(command)) => (Serve::Command(command.clone()), "meitner.yaml gives run"),
        Some(Written::Handler(name)) => (Serve::Handler(name.clone()), "meitner.yaml gives handler"),
        Some(Written::Static(path)) => {
            (Serve::Static { directory: path.clone(), fallback: None }, "meitner.yaml gives static")
        }
        None if has("server.js") => (Serve::Command("exec node server.js".into()), "server.js is there"),
        None if has("index.html") => {
            (Serve::Static { directory: String::new(), fallback: None }, "index.html is there")
        }
        None => {
            let (message, hint) = ("no app was found".into(), "write run, static or handler in meitner.yaml".into());
            return Err(Error::NoApp { message, hint });
        }
    };
    let is_static = matches!(serve, Serve::Static { .. });
    Ok(Recipe {
        runtime: if is_static { None } else { Some(request.runtime.unwrap_or(language)) },
        reasons: vec![reason.to_owned()],
        warnings: Vec::new(),
        root: request.path.clone(),
        sources: vec![request.path.clone()],
        generated: BTreeMap::new(),
        dependencies: None,
        build: None,
        serve,
    })
}
