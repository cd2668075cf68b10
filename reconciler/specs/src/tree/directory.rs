//! The files of a directory, as a commit of them would hold them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use git2::{AttrCheckFlags, AttrValue, Repository};

use super::{BlobHasher, BlobId, Entry, EntryKind, Tree, TreeError, path_to_bytes, path_to_text};
use crate::{ENV_FILE, limits};

/// How old a file must be for its hash to be reused. File times are coarse, so a younger one could change again and
/// keep its stamp.
const MIN_AGE: Duration = Duration::from_secs(2);
/// The largest file whose line ends are converted. Larger ones are hashed as a stream.
const LARGEST_TEXT: u64 = 8 << 20;
const SUBMODULE_MODE: u32 = 0o160000;

/// A directory that can be scanned again and again, hashing only the files that changed.
#[derive(Debug)]
pub struct Directory {
    root: PathBuf,
    hashes: HashMap<String, (Stamp, Content)>,
}

/// One scan of a [`Directory`].
#[derive(Clone, Debug)]
pub struct DirectoryTree {
    root: PathBuf,
    entries: Vec<Entry>,
    /// The files whose CRLF line ends Git would commit as LF.
    converted: BTreeSet<String>,
}

/// What changes when a file does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stamp {
    inode: u64,
    size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

#[derive(Clone, Copy, Debug)]
struct Content {
    id: BlobId,
    size: u64,
    converted: bool,
}

impl Directory {
    /// Names the directory. Nothing is read until [`Self::scan`].
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), hashes: HashMap::new() }
    }

    /// Lists the files as they are saved now, less those that Git ignores.
    pub fn scan(&mut self) -> io::Result<DirectoryTree> {
        let root = self.root.canonicalize().map_err(|error| naming(&self.root, error))?;
        if !root.is_dir() {
            return Err(naming(&self.root, io::ErrorKind::NotADirectory.into()));
        }
        let checkout = Checkout::around(&root);
        let mut paths = unignored(&root, checkout.is_some())?;
        let mut tracked = BTreeMap::new();
        if let Some(checkout) = &checkout {
            checkout.list(&root, &mut tracked)?;
        }
        // It holds this machine's secrets, whether or not a pattern says so.
        paths.remove(ENV_FILE);
        // Git ignores no file that it tracks, whatever the patterns say.
        paths.extend(tracked.keys().cloned());

        let trusts_modes = checkout.as_ref().is_none_or(Checkout::trusts_modes);
        let mut tree = DirectoryTree { root, entries: Vec::new(), converted: BTreeSet::new() };
        let mut hashes = HashMap::new();
        for path in paths {
            let indexed = tracked.get(&path);
            if let Some(&(SUBMODULE_MODE, id)) = indexed {
                tree.entries.push(Entry { path, kind: EntryKind::Submodule, id, size: 0 });
                continue;
            }
            let full = on_disk(&tree.root, &path);
            let (metadata, content) = match self.examine(&path, &full, checkout.as_ref()) {
                Ok(Some(found)) => found,
                Ok(None) => continue,
                Err(error) if is_gone(&error) => continue,
                Err(error) => return Err(naming(&full, error)),
            };
            let mode = if trusts_modes { metadata.mode() } else { indexed.map_or(0, |(mode, _)| *mode) };
            let kind = match mode & 0o100 {
                _ if metadata.is_symlink() => EntryKind::Symlink,
                0 => EntryKind::File,
                _ => EntryKind::Executable,
            };
            if is_old_enough(&metadata) {
                hashes.insert(path.clone(), (Stamp::of(&metadata), content));
            }
            if content.converted {
                tree.converted.insert(path.clone());
            }
            tree.entries.push(Entry { path, kind, id: content.id, size: content.size });
        }
        self.hashes = hashes;
        Ok(tree)
    }

    fn examine(&self, path: &str, full: &Path, checkout: Option<&Checkout>) -> io::Result<Option<(Metadata, Content)>> {
        let metadata = fs::symlink_metadata(full)?;
        if !metadata.is_file() && !metadata.is_symlink() {
            return Ok(None);
        }
        let content = match self.hashes.get(path) {
            Some((stamp, content)) if *stamp == Stamp::of(&metadata) => *content,
            _ => hash(full, &metadata, checkout)?,
        };
        Ok(Some((metadata, content)))
    }
}

impl Tree for DirectoryTree {
    fn entries(&self) -> &[Entry] {
        &self.entries
    }

    fn read(&self, entry: &Entry) -> Result<Vec<u8>, TreeError> {
        let mut bytes = read(&on_disk(&self.root, &entry.path), entry.kind == EntryKind::Symlink)
            .map_err(|error| TreeError { message: error.to_string(), transient: is_gone(&error) })?;
        if self.converted.contains(&entry.path) {
            bytes = with_unix_line_ends(&bytes);
        }
        // Keys were made from the id, so other bytes must never be stored under them.
        if BlobId::of(&bytes) != entry.id {
            return Err(TreeError::transient("it changed while it was being read"));
        }
        Ok(bytes)
    }

