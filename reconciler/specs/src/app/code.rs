//! Which files a function of `meitner.yaml` takes. An edit of any other file leaves its Package as it is.

use std::collections::BTreeMap;

use meitner_detect::{BUILD_SCRIPT, Dependencies, INSTALL_SCRIPT, Recipe, Request, Serve};

use super::{APP_FILE, Detection};
use crate::files::{File, Files, Item, Result};
use crate::{ENV_FILE, LocalArchive, Problem, include};

/// A function's recipe, and what its archives leave out.
pub(crate) struct Code {
    pub recipe: Recipe,
    /// The Environment that the entry names in place of a built-in runtime.
    pub environment: Option<String>,
    /// The function's own directory, from the repository's root, as all paths here are.
    path: String,
    /// The directories of other functions inside that one.
    left_out: Vec<String>,
    /// The path of `meitner.yaml`.
    app_file: String,
    /// The directories whose YAML files are specs and overlays.
    spec_directories: Vec<String>,
}

impl Code {
    /// `nested` are the directories of other functions inside this one's. `base` is empty or ends in a slash.
    pub(super) fn new(
        recipe: Recipe,
        request: Request,
        environment: Option<String>,
        mut nested: Vec<String>,
        base: &str,
        specs: Option<String>,
    ) -> Self {
        // A directory stays if it is included, or is a member of the function's workspace.
        let manifests = recipe.dependencies.iter().flat_map(|dependencies| &dependencies.files);
        nested.retain(|directory| {
            !manifests.clone().any(|file| is_within(file, directory))
                && !request.include.iter().any(|included| is_within(directory, included))
        });
        let spec_directories =
            specs.into_iter().filter(|it| !it.is_empty()).chain([format!("{base}overlays")]).collect();
        let app_file = format!("{base}{APP_FILE}");
        Self { recipe, environment, path: request.path, left_out: nested, app_file, spec_directories }
    }

    /// What stands for this code in `package.subpath`. An overlay that changes it gets the plain short form.
    pub fn subpath(&self) -> String {
        format!("/{}", self.recipe.root)
    }

    pub fn needs_build(&self) -> bool {
        self.recipe.build.is_some() || self.recipe.dependencies.is_some()
    }

    /// The archive of the code. `excluded` tests a path from the function's directory.
    pub fn archive(&self, files: &Files, excluded: &dyn Fn(&str) -> bool) -> Result<LocalArchive> {
        let mut chosen = BTreeMap::new();
        for source in &self.recipe.sources {
            let is_unused = |path: &str| {
                let is_excluded = relative(path, &self.path).is_some_and(excluded);
                let is_anothers = self.left_out.iter().any(|other| other == path);
                is_excluded || self.is_configuration(path) || is_anothers
            };
            self.gather(files, source, &is_unused, &mut chosen)?;
        }
        if chosen.is_empty() {
            return Err(Problem::error("the function has no files").into());
        }
        let mut add = |name: &str, text: &str| chosen.insert(name.to_owned(), File::generated(name, text));
        for (name, text) in &self.recipe.generated {
            add(name, text);
        }
        if let Some(script) = &self.recipe.build {
            add(BUILD_SCRIPT, script);
        }
        LocalArchive::zip(files, chosen)
    }

    /// The archive from which the function's dependencies are installed.
    pub fn manifests(&self, files: &Files, step: &Dependencies) -> Result<LocalArchive> {
        let mut chosen = BTreeMap::from([(INSTALL_SCRIPT.to_owned(), File::generated(INSTALL_SCRIPT, &step.script))]);
        for source in &step.files {
            self.gather(files, source, &|_| false, &mut chosen)?;
        }
        LocalArchive::zip(files, chosen)
    }

    /// Adds the file at `source`, or those below it, under their paths from the archive's root.
    fn gather(
        &self,
        files: &Files,
        source: &str,
        is_unused: &dyn Fn(&str) -> bool,
        chosen: &mut BTreeMap<String, File>,
    ) -> Result<()> {
        let name = relative(source, &self.recipe.root).unwrap_or(source);
        match files.open(&files.root(), source)? {
            Some(Item::File(file)) => _ = chosen.insert(name.to_owned(), file),
            Some(Item::Dir(dir)) => {
                include::gather(files, &dir, name, &|below| is_unused(&include::join(source, below)), chosen)?;
            }
            None => {
                let problem = Problem::error(format!("{source} is not in Git"));
                return Err(problem.hint("commit it, or write the `build` that makes it").into());
            }
        }
        Ok(())
    }

    /// Whether a file tells Meitner what to deploy, and so is no part of any function.
    fn is_configuration(&self, path: &str) -> bool {
        let is_yaml = path.ends_with(".yaml") || path.ends_with(".yml");
        path == self.app_file
            || path.strip_suffix(ENV_FILE) == self.app_file.strip_suffix(APP_FILE)
            || path.ends_with(meitner_sops::SUFFIX)
            || (is_yaml && self.spec_directories.iter().any(|directory| is_within(path, directory)))
    }

    /// What `meitner check` says of the function.
    pub(super) fn detection(&self, function: &str) -> Detection {
        let runtime = match (&self.environment, self.recipe.runtime) {
            (Some(name), _) => format!("Environment {name}"),
            (None, runtime) => runtime.map(|it| it.name().to_owned()).unwrap_or_default(),
        };
        let summary = match &self.recipe.serve {
            Serve::Command(_) => format!("a server on {runtime}"),
            Serve::Handler(name) => format!("the handler {name} on {runtime}"),
            Serve::Static { .. } if self.needs_build() => format!("a static site, built on {runtime}"),
            Serve::Static { directory, .. } => {
                let path = include::join(&self.recipe.root, directory);
                let shown = if path.is_empty() { "." } else { path.trim_end_matches('/') };
                format!("the static files of {shown}")
            }
        };
        let mut reasons = self.recipe.reasons.clone();
        let sources = &self.recipe.sources;
        for directory in self.left_out.iter().filter(|it| sources.iter().any(|source| is_within(it, source))) {
            reasons.push(format!("{directory} is left out, as another function's; list it in include to keep it"));
        }
        Detection { function: function.to_owned(), summary, reasons }
    }
}

/// A path from `directory`, if it is that directory or below it.
fn relative<'a>(path: &'a str, directory: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(directory)?;
    if directory.is_empty() || rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}

fn is_within(path: &str, directory: &str) -> bool {
    relative(path, directory).is_some()
}
