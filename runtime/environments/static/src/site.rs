//! One site on the disk. Everything here blocks.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use meitner_wire::digest::Sha256;
use meitner_wire::site::Manifest;
use rustix::io::Errno;

use crate::hashed::is_hashed;
use crate::media::MediaType;
use crate::path::{is_among_specs, is_private};

/// The most names that an error lists.
const LISTED_NAMES: usize = 20;
/// How much of a file's SHA-256 is kept, in hexadecimal digits.
const DIGEST_DIGITS: usize = 32;

/// A directory to serve. Its files never change.
pub(crate) struct Site {
    /// Tells it from every other site that this process has loaded.
    pub id: u64,
    /// The directory, with every link in its path resolved.
    root: PathBuf,
    /// Whether it is the whole package, and so may be the root of a repository.
    is_whole_package: bool,
    /// The file for navigations to a path with no file.
    pub fallback: Option<String>,
}

/// A file of a site, with all that a response says of it.
pub(crate) struct Asset {
    pub plain: Stored,
    /// The files `NAME.br` and `NAME.gz` beside it.
    pub brotli: Option<Stored>,
    pub gzip: Option<Stored>,
    pub media_type: MediaType,
    /// Whether its name changes with its content.
    pub is_hashed: bool,
}

/// Bytes on the disk.
#[derive(Clone)]
pub(crate) struct Stored {
    pub path: PathBuf,
    pub length: u64,
    pub digest: String,
}

/// Why a package cannot be served.
#[derive(Debug, thiserror::Error)]
pub(crate) enum OpenError {
    #[error("the package is a single file, and a static site needs a directory")]
    LoneFile,
    #[error("the package has no directory {wanted}; {instead}")]
    NoDirectory { wanted: String, instead: String },
    #[error("the site has no file {wanted} for static.fallback; {instead}")]
    NoFallback { wanted: String, instead: String },
    #[error("cannot read the package: {0}")]
    Io(#[from] io::Error),
}

impl Site {
    /// Checks that the package has what the manifest names.
    pub fn open(package: &Path, manifest: &Manifest) -> Result<Self, OpenError> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let package = package.canonicalize()?;
        if !package.is_dir() {
            return Err(OpenError::LoneFile);
        }
        let directory = normalized(&manifest.directory);
        let Some(root) = real_path_within(&package, &directory)?.filter(|root| root.is_dir()) else {
            return Err(OpenError::NoDirectory { instead: nearest_listing(&package, &directory)?, wanted: directory });
        };
        let fallback = Some(normalized(&manifest.fallback)).filter(|name| !name.is_empty());
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let site = Self { id, is_whole_package: root == package, root, fallback };
        if let Some(wanted) = &site.fallback
            && site.public_file(wanted)?.is_none()
        {
            return Err(OpenError::NoFallback {
                wanted: wanted.clone(),
                instead: nearest_listing(&site.root, wanted)?,
            });
        }
        Ok(site)
    }

    /// The file at a path from the site's root, if there is one that may be served.
    pub fn asset(&self, name: &str) -> io::Result<Option<Asset>> {
        let stored = |name: &str| self.public_file(name)?.map(Stored::read).transpose();
        let Some(plain) = stored(name)? else { return Ok(None) };
        Ok(Some(Asset {
            plain,
            brotli: stored(&format!("{name}.br"))?,
            gzip: stored(&format!("{name}.gz"))?,
            media_type: MediaType::of(name),
            is_hashed: is_hashed(name),
        }))
    }

    /// Where a file really is. A link is followed only to a file that could be asked for by its own name.
    fn public_file(&self, name: &str) -> io::Result<Option<PathBuf>> {
        let Some(real) = real_path_within(&self.root, name)?.filter(|real| real.is_file()) else { return Ok(None) };
        let real_name = real.strip_prefix(&self.root).unwrap_or(&real).to_string_lossy();
        for name in [name, &real_name] {
            if is_private(name) || (self.is_whole_package && is_among_specs(name) && holds_resource(&real)?) {
                return Ok(None);
            }
        }
        Ok(Some(real))
    }
}

impl Stored {
    fn read(path: PathBuf) -> io::Result<Self> {
        let mut hash = Sha256::new();
        let length = io::copy(&mut File::open(&path)?, &mut hash)?;
        let mut digest = hash.finish();
        digest.truncate(DIGEST_DIGITS);
        Ok(Self { path, length, digest })
    }
}

/// Whether a YAML file could hold a Kubernetes resource. A site may well have a `specs/openapi.yaml` of its own.
fn holds_resource(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    File::open(path)?.take(1 << 20).read_to_end(&mut start)?;
    let start = String::from_utf8_lossy(&start);
    Ok(["apiVersion", "kind:", "\"kind\""].iter().any(|key| start.contains(key)))
}

/// A path as a user wrote it, less its `.` parts and spare slashes.
fn normalized(path: &str) -> String {
    Vec::from_iter(path.split('/').filter(|part| !matches!(*part, "" | "."))).join("/")
}

/// The path of `name` with its links resolved, if it exists and is inside `root`.
fn real_path_within(root: &Path, name: &str) -> io::Result<Option<PathBuf>> {
    use ErrorKind::{InvalidFilename, NotADirectory, NotFound};
    match root.join(name).canonicalize() {
        Ok(real) => Ok(Some(real).filter(|real| real.starts_with(root))),
        Err(error) if matches!(error.kind(), NotFound | NotADirectory | InvalidFilename) => Ok(None),
        Err(error) if Errno::from_io_error(&error) == Some(Errno::LOOP) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Says what is in the last directory that exists on the way from `root` to `wanted`.
fn nearest_listing(root: &Path, wanted: &str) -> io::Result<String> {
    let mut parents = Path::new(wanted).ancestors().skip(1).filter_map(Path::to_str);
    let exists = |parent: &&str| matches!(real_path_within(root, parent), Ok(Some(real)) if real.is_dir());
    let parent = parents.find(exists).unwrap_or_default();
    let mut entries = Vec::new();
    for entry in root.join(parent).read_dir()? {
        let entry = entry?;
        entries.push((entry.path().is_file(), entry.file_name().to_string_lossy().into_owned()));
    }
    // The build's scripts are not the user's files.
    entries.retain(|(_, name)| name != ".meitner");
    entries.sort();
    let shown = entries.iter().take(LISTED_NAMES);
    let mut names =
        Vec::from_iter(shown.map(|(is_file, name)| if *is_file { name.clone() } else { format!("{name}/") }));
    if entries.len() > LISTED_NAMES {
        names.push(format!("and {} more", entries.len() - LISTED_NAMES));
    }
    let subject = if parent.is_empty() { "it" } else { parent };
    Ok(if names.is_empty() { format!("{subject} is empty") } else { format!("{subject} has {}", names.join(", ")) })
}
