//! Puts code and files where a runtime will look for them. Each appears whole or not at all.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use meitner_wire::claim::{Archive, Blob};
use meitner_wire::fetcher::ClaimError;

use crate::download::fetch;
use crate::unpack::{create_directories, enclosed};
use crate::{blocking, cannot, unpack};

/// The runtime can be any user, and may run a lone file or a ConfigMap's script.
const FILE_MODE: u32 = 0o755;

/// Fetches and verifies `archive`. A zip becomes the directory `target`, unless `keep_archive`; anything else becomes
/// the file `target`. Does nothing if `target` exists.
pub async fn place(archive: &Archive, target: &Path, keep_archive: bool) -> Result<(), ClaimError> {
    if target.exists() {
        return Ok(());
    }
    let parent = target.parent().unwrap_or(target);
    create_directories(parent).map_err(cannot("create", parent))?;
    let file = Partial::beside(target);
    fetch(archive, &file.0).await?;
    if keep_archive || !is_zip(&file.0)? {
        return file.publish_file(target);
    }
    let target = target.to_owned();
    blocking(move || {
        let directory = Partial::beside(&target);
        unpack(&file.0, &directory.0)?;
        directory.publish_directory(&target)
    })
    .await
}

/// Writes each file at its path under `root`, for any user to read.
pub fn write_files(root: &Path, files: &BTreeMap<String, Blob>) -> Result<(), ClaimError> {
    for (name, content) in files {
        let path = path_under(root, name)?;
        let parent = path.parent().unwrap_or(root);
        create_directories(parent).map_err(cannot("create", parent))?;
        let file = Partial::beside(&path);
        fs::write(&file.0, &content.0).map_err(cannot("write", &path))?;
        file.publish_file(&path)?;
    }
    Ok(())
}

pub(crate) fn path_under(root: &Path, name: &str) -> Result<PathBuf, ClaimError> {
    let relative = enclosed(Path::new(name)).filter(|relative| relative.file_name().is_some());
    relative
        .map(|name| root.join(name))
        .ok_or_else(|| ClaimError::code(format!("{name:?} is not a path inside {root:?}")))
}

pub(crate) fn remove(path: &Path) {
    fs::remove_file(path).or_else(|_| fs::remove_dir_all(path)).ok();
}

fn is_zip(path: &Path) -> Result<bool, ClaimError> {
    let mut start = Vec::new();
    File::open(path).and_then(|file| file.take(4).read_to_end(&mut start)).map_err(cannot("read", path))?;
    Ok(start == b"PK\x03\x04")
}

/// A file or directory in the making, removed unless it is renamed.
pub(crate) struct Partial(PathBuf);

impl Partial {
    pub fn beside(target: &Path) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let name = format!(".partial-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let partial = Self(target.with_file_name(name));
        // A restarted container has the same process id as the one that may have left this behind.
        remove(&partial.0);
        partial
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn publish_directory(self, target: &Path) -> Result<(), ClaimError> {
        match fs::rename(&self.0, target) {
            // Someone else placed the same archive meanwhile.
            Err(_) if target.is_dir() => Ok(()),
            result => result.map_err(cannot("create", target)),
        }
    }

    fn publish_file(self, target: &Path) -> Result<(), ClaimError> {
        fs::set_permissions(&self.0, Permissions::from_mode(FILE_MODE)).map_err(cannot("write", target))?;
        fs::rename(&self.0, target).map_err(cannot("write", target))
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        remove(&self.0);
    }
}
