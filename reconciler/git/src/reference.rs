//! Choosing a commit from what a remote advertises.

use std::collections::BTreeMap;
use std::fmt;

use git2::Oid;
use semver::Version;

use crate::Error;
use crate::range::Range;

/// Which commit of a repository to take.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Reference {
    /// The remote's default branch.
    #[default]
    Head,
    /// The head of this branch.
    Branch(String),
    /// The commit of this tag.
    Tag(String),
    /// The highest tag in a range, such as `>=1.2.0 <2.0.0`.
    Semver(String),
    /// A full commit id.
    Commit(String),
    /// A full commit id, a tag, a branch or a full reference name, tried in that order.
    Name(String),
}

/// A remote's references, each with the commit that it leads to.
#[derive(Debug, Default)]
pub(crate) struct Advertised {
    commits: BTreeMap<String, Oid>,
    pub default_branch: Option<String>,
}

/// The commit that a [`Reference`] names on one remote.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Selected {
    pub commit: Oid,
    /// The reference to ask the server for. A commit that is no tip has none.
    pub name: Option<String>,
}

impl Advertised {
    /// Takes lines in the server's order, where `<tag>^{}` follows an annotated tag and names its commit.
    pub fn insert(&mut self, name: &str, id: Oid) {
        if !id.is_zero() {
            self.commits.insert(name.trim_end_matches("^{}").to_owned(), id);
        }
    }

    fn get(&self, name: &str) -> Option<Selected> {
        self.commits.get(name).map(|&commit| Selected { commit, name: Some(name.to_owned()) })
    }

    fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a str> {
        self.commits.keys().filter_map(move |name| name.strip_prefix(prefix))
    }

    /// The commit of each branch but the default one, by name.
    pub fn other_branches(&self) -> BTreeMap<String, String> {
        let default = Reference::Head.select(self).ok().flatten().and_then(|head| head.name);
        let others = self.commits.iter().filter(|(name, _)| Some(*name) != default.as_ref());
        others
            .filter_map(|(name, commit)| Some((name.strip_prefix("refs/heads/")?.to_owned(), commit.to_string())))
            .collect()
    }

    pub fn branches_and_tags(&self) -> Vec<String> {
        let wanted = |name: &&String| name.starts_with("refs/heads/") || name.starts_with("refs/tags/");
        self.commits.keys().filter(wanted).cloned().collect()
    }

    /// What to say after "the remote has no such reference".
    pub fn hint(&self, reference: &Reference) -> String {
        let (kind, prefix) = match reference {
            Reference::Tag(_) | Reference::Semver(_) => ("tags", "refs/tags/"),
            _ => ("branches", "refs/heads/"),
        };
        let names: Vec<_> = self.under(prefix).take(6).collect();
        match names.len() {
            0 if self.commits.is_empty() => "nothing has been pushed to it yet".to_owned(),
            0 => format!("it has no {kind}"),
            6 => format!("its {kind} include {}", names.join(", ")),
            _ => format!("its {kind} are {}", names.join(", ")),
        }
    }
}

impl Reference {
    /// The commit, if it is known without asking the remote. Fails for a reference that no remote could have.
    pub(crate) fn pinned(&self) -> Result<Option<Oid>, Error> {
        match self {
            Self::Commit(id) => commit_id(id).map(Some),
            Self::Name(name) => Ok(commit_id(name).ok()),
            Self::Semver(text) => range(text).map(|_| None),
            Self::Head | Self::Branch(_) | Self::Tag(_) => Ok(None),
        }
    }

    pub(crate) fn select(&self, remote: &Advertised) -> Result<Option<Selected>, Error> {
        if let Some(commit) = self.pinned()? {
            let tip = remote.commits.iter().find(|(name, id)| **id == commit && name.starts_with("refs/"));
            return Ok(Some(Selected { commit, name: tip.map(|(name, _)| name.clone()) }));
        }
        let branch = |name: &str| remote.get(&format!("refs/heads/{name}"));
        let tag = |name: &str| remote.get(&format!("refs/tags/{name}"));
        Ok(match self {
            Self::Head => {
                // `git init --bare` may leave HEAD at a branch that nobody pushes. One branch alone leaves no doubt.
                let mut branches = remote.under("refs/heads/");
                let first = branches.next();
                let only = if branches.next().is_none() { first } else { None };
                let named = remote.default_branch.as_deref().and_then(|name| remote.get(name));
                named.or_else(|| remote.get("HEAD")).or_else(|| only.and_then(branch))
            }
            Self::Branch(name) => branch(name),
            Self::Tag(name) => tag(name),
            Self::Name(name) | Self::Commit(name) => tag(name).or_else(|| branch(name)).or_else(|| remote.get(name)),
            Self::Semver(text) => {
                let range = range(text)?;
                let versions = remote.under("refs/tags/").filter_map(|name| Some((version(name)?, name)));
                let matching = versions.filter(|(version, _)| range.contains(version));
                matching.max().and_then(|(_, name)| tag(name))
            }
        })
    }
}

