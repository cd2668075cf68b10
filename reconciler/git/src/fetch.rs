//! Bringing one commit of one repository into the cache.

use std::path::Path;
use std::time::Instant;

use git2::{AutotagOption, Direction, FetchOptions, Odb, Oid, RemoteCallbacks, Repository};
use meitner_specs::EntryKind;

use crate::address::Address;
use crate::error::excerpt;
use crate::reference::{Advertised, Selected};
use crate::remote::Remote;
use crate::store::{self, Store};
use crate::transport::{self, ExchangeError};
use crate::walk::{Directories, walk};
use crate::{Error, Reference};

/// The most objects in one fetch. libgit2 keeps a record of each in memory.
const MAX_OBJECTS: usize = 2_000_000;
const WHOLE_HISTORY: i32 = i32::MAX;

impl Remote {
    /// Runs `read` with the commit in the cache. If the cache turns out to be damaged, starts over with an empty one.
    pub fn read<T>(
        &self,
        reference: &Reference,
        read: impl Fn(&Repository, &Selected) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let deadline = Instant::now() + self.policy().fetch_timeout;
        let store = self.store();
        let _lock = store.lock(deadline)?;
        let attempt = || {
            let selected = self.ensure_cached(&store, reference, deadline)?;
            read(&store.open()?, &selected)
        };
        match attempt() {
            Err(Error::Cache(cause)) => {
                tracing::warn!(url = %self.address, %cause, "the Git cache is damaged; fetching again");
                store.clear()?;
                attempt()
            }
            other => other,
        }
    }

    /// Lists the repository's references.
    pub fn advertised(&self) -> Result<Advertised, Error> {
        match &self.address {
            Address::Local(path) => Ok(self.open_local(path)?.1),
            Address::Upload => Err(Error::NotFound("an upload has no branches".into())),
            _ => transport::connect(self, Instant::now() + self.policy().fetch_timeout, |url| {
                self.list(&mut git2::Remote::create_detached(url)?)
            }),
        }
    }

    /// Finds the commit that `reference` names, and fetches it unless the cache has it.
    fn ensure_cached(&self, store: &Store, reference: &Reference, deadline: Instant) -> Result<Selected, Error> {
        let pinned = reference.pinned()?;
        let repository = store.open_or_create()?;
        if let Some(commit) = pinned
            && store::holds(&repository, commit)?
        {
            return Ok(Selected { commit, name: None });
        }
        let (selected, is_new) = match &self.address {
            Address::Upload => return Err(Error::NotFound("the upload does not have this commit; apply again".into())),
            Address::Local(path) => self.copy(path, &repository, reference)?,
            _ => match self.download(store, reference, 1, deadline) {
                // Git's own server gives out only the tips of references, unless it is told otherwise.
                Err(Error::NotFound(_)) if pinned.is_some() => {
                    self.download(store, reference, WHOLE_HISTORY, deadline)?
                }
                other => other?,
            },
        };
        if is_new {
            store.keep(selected.commit)?;
        }
        Ok(selected)
    }

    /// Fetches a commit from a server, and says whether it is new to the cache.
    ///
    /// It lists and fetches over one connection, so that a push in between cannot confuse the two.
    fn download(
        &self,
        store: &Store,
        reference: &Reference,
        depth: i32,
        deadline: Instant,
    ) -> Result<(Selected, bool), Error> {
        transport::connect(self, deadline, |url| {
            let repository = store.open()?;
            let mut remote = repository.remote_anonymous(url)?;
            let advertised = self.list(&mut remote)?;
            let selected = self.choose(&advertised, reference)?;
            if store::holds(&repository, selected.commit)? {
                return Ok((selected, false));
            }
            let wanted = match &selected.name {
                _ if depth == WHOLE_HISTORY => advertised.branches_and_tags(),
                Some(name) => vec![name.clone()],
                None => vec![selected.commit.to_string()],
            };
            let mut callbacks = RemoteCallbacks::new();
            callbacks.transfer_progress(|progress| progress.total_objects() <= MAX_OBJECTS);
            let mut options = FetchOptions::new();
            options.depth(depth).download_tags(AutotagOption::None).remote_callbacks(callbacks);
            let missing = || ExchangeError::from(Error::NotFound(format!("{} has no {reference}", self.address)));
            match remote.download(&wanted, Some(&mut options)) {
                Ok(()) if store::holds(&repository, selected.commit)? => Ok((selected, true)),
                Ok(()) => Err(missing()),
                Err(_) if remote.stats().total_objects() > MAX_OBJECTS => {
                    Err(Error::TooLarge(format!("{} has more than {MAX_OBJECTS} objects", self.address)).into())
                }
                Err(_) if selected.name.is_none() && depth == 1 && remote.stats().received_bytes() == 0 => {
                    Err(missing())
                }
                Err(error) => Err(error.into()),
            }
        })
    }

