//! Closes a new program's file so that it can be run at once.
//!
//! Linux runs no file that is open for writing, and says "Text file busy". A child that another thread is starting has
//! a copy of each of our descriptors until its `exec`, so the file can still be open after we have closed it. That
//! happens under `meitner dev`, where one process unpacks and starts many things side by side.

use std::fs::File;
use std::io;
use std::path::Path;

/// Closes `file`, which was written at `path`, and waits until no starting child has it open.
///
/// A lock lasts until the last copy of its descriptor is closed, so taking a second lock waits for just that.
pub fn close_executable(file: File, path: &Path) -> io::Result<()> {
    // A file system without locks is no reason to fail.
    if file.lock().is_err() {
        return Ok(());
    }
    drop(file);
    File::open(path)?.lock_shared()
}
