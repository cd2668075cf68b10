//! The files that a Node package needs from around it, and the step that installs its dependencies.

use super::manager::Manager;
use super::manifest::{Manifest, is_tarball};
use super::workspace::Workspace;
use crate::draft::{Draft, Install};
use crate::project::{Project, Result};
use crate::{path, shell, text};

/// The files beside the root's manifest that package managers read.
const SETTINGS: [&str; 5] = [".npmrc", ".yarnrc", ".yarnrc.yml", "pnpm-workspace.yaml", ".pnpmfile.cjs"];
/// The directories that they read.
const SETTINGS_DIRECTORIES: [&str; 5] = ["patches", ".yarn/patches", ".yarn/releases", ".yarn/plugins", ".yarn/cache"];
/// Where the compiler for TypeScript is installed, apart from the app's own packages.
const TOOLS: &str = ".meitner/node";
const ESBUILD: &str = "esbuild@0.25";

/// How a package's dependencies are installed.
pub(super) struct Installation {
    pub workspace: Workspace,
    pub manager: Manager,
    /// The files that decide the result.
    files: Vec<String>,
    needs_source: Option<String>,
    /// The paths of the repository that the package needs besides its own directory.
    pub needed: Vec<String>,
}

impl Installation {
    pub fn of(project: &Project, package: &Manifest) -> Result<Self> {
        let workspace = Workspace::of(project, package)?;
        let root = &workspace.root.directory;
        let manager = Manager::of(project, &workspace.root)?;
        let mut files = project.existing(root, &SETTINGS)?;
        files.extend(manager.lock_file.clone());
        for directory in project.existing(root, &SETTINGS_DIRECTORIES)? {
            for inner in project.all_directories(&directory, 2)? {
                files.extend(project.file_names(&inner)?.iter().map(|name| path::join(&inner, name)));
            }
        }
        let used = workspace.used_by(package);
        let with_command = used.iter().find(|member| member.get("/bin").is_some());
        let needs_source = workspace.packages().find_map(Manifest::needs_source);
        let needs_source = needs_source.or(with_command.map(|member| format!("{} has a `bin`", member.path())));

        let mut needed = files.clone();
        needed.push(workspace.root.path());
        needed.extend(used.iter().map(|member| member.directory.clone()));
        let shared = project.file_names(root)?.into_iter().filter(|name| is_shared_configuration(name));
        needed.extend(shared.map(|name| path::join(root, &name)));
        if needs_source.is_some() {
            needed.push(root.clone());
        }
        for each in workspace.packages() {
            files.push(each.path());
            for local in each.local_dependencies() {
                let found = project.existing("", &[project.resolve(&each.directory, local)?])?;
                if is_tarball(local) {
                    files.extend(found.clone());
                }
                needed.extend(found);
            }
        }
        Ok(Self { workspace, manager, files, needs_source, needed })
    }

    /// Adds the step to `draft`. `with_dev` asks for the packages that are only for development too.
    pub fn add_to(&self, draft: &mut Draft, with_dev: bool) {
        let packages = || self.workspace.packages();
        if self.workspace.members.is_empty()
            && self.workspace.root.dependencies().is_empty()
            && self.needs_source.is_none()
        {
            return;
        }
        let mut steps = vec![draft.enter(&self.workspace.root.directory), "log_in".to_owned()];
        steps.extend(self.manager.install(with_dev || packages().any(Manifest::has_install_hook)));
        let directories =
            packages().map(|package| draft.inside(&path::join(&package.directory, "node_modules"))).collect();
        draft.install =
            Some(Install { files: self.files.clone(), steps, directories, needs_source: self.needs_source.clone() });
        draft.reasons.push(self.manager.reason());
        draft.warnings.extend(self.manager.warnings.clone());
    }
}

/// Whether a file at a workspace's root is one that the tools of its members read.
fn is_shared_configuration(name: &str) -> bool {
    let is_for_typescript = name.starts_with("tsconfig") && name.ends_with(".json");
    is_for_typescript || name.contains(".config.") || ["turbo.json", ".babelrc", ".browserslistrc"].contains(&name)
}

/// The draft's step that installs dependencies, which is made if it has none.
fn step_of(draft: &mut Draft) -> &mut Install {
    let empty = || Install { files: Vec::new(), steps: Vec::new(), directories: Vec::new(), needs_source: None };
    let install = draft.install.get_or_insert_with(empty);
    if !install.directories.iter().any(|directory| directory == TOOLS) {
        install.directories.push(TOOLS.to_owned());
    }
    install
}

/// Installs the compiler for TypeScript with the dependencies, so that a change of code does not wait for it.
pub(super) fn add_compiler(draft: &mut Draft) {
    step_of(draft).steps.push(format!("install_tool \"$SRC_PKG\"/{TOOLS} {ESBUILD}"));
}

/// Makes the installation compare its Node.js with the versions that the app asks for.
pub(super) fn add_version_checks(project: &Project, package: Option<&Manifest>, draft: &mut Draft) -> Result<()> {
    let mut wanted = Vec::new();
    wanted.extend(package.and_then(|package| Some((package.path(), package.text("/engines/node")?.to_owned()))));
    if let Some(file) = project.nearest(&[".nvmrc", ".node-version"])? {
        let content = project.text(&file)?;
        // Names such as `lts/*` stand for no version in particular.
        let version =
            text::meaningful_lines(&content).find(|line| line.contains(|character: char| character.is_ascii_digit()));
        wanted.extend(version.map(|version| (file, version.to_owned())));
    }
    for (file, range) in wanted {
        draft.reasons.push(format!("{file} asks for Node.js {range}; the build warns if it has another."));
        step_of(draft).steps.insert(0, shell::line(["check_node", &file, &range]));
    }
    Ok(())
}
