//! A repository as its callers see it.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use meitner_specs::{Source, Sources, TreeError};
use parking_lot::Mutex;

use crate::address::Address;
use crate::error::{SignatureError, excerpt};
use crate::reference::commit_id;
use crate::remote::{Access, Remote};
use crate::tree::Listed;
use crate::{Credentials, Error, GitTree, Policy, Reference, Signers, snapshot};

/// A commit that is in the cache.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    /// Its full id.
    pub id: String,
    /// The first line of its message.
    pub subject: String,
    /// Its author, as `Name <address>`.
    pub author: String,
    /// When it was committed.
    pub time: Timestamp,
    /// The branch or tag that led to it, such as `refs/tags/v1.2.0`.
    pub reference: Option<String>,
}

/// A remote repository and the cache of what has been fetched from it. It prints as its URL, less any login.
#[derive(Clone, Debug)]
pub struct Mirror {
    directory: PathBuf,
    address: Address,
    policy: Policy,
    /// Clones share it.
    listed: Arc<Mutex<Listed>>,
}

impl Mirror {
    /// Checks `url` and does no I/O.
    ///
    /// `directory` will also hold the repository's submodules and sources. Whoever can use it can read all of them
    /// without credentials, so give each tenant its own.
    pub fn open(directory: impl Into<PathBuf>, url: &str, policy: Policy) -> Result<Self, Error> {
        let mirror =
            Self { directory: directory.into(), address: Address::parse(url)?, policy, listed: Arc::default() };
        mirror.remote(&Credentials::default())?;
        Ok(mirror)
    }

    /// Finds the commit that `reference` names now, and fetches it without its history unless it is cached.
    ///
    /// With nothing new this is one request and no write. A cached [`Reference::Commit`] takes no request at all.
    pub fn fetch(&self, reference: &Reference, credentials: &Credentials) -> Result<Commit, Error> {
        self.remote(credentials)?.read(reference, |repository, selected| {
            let commit = repository.find_commit(selected.commit)?;
            let author = commit.author();
            Ok(Commit {
                id: commit.id().to_string(),
                subject: excerpt(commit.summary_bytes().unwrap_or_default()),
                author: format!("{} <{}>", excerpt(author.name_bytes()), excerpt(author.email_bytes())),
                time: Timestamp::from_second(commit.time().seconds()).unwrap_or_default(),
                reference: selected.name.clone(),
            })
        })
    }

    /// Adds the pack of a [`crate::Snapshot`] to the cache.
    pub fn import(&self, pack: impl Read, commit: &str) -> Result<(), Error> {
        let store = self.remote(&Credentials::default())?.store();
        let commit = commit_id(commit)?;
        let _lock = store.lock(Instant::now() + self.policy.fetch_timeout)?;
        snapshot::import(&store.open_or_create()?, pack, commit)?;
        store.keep(commit)
    }

    /// The commit of each branch but the default one, by name.
    pub fn other_branches(&self, credentials: &Credentials) -> Result<BTreeMap<String, String>, Error> {
        Ok(self.remote(credentials)?.advertised()?.other_branches())
    }

    /// The files of a commit. The credentials serve for submodules, and if the cache has lost the commit.
    ///
    /// It is quicker the more the commit shares with the last one that this mirror was asked for.
    pub fn tree(&self, commit: &str, credentials: &Credentials) -> Result<GitTree, Error> {
        GitTree::open(self.remote(credentials)?, &Reference::Commit(commit.to_owned()), &self.listed)
    }

    /// Opens the repositories that this one's specs name. Relative URLs start at this one.
    pub fn sources(&self, credentials: &Credentials) -> GitSources {
        GitSources(self.access(credentials))
    }

    /// Checks that a fetched commit is signed by one of `signers`, and says by whom.
    pub fn verify(&self, commit: &str, signers: &Signers, now: Timestamp) -> Result<String, Error> {
        let id = commit_id(commit)?;
        let repository = self.remote(&Credentials::default())?.store().open()?;
        repository.find_commit(id)?;
        let verdict = match repository.extract_signature(&id, None) {
            Ok((signature, payload)) => signers.verify(&signature, &payload, now),
            Err(error) if error.code() == git2::ErrorCode::NotFound => Err(SignatureError::Missing),
            Err(error) => return Err(error.into()),
        };
        verdict.map_err(|why| Error::Unsigned { commit: commit.to_owned(), why: why.to_string() })
    }

    fn access(&self, credentials: &Credentials) -> Arc<Access> {
        Access::new(self.directory.clone(), self.policy.clone(), credentials.clone(), Some(self.address.clone()))
    }

    fn remote(&self, credentials: &Credentials) -> Result<Remote, Error> {
        Remote::new(&self.access(credentials), self.address.clone())
    }
}

impl fmt::Display for Mirror {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

/// Opens the repositories of `type: git` packages. A pinned commit that is cached needs no server.
#[derive(Clone)]
pub struct GitSources(Arc<Access>);

impl GitSources {
    /// Opens sources for specs that come from no remote repository. No host gets `credentials`, unless they are
    /// [`Credentials::of_user`].
    pub fn new(directory: impl Into<PathBuf>, policy: Policy, credentials: Credentials) -> Self {
        Self(Access::new(directory.into(), policy, credentials, None))
    }
}

impl Sources for GitSources {
    fn open(&self, url: &str, reference: Option<&str>) -> Result<Source, TreeError> {
        let address = self.0.owner.as_ref().map_or_else(|| Address::parse(url), |owner| owner.join(url))?;
        let reference = reference.map_or(Reference::Head, |name| Reference::Name(name.to_owned()));
        let tree = GitTree::open(Remote::new(&self.0, address)?, &reference, &Mutex::default())?;
        Ok(Source { commit: tree.commit().to_string(), tree: Arc::new(tree) })
    }
}

impl From<Error> for TreeError {
    fn from(error: Error) -> Self {
        Self { message: error.to_string(), transient: error.is_transient() }
    }
}

/// Where commands keep what they can make again: `$XDG_CACHE_HOME/meitner`, or `~/.cache/meitner`.
pub fn user_cache() -> PathBuf {
    let configured = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let home = || std::env::home_dir().unwrap_or_else(std::env::temp_dir).join(".cache");
    configured.unwrap_or_else(home).join("meitner")
}
