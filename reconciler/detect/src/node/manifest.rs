//! What a package.json says.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::path;
use crate::project::{Project, Result};

/// The scripts that a package manager runs when it installs the package's dependencies.
const INSTALL_HOOKS: [&str; 4] = ["preinstall", "install", "postinstall", "prepare"];
const DEPENDENCY_LISTS: [&str; 3] = ["dependencies", "devDependencies", "optionalDependencies"];

/// A package.json. As npm does, it takes a field of the wrong type for one that is not there.
#[derive(Clone, Default)]
pub(super) struct Manifest {
    pub directory: String,
    json: Value,
}

impl Manifest {
    /// The manifest in `directory`, if there is one.
    pub fn read(project: &Project, directory: &str) -> Result<Option<Self>> {
        let Some(file) = project.first(directory, &["package.json"])? else { return Ok(None) };
        Ok(Some(Self { directory: directory.to_owned(), json: project.json(&file)? }))
    }

    pub fn path(&self) -> String {
        path::join(&self.directory, "package.json")
    }

    /// The value at a JSON pointer, such as `/engines/node`.
    pub fn get(&self, pointer: &str) -> Option<&Value> {
        self.json.pointer(pointer)
    }

    /// The text at a JSON pointer, unless it is blank.
    pub fn text(&self, pointer: &str) -> Option<&str> {
        self.get(pointer)?.as_str().filter(|text| !text.trim().is_empty())
    }

    pub fn script(&self, name: &str) -> Option<&str> {
        self.json["scripts"][name].as_str().filter(|script| !script.trim().is_empty())
    }

    /// Dependencies of every kind, with their versions.
    pub fn dependencies(&self) -> BTreeMap<&str, &str> {
        let lists = DEPENDENCY_LISTS.iter().filter_map(|list| self.json[list].as_object());
        lists.flatten().map(|(name, version)| (name.as_str(), version.as_str().unwrap_or_default())).collect()
    }

    pub fn depends_on(&self, name: &str) -> bool {
        DEPENDENCY_LISTS.iter().any(|list| self.json[list].get(name).is_some())
    }

    /// The dependencies that are files of the repository, as paths from this package.
    pub fn local_dependencies(&self) -> Vec<&str> {
        let local = |version| {
            let with_protocol =
                ["file:", "link:", "portal:"].iter().find_map(|protocol| str::strip_prefix(version, protocol));
            with_protocol.or(Some(version).filter(|version| version.starts_with("./") || version.starts_with("../")))
        };
        self.dependencies().into_values().filter_map(local).collect()
    }

    pub fn has_install_hook(&self) -> bool {
        INSTALL_HOOKS.iter().any(|hook| self.script(hook).is_some())
    }

    /// Why this package's dependencies cannot be installed without its source, if they cannot.
    pub fn needs_source(&self) -> Option<String> {
        let is_harmless = |script: &str| {
            let words: Vec<_> = script.split_whitespace().collect();
            matches!(
                words[..],
                ["husky"] | ["husky", "install"] | ["npx", "only-allow", _] | ["npx", "-y", "only-allow", _]
            )
        };
        let file = self.path();
        if let Some(hook) =
            INSTALL_HOOKS.iter().find(|hook| self.script(hook).is_some_and(|script| !is_harmless(script)))
        {
            Some(format!("{file} has a `{hook}` script"))
        } else if let Some(local) = self.local_dependencies().into_iter().find(|local| !is_tarball(local)) {
            Some(format!("{file} depends on the path {local}"))
        } else if self.depends_on("prisma") {
            Some("Prisma generates its client among them".to_owned())
        } else {
            None
        }
    }
}

/// Whether a local dependency is a packed one, which is installed as it is, like one from a registry.
pub(super) fn is_tarball(path: &str) -> bool {
    path.ends_with(".tgz") || path.ends_with(".tar.gz")
}
