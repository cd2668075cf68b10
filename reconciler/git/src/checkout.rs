//! The repository that a user's working directory is in.

use std::path::{Path, PathBuf};

use git2::{Repository, RepositoryInitOptions};

use crate::Error;

/// A commit of the user's own repository.
pub struct Revision {
    /// The top of the working tree.
    pub root: PathBuf,
    /// The commit's id.
    pub commit: String,
}

impl Revision {
    /// Resolves `spelling`, which is anything that `git rev-parse` takes, in the repository around `directory`.
    pub fn find(directory: &Path, spelling: &str) -> Result<Self, Error> {
        let repository = Repository::discover(directory)
            .map_err(|_| Error::NotFound(format!("{} is not in a Git repository", directory.display())))?;
        let commit = repository.revparse_single(spelling).and_then(|object| object.peel_to_commit());
        let commit =
            commit.map_err(|_| Error::InvalidReference(format!("{spelling:?} is not a commit of this repository")))?;
        Ok(Self { root: repository.workdir().unwrap_or(repository.path()).to_owned(), commit: commit.id().to_string() })
    }
}

/// Makes `directory` a Git repository, unless it is in one already.
pub fn init_unless_inside_one(directory: &Path) -> Result<(), Error> {
    if Repository::discover(directory).is_err() {
        Repository::init_opts(directory, RepositoryInitOptions::new().initial_head("main"))?;
    }
    Ok(())
}