    fn list(&self, remote: &mut git2::Remote<'_>) -> Result<Advertised, ExchangeError> {
        remote.connect(Direction::Fetch).map_err(|error| {
            let cause = excerpt(error.message().as_bytes());
            Error::Unreachable(format!("cannot list the branches of {}: {cause}", self.address))
        })?;
        let mut advertised = Advertised::default();
        for head in remote.list()? {
            advertised.insert(head.name(), head.oid());
            if head.name() == "HEAD" {
                advertised.default_branch = head.symref_target().map(str::to_owned);
            }
        }
        Ok(advertised)
    }

    /// Copies a commit's own objects from a local repository, from which libgit2 cannot fetch shallowly. It says
    /// whether the commit is new to the cache.
    fn copy(&self, path: &Path, cache: &Repository, reference: &Reference) -> Result<(Selected, bool), Error> {
        let unreadable = |error: git2::Error| self.not_a_repository(&error);
        let (source, advertised) = self.open_local(path)?;
        let selected = self.choose(&advertised, reference)?;
        if store::holds(cache, selected.commit)? {
            return Ok((selected, false));
        }
        let commit = source.find_commit(selected.commit);
        let commit = commit.map_err(|_| Error::NotFound(format!("{} has no {reference}", self.address)))?;
        let mut objects = vec![commit.id(), commit.tree_id()];
        walk(&source, commit.tree_id(), &Directories::new(), |_, child| {
            if child.kind != Some(EntryKind::Submodule) {
                objects.push(child.id);
            }
            Ok(())
        })?;
        // The commit goes last: to hold it is to hold all its files.
        objects.reverse();
        self.copy_objects(&source.odb().map_err(unreadable)?, &cache.odb()?, &objects)?;
        Ok((selected, true))
    }

    fn open_local(&self, path: &Path) -> Result<(Repository, Advertised), Error> {
        let unreadable = |error: git2::Error| self.not_a_repository(&error);
        let source = Repository::open(path).map_err(unreadable)?;
        let mut advertised = Advertised::default();
        let head = source.find_reference("HEAD").map_err(unreadable)?;
        advertised.default_branch = head.symbolic_target().ok().flatten().map(str::to_owned);
        for found in source.references().map_err(unreadable)?.flatten().chain([head]).collect::<Vec<_>>() {
            if let (Ok(name), Ok(commit)) = (found.name(), found.peel_to_commit()) {
                advertised.insert(name, commit.id());
            }
        }
        Ok((source, advertised))
    }

    fn copy_objects(&self, from: &Odb<'_>, to: &Odb<'_>, objects: &[Oid]) -> Result<(), Error> {
        let mut copied = 0;
        for &id in objects.iter().filter(|&&id| !to.exists(id)) {
            copied += from.read_header(id).map_err(|error| self.not_a_repository(&error))?.0 as u64;
            if copied > self.policy().max_fetch_bytes {
                return Err(transport::too_large(&self.address, self.policy()));
            }
            let object = from.read(id).map_err(|error| self.not_a_repository(&error))?;
            to.write(object.kind(), object.data())?;
        }
        Ok(())
    }

    fn choose(&self, advertised: &Advertised, reference: &Reference) -> Result<Selected, Error> {
        let missing =
            || Error::NotFound(format!("{} has no {reference}: {}", self.address, advertised.hint(reference)));
        reference.select(advertised)?.ok_or_else(missing)
    }

    fn not_a_repository(&self, error: &git2::Error) -> Error {
        Error::NotFound(format!("cannot read {} as a Git repository: {}", self.address, error.message()))
    }
}
