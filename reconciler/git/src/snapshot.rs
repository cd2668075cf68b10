//! A working directory as a pack of one commit, which is how it reaches a cluster with no Git server.

use std::io::{self, Read};
use std::path::Path;

use git2::{Buf, Index, IndexEntry, IndexTime, Oid, Repository, Signature, Time};
use meitner_specs::{EntryKind, Tree, path_to_bytes};

use crate::Error;

/// libgit2 keeps a record in memory for each object of a pack.
const MAX_OBJECTS: u32 = 1_000_000;

pub struct Snapshot {
    pub commit: String,
    pub pack: Vec<u8>,
}

impl Snapshot {
    /// Equal files and an equal `subject` give the same commit. `scratch` is an empty directory.
    pub fn of(tree: &dyn Tree, subject: &str, scratch: &Path) -> Result<Self, Error> {
        let (repository, mut index) = (Repository::init_bare(scratch)?, Index::new()?);
        add(&repository, &mut index, "", tree)?;
        let root = repository.find_tree(index.write_tree_to(&repository)?)?;
        let author = Signature::new("meitner apply", "apply@meitner.invalid", &Time::new(0, 0))?;
        let commit = repository.commit(None, &author, &author, subject, &root, &[])?;
        let (mut builder, mut pack) = (repository.packbuilder()?, Buf::new());
        builder.insert_commit(commit)?;
        builder.write_buf(&mut pack)?;
        Ok(Self { commit: commit.to_string(), pack: pack.to_vec() })
    }
}

/// The files of a submodule that is checked out become the commit's own.
fn add(repository: &Repository, index: &mut Index, prefix: &str, tree: &dyn Tree) -> Result<(), Error> {
    for entry in tree.entries() {
        let path = format!("{prefix}{}", entry.path);
        let mode = match entry.kind {
            EntryKind::File => 0o100_644,
            EntryKind::Executable => 0o100_755,
            EntryKind::Symlink => 0o120_000,
            EntryKind::Submodule => {
                tree.submodule(entry).map_or(Ok(()), |inner| add(repository, index, &(path + "/"), &*inner))?;
                continue;
            }
        };
        let id = repository.blob(&tree.read(entry).map_err(|error| Error::InvalidContent(error.message))?)?;
        let never = IndexTime::new(0, 0);
        let (dev, ino, uid, gid, file_size, flags, flags_extended) = Default::default();
        index.add(&IndexEntry {
            ctime: never,
            mtime: never,
            dev,
            ino,
            mode,
            uid,
            gid,
            file_size,
            id,
            flags,
            flags_extended,
            path: path_to_bytes(&path),
        })?;
    }
    Ok(())
}

pub(crate) fn import(repository: &Repository, mut pack: impl Read, commit: Oid) -> Result<(), Error> {
    let invalid =
        |why: &dyn std::fmt::Display| Error::InvalidContent(format!("the upload is not a usable pack: {why}"));
    let mut header = [0; 12];
    pack.read_exact(&mut header).map_err(|error| invalid(&error))?;
    if u32::from_be_bytes([header[8], header[9], header[10], header[11]]) > MAX_OBJECTS {
        return Err(invalid(&format!("it has over {MAX_OBJECTS} objects")));
    }
    let objects = repository.odb()?;
    let mut writer = objects.packwriter()?;
    io::copy(&mut header.chain(pack), &mut writer).map_err(|error| invalid(&error))?;
    writer.commit().map_err(|error| invalid(&error.message()))?;
    objects.exists(commit).then_some(()).ok_or_else(|| invalid(&format!("it lacks the commit {commit}")))
}
