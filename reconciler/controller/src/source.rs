//! Where commits come from: Git in a cluster, and Git or a directory under `meitner dev`.

use std::sync::Arc;

use futures::future::BoxFuture;
use meitner_crds::Repository;
use meitner_crds::track::Track;
use meitner_git::Commit;
use meitner_plan::ReconcileError;
use meitner_plan::previews::Proposal;
use meitner_specs::{Sources, Tree};

use crate::error::git_error;

/// Finds and reads the commits of every track.
pub trait Source: Send + Sync {
    /// The commit that a track should serve now.
    fn fetch<'a>(&'a self, track: &'a Track) -> BoxFuture<'a, Result<Commit, FetchError>>;

    /// The files of one of a track's commits.
    fn files<'a>(&'a self, track: &'a Track, commit: &'a str) -> BoxFuture<'a, Result<Files, ReconcileError>>;

    /// The branches of which a Repository wants previews.
    fn branches<'a>(&'a self, repository: &'a Arc<Repository>) -> BoxFuture<'a, Result<Vec<Proposal>, ReconcileError>>;

    /// Frees what is kept for a track that is gone.
    fn forget(&self, _track_uid: &str) {}
}

/// What the spec reader needs of a commit.
pub struct Files {
    /// Its files.
    pub tree: Arc<dyn Tree>,
    /// The other repositories that its specs may name.
    pub sources: Box<dyn Sources + Send>,
}

/// Why a fetch gave no commit.
#[derive(Clone, Debug)]
pub struct FetchError {
    /// What the track's status says.
    pub error: ReconcileError,
    /// The commit that was refused for its signature. It gets no Release, so this is how the forge hears of it.
    pub refused: Option<RefusedCommit>,
}

/// A commit that no allowed key has signed.
#[derive(Clone, Debug, PartialEq)]
pub struct RefusedCommit {
    pub(crate) id: String,
    /// What is wrong, such as "is not signed".
    pub(crate) why: String,
}

impl From<ReconcileError> for FetchError {
    fn from(error: ReconcileError) -> Self {
        Self { error, refused: None }
    }
}

impl From<meitner_git::Error> for FetchError {
    fn from(error: meitner_git::Error) -> Self {
        let refused = match &error {
            meitner_git::Error::Unsigned { commit, why } => {
                Some(RefusedCommit { id: commit.clone(), why: why.clone() })
            }
            _ => None,
        };
        Self { error: git_error(error), refused }
    }
}
