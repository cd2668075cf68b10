//! Where `meitner dev` gets its files, and how it notices a change.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;
use meitner_git::{Credentials, Mirror, Policy, Reference};
use meitner_specs::{Directory, Options, Problems, Rendered, Tree, render};
use meitner_wire::digest::Sha256;
use tokio::sync::watch;

use crate::{print, specs};

pub enum Source {
    Directory(PathBuf, Directory),
    Git { mirror: Box<Mirror>, is_local: bool },
}

/// By branch; `None` is the default one, or the directory.
pub type Versions = BTreeMap<Option<String>, Version>;

/// The files at one moment.
#[derive(Clone)]
pub struct Version {
    /// A commit's id, or a digest of the files.
    pub id: String,
    pub title: String,
    tree: Arc<dyn Tree>,
    /// Relative addresses of other repositories start here.
    mirror: Option<Box<Mirror>>,
}

impl Version {
    pub fn read(self, options: &Options, is_preview: bool) -> Result<Rendered, Problems> {
        let options = &if is_preview { options.for_preview(&*self.tree) } else { options.clone() };
        match self.mirror {
            Some(mirror) => render(self.tree, &mirror.sources(&Credentials::of_user()), options),
            None => specs::read(self.tree, options),
        }
    }
}

impl Source {
    pub fn open(text: &str) -> anyhow::Result<Self> {
        let git = |url: &str, is_local| {
            Ok(Self::Git { mirror: Mirror::open(specs::git_cache(), url, Policy::workstation())?.into(), is_local })
        };
        match Path::new(text).canonicalize() {
            Ok(path) if path.join("HEAD").is_file() && path.join("objects").is_dir() => {
                git(&path.to_string_lossy(), true)
            }
            Ok(path) if path.is_dir() => Ok(Self::Directory(path.clone(), Directory::new(path))),
            Err(_) if text.contains(':') => git(text, text.starts_with("file:")),
            _ => bail!("{text} is neither a directory nor a Git URL; `meitner init {text}` starts a new repository"),
        }
    }

    pub fn follow(mut self, with_branches: bool) -> watch::Receiver<Versions> {
        let (sender, versions) = watch::channel(Versions::new());
        let pause = Duration::from_millis(if matches!(self, Self::Git { is_local: false, .. }) { 2000 } else { 200 });
        std::thread::spawn(move || {
            let mut complaint = None;
            while !sender.is_closed() {
                let (began, known) = (Instant::now(), sender.borrow().clone());
                let found = self.look(&known, with_branches).map_err(|error| format!("Cannot read {self}: {error}"));
                if let Some(new) = found.as_ref().err().filter(|new| complaint.as_ref() != Some(*new)) {
                    print::line(new);
                }
                complaint = found.as_ref().err().cloned();
                let ids =
                    |all: &Versions| Vec::from_iter(all.iter().map(|(branch, it)| (branch.clone(), it.id.clone())));
                if let Some(found) = found.ok().filter(|found| ids(found) != ids(&known)) {
                    sender.send_replace(found);
                }
                // A huge directory is looked at less often, so that following it leaves the CPU to others.
                std::thread::sleep((4 * began.elapsed()).clamp(pause, Duration::from_secs(5)));
            }
        });
        versions
    }

    fn look(&mut self, known: &Versions, with_branches: bool) -> anyhow::Result<Versions> {
        match self {
            Self::Directory(_, directory) => {
                let (tree, mut digest) = (directory.scan()?, Sha256::new());
                tree.entries().iter().for_each(|entry| digest.update(format!("{entry:?}").as_bytes()));
                let (id, title) = (digest.finish()[..40].to_owned(), "the saved files".into());
                Ok([(None, Version { id, title, tree: Arc::new(tree), mirror: None })].into())
            }
            Self::Git { mirror, .. } => {
                let credentials = Credentials::of_user();
                let others = if with_branches { mirror.other_branches(&credentials)? } else { BTreeMap::new() };
                let references = others.into_iter().map(|(branch, commit)| (Some(branch), Reference::Commit(commit)));
                let versions = references.chain([(None, Reference::Head)]).map(|(branch, reference)| {
                    let commit = mirror.fetch(&reference, &credentials)?;
                    if let Some(version) = known.get(&branch).filter(|version| version.id == commit.id) {
                        return Ok((branch, version.clone()));
                    }
                    let (tree, title) = (
                        Arc::new(mirror.tree(&commit.id, &credentials)?),
                        format!("{:.7} ({})", commit.id, commit.subject),
                    );
                    Ok((branch, Version { id: commit.id, title, tree, mirror: Some(mirror.clone()) }))
                });
                versions.collect()
            }
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directory(path, _) => path.display().fmt(f),
            Self::Git { mirror, .. } => mirror.fmt(f),
        }
    }
}
