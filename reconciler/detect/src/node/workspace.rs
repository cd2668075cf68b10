//! The packages that are installed together with a function's own.

use std::collections::BTreeSet;

use globset::GlobBuilder;
use serde::Deserialize;
use serde_json::Value;

use super::manifest::Manifest;
use crate::path;
use crate::project::{Project, Result, malformed};

/// How many levels a `**` in a pattern of members spans.
const ANY_DEPTH: usize = 4;

/// A package with the members of its workspace, of which there are none if it stands alone.
pub(super) struct Workspace {
    pub root: Manifest,
    pub members: Vec<Manifest>,
}

#[derive(Default, Deserialize)]
struct PnpmWorkspace {
    packages: Option<Vec<String>>,
}

impl Workspace {
    /// The nearest workspace that has `package` as its root or as a member.
    pub fn of(project: &Project, package: &Manifest) -> Result<Self> {
        for directory in path::ancestors(&package.directory) {
            let Some(root) = Manifest::read(project, directory)? else { continue };
            let members = members(project, &root)?;
            let is_root = directory == package.directory && !members.is_empty();
            if is_root || members.iter().any(|member| member.directory == package.directory) {
                return Ok(Self { root, members });
            }
        }
        Ok(Self { root: package.clone(), members: Vec::new() })
    }

    pub fn packages(&self) -> impl Iterator<Item = &Manifest> {
        [&self.root].into_iter().chain(&self.members)
    }

    /// The members that `package` depends on, however indirectly. Each comes after those that it depends on.
    pub fn used_by(&self, package: &Manifest) -> Vec<&Manifest> {
        let mut used = Vec::new();
        self.visit(package, &mut BTreeSet::from([package.directory.clone()]), &mut used);
        used
    }

    fn visit<'a>(&'a self, package: &Manifest, seen: &mut BTreeSet<String>, used: &mut Vec<&'a Manifest>) {
        for member in &self.members {
            if member.text("/name").is_some_and(|name| package.depends_on(name))
                && seen.insert(member.directory.clone())
            {
                self.visit(member, seen, used);
                used.push(member);
            }
        }
    }
}

fn members(project: &Project, root: &Manifest) -> Result<Vec<Manifest>> {
    let (file, patterns) = patterns(project, root)?;
    let mut directories = BTreeSet::new();
    for pattern in patterns {
        let is_exclusion = pattern.starts_with('!');
        let pattern = pattern.trim_start_matches('!').trim_start_matches("./").trim_end_matches('/');
        let glob = GlobBuilder::new(pattern).literal_separator(true).build();
        let glob = glob.map_err(|error| malformed(&file, None, &error))?.compile_matcher();
        let matches =
            |directory: &String| path::below(&root.directory, directory).is_some_and(|rest| glob.is_match(rest));
        if is_exclusion {
            directories.retain(|directory| !matches(directory));
            continue;
        }
        let names: Vec<_> = pattern.split('/').collect();
        let fixed = names.iter().take_while(|name| !name.contains(['*', '?', '[', '{'])).count();
        let depth = names.len() - fixed + if pattern.contains("**") { ANY_DEPTH } else { 0 };
        let start = project.resolve(&root.directory, &names[..fixed].join("/"))?;
        directories.extend(project.all_directories(&start, depth)?.into_iter().filter(matches));
    }
    directories.remove(&root.directory);
    directories.iter().filter_map(|directory| Manifest::read(project, directory).transpose()).collect()
}

/// The file that lists the members, and its patterns.
fn patterns(project: &Project, root: &Manifest) -> Result<(String, Vec<String>)> {
    if let Some(file) = project.first(&root.directory, &["pnpm-workspace.yaml"])? {
        let parsed = serde_saphyr::from_str::<Option<PnpmWorkspace>>(&project.text(&file)?);
        let parsed = parsed.map_err(|error| malformed(&file, None, &error))?;
        return Ok((file, parsed.unwrap_or_default().packages.unwrap_or_default()));
    }
    let listed = root.get("/workspaces/packages").or(root.get("/workspaces")).and_then(Value::as_array);
    Ok((root.path(), listed.into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()))
}
