//! How detection reads a repository.

use std::collections::BTreeMap;

/// The files of a repository. Paths start at its root and have no `.` or `..` in them. The root is the empty path.
pub trait Files {
    /// The content of the file at `path`, or `None` if no file is there.
    fn read(&self, path: &str) -> Result<Option<Vec<u8>>, ReadError>;

    /// What the directory at `path` holds, in any order. It is empty if no directory is there.
    fn list(&self, path: &str) -> Result<Vec<Entry>, ReadError>;
}

/// A file or a directory in a listing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    /// Its name, with no slash.
    pub name: String,
    /// Whether it is a directory, or a link to one.
    pub is_directory: bool,
}

/// Why a file that may be there could not be read. Detection stops at the first, and never takes it for a missing file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ReadError(pub String);

/// Files in memory, by path.
impl Files for BTreeMap<String, Vec<u8>> {
    fn read(&self, path: &str) -> Result<Option<Vec<u8>>, ReadError> {
        Ok(self.get(path).cloned())
    }

    fn list(&self, path: &str) -> Result<Vec<Entry>, ReadError> {
        let prefix = if path.is_empty() { String::new() } else { format!("{path}/") };
        let entry = |rest: &str| match rest.split_once('/') {
            Some((name, _)) => Entry { name: name.to_owned(), is_directory: true },
            None => Entry { name: rest.to_owned(), is_directory: false },
        };
        let mut entries: Vec<_> = self.keys().filter_map(|key| key.strip_prefix(&prefix)).map(entry).collect();
        entries.dedup();
        Ok(entries)
    }
}
