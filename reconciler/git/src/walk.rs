//! Walking the paths of a commit, within limits.

use std::collections::HashMap;
use std::sync::Arc;

use git2::{ObjectType, Oid, Repository};
use meitner_specs::{EntryKind, path_to_text};

use crate::Error;

/// The most paths in a commit. A few small tree objects can describe billions, so the walk counts what it visits.
const MAX_ENTRIES: usize = 500_000;
const MAX_PATH_BYTES: usize = 4096;
const MAX_TOTAL_PATH_BYTES: usize = 64 << 20;

const LINK_MODE: i32 = 0o120_000;
const EXECUTABLE_MODE: i32 = 0o100_755;

/// What directories hold, by the id of their tree object.
pub(crate) type Directories = HashMap<Oid, Arc<[Child]>>;

/// One name in a directory.
pub(crate) struct Child {
    name: String,
    pub id: Oid,
    /// Absent for a directory.
    pub kind: Option<EntryKind>,
}

/// Visits everything below `root`, a directory before what it holds, and returns the directories.
///
/// Those that are in `earlier` are not read again.
pub(crate) fn walk(
    repository: &Repository,
    root: Oid,
    earlier: &Directories,
    mut visit: impl FnMut(&str, &Child) -> Result<(), Error>,
) -> Result<Directories, Error> {
    let mut count = 0;
    let mut bytes = 0;
    let mut visited = Directories::with_capacity(earlier.len());
    let mut pending = vec![(String::new(), root)];
    while let Some((prefix, id)) = pending.pop() {
        let children = match earlier.get(&id) {
            Some(children) => children.clone(),
            None => read_directory(repository, id)?,
        };
        for child in children.iter() {
            let name = child.name.as_str();
            let path = [prefix.as_str(), name].concat();
            count += 1;
            bytes += path.len();
            if count > MAX_ENTRIES || bytes > MAX_TOTAL_PATH_BYTES || path.len() > MAX_PATH_BYTES {
                return Err(Error::TooLarge(format!(
                    "a commit may have {MAX_ENTRIES} paths, of {MAX_PATH_BYTES} bytes each and {} MiB in all",
                    MAX_TOTAL_PATH_BYTES >> 20
                )));
            }
            if matches!(name, "" | "." | "..") || name.eq_ignore_ascii_case(".git") || name.contains('/') {
                return Err(Error::InvalidContent(format!("the commit has the path {path:?}, which Git forbids")));
            }
            visit(&path, child)?;
            if child.kind.is_none() {
                pending.push((path + "/", child.id));
            }
        }
        visited.insert(id, children);
    }
    Ok(visited)
}

/// Reads no more of a directory than it takes for the walk to refuse it.
fn read_directory(repository: &Repository, id: Oid) -> Result<Arc<[Child]>, Error> {
    let tree = repository.find_tree(id)?;
    let mut children = Vec::new();
    for entry in tree.iter().take(MAX_ENTRIES + 1) {
        let kind = match (entry.kind(), entry.filemode()) {
            (Some(ObjectType::Tree), _) => None,
            (Some(ObjectType::Commit), _) => Some(EntryKind::Submodule),
            (_, LINK_MODE) => Some(EntryKind::Symlink),
            (_, EXECUTABLE_MODE) => Some(EntryKind::Executable),
            _ => Some(EntryKind::File),
        };
        children.push(Child { name: path_to_text(entry.name_bytes()).into_owned(), id: entry.id(), kind });
    }
    Ok(children.into())
}
