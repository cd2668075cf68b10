//! A tree held in memory.

use std::collections::HashMap;
use std::sync::Arc;

use super::{BlobId, Entry, EntryKind, Tree, TreeError};

/// A tree built by hand. Adding a path again replaces it.
#[derive(Clone, Default)]
pub struct MemoryTree {
    entries: Vec<Entry>,
    blobs: HashMap<BlobId, Vec<u8>>,
    submodules: HashMap<String, Arc<dyn Tree>>,
}

impl MemoryTree {
    /// An empty tree.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a file.
    pub fn file(self, path: &str, content: impl Into<Vec<u8>>) -> Self {
        self.blob(path, EntryKind::File, content.into())
    }

    /// Adds an executable file.
    pub fn executable(self, path: &str, content: impl Into<Vec<u8>>) -> Self {
        self.blob(path, EntryKind::Executable, content.into())
    }

    /// Adds a symbolic link.
    pub fn symlink(self, path: &str, target: &str) -> Self {
        self.blob(path, EntryKind::Symlink, target.into())
    }

    /// Adds a submodule.
    pub fn mount(mut self, path: &str, submodule: impl Tree + 'static) -> Self {
        let id = BlobId::of(format!("{:?}", submodule.entries()).as_bytes());
        self.submodules.insert(path.to_owned(), Arc::new(submodule));
        self.entry(Entry { path: path.to_owned(), kind: EntryKind::Submodule, id, size: 0 })
    }

    fn blob(mut self, path: &str, kind: EntryKind, content: Vec<u8>) -> Self {
        let entry = Entry { path: path.to_owned(), kind, id: BlobId::of(&content), size: content.len() as u64 };
        self.blobs.insert(entry.id, content);
        self.entry(entry)
    }

    fn entry(mut self, entry: Entry) -> Self {
        match self.entries.binary_search_by(|other| other.path.cmp(&entry.path)) {
            Ok(index) => self.entries[index] = entry,
            Err(index) => self.entries.insert(index, entry),
        }
        self
    }
}

impl Tree for MemoryTree {
    fn entries(&self) -> &[Entry] {
        &self.entries
    }

    fn read(&self, entry: &Entry) -> Result<Vec<u8>, TreeError> {
        self.blobs.get(&entry.id).cloned().ok_or_else(|| TreeError::permanent("no such file"))
    }

    fn submodule(&self, entry: &Entry) -> Result<Arc<dyn Tree>, TreeError> {
        self.submodules.get(&entry.path).cloned().ok_or_else(|| TreeError::permanent("no such submodule"))
    }
}