    /// The files of a submodule that is checked out are listed like any others, so this one is not.
    fn submodule(&self, _entry: &Entry) -> Result<Arc<dyn Tree>, TreeError> {
        Err(TreeError::permanent("it is not checked out: run `git submodule update --init --recursive`"))
    }
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            size: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

/// The Git working tree that a directory lies in.
struct Checkout {
    repository: Repository,
    top: PathBuf,
}

impl Checkout {
    fn around(directory: &Path) -> Option<Self> {
        let repository = Repository::discover(directory).ok()?;
        let top = repository.workdir()?.canonicalize().ok()?;
        Some(Self { repository, top })
    }

    /// Adds the mode and id of all that is tracked under `root`, in checked-out submodules too.
    fn list(&self, root: &Path, tracked: &mut BTreeMap<String, (u32, BlobId)>) -> io::Result<()> {
        // libgit2 cannot read a sparse or split index. The ignore patterns alone must do then.
        let Ok(index) = self.repository.index() else { return Ok(()) };
        for entry in index.iter() {
            let full = self.top.join(OsString::from_vec(entry.path));
            let Some(path) = relative(root, &full).filter(|path| !path.is_empty()) else { continue };
            let inner = if entry.mode == SUBMODULE_MODE { Self::around(&full) } else { None };
            match inner.filter(|inner| inner.top == full) {
                Some(inner) => inner.list(root, tracked)?,
                None => {
                    let id = entry.id.as_bytes().try_into().map_err(io::Error::other)?;
                    tracked.insert(path, (entry.mode, BlobId(id)));
                }
            }
        }
        Ok(())
    }

    fn trusts_modes(&self) -> bool {
        self.repository.config().and_then(|config| config.get_bool("core.filemode")).unwrap_or(true)
    }

    fn converts_line_ends(&self, full: &Path) -> bool {
        let attribute = |name| {
            let path = full.strip_prefix(&self.top).unwrap_or(full);
            AttrValue::from_string(self.repository.get_attr(path, name, AttrCheckFlags::default()).unwrap_or(None))
        };
        match (attribute("text"), attribute("eol")) {
            (AttrValue::False, _) => false,
            (AttrValue::Unspecified, AttrValue::Unspecified) => self.repository.config().is_ok_and(|config| {
                config.get_bool("core.autocrlf").unwrap_or(false)
                    || config.get_string("core.autocrlf").is_ok_and(|value| value == "input")
            }),
            _ => true,
        }
    }
}

fn unignored(root: &Path, in_checkout: bool) -> io::Result<BTreeSet<String>> {
    let mut walk = ignore::WalkBuilder::new(root);
    walk.hidden(false).ignore(false).parents(in_checkout).require_git(in_checkout);
    walk.filter_entry(|entry| entry.file_name() != ".git");
    let mut paths = BTreeSet::new();
    for entry in walk.build() {
        match entry {
            Ok(entry) if entry.file_type().is_some_and(|kind| kind.is_dir()) => {}
            Ok(entry) => paths.extend(relative(root, entry.path())),
            Err(error) if error.io_error().is_some_and(|error| !is_gone(error)) => return Err(io::Error::other(error)),
            // A directory that vanished during the walk, or an ignore pattern that Git would pass over too.
            Err(_) => {}
        }
        if paths.len() > limits::REPOSITORY_FILES {
            let message = format!("it holds more than {} files that Git does not ignore", limits::REPOSITORY_FILES);
            return Err(naming(root, io::Error::other(message)));
        }
    }
    Ok(paths)
}

fn hash(full: &Path, metadata: &Metadata, checkout: Option<&Checkout>) -> io::Result<Content> {
    if metadata.len() > LARGEST_TEXT {
        let mut file = File::open(full)?;
        let mut hasher = BlobHasher::new(metadata.len());
        let mut buffer = vec![0; 1 << 16];
        loop {
            match file.read(&mut buffer)? {
                0 => return Ok(Content { id: hasher.finish(), size: metadata.len(), converted: false }),
                count => hasher.update(&buffer[..count]),
            }
        }
    }
    let bytes = read(full, metadata.is_symlink())?;
    let converted = metadata.is_file()
        && bytes.contains(&b'\r')
        && !bytes.contains(&0)
        && checkout.is_some_and(|checkout| checkout.converts_line_ends(full));
    let bytes = if converted { with_unix_line_ends(&bytes) } else { bytes };
    Ok(Content { id: BlobId::of(&bytes), size: bytes.len() as u64, converted })
}

fn read(full: &Path, is_link: bool) -> io::Result<Vec<u8>> {
    if is_link { Ok(fs::read_link(full)?.into_os_string().into_vec()) } else { fs::read(full) }
}

fn with_unix_line_ends(bytes: &[u8]) -> Vec<u8> {
    let ends_line = |index: usize| bytes[index] == b'\r' && bytes.get(index + 1) == Some(&b'\n');
    (0..bytes.len()).filter(|&index| !ends_line(index)).map(|index| bytes[index]).collect()
}

fn is_old_enough(metadata: &Metadata) -> bool {
    let age = metadata.modified().ok().and_then(|modified| SystemTime::now().duration_since(modified).ok());
    age.is_some_and(|age| age > MIN_AGE)
}

fn relative(root: &Path, full: &Path) -> Option<String> {
    Some(path_to_text(full.strip_prefix(root).ok()?.as_os_str().as_bytes()).into_owned())
}

/// The inverse of [`relative`].
fn on_disk(root: &Path, path: &str) -> PathBuf {
    root.join(OsString::from_vec(path_to_bytes(path)))
}

fn is_gone(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

fn naming(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot read {}: {error}", path.display()))
}
