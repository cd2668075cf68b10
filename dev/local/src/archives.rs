//! Stands in for storagesvc: archives are files, named by their SHA-256.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::future::BoxFuture;
use meitner_crds::Archive;
use meitner_reconciler::{ArchiveStore, ReconcileError, blocking, storage_error};
use meitner_wire::claim::{self, Blob, Location};
use meitner_wire::digest::sha256;

/// Begins the URL of a stored archive. It holds no path, so the state directory can be moved.
const SCHEME: &str = "local:";
/// The age below which no archive is deleted, as its Package may not have been made yet.
const MIN_AGE: Duration = Duration::from_secs(600);

/// A directory of archives.
#[derive(Clone)]
pub(crate) struct LocalArchives(pub PathBuf);

impl ArchiveStore for LocalArchives {
    fn store<'a>(&'a self, _: &'a str, file: &'a Path) -> BoxFuture<'a, Result<Archive, ReconcileError>> {
        let directory = self.0.clone();
        let file = file.to_owned();
        let copy = move || {
            let bytes = fs::read(file)?;
            let digest = sha256(&bytes);
            let draft = tempfile::NamedTempFile::new_in(&directory)?;
            fs::write(&draft, bytes)?;
            draft.persist(directory.join(&digest))?;
            io::Result::Ok(Archive::stored(format!("{SCHEME}{digest}"), digest))
        };
        Box::pin(blocking(move || copy().map_err(|error| storage_error(&error))))
    }

    /// All namespaces share the directory.
    fn copy<'a>(
        &'a self,
        archive: &'a Archive,
        _: &'a str,
        _: &'a str,
    ) -> BoxFuture<'a, Result<Archive, ReconcileError>> {
        Box::pin(async move { Ok(archive.clone()) })
    }
}

impl LocalArchives {
    /// Where the fetcher finds a Package's archive.
    pub fn locate(&self, archive: &Archive) -> claim::Archive {
        let sum = &archive.checksum.sum;
        let is_digest = sum.len() == 64 && sum.bytes().all(|byte| byte.is_ascii_hexdigit());
        let location = if archive.url.is_empty() {
            Location::Literal(Blob(archive.literal.0.clone()))
        } else if archive.url.starts_with(SCHEME) && is_digest {
            Location::File(self.0.join(sum))
        } else {
            Location::Url(archive.url.clone())
        };
        claim::Archive { location, sha256: if sum.is_empty() { None } else { Some(sum.clone()) } }
    }

    /// Deletes the archives whose digest is not in `in_use`.
    pub fn tidy(&self, in_use: &HashSet<&str>) -> io::Result<()> {
        for entry in fs::read_dir(&self.0)? {
            let entry = entry?;
            let is_old = entry.metadata()?.modified()?.elapsed().is_ok_and(|age| age > MIN_AGE);
            if is_old && !in_use.contains(&*entry.file_name().to_string_lossy()) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}
