//! Walking the paths of a commit, within limits.

use git2::{ObjectType, Oid, Repository, TreeEntry};
use meitner_specs::path_to_text;

use crate::Error;

/// The most paths in a commit. A few small tree objects can describe billions, so the walk counts what it visits.
const MAX_ENTRIES: usize = 500_000;
const MAX_PATH_BYTES: usize = 4096;
const MAX_TOTAL_PATH_BYTES: usize = 64 << 20;

/// Visits everything below `root`, a directory before what it holds.
pub(crate) fn walk(
    repository: &Repository,
    root: Oid,
    mut visit: impl FnMut(&str, &TreeEntry<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut count = 0;
    let mut bytes = 0;
    let mut directories = vec![(String::new(), root)];
    while let Some((prefix, id)) = directories.pop() {
        for entry in &repository.find_tree(id)? {
            let name = path_to_text(entry.name_bytes());
            let path = format!("{prefix}{name}");
            count += 1;
            bytes += path.len();
            if count > MAX_ENTRIES || bytes > MAX_TOTAL_PATH_BYTES || path.len() > MAX_PATH_BYTES {
                return Err(Error::TooLarge(format!(
                    "a commit may have {MAX_ENTRIES} paths, of {MAX_PATH_BYTES} bytes each and {} MiB in all",
                    MAX_TOTAL_PATH_BYTES >> 20
                )));
            }
            if matches!(&*name, "" | "." | "..") || name.eq_ignore_ascii_case(".git") || name.contains('/') {
                return Err(Error::InvalidContent(format!("the commit has the path {path:?}, which Git forbids")));
            }
            visit(&path, &entry)?;
            if entry.kind() == Some(ObjectType::Tree) {
                directories.push((path + "/", entry.id()));
            }
        }
    }
    Ok(())
}
