//! Which package manager installs a project, and with what command.

use super::manifest::Manifest;
use crate::project::{Project, Result};
use crate::{path, shell};

const LOCK_FILES: [(&str, &str); 4] =
    [("pnpm-lock.yaml", "pnpm"), ("yarn.lock", "yarn"), ("npm-shrinkwrap.json", "npm"), ("package-lock.json", "npm")];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Npm,
    Pnpm,
    /// Yarn 1.
    Yarn,
    /// Yarn 2 and later.
    Berry,
}

/// A project's package manager.
pub(super) struct Manager {
    kind: Kind,
    /// The version to install. The builder's own npm is used whatever this says.
    version: String,
    pub lock_file: Option<String>,
    pub warnings: Vec<String>,
}

impl Manager {
    /// The manager that `packageManager` names, or else the one whose lock file is there.
    pub fn of(project: &Project, root: &Manifest) -> Result<Self> {
        let declared = root.text("/packageManager").and_then(|text| text.split('+').next()?.split_once('@'));
        let declared = declared
            .or(root.text("/devEngines/packageManager/name").zip(root.text("/devEngines/packageManager/version")));
        let declared = declared.filter(|(name, _)| ["npm", "pnpm", "yarn"].contains(name));
        let mut locks = Vec::new();
        for (file, name) in LOCK_FILES {
            locks.extend(project.first(&root.directory, &[file])?.map(|path| (path, name)));
        }
        let name = match (declared, locks.first()) {
            (Some((name, _)), _) | (None, Some(&(_, name))) => name,
            (None, None) if project.has(&path::join(&root.directory, "pnpm-workspace.yaml"))? => "pnpm",
            (None, None) => "npm",
        };
        let lock_file = locks.iter().find(|(_, owner)| *owner == name).map(|(path, _)| path.clone());
        let version = match (declared, &lock_file) {
            (Some((_, version)), _) => version,
            (None, Some(file)) if name != "npm" => version_for(name, &project.text(file)?),
            (None, _) => version_for(name, ""),
        };
        let kind = match name {
            "npm" => Kind::Npm,
            "pnpm" => Kind::Pnpm,
            _ if version.trim_start_matches(['^', '~']).split('.').next() == Some("1") => Kind::Yarn,
            _ => Kind::Berry,
        };
        let others = locks.into_iter().filter(|(_, owner)| *owner != name).map(|(path, _)| path);
        let ignored = others.chain(project.existing(&root.directory, &["bun.lock", "bun.lockb"])?);
        let warnings =
            ignored.map(|file| format!("{file} is ignored, because {name} installs the dependencies")).collect();
        Ok(Self { kind, version: version.to_owned(), lock_file, warnings })
    }

    pub fn reason(&self) -> String {
        let name = match self.kind {
            Kind::Npm => "npm".to_owned(),
            Kind::Pnpm => format!("pnpm {}", self.version),
            Kind::Yarn | Kind::Berry => format!("Yarn {}", self.version),
        };
        match &self.lock_file {
            Some(file) => format!("Dependencies are installed by {name}, from {file}."),
            None => format!("Dependencies are installed by {name}, with no lock file to fix their versions."),
        }
    }

    /// The step that puts the manager on the PATH, unless every builder has it.
    pub fn provide(&self) -> Option<String> {
        let (program, package) = match self.kind {
            Kind::Npm => return None,
            Kind::Pnpm => ("pnpm", "pnpm"),
            Kind::Yarn => ("yarn", "yarn"),
            Kind::Berry => ("yarn", "@yarnpkg/cli-dist"),
        };
        Some(shell::line(["use_manager", program, package, &self.version]))
    }

    /// The steps that install the dependencies. A lock file that is out of date fails them.
    pub fn install(&self, with_dev: bool) -> Vec<String> {
        let is_locked = self.lock_file.is_some();
        let command = match self.kind {
            Kind::Npm => {
                let verb = if is_locked { "ci" } else { "install" };
                format!("npm {verb} {}", if with_dev { "--include=dev" } else { "--omit=dev" })
            }
            Kind::Pnpm => {
                let lock = if is_locked { "--frozen-lockfile" } else { "--no-frozen-lockfile" };
                format!("NODE_ENV=development pnpm install {lock}{}", if with_dev { "" } else { " --prod" })
            }
            Kind::Yarn => {
                let lock = if is_locked { " --frozen-lockfile" } else { "" };
                let options = "--non-interactive --no-progress --ignore-engines";
                format!("point_yarn_at_registry\nyarn install {options} --production={}{lock}", !with_dev)
            }
            Kind::Berry => format!("point_berry_at_registry\nYARN_ENABLE_IMMUTABLE_INSTALLS={is_locked} yarn install"),
        };
        self.provide().into_iter().chain([command]).collect()
    }
}

/// The major version of a manager that writes a lock file like this one.
fn version_for(manager: &str, lock: &str) -> &'static str {
    let number_after = |key: &str| {
        let rest = lock.split_once(key)?.1.trim_start_matches([' ', '\'', '"']);
        rest.split(|character: char| !character.is_ascii_digit()).next()?.parse::<u32>().ok()
    };
    if manager == "pnpm" {
        match number_after("lockfileVersion:") {
            Some(..=5) => "7",
            Some(6) => "8",
            _ => "10",
        }
    } else {
        match number_after("__metadata:\n  version:") {
            None => "1",
            Some(..=4) => "2",
            Some(5 | 6) => "3",
            Some(_) => "4",
        }
    }
}
