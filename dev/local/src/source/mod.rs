//! Where `meitner dev` gets its commits, and how it notices a change.

mod directory;
mod watcher;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::future::BoxFuture;
use meitner_crds::Repository;
use meitner_crds::track::Track;
use meitner_git::{Commit, Credentials, Mirror, Policy, user_cache};
use meitner_reconciler::{FetchError, Files, OpenMirror, Proposal, ReconcileError, Source};

use self::directory::DirectorySource;
pub(crate) use self::watcher::Watcher;

/// What `meitner dev` follows.
#[derive(Clone)]
pub enum Followed {
    /// A directory, whose files count as they are saved.
    Directory(PathBuf),
    /// A Git repository, whose default branch counts as production.
    Git {
        /// The repository.
        mirror: Box<Mirror>,
        /// Its directory, if it is a bare repository on this machine.
        path: Option<PathBuf>,
    },
}

/// Why an argument names nothing to follow.
#[derive(Debug, thiserror::Error)]
pub enum NotASource {
    /// It is no directory, and does not look like a URL.
    #[error("{0} is neither a directory nor a Git URL; `meitner init {0}` starts a new repository")]
    Missing(String),
    /// It is a URL that Git does not take.
    #[error(transparent)]
    Url(#[from] meitner_git::Error),
}

impl Followed {
    /// Tells a directory, a bare repository and a Git URL apart.
    pub fn open(text: &str) -> Result<Self, NotASource> {
        let git = |url: &str, path| {
            let mirror = Mirror::open(git_cache(), url, Policy::workstation())?;
            Ok(Self::Git { mirror: Box::new(mirror), path })
        };
        match Path::new(text).canonicalize() {
            Ok(path) if is_bare_repository(&path) => git(&path.to_string_lossy(), Some(path.clone())),
            Ok(path) if path.is_dir() => Ok(Self::Directory(path)),
            Err(_) if text.contains(':') => git(text, text.strip_prefix("file://").map(PathBuf::from)),
            _ => Err(NotASource::Missing(text.to_owned())),
        }
    }

    /// The directory, unless it is a Git repository that is followed.
    pub(crate) fn directory(&self) -> Option<&Path> {
        match self {
            Self::Directory(path) => Some(path),
            Self::Git { .. } => None,
        }
    }

    /// The reconciler's view of it. `watcher` is told what to watch.
    pub(crate) fn source(&self, watcher: Arc<Watcher>) -> Arc<dyn Source> {
        match self {
            Self::Directory(path) => Arc::new(DirectorySource::new(path.clone(), watcher)),
            Self::Git { mirror, path } => {
                if let Some(path) = path {
                    watcher.watch_bare_repository(path);
                }
                Arc::new(UserGitSource(OpenMirror { mirror: (**mirror).clone(), credentials: Credentials::of_user() }))
            }
        }
    }
}

impl fmt::Display for Followed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directory(path) => path.display().fmt(f),
            Self::Git { mirror, .. } => mirror.fmt(f),
        }
    }
}

fn is_bare_repository(path: &Path) -> bool {
    path.join("HEAD").is_file() && path.join("objects").is_dir()
}

/// Where this user's mirrors of repositories are kept, by `dev` and by the other commands.
pub fn git_cache() -> PathBuf {
    user_cache().join("git")
}

/// A Git repository, opened with the user's own credentials.
struct UserGitSource(OpenMirror);

impl Source for UserGitSource {
    fn fetch<'a>(&'a self, track: &'a Track) -> BoxFuture<'a, Result<Commit, FetchError>> {
        Box::pin(self.0.clone().fetch(track))
    }

    fn files<'a>(&'a self, track: &'a Track, commit: &'a str) -> BoxFuture<'a, Result<Files, ReconcileError>> {
        Box::pin(self.0.clone().files(track, commit))
    }

    fn branches<'a>(&'a self, repository: &'a Arc<Repository>) -> BoxFuture<'a, Result<Vec<Proposal>, ReconcileError>> {
        Box::pin(self.0.clone().branches(repository))
    }
}
