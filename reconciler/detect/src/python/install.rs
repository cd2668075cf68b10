//! The step that installs a Python project's dependencies, with pip or with uv.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::draft::{Draft, Install};
use crate::project::{Project, Result};
use crate::{Error, PYTHON_PACKAGES, path, shell, text};

pub(super) const MANIFESTS: [&str; 5] = ["uv.lock", "requirements.txt", "pyproject.toml", "setup.py", "Pipfile"];
/// The lock files of tools that are not used.
const OTHER_LOCK_FILES: [&str; 2] = ["poetry.lock", "pdm.lock"];
const PIP: &str = "pip_install \"$packages\"";

/// How a project's dependencies are installed. Paths start at the repository's root.
#[derive(Default)]
pub(super) struct Installation {
    /// The directory of the manifests, where the steps run.
    directory: String,
    /// Its pyproject.toml, which is null if there is none.
    pub pyproject: Value,
    /// The files that decide the result.
    pub files: Vec<String>,
    /// The paths of the repository that are installed.
    pub local: Vec<String>,
    steps: Vec<String>,
    needs_source: Option<String>,
    reason: Option<String>,
    warnings: Vec<String>,
}

impl Installation {
    /// The installation of the manifests in the function's directory, or in the nearest one above that has any.
    pub fn of(project: &Project) -> Result<Self> {
        let Some(manifest) = project.nearest(&MANIFESTS)? else { return Ok(Self::default()) };
        let (directory, name) = path::split(&manifest);
        let pyproject_path = path::join(directory, "pyproject.toml");
        let mut this =
            Self { directory: directory.to_owned(), pyproject: project.toml(&pyproject_path)?, ..Self::default() };
        let workspace = uv_workspace(project, directory)?;
        let is_project = this.pyproject["project"].is_object();
        let is_dynamic = texts(&this.pyproject["project"]["dynamic"]).any(|field| field == "dependencies");
        if name == "requirements.txt" {
            this.use_requirements(project, &manifest)?;
        } else if name == "uv.lock" || workspace.is_some() || (is_project && this.pyproject["tool"]["uv"].is_object()) {
            this.use_uv(project, workspace, is_dynamic)?;
        } else if is_project && !is_dynamic && !this.runs_own_command(project) {
            let listed: Vec<_> = texts(&this.pyproject["project"]["dependencies"]).collect();
            if !listed.is_empty() {
                this.steps.push(format!("{PIP} -- {}", shell::line(listed)));
                this.reason = Some(format!("Dependencies are installed by pip, from {pyproject_path}."));
            }
        } else if is_project
            || this.pyproject["tool"]["poetry"].is_object()
            || project.has(&path::join(directory, "setup.py"))?
        {
            this.steps.push(format!("{PIP} ."));
            this.local.push(directory.to_owned());
            this.needs_source = Some(format!("pip must install the project of {manifest} itself"));
        } else if let Some(pipfile) = project.first(directory, &["Pipfile"])? {
            return Err(Error::Undecided {
                message: format!("dependencies cannot be installed from {pipfile}"),
                hint: "run `pipenv requirements > requirements.txt`, and commit that".to_owned(),
            });
        }
        if name == "pyproject.toml" {
            let ignored = project.existing(directory, &OTHER_LOCK_FILES)?.into_iter();
            this.warnings.extend(
                ignored.map(|file| format!("{file} is ignored; export it to requirements.txt to fix the versions")),
            );
        }
        Ok(this)
    }

    /// Whether the server's command is one of the project's own, which exists only once the project is installed.
    fn runs_own_command(&self, project: &Project) -> bool {
        let mut words = shell::mentioned(project.command().unwrap_or_default());
        words.any(|word| self.pyproject["project"]["scripts"].get(word).is_some())
    }

    fn use_requirements(&mut self, project: &Project, file: &str) -> Result<()> {
        let mut pending = vec![file.to_owned()];
        let mut editable = BTreeMap::new();
        while let Some(file) = pending.pop() {
            if self.files.contains(&file) || !project.has(&file)? {
                continue;
            }
            let content = project.text(&file)?;
            for line in text::meaningful_lines(&content).filter_map(|line| line.split(" #").next()) {
                let linked =
                    [("-r", "--requirement"), ("-c", "--constraint")].into_iter().find_map(|names| option(line, names));
                if let Some(linked) = linked.filter(|linked| !linked.contains("://")) {
                    pending.push(project.resolve(path::split(&file).0, linked)?);
                } else if let Some(local) = local_path(line) {
                    self.local.extend(project.existing("", &[project.resolve(&self.directory, local)?])?);
                    self.needs_source = Some(format!("{file} names the path {local}"));
                }
            }
            if content.lines().any(|line| option(line, EDITABLE).is_some()) {
                let lines: Vec<_> = content.lines().map(|line| option(line, EDITABLE).unwrap_or(line)).collect();
                editable.insert(file.clone(), lines.join("\n"));
            }
            self.files.push(file);
        }
        // An editable install points at the path where it was built.
        for (file, content) in editable {
            let climb = "../".repeat(path::ancestors(&self.directory).count() - 1);
            let target = path::below(&self.directory, &file).map_or_else(|| climb + &file, str::to_owned);
            self.steps.push(format!("printf '%s\\n' {} >{}", shell::quote(&content), shell::quote(&target)));
        }
        self.steps.push(format!("{PIP} --requirement requirements.txt"));
        self.reason = Some(format!("Dependencies are installed by pip, from {file}."));
        Ok(())
    }

