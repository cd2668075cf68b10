//! Reads tracks' commits from a Git mirror, in a cluster and under `meitner dev` alike.

use std::sync::Arc;

use meitner_crds::track::Track;
use meitner_crds::{GitReference, Repository};
use meitner_git::{Commit, Credentials, Mirror, Reference};
use meitner_plan::ReconcileError;
use meitner_plan::previews::{Proposal, follows_branch};

use crate::error::{blocking, git_error};
use crate::source::{FetchError, Files};

/// A Repository's Git server, with the credentials for it.
#[derive(Clone)]
pub struct OpenMirror {
    /// The server, and the cache of what has been fetched from it.
    pub mirror: Mirror,
    /// What opens it.
    pub credentials: Credentials,
}

impl OpenMirror {
    /// Fetches the commit that a track follows.
    pub async fn fetch(self, track: &Track) -> Result<Commit, FetchError> {
        let reference = match track {
            Track::Production(repository) => match repository.promoted() {
                Some(promoted) => Reference::Commit(promoted.commit.clone()),
                None => reference(&repository.spec.reference),
            },
            Track::Preview(_, preview) => Reference::Commit(preview.spec.commit.clone()),
        };
        blocking(move || Ok(self.mirror.fetch(&reference, &self.credentials)?)).await
    }

    /// Opens a commit's files. The server is asked only if the cache has lost the commit.
    pub async fn files(self, track: &Track, commit: &str) -> Result<Files, ReconcileError> {
        let is_fork = track.preview().is_some_and(|preview| preview.spec.fork);
        let commit = commit.to_owned();
        let open = move || {
            self.mirror.fetch(&Reference::Commit(commit.clone()), &self.credentials)?;
            // A fork could name any repository that the credentials open, as a source or as a submodule.
            let credentials = if is_fork { Credentials::default() } else { self.credentials };
            let tree = self.mirror.tree(&commit, &credentials)?;
            Ok(Files { tree: Arc::new(tree), sources: Box::new(self.mirror.sources(&credentials)) })
        };
        blocking(move || open().map_err(git_error)).await
    }

    /// Lists the branches of which a Repository wants previews.
    pub async fn branches(self, repository: &Arc<Repository>) -> Result<Vec<Proposal>, ReconcileError> {
        let repository = repository.clone();
        let list = move || {
            let mut proposals = Vec::new();
            for (branch, commit) in self.mirror.other_branches(&self.credentials)? {
                if !follows_branch(&repository, &branch) {
                    continue;
                }
                // A commit's time takes a fetch, and matters only to a preview's expiry.
                let mut updated = None;
                if repository.spec.previews.ttl.is_some() {
                    updated = Some(self.mirror.fetch(&Reference::Commit(commit.clone()), &self.credentials)?.time);
                }
                proposals.push(Proposal { branch, commit, updated, ..Proposal::default() });
            }
            Ok(proposals)
        };
        blocking(move || list().map_err(git_error)).await
    }
}

fn reference(GitReference { branch, tag, semver, commit }: &GitReference) -> Reference {
    if !branch.is_empty() {
        Reference::Branch(branch.clone())
    } else if !tag.is_empty() {
        Reference::Tag(tag.clone())
    } else if !semver.is_empty() {
        Reference::Semver(semver.clone())
    } else if !commit.is_empty() {
        Reference::Commit(commit.clone())
    } else {
        Reference::Head
    }
}
