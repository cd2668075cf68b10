//! A directory as a source of commits: each state of its files is one, and a digest of them is its id.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, ready};
use jiff::Timestamp;
use meitner_crds::Repository;
use meitner_crds::track::Track;
use meitner_git::{Commit, Credentials, GitSources, Policy};
use meitner_reconciler::{FetchError, Files, Proposal, ReconcileError, Source, blocking};
use meitner_specs::{Directory, DirectoryTree, Tree, path_to_bytes};
use meitner_wire::digest::Sha256;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::{Watcher, git_cache};

/// The longest rest between two scans of a huge directory.
const MAX_REST: Duration = Duration::from_secs(5);
/// The length of a Git commit's id.
const ID_DIGITS: usize = 40;

pub(super) struct DirectorySource {
    root: PathBuf,
    directory: Arc<Mutex<Directory>>,
    watcher: Arc<Watcher>,
    last: Mutex<Option<Scan>>,
}

#[derive(Clone)]
struct Scan {
    id: String,
    tree: Arc<DirectoryTree>,
    /// The earliest time for the next scan. Scans take at most a fifth of the time, and leave the CPU to others.
    rested: Instant,
}

impl DirectorySource {
    pub fn new(root: PathBuf, watcher: Arc<Watcher>) -> Self {
        Self { directory: Arc::new(Mutex::new(Directory::new(&root))), root, watcher, last: Mutex::default() }
    }

    /// Scans the directory, and returns the id of what is in it.
    async fn scan(&self) -> Result<String, ReconcileError> {
        let last = self.last.lock().clone();
        if let Some(last) = &last {
            sleep_until(last.rested).await;
        }
        let began = Instant::now();
        let directory = self.directory.clone();
        let tree = blocking(move || directory.lock().scan().map_err(|error| unavailable(error.to_string()))).await?;
        let id = id_of(&tree);
        if last.is_none_or(|last| last.id != id) {
            self.watcher.watch_directories(self.directories(&tree));
        }
        let rested = Instant::now() + MAX_REST.min(4 * began.elapsed());
        *self.last.lock() = Some(Scan { id: id.clone(), tree: Arc::new(tree), rested });
        Ok(id)
    }

    /// The directories that hold a tree's files. What Git ignores, such as `node_modules`, is not among them.
    fn directories(&self, tree: &DirectoryTree) -> BTreeSet<PathBuf> {
        let mut relative = BTreeSet::new();
        for entry in tree.entries() {
            relative.extend(entry.path.match_indices('/').map(|(end, _)| &entry.path[..end]));
        }
        let below = relative.into_iter().map(|path| self.root.join(OsString::from_vec(path_to_bytes(path))));
        below.chain([self.root.clone()]).collect()
    }
}

impl Source for DirectorySource {
    fn fetch<'a>(&'a self, _: &'a Track) -> BoxFuture<'a, Result<Commit, FetchError>> {
        Box::pin(async move {
            Ok(Commit {
                id: self.scan().await?,
                subject: "the saved files".into(),
                author: std::env::var("USER").unwrap_or_else(|_| "you".into()),
                time: Timestamp::now(),
                reference: None,
            })
        })
    }

    fn files<'a>(&'a self, _: &'a Track, commit: &'a str) -> BoxFuture<'a, Result<Files, ReconcileError>> {
        let files = match &*self.last.lock() {
            Some(scan) if scan.id == commit => {
                let sources = GitSources::new(git_cache(), Policy::workstation(), Credentials::of_user());
                Ok(Files { tree: scan.tree.clone(), sources: Box::new(sources) })
            }
            _ => Err(unavailable("the files are no longer as they were then".into())),
        };
        Box::pin(ready(files))
    }

    fn branches<'a>(&'a self, _: &'a Arc<Repository>) -> BoxFuture<'a, Result<Vec<Proposal>, ReconcileError>> {
        Box::pin(ready(Ok(Vec::new())))
    }
}

fn id_of(tree: &DirectoryTree) -> String {
    let mut digest = Sha256::new();
    for entry in tree.entries() {
        digest.update(format!("{entry:?}").as_bytes());
    }
    digest.finish()[..ID_DIGITS].to_owned()
}

fn unavailable(cause: String) -> ReconcileError {
    ReconcileError::transient("SourceUnavailable", cause)
}
