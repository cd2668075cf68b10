//! Flattens an image's layers into one tree of files, and zips it.
//!
//! The tree is in memory, and all contents are in one nameless file. So no name or link of an image reaches the disk.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Component, Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use meitner_wire::image::TransferError;
use tar::{Archive, Entry, EntryType};
use zip::ZipWriter;
use zip::result::ZipError;
use zip::write::SimpleFileOptions;

use crate::Result;

/// Begins the name of an entry that deletes a lower layer's file.
pub(crate) const WHITEOUT: &str = ".wh.";
/// The name of an entry that deletes all that lower layers have in its directory.
const OPAQUE: &str = ".wh..wh..opq";
pub(crate) const MAX_PATH_BYTES: usize = 4096;
/// How many links one path may lead through, as on Linux.
const MAX_LINKS: usize = 40;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// What an image may unpack to, over all its layers.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub bytes: u64,
    pub entries: usize,
}

impl Limits {
    pub fn check(self, bytes: u64, entries: usize) -> Result<()> {
        if bytes > self.bytes {
            return Err(TransferError::invalid(format!("it unpacks to more than {} MiB", self.bytes >> 20)));
        }
        if entries > self.entries {
            return Err(TransferError::invalid(format!("it has more than {} files", self.entries)));
        }
        Ok(())
    }
}

#[derive(Clone)]
enum Node {
    Directory { mode: u32 },
    File { mode: u32, offset: u64, size: u64 },
    Link(PathBuf),
}

/// The files of the layers that have been added.
pub(crate) struct Files {
    /// Each node by its path, with the last layer that had it. In this order, a directory's contents follow it.
    nodes: BTreeMap<PathBuf, (usize, Node)>,
    contents: File,
    layer: usize,
    bytes: u64,
    entries: usize,
    limits: Limits,
}

impl Files {
    /// An empty tree, whose contents go into `directory`.
    pub fn new(directory: &Path, limits: Limits) -> Result<Self> {
        let contents = tempfile::tempfile_in(directory)?;
        Ok(Self { nodes: BTreeMap::new(), contents, layer: 0, bytes: 0, entries: 0, limits })
    }

    /// Puts a plain or gzipped tar on top.
    pub fn add_layer(&mut self, mut layer: impl BufRead) -> Result<()> {
        self.layer += 1;
        if layer.fill_buf()?.starts_with(&GZIP_MAGIC) {
            self.add_tar(MultiGzDecoder::new(layer))
        } else {
            self.add_tar(layer)
        }
    }

    fn add_tar(&mut self, tar: impl Read) -> Result<()> {
        let mut archive = Archive::new(tar);
        for entry in archive.entries()? {
            let mut entry = entry?;
            self.bytes = self.bytes.saturating_add(entry.size());
            self.entries += 1;
            self.limits.check(self.bytes, self.entries.max(self.nodes.len()))?;
            self.add_entry(&mut entry)?;
        }
        Ok(())
    }

    fn add_entry<R: Read>(&mut self, entry: &mut Entry<'_, R>) -> Result<()> {
        let path = self.locate(&entry.path()?)?;
        let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
        if name == OPAQUE {
            self.remove(directory, self.layer);
            return self.make_directories(directory);
        }
        if let Some(deleted) = name.to_str().and_then(|name| name.strip_prefix(WHITEOUT)) {
            self.remove(&directory.join(deleted), self.layer);
            return self.make_directories(directory);
        }
        let Some(node) = self.read_node(entry, &path)? else { return Ok(()) };
        self.make_directories(directory)?;
        // Only a directory keeps what was in its place.
        if !matches!(node, Node::Directory { .. }) {
            self.remove(&path, usize::MAX);
        }
        self.nodes.insert(path, (self.layer, node));
        Ok(())
    }

