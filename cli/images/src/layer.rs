//! One layer of files. Equal files give equal bytes, so an unchanged image keeps its digest.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use flate2::Compression;
use flate2::write::GzEncoder;
use meitner_wire::digest::sha256;

/// The mode and the content of each file, by its path from the root. Directories are implied.
#[derive(Default)]
pub struct Layer(BTreeMap<PathBuf, (u32, Vec<u8>)>);

/// A layer as a registry stores it.
pub struct Packed {
    pub gzip: Vec<u8>,
    /// The digest of the archive before compression.
    pub diff_id: String,
}

impl Layer {
    /// Adds a file or a whole directory, following links.
    pub fn add(&mut self, from: &Path, to: &Path) -> anyhow::Result<()> {
        let metadata = from.metadata().with_context(|| format!("cannot read {}", from.display()))?;
        if metadata.is_dir() {
            for entry in from.read_dir()? {
                let entry = entry?;
                self.add(&entry.path(), &to.join(entry.file_name()))?;
            }
            return Ok(());
        }
        let mode = if metadata.permissions().mode() & 0o100 == 0 { 0o644 } else { 0o755 };
        self.0.insert(to.strip_prefix("/")?.to_owned(), (mode, std::fs::read(from)?));
        Ok(())
    }

    pub fn add_program(&mut self, program: &Path) -> anyhow::Result<()> {
        self.add(program, &Path::new("/usr/local/bin").join(program.file_name().unwrap_or_default()))
    }

    /// Each file's path from the root, and its content.
    pub fn files(&self) -> impl Iterator<Item = (&Path, &[u8])> {
        self.0.iter().map(|(path, (_, content))| (path.as_path(), content.as_slice()))
    }

    pub fn pack(self) -> anyhow::Result<Packed> {
        let mut archive = tar::Builder::new(Vec::new());
        for (path, (mode, content)) in self.0 {
            let mut header = tar::Header::new_gnu();
            header.set_mode(mode);
            header.set_uid(0);
            header.set_gid(0);
            header.set_size(content.len() as u64);
            archive.append_data(&mut header, path, content.as_slice())?;
        }
        let plain = archive.into_inner()?;
        let mut gzip = GzEncoder::new(Vec::new(), Compression::new(3));
        gzip.write_all(&plain)?;
        Ok(Packed { gzip: gzip.finish()?, diff_id: format!("sha256:{}", sha256(plain)) })
    }
}
