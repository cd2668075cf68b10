//! A working directory as a pack of one commit, which is how it reaches a cluster with no Git server.

use std::io::{self, Read};
use std::path::Path;

use git2::{Buf, Index, IndexEntry, IndexTime, Oid, Repository, Signature, Time};
use meitner_specs::{EntryKind, Tree, path_to_bytes};

use crate::Error;

/// The most objects in an upload. libgit2 keeps a record of each in memory.
const MAX_OBJECTS: u32 = 1_000_000;

/// A commit that was made from a tree, with all its files.
pub struct Snapshot {
    /// The commit's id.
    pub commit: String,
    /// The commit and its files, as a Git pack.
    pub pack: Vec<u8>,
}

impl Snapshot {
    /// Commits `tree`. Equal files and an equal `subject` give the same commit. `scratch` is an empty directory.
    pub fn of(tree: &dyn Tree, subject: &str, scratch: &Path) -> Result<Self, Error> {
        let repository = Repository::init_bare(scratch)?;
        let mut index = Index::new()?;
        add(&repository, &mut index, "", tree)?;
        let root = repository.find_tree(index.write_tree_to(&repository)?)?;
        let author = Signature::new("meitner apply", "apply@meitner.invalid", &Time::new(0, 0))?;
        let commit = repository.commit(None, &author, &author, subject, &root, &[])?;
        let mut builder = repository.packbuilder()?;
        let mut pack = Buf::new();
        builder.insert_commit(commit)?;
        builder.write_buf(&mut pack)?;
        Ok(Self { commit: commit.to_string(), pack: pack.to_vec() })
    }
}

/// Adds a tree's files to the index. Those of a submodule that is checked out become the commit's own.
fn add(repository: &Repository, index: &mut Index, prefix: &str, tree: &dyn Tree) -> Result<(), Error> {
    for entry in tree.entries() {
        let path = format!("{prefix}{}", entry.path);
        let mode = match entry.kind {
            EntryKind::File => 0o100_644,
            EntryKind::Executable => 0o100_755,
            EntryKind::Symlink => 0o120_000,
            EntryKind::Submodule => {
                match tree.submodule(entry) {
                    Ok(inner) => add(repository, index, &format!("{path}/"), &*inner)?,
                    Err(error) => tracing::debug!(path, %error, "a submodule is left out of the upload"),
                }
                continue;
            }
        };
        let id = repository.blob(&tree.read(entry).map_err(|error| Error::InvalidContent(error.message))?)?;
        let never = IndexTime::new(0, 0);
        index.add(&IndexEntry {
            ctime: never,
            mtime: never,
            dev: 0,
            ino: 0,
            mode,
            uid: 0,
            gid: 0,
            file_size: 0,
            id,
            flags: 0,
            flags_extended: 0,
            path: path_to_bytes(&path),
        })?;
    }
    Ok(())
}

/// Adds an uploaded pack to `repository`, and checks that it holds `commit`.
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
    if !objects.exists(commit) {
        return Err(invalid(&format!("it lacks the commit {commit}")));
    }
    Ok(())
}
