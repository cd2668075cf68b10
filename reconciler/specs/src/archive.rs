//! An archive made of files in Git. It has a key before a byte of it is read.

use std::collections::BTreeMap;
use std::io::{self, Seek, Write};

use meitner_wire::digest::Sha256;
use zip::write::SimpleFileOptions;
use zip::{System, ZipWriter};

use crate::files::{self, File, Files};
use crate::{EntryKind, Problem, limits};

/// An archive that is made of files in a tree. They are read only when it is written.
#[derive(Clone)]
pub struct LocalArchive(Form);

#[derive(Clone)]
enum Form {
    /// One file as it is, which may be a ready-made zip.
    Raw(File),
    Zip(BTreeMap<String, File>),
}

impl LocalArchive {
    pub(crate) fn raw(tree: &Files, file: File) -> files::Result<Self> {
        if file.entry.size == 0 {
            return Err(Problem::error(format!("{} is empty", file.path)).into());
        }
        Self(Form::Raw(file)).checked(tree)
    }

    pub(crate) fn zip(tree: &Files, files: BTreeMap<String, File>) -> files::Result<Self> {
        for (name, file) in &files {
            let inside = format!("{name}/");
            if let Some((_, other)) = files.range(inside.clone()..).next().filter(|(path, _)| path.starts_with(&inside))
            {
                let message = format!("{} and the directory of {} would both be {name}", file.path, other.path);
                return Err(Problem::error(message).into());
            }
        }
        Self(Form::Zip(files)).checked(tree)
    }

    fn checked(self, tree: &Files) -> files::Result<Self> {
        if self.files().count() > limits::ARCHIVE_FILES || self.size() > limits::ARCHIVE_BYTES {
            let message =
                format!("an archive may hold {} files and {} GiB", limits::ARCHIVE_FILES, limits::ARCHIVE_BYTES >> 30);
            return Err(Problem::error(message).hint("exclude what the function does not need").into());
        }
        for (_, file) in self.files() {
            if tree.is_lfs_pointer(file)? {
                let problem = Problem::error(format!("{} is a Git LFS pointer, not the file itself", file.path));
                return Err(problem
                    .hint("commit the file without LFS, download it in the build, or exclude it")
                    .into());
            }
        }
        Ok(self)
    }

    /// The files, by their names in the archive. A raw file's name is empty.
    fn files(&self) -> impl Iterator<Item = (&str, &File)> {
        let (raw, zipped) = match &self.0 {
            Form::Raw(file) => (Some(("", file)), None),
            Form::Zip(files) => (None, Some(files.iter().map(|(name, file)| (name.as_str(), file)))),
        };
        raw.into_iter().chain(zipped.into_iter().flatten())
    }

    /// The files by their names in the archive, unless it is one file as it is.
    pub(crate) fn zipped_files(&self) -> Option<&BTreeMap<String, File>> {
        match &self.0 {
            Form::Raw(_) => None,
            Form::Zip(files) => Some(files),
        }
    }

    pub(crate) fn is_lone_file(&self) -> bool {
        matches!(&self.0, Form::Raw(file) if !file.path.ends_with(".zip"))
    }

    /// The bytes of all its files, before compression.
    pub fn size(&self) -> u64 {
        self.files().map(|(_, file)| file.entry.size).sum()
    }

    /// The digest of each file's name, mode and content. Unlike the zip's bytes, no compressor can change it.
    pub(crate) fn key(&self) -> String {
        let mut digest = Sha256::new();
        for (name, file) in self.files() {
            let mode = if name.is_empty() { 0 } else { mode(file) };
            digest.update(format!("{mode:o} {} {name}\0", file.entry.id).as_bytes());
        }
        digest.finish()
    }

    /// Writes the archive. The same files always give the same bytes.
    pub fn write(&self, mut out: impl Write + Seek) -> io::Result<()> {
        let read = |file: &File| file.read().map_err(|problem| io::Error::other(problem.message));
        if let Form::Raw(file) = &self.0 {
            return out.write_all(&read(file)?);
        }
        let mut zip = ZipWriter::new(out);
        for (name, file) in self.files() {
            zip.start_file(name, SimpleFileOptions::DEFAULT.system(System::Unix).unix_permissions(mode(file)))?;
            zip.write_all(&read(file)?)?;
        }
        zip.finish()?.flush()
    }

    /// Writes the archive to memory.
    pub fn bytes(&self) -> io::Result<Vec<u8>> {
        let mut bytes = io::Cursor::new(Vec::new());
        self.write(&mut bytes)?;
        Ok(bytes.into_inner())
    }
}

fn mode(file: &File) -> u32 {
    if file.entry.kind == EntryKind::Executable { 0o755 } else { 0o644 }
}