    fn use_uv(&mut self, project: &Project, workspace: Option<String>, is_dynamic: bool) -> Result<()> {
        self.files = project.existing(&self.directory, &["uv.lock", "pyproject.toml", "uv.toml"])?;
        let sources = self.pyproject["tool"]["uv"]["sources"].as_object().into_iter().flatten();
        for local in sources.filter_map(|(_, source)| source["path"].as_str()) {
            self.local.extend(project.existing("", &[project.resolve(&self.directory, local)?])?);
            self.needs_source = Some(format!("pyproject.toml names the path {local}"));
        }
        if let Some(workspace) = workspace {
            self.local.push(workspace);
            self.needs_source = Some("the project is in a uv workspace".to_owned());
        }
        let has_dynamic_fields = is_dynamic || texts(&self.pyproject["project"]["dynamic"]).next().is_some();
        if has_dynamic_fields || self.runs_own_command(project) {
            self.needs_source = Some("uv must build the project itself".to_owned());
        }
        if self.needs_source.is_some() {
            self.local.push(self.directory.clone());
        }
        self.steps.push(
            if self.needs_source.is_some() { "uv_install" } else { "uv_install --no-install-project" }.to_owned(),
        );
        self.reason = self.files.first().map(|file| format!("Dependencies are installed by uv, from {file}."));
        Ok(())
    }

    /// Adds the step to `draft`. It also installs the `servers`, where the dependencies do not bring them.
    pub fn add_to(self, project: &Project, draft: &mut Draft, servers: &[&str]) -> Result<()> {
        draft.reasons.extend(self.reason.clone());
        let mut steps = self.version_checks(project, draft)?;
        // With no file to read, the step's archive has no directory but its root.
        if !self.files.is_empty() || !self.local.is_empty() {
            steps.push(draft.enter(&self.directory));
        }
        steps.extend(self.steps);
        for server in servers {
            // Uvicorn needs a library for WebSockets.
            steps
                .push(format!("add_server {server} {server}{}", if *server == "uvicorn" { " websockets" } else { "" }));
        }
        draft.warnings.extend(self.warnings);
        if !steps.is_empty() {
            steps.push("make_relocatable".to_owned());
            let directories = vec![PYTHON_PACKAGES.to_owned()];
            draft.install = Some(Install { files: self.files, steps, directories, needs_source: self.needs_source });
        }
        Ok(())
    }

    /// The steps that compare the builder's Python with the versions that the app asks for.
    fn version_checks(&self, project: &Project, draft: &mut Draft) -> Result<Vec<String>> {
        let mut steps = Vec::new();
        if let Some(wanted) = self.pyproject["project"]["requires-python"].as_str() {
            let file = path::join(&self.directory, "pyproject.toml");
            draft.reasons.push(format!("{file} requires Python {wanted}; the build fails if it has another."));
            steps.push(shell::line(["check_python", "error", &file, wanted]));
        }
        if let Some(file) = project.nearest(&[".python-version", "runtime.txt"])?
            && let Some(line) = text::meaningful_lines(&project.text(&file)?).next()
        {
            // The patch version does not matter.
            let version = line.trim_start_matches("python-").split('.').take(2).collect::<Vec<_>>().join(".");
            draft.reasons.push(format!("{file} asks for Python {version}; the build warns if it has another."));
            steps.push(shell::line(["check_python", "warning", &file, &format!("=={version}.*")]));
        }
        Ok(steps)
    }
}

/// The root of the uv workspace at or above `directory`.
fn uv_workspace(project: &Project, directory: &str) -> Result<Option<String>> {
    for above in path::ancestors(directory) {
        if project.toml::<Value>(&path::join(above, "pyproject.toml"))?["tool"]["uv"]["workspace"].is_object() {
            return Ok(Some(above.to_owned()));
        }
    }
    Ok(None)
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

const EDITABLE: (&str, &str) = ("-e", "--editable");

/// The value of the option that a line of requirements begins with, by its short and long names.
fn option<'a>(line: &'a str, (short, long): (&str, &str)) -> Option<&'a str> {
    let rest = line.strip_prefix(long).or(line.strip_prefix(short))?;
    Some(rest.trim_start_matches('=').trim())
}

/// The file or directory of the repository that a line of requirements names.
fn local_path(line: &str) -> Option<&str> {
    let links = option(line, ("-f", "--find-links"));
    let target = option(line, EDITABLE).or(links).unwrap_or(line).split([';', '[']).next()?.trim();
    let target = target.rsplit_once("file:").map_or(target, |(_, rest)| rest);
    let is_path = links.is_some() || target.starts_with('.') || target.contains('/') || target.ends_with(".whl");
    Some(target).filter(|target| is_path && !target.contains([':', '@', '$']) && !target.starts_with(['-', '/']))
}