pub(crate) fn commit_id(text: &str) -> Result<Oid, Error> {
    match Oid::from_str(text) {
        Ok(id) if text.len() == 40 => Ok(id),
        _ => Err(Error::InvalidReference(format!("{text:?} is not a full commit id of 40 hexadecimal digits"))),
    }
}

/// Reads `v1.2.3`, and `v1.2` as 1.2.0.
fn version(tag: &str) -> Option<Version> {
    let text = tag.strip_prefix('v').unwrap_or(tag);
    Version::parse(text).ok().or_else(|| Version::parse(&format!("{text}.0")).ok())
}

fn range(text: &str) -> Result<Range, Error> {
    text.parse().map_err(|why| Error::InvalidReference(format!("{text:?} is not a semver range: {why}")))
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Head => write!(f, "default branch"),
            Self::Branch(name) => write!(f, "branch {name:?}"),
            Self::Tag(name) => write!(f, "tag {name:?}"),
            Self::Semver(range) => write!(f, "tag in the range {range:?}"),
            Self::Commit(id) => write!(f, "commit {id}"),
            Self::Name(name) => write!(f, "branch, tag or full commit id {name:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(n: u8) -> Oid {
        Oid::from_bytes(&[n; 20]).unwrap()
    }

    fn remote(names: &[&str]) -> Advertised {
        let mut remote = Advertised::default();
        (1..).zip(names).for_each(|(n, name)| remote.insert(name, id(n)));
        remote
    }

    #[test]
    fn a_range_takes_the_highest_matching_tag() {
        let tags =
            ["v1.2.0", "1.9.0", "v1.10.0", "v1.11.0-rc.1", "v2.1", "latest"].map(|tag| format!("refs/tags/{tag}"));
        let remote = remote(&tags.each_ref().map(String::as_str));
        for (range, tag) in [
            ("1.x", Some("v1.10.0")),
            (">= 1.0.0 < 1.10.0", Some("1.9.0")),
            (">=v1.0.0, <2", Some("v1.10.0")),
            ("1.2.0", Some("v1.2.0")),
            ("1.0.0 - 1.9.0", Some("1.9.0")),
            ("~1.2 || ^3", Some("v1.2.0")),
            ("~1.11.0-0", Some("v1.11.0-rc.1")),
            (">=1.0.0-0 <2", Some("v1.11.0-rc.1")),
            ("1.x, !=1.10.0", Some("1.9.0")),
            ("*", Some("v2.1")),
            ("^3", None),
        ] {
            let selected = Reference::Semver(range.into()).select(&remote).unwrap();
            assert_eq!(selected.and_then(|it| it.name), tag.map(|tag| format!("refs/tags/{tag}")), "{range}");
        }
        assert!(Reference::Semver("newest".into()).pinned().is_err());
        assert!(Reference::Semver(String::new()).pinned().is_err());
    }

    #[test]
    fn an_annotated_tag_leads_to_its_commit() {
        let remote = remote(&["refs/heads/v1", "refs/tags/v1", "refs/tags/v1^{}"]);
        assert_eq!(Reference::Name("v1".into()).select(&remote).unwrap().unwrap().commit, id(3));
        assert_eq!(Reference::Branch("v1".into()).select(&remote).unwrap().unwrap().commit, id(1));
    }

    #[test]
    fn without_head_only_a_sole_branch_is_the_default() {
        assert!(Reference::Head.select(&remote(&["refs/heads/main"])).unwrap().is_some());
        assert!(Reference::Head.select(&remote(&["refs/heads/main", "refs/heads/next"])).unwrap().is_none());
    }

    #[test]
    fn a_short_commit_id_is_refused() {
        assert!(!Reference::Commit("abc1234".into()).pinned().unwrap_err().is_transient());
    }
}
