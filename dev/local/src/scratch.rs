//! Temporary directories that nothing waits to see deleted.

use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tokio::runtime::Handle;

/// A directory that is deleted in the background when it is dropped, as it may hold thousands of dependencies' files.
pub(crate) struct ScratchDirectory {
    path: PathBuf,
    directory: Option<TempDir>,
}

impl ScratchDirectory {
    /// Makes a directory in `parent`, whose name begins with `prefix`.
    pub fn new(parent: &Path, prefix: &str) -> io::Result<Self> {
        let directory = tempfile::Builder::new().prefix(prefix).tempdir_in(parent)?;
        Ok(Self { path: directory.path().to_owned(), directory: Some(directory) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Deletes it on this thread.
    pub fn delete_now(mut self) {
        drop(self.directory.take());
    }
}

impl Drop for ScratchDirectory {
    fn drop(&mut self) {
        if let Some(directory) = self.directory.take()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn_blocking(move || drop(directory));
        }
    }
}
