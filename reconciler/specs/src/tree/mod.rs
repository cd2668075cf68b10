//! What the reader reads: the files of a commit, of a directory or of memory.

mod directory;
mod memory;
mod name;

use std::fmt;
use std::sync::Arc;

pub use directory::{Directory, DirectoryTree};
pub use memory::MemoryTree;
pub(crate) use name::ESCAPE;
pub use name::{path_to_bytes, path_to_text};

/// Why a tree, a file or another repository could not be read. Its text is shown to users.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct TreeError {
    /// What went wrong.
    pub message: String,
    /// Whether trying again may help, with no change to the commit.
    pub transient: bool,
}

impl TreeError {
    /// An error that only another commit can end.
    pub fn permanent(cause: impl fmt::Display) -> Self {
        Self { message: cause.to_string(), transient: false }
    }

    /// An error that may be gone on the next try.
    pub fn transient(cause: impl fmt::Display) -> Self {
        Self { message: cause.to_string(), transient: true }
    }
}

/// An immutable set of files.
pub trait Tree: Send + Sync {
    /// Every file, link and submodule, sorted by the bytes of its path. Directories are implied.
    fn entries(&self) -> &[Entry];

    /// The content of one of this tree's files, or the target of one of its links.
    fn read(&self, entry: &Entry) -> Result<Vec<u8>, TreeError>;

    /// Opens one of this tree's submodules. It is called only for those that the specs reach into.
    fn submodule(&self, entry: &Entry) -> Result<Arc<dyn Tree>, TreeError>;
}

/// Opens the other repositories that `type: git` packages name.
pub trait Sources {
    /// Opens a repository at a branch, a tag or a commit. With no `reference`, it opens the remote's HEAD.
    fn open(&self, url: &str, reference: Option<&str>) -> Result<Source, TreeError>;
}

/// Another repository, at the commit that its reference resolved to.
#[derive(Clone)]
pub struct Source {
    /// The commit's id.
    pub commit: String,
    /// The commit's files.
    pub tree: Arc<dyn Tree>,
}

/// Refuses to open any repository, for callers that cannot reach them.
#[derive(Clone, Copy, Debug)]
pub struct NoSources;

impl Sources for NoSources {
    fn open(&self, _url: &str, _reference: Option<&str>) -> Result<Source, TreeError> {
        Err(TreeError::permanent("other repositories are not available here"))
    }
}

/// One file, link or submodule of a tree.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    /// Its path from the root of the tree, with `/` between names, as [`path_to_text`] spells it.
    pub path: String,
    /// What it is.
    pub kind: EntryKind,
    /// The blob's id, or a submodule's commit.
    pub id: BlobId,
    /// Its size in bytes. A submodule's is 0.
    pub size: u64,
}

/// What an [`Entry`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EntryKind {
    /// A file that is not executable.
    File,
    /// An executable file.
    Executable,
    /// A symbolic link, whose content is its target.
    Symlink,
    /// A commit of another repository.
    Submodule,
}

/// A Git object id.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BlobId(pub [u8; 20]);

impl BlobId {
    /// The id that Git gives a blob with this content.
    pub fn of(content: &[u8]) -> Self {
        let mut hasher = BlobHasher::new(content.len() as u64);
        hasher.update(content);
        hasher.finish()
    }
}

impl fmt::Display for BlobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for BlobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

struct BlobHasher(ring::digest::Context);

impl BlobHasher {
    fn new(size: u64) -> Self {
        let mut context = ring::digest::Context::new(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY);
        context.update(format!("blob {size}\0").as_bytes());
        Self(context)
    }

    fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(self) -> BlobId {
        let mut id = [0; 20];
        id.copy_from_slice(self.0.finish().as_ref());
        BlobId(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blob_ids_are_gits() {
        assert_eq!(BlobId::of(b"").to_string(), "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391");
        assert_eq!(BlobId::of(b"hello\n").to_string(), "ce013625030ba8dba906f756967f9e9ca394464a");
    }
}
