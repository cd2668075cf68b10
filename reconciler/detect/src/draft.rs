//! A recipe in the making, and the scripts that are written from it.

use std::collections::{BTreeMap, BTreeSet};

use crate::project::Project;
use crate::{Dependencies, Recipe, Runtime, Serve, path, shell};

/// What a language's module has decided. Steps are lines of shell, which call the functions in `scripts/`.
pub(crate) struct Draft {
    runtime: Option<Runtime>,
    root: String,
    sources: Vec<String>,
    /// The function's directory, from the archive's root.
    pub directory: String,
    pub reasons: Vec<String>,
    pub warnings: Vec<String>,
    pub generated: BTreeMap<String, String>,
    pub install: Option<Install>,
    /// The lines that prepare for `steps`. Alone, they are no reason to build.
    pub setup: Vec<String>,
    /// The steps of the build.
    pub steps: Vec<String>,
    /// The directory of the archive whose files are the build's whole result, for a static site.
    site: Option<String>,
    pub serve: Serve,
}

/// How dependencies are installed.
pub(crate) struct Install {
    /// The files that decide the result, from the repository's root.
    pub files: Vec<String>,
    pub steps: Vec<String>,
    /// The directories that the steps make, from the archive's root.
    pub directories: Vec<String>,
    /// Why the steps need the whole source, if they do. They are then part of every build.
    pub needs_source: Option<String>,
}

impl Draft {
    /// Starts a draft whose archive holds the function's directory, what it includes, and the paths `needed`.
    pub fn new(project: &Project, runtime: Runtime, needed: &[String]) -> Self {
        let own = project.directory;
        let all: BTreeSet<_> = needed.iter().chain(&project.request.include).map(String::as_str).chain([own]).collect();
        let is_outermost = |path: &&str| path::ancestors(path).skip(1).all(|above| !all.contains(above));
        let sources: Vec<_> = all.iter().copied().filter(is_outermost).map(str::to_owned).collect();
        let (root, directory) = if sources == [own] { (own, "") } else { ("", own) };
        Self {
            runtime: Some(runtime),
            root: root.to_owned(),
            sources,
            directory: directory.to_owned(),
            reasons: Vec::new(),
            warnings: Vec::new(),
            generated: BTreeMap::new(),
            install: None,
            setup: Vec::new(),
            steps: Vec::new(),
            site: None,
            serve: Serve::Command(String::new()),
        }
    }

    /// The draft of files that are served as they are in the repository.
    pub fn of_files(project: &Project, directory: &str, fallback: Option<String>) -> Self {
        Self {
            runtime: None,
            root: directory.to_owned(),
            sources: vec![directory.to_owned()],
            serve: Serve::Static { directory: String::new(), fallback },
            ..Self::new(project, Runtime::Binary, &[])
        }
    }

    /// Where a path of the repository is in the archive.
    pub fn inside(&self, path: &str) -> String {
        path::below(&self.root, path).unwrap_or(path).to_owned()
    }

    /// The line that enters a directory of the repository, in a script.
    pub fn enter(&self, directory: &str) -> String {
        format!("cd {}", shell::search_path("SRC_PKG", &[self.inside(directory)]))
    }

    /// Adds one of the app's own commands to the build. It runs in `directory` of the repository.
    pub fn run(&mut self, directory: &str, command: &str) {
        self.steps.push(shell::line(["step", &self.inside(directory), command]));
    }

    /// Adds `build` of meitner.yaml to the build, and says whether there is one. An empty one asks for no build.
    pub fn run_written_build(&mut self, project: &Project) -> bool {
        let Some(command) = &project.request.build else { return false };
        if !command.trim().is_empty() {
            self.reasons.push(format!("It is built with `{command}`, from `build` in meitner.yaml."));
            self.run(project.directory, command);
        }
        true
    }

    /// Serves with `command` in the function's directory. `exports` are assignments, made at the package's root.
    pub fn serve_command(&mut self, exports: &[String], command: &str) {
        let mut parts = Vec::new();
        if !exports.is_empty() {
            parts.push(format!("export {}", exports.join(" ")));
        }
        if !self.directory.is_empty() {
            parts.push(format!("cd {} || exit", shell::quote(&format!("./{}", self.directory))));
        }
        parts.push(shell::with_exec(command));
        self.serve = Serve::Command(parts.join("; "));
    }

    /// Serves the files that the build leaves in `directory` of the repository.
    pub fn serve_site(&mut self, directory: &str, fallback: Option<String>) {
        self.site = Some(self.inside(directory));
        self.serve = Serve::Static { directory: String::new(), fallback };
    }

    /// Serves a handler, which is named from the function's directory.
    pub fn serve_handler(&mut self, handler: &str) {
        self.serve = Serve::Handler(path::join(&self.directory, handler.trim_start_matches("./")));
    }

    pub fn finish(mut self) -> Recipe {
        let mut steps = Vec::new();
        let mut dependencies = None;
        match self.install.take() {
            Some(Install { steps: install, needs_source: Some(cause), .. }) => {
                self.reasons.push(format!("Dependencies are installed again at every change, because {cause}."));
                steps = install;
            }
            Some(install) => dependencies = Some(self.dependencies(install)),
            None => {}
        }
        let needs_build = !steps.is_empty() || !self.steps.is_empty() || self.site.is_some();
        let installed = dependencies.iter().flat_map(|dependencies| &dependencies.directories).map(String::as_str);
        let deliver = match &self.site {
            Some(site) => shell::line(["deliver_site", site]),
            None => shell::line(["deliver_all_but"].into_iter().chain(installed)),
        };
        steps.extend([&self.setup[..], &self.steps[..], &[deliver]].concat());
        Recipe {
            build: if needs_build { Some(self.script(&steps)) } else { None },
            runtime: self.runtime,
            reasons: self.reasons,
            warnings: self.warnings,
            root: self.root,
            sources: self.sources,
            generated: self.generated,
            dependencies,
            serve: self.serve,
        }
    }

    fn dependencies(&self, Install { mut files, mut steps, directories, .. }: Install) -> Dependencies {
        files.sort();
        files.dedup();
        steps.push(format!("deliver_only {}", shell::line(&directories)));
        let needed_to_run = self.site.is_none() && self.runtime != Some(Runtime::Go);
        Dependencies { files, script: self.script(&steps), directories, needed_to_run }
    }

    fn script(&self, steps: &[String]) -> String {
        let functions = match self.runtime {
            Some(Runtime::Node) => include_str!("../scripts/node.sh"),
            Some(Runtime::Python) => include_str!("../scripts/python.sh"),
            Some(Runtime::Go) => include_str!("../scripts/go.sh"),
            Some(Runtime::Binary) | None => "",
        };
        format!("{}\n{functions}\n{}\n", include_str!("../scripts/common.sh"), steps.join("\n"))
    }
}
