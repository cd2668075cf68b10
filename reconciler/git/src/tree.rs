//! The files of a commit, read from the cache.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use git2::{Oid, Repository};
use meitner_specs::{BlobId, Entry, EntryKind, Tree, TreeError};
use parking_lot::Mutex;

use crate::remote::Remote;
use crate::walk::{Directories, walk};
use crate::{Error, Reference, gitmodules};

const MAX_GITMODULES_BYTES: u64 = 1 << 20;

/// What the listing of one commit has read, by object id, so that the next reads only the objects that are new.
#[derive(Default)]
pub(crate) struct Listed {
    directories: Directories,
    sizes: HashMap<Oid, u64>,
}

impl fmt::Debug for Listed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listed").finish_non_exhaustive()
    }
}

/// The files of one commit. If the cache loses them, they are fetched again.
pub struct GitTree {
    remote: Remote,
    commit: Oid,
    entries: Vec<Entry>,
    repository: Mutex<Option<Repository>>,
}

impl GitTree {
    pub(crate) fn open(remote: Remote, reference: &Reference, last: &Mutex<Listed>) -> Result<Self, Error> {
        remote.read(reference, |repository, selected| {
            let entries = list(repository, selected.commit, &mut last.lock())?;
            Ok(Self {
                remote: remote.clone(),
                commit: selected.commit,
                entries,
                repository: Some(remote.store().open()?).into(),
            })
        })
    }

    pub(crate) fn commit(&self) -> Oid {
        self.commit
    }

    fn content(&self, entry: &Entry) -> Result<Vec<u8>, Error> {
        let id = Oid::from_bytes(&entry.id.0)?;
        let content = |repository: &Repository| Ok::<_, Error>(repository.odb()?.read(id)?.data().to_vec());
        let mut repository = self.repository.lock();
        match repository.as_ref().map(content) {
            Some(Ok(bytes)) => return Ok(bytes),
            Some(Err(error)) => {
                tracing::debug!(path = entry.path, %error, "cannot read a cached file; opening the cache again")
            }
            None => {}
        }
        // While any handle has a pack open, libgit2 reads that one for a new pack of the same name.
        *repository = None;
        let bytes = self.remote.read(&Reference::Commit(self.commit.to_string()), |fresh, _| content(fresh))?;
        *repository = Some(self.remote.store().open()?);
        Ok(bytes)
    }

    fn submodule_url(&self, path: &str) -> Result<String, Error> {
        let file = self.entries.iter().find(|it| it.path == ".gitmodules" && it.kind != EntryKind::Submodule);
        let text = file.filter(|file| file.size <= MAX_GITMODULES_BYTES).map(|file| self.content(file)).transpose()?;
        gitmodules::url(&String::from_utf8_lossy(&text.unwrap_or_default()), path)
            .ok_or_else(|| Error::InvalidContent(format!(".gitmodules gives no URL for the submodule {path}")))
    }
}

impl Tree for GitTree {
    fn entries(&self) -> &[Entry] {
        &self.entries
    }

    fn read(&self, entry: &Entry) -> Result<Vec<u8>, TreeError> {
        Ok(self.content(entry)?)
    }

    fn submodule(&self, entry: &Entry) -> Result<Arc<dyn Tree>, TreeError> {
        let remote = self.remote.join(&self.submodule_url(&entry.path)?)?;
        Ok(Arc::new(Self::open(remote, &Reference::Commit(entry.id.to_string()), &Mutex::default())?))
    }
}

/// Lists a commit's files. `last` holds what an earlier listing has read, and afterwards what this one has.
fn list(repository: &Repository, commit: Oid, last: &mut Listed) -> Result<Vec<Entry>, Error> {
    let objects = repository.odb()?;
    let mut entries = Vec::new();
    let mut sizes = HashMap::with_capacity(last.sizes.len());
    let directories = walk(repository, repository.find_commit(commit)?.tree_id(), &last.directories, |path, child| {
        let Some(kind) = child.kind else { return Ok(()) };
        let mut size = 0;
        if kind != EntryKind::Submodule {
            size = match last.sizes.get(&child.id) {
                Some(known) => *known,
                None => objects.read_header(child.id)?.0 as u64,
            };
            sizes.insert(child.id, size);
        }
        let id = child.id.as_bytes().try_into().map_err(|_| Error::InvalidContent("only SHA-1 is supported".into()))?;
        entries.push(Entry { path: path.to_owned(), kind, id: BlobId(id), size });
        Ok(())
    })?;
    *last = Listed { directories, sizes };
    entries.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    match entries.windows(2).find(|pair| pair[0].path == pair[1].path) {
        Some(pair) => Err(Error::InvalidContent(format!("the commit has the path {:?} twice", pair[0].path))),
        None => Ok(entries),
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    use meitner_specs::{Directory, MemoryTree};

    use super::*;
    use crate::Snapshot;

    #[test]
    fn names_that_are_not_utf8_stay_apart_in_a_directory_and_in_its_commit() {
        let [directory, scratch] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        for name in [b"caf\xe8.txt", b"caf\xe9.txt"] {
            std::fs::write(directory.path().join(OsStr::from_bytes(name)), name).unwrap();
        }
        let files = Directory::new(directory.path()).scan().unwrap();
        let snapshot = Snapshot::of(&files, "subject", scratch.path()).unwrap();
        let repository = Repository::open(scratch.path()).unwrap();
        let listed = list(&repository, snapshot.commit.parse().unwrap(), &mut Listed::default()).unwrap();
        assert_eq!(listed.len(), 2);
        assert_eq!(listed, files.entries());
    }

    #[test]
    fn a_second_listing_reads_only_new_objects() {
        let scratch = tempfile::tempdir().unwrap();
        let first = MemoryTree::new().file("a/x", "same").file("b/y", "old").file("b/z", "beside");
        let second = first.clone().executable("b/y", "newer").file("copy/x", "same");
        let commits = [&first, &second].map(|tree| Snapshot::of(tree, "subject", scratch.path()).unwrap().commit);
        let open = || Repository::open(scratch.path()).unwrap();
        let mut last = Listed::default();
        assert_eq!(list(&open(), commits[0].parse().unwrap(), &mut last).unwrap(), first.entries());
        for id in last.directories.keys().chain(last.sizes.keys()).map(Oid::to_string) {
            std::fs::remove_file(scratch.path().join("objects").join(&id[..2]).join(&id[2..])).unwrap();
        }
        assert_eq!(list(&open(), commits[1].parse().unwrap(), &mut last).unwrap(), second.entries());
        assert_eq!(last.sizes.len(), 3, "what the commit no longer has is forgotten");
    }
}
