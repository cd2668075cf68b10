//! The files of a commit, read from the cache.

use std::sync::Arc;

use git2::{ObjectType, Oid, Repository};
use meitner_specs::{BlobId, Entry, EntryKind, Tree, TreeError};
use parking_lot::Mutex;

use crate::remote::Remote;
use crate::walk::walk;
use crate::{Error, Reference, gitmodules};

const MAX_GITMODULES_BYTES: u64 = 1 << 20;

const LINK_MODE: i32 = 0o120_000;
const EXECUTABLE_MODE: i32 = 0o100_755;

/// The files of one commit. If the cache loses them, they are fetched again.
pub struct GitTree {
    remote: Remote,
    commit: Oid,
    entries: Vec<Entry>,
    repository: Mutex<Option<Repository>>,
}

impl GitTree {
    pub(crate) fn open(remote: Remote, reference: &Reference) -> Result<Self, Error> {
        remote.read(reference, |repository, selected| {
            let entries = list(repository, selected.commit)?;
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
        Ok(Arc::new(Self::open(remote, &Reference::Commit(entry.id.to_string()))?))
    }
}

fn list(repository: &Repository, commit: Oid) -> Result<Vec<Entry>, Error> {
    let objects = repository.odb()?;
    let mut entries = Vec::new();
    walk(repository, repository.find_commit(commit)?.tree_id(), |path, entry| {
        let kind = match (entry.kind(), entry.filemode()) {
            (Some(ObjectType::Tree), _) => return Ok(()),
            (Some(ObjectType::Commit), _) => EntryKind::Submodule,
            (_, LINK_MODE) => EntryKind::Symlink,
            (_, EXECUTABLE_MODE) => EntryKind::Executable,
            _ => EntryKind::File,
        };
        let size = if kind == EntryKind::Submodule { 0 } else { objects.read_header(entry.id())?.0 as u64 };
        let id =
            entry.id().as_bytes().try_into().map_err(|_| Error::InvalidContent("only SHA-1 is supported".into()))?;
        entries.push(Entry { path: path.to_owned(), kind, id: BlobId(id), size });
        Ok(())
    })?;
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

    use meitner_specs::Directory;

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
        let listed = list(&Repository::open(scratch.path()).unwrap(), snapshot.commit.parse().unwrap()).unwrap();
        assert_eq!(listed.len(), 2);
        assert_eq!(listed, files.entries());
    }
}
