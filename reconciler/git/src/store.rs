//! The bare repository that caches one remote.
//!
//! It mirrors none of the remote's reference names, so force-pushes and renamed branches cannot clash with it. Its
//! references are the last few commits fetched, numbered in order; the next fetch offers them as what it has.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use git2::{ErrorCode, ObjectType, Oid, Repository, RepositoryInitOptions};

use crate::Error;
use crate::address::Address;

const KEPT_PREFIX: &str = "refs/kept/";
/// How many commits stay in the cache. Under 20, libgit2 settles what to send in a single round.
const KEPT_COMMITS: u64 = 16;
/// Each fetch adds a pack. After this many, the kept commits are packed into one and the rest goes.
pub(crate) const COMPACT_EVERY: u64 = 32;
const LOCK_POLL: Duration = Duration::from_millis(25);

pub(crate) struct Store {
    path: PathBuf,
}

impl Store {
    pub fn new(directory: &Path, address: &Address) -> Self {
        let digest = ring::digest::digest(&ring::digest::SHA256, address.to_string().as_bytes());
        Self { path: directory.join(format!("{}.git", hex::encode(&digest.as_ref()[..16]))) }
    }

    /// Keeps other threads and processes from writing until the file is dropped.
    pub fn lock(&self, deadline: Instant) -> Result<File, Error> {
        if let Some(parent) = self.path.parent() {
            fs::create_dir_all(parent)?;
        }
        let file = File::options().create(true).append(true).open(self.path.with_extension("lock"))?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => std::thread::sleep(LOCK_POLL),
                Err(TryLockError::WouldBlock) => {
                    return Err(Error::TimedOut("another fetch of this repository has not ended".into()));
                }
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
    }

    /// Opens the repository. Every step does so anew, because libgit2 reads the shallow boundary only on opening.
    pub fn open(&self) -> Result<Repository, Error> {
        Ok(Repository::open_bare(&self.path)?)
    }

    pub fn open_or_create(&self) -> Result<Repository, Error> {
        if self.path.exists() {
            return self.open();
        }
        Ok(Repository::init_opts(&self.path, RepositoryInitOptions::new().bare(true).external_template(false))?)
    }

    pub fn clear(&self) -> Result<(), Error> {
        match remove(&self.path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Records a commit that has just arrived, and lets the oldest go.
    pub fn keep(&self, commit: Oid) -> Result<(), Error> {
        let repository = self.open()?;
        let mut earlier = Vec::new();
        for reference in repository.references()? {
            let reference = reference?;
            let number = reference.name()?.strip_prefix(KEPT_PREFIX).and_then(|number| number.parse::<u64>().ok());
            earlier.push((number.unwrap_or_default(), reference));
        }
        let next = earlier.iter().map(|(number, _)| number + 1).max().unwrap_or(1);
        repository.reference(&format!("{KEPT_PREFIX}{next}"), commit, true, "")?;
        let mut kept = vec![commit];
        for (number, mut reference) in earlier {
            if number + KEPT_COMMITS > next {
                kept.extend(reference.target());
            } else {
                reference.delete()?;
            }
        }
        if next % COMPACT_EVERY == 0 { self.compact(&repository, &kept) } else { Ok(()) }
    }

    fn compact(&self, repository: &Repository, kept: &[Oid]) -> Result<(), Error> {
        let objects = self.path.join("objects");
        let packs = objects.join("pack");
        let mut pack = repository.packbuilder()?;
        kept.iter().try_for_each(|&commit| pack.insert_commit(commit))?;
        pack.write(&packs, 0)?;
        let name = format!("pack-{}.", pack.name()?.unwrap_or_default());
        fs::write(self.path.join("shallow"), kept.iter().map(|commit| format!("{commit}\n")).collect::<String>())?;
        for entry in fs::read_dir(&packs)?.chain(fs::read_dir(objects)?) {
            let entry = entry?;
            if entry.path() != packs && !entry.file_name().to_string_lossy().starts_with(&name) {
                remove(&entry.path())?;
            }
        }
        Ok(())
    }
}

/// Whether the cache has a commit, and so all its files: they arrive together or not at all.
pub(crate) fn holds(repository: &Repository, commit: Oid) -> Result<bool, Error> {
    match repository.odb()?.read_header(commit) {
        Ok((_, ObjectType::Commit)) => Ok(true),
        Ok((_, kind)) => Err(Error::InvalidReference(format!("{commit} is a {kind}, not a commit"))),
        Err(error) if error.code() == ErrorCode::NotFound => Ok(false),
        Err(error) => Err(error.into()),
    }
}

fn remove(path: &Path) -> io::Result<()> {
    if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
}