    /// `None` for what no archive can hold, such as a device or a pipe.
    fn read_node<R: Read>(&mut self, entry: &mut Entry<'_, R>, path: &Path) -> Result<Option<Node>> {
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        Ok(Some(match entry.header().entry_type() {
            EntryType::Directory => Node::Directory { mode: entry.header().mode()? },
            EntryType::Symlink => {
                check_length(&target)?;
                Node::Link(target)
            }
            EntryType::Link => match self.node(&self.locate(&target)?) {
                Some(node @ (Node::File { .. } | Node::Link(_))) => node.clone(),
                _ => return Err(TransferError::invalid(format!("the hard link {path:?} leads to no file"))),
            },
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let mode = entry.header().mode()?;
                let size = entry.size();
                let offset = self.contents.seek(SeekFrom::End(0))?;
                if io::copy(&mut Read::take(entry, size), &mut self.contents)? != size {
                    return Err(TransferError::invalid(format!("a layer ends in the middle of {path:?}")));
                }
                Node::File { mode, offset, size }
            }
            _ => return Ok(None),
        }))
    }

    fn node(&self, path: &Path) -> Option<&Node> {
        self.nodes.get(path).map(|(_, node)| node)
    }

    /// The node at `path` and all below it.
    fn subtree<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a (usize, Node))> {
        self.nodes.range(path.to_owned()..).take_while(move |(other, _)| other.starts_with(path))
    }

    /// Removes from a subtree what comes from the layers before `layer`.
    fn remove(&mut self, path: &Path, layer: usize) {
        let lower = self.subtree(path).filter(|(_, (origin, _))| *origin < layer);
        for path in Vec::from_iter(lower.map(|(path, _)| path.clone())) {
            self.nodes.remove(&path);
        }
    }

    /// Makes a directory and those above it, and counts them as this layer's, so that its own whiteouts spare them.
    fn make_directories(&mut self, path: &Path) -> Result<()> {
        for path in path.ancestors().filter(|path| !path.as_os_str().is_empty()) {
            match self.nodes.entry(path.to_owned()).or_insert((0, Node::Directory { mode: 0o755 })) {
                (layer, Node::Directory { .. }) => *layer = self.layer,
                _ => return Err(TransferError::invalid(format!("{path:?} is both a file and a directory"))),
            }
        }
        Ok(())
    }

    /// Where an entry of this name goes: the links that lead to its directory are followed. Empty for the root.
    fn locate(&self, name: &Path) -> Result<PathBuf> {
        check_length(name)?;
        match (name.parent(), name.file_name()) {
            (Some(directory), Some(name)) => Ok(self.resolve(directory)?.join(name)),
            _ => self.resolve(name),
        }
    }

    /// Follows every link in `path`, with the image as the root of the file system. The result need not exist.
    fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let mut resolved = PathBuf::new();
        let mut pending = Vec::from_iter(path.components().rev());
        let mut links = 0;
        while let Some(part) = pending.pop() {
            match part {
                Component::CurDir => {}
                Component::RootDir | Component::Prefix(_) => resolved.clear(),
                Component::ParentDir if resolved.as_os_str().is_empty() => {
                    return Err(TransferError::invalid(format!("{path:?} leads out of the image")));
                }
                Component::ParentDir => {
                    resolved.pop();
                }
                Component::Normal(name) => match self.node(&resolved.join(name)) {
                    Some(Node::Link(_)) if links == MAX_LINKS => {
                        return Err(TransferError::invalid(format!("{path:?} leads through too many links")));
                    }
                    Some(Node::Link(target)) => {
                        links += 1;
                        pending.extend(target.components().rev());
                    }
                    _ => resolved.push(name),
                },
            }
        }
        Ok(resolved)
    }

    /// Zips what is in the directory `sub_path`. Equal trees give equal bytes.
    pub fn write_zip(&self, sub_path: &Path, output: File) -> Result<()> {
        let root = self.resolve(sub_path)?;
        if !root.as_os_str().is_empty() && !matches!(self.node(&root), Some(Node::Directory { .. })) {
            return Err(TransferError::invalid(format!("it has no directory {sub_path:?}, which subPath names")));
        }
        if !self.subtree(&root).any(|(_, (_, node))| matches!(node, Node::File { .. })) {
            return Err(TransferError::invalid(format!("it has no files in {:?}", Path::new("/").join(sub_path))));
        }
        let mut zip = ZipWriter::new(BufWriter::new(output));
        let options = SimpleFileOptions::DEFAULT;
        let mut bytes = 0;
        for (path, (_, node)) in self.subtree(&root).filter(|(path, _)| **path != root) {
            let name = text(path.strip_prefix(&root).unwrap_or(path))?;
            match node {
                Node::Directory { mode } => {
                    zip.add_directory(name, options.unix_permissions(*mode)).map_err(not_written)?;
                }
                Node::Link(target) => {
                    let target = self.portable_target(&root, path, target)?;
                    zip.add_symlink(name, text(&target)?, options).map_err(not_written)?;
                }
                Node::File { mode, offset, size } => {
                    // A hard link becomes a copy, so its bytes count again.
                    bytes += size;
                    self.limits.check(bytes, self.nodes.len())?;
                    zip.start_file(name, options.unix_permissions(*mode)).map_err(not_written)?;
                    let mut contents = &self.contents;
                    contents.seek(SeekFrom::Start(*offset))?;
                    io::copy(&mut contents.take(*size), &mut zip)?;
                }
            }
        }
        Ok(zip.finish().map_err(not_written)?.flush()?)
    }

    /// A link's target as the fetcher takes it: relative, climbing first and then only descending.
    fn portable_target(&self, root: &Path, link: &Path, target: &Path) -> Result<PathBuf> {
        let resolved = self.resolve(link)?;
        // An absolute link to nothing is meant for a file of the runtime's own image.
        if !resolved.starts_with(root) || (target.is_absolute() && self.node(&resolved).is_none()) {
            return Err(TransferError::invalid(format!("the link {link:?} leads out of the code, to {target:?}")));
        }
        let directory = link.parent().unwrap_or(root);
        let shared = directory.iter().zip(resolved.iter()).take_while(|(one, other)| one == other).count();
        let climb = directory.iter().skip(shared).map(|_| OsStr::new(".."));
        let relative = PathBuf::from_iter(climb.chain(resolved.iter().skip(shared)));
        Ok(if relative.as_os_str().is_empty() { ".".into() } else { relative })
    }
}

fn check_length(path: &Path) -> Result<()> {
    if path.as_os_str().len() > MAX_PATH_BYTES {
        return Err(TransferError::invalid(format!("a path in it has more than {MAX_PATH_BYTES} bytes")));
    }
    Ok(())
}

fn text(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| TransferError::invalid(format!("the name {path:?} is not UTF-8")))
}

fn not_written(error: ZipError) -> TransferError {
    match error {
        ZipError::Io(error) => error.into(),
        other => TransferError::invalid(format!("its files cannot be zipped: {other}")),
    }
}
