//! One layer of files. Equal files give equal bytes, so an unchanged image keeps its digest.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use flate2::Compression;
use flate2::write::GzEncoder;
use meitner_wire::digest::sha256;

/// By path from the root: the mode and the content. Directories are implied.
#[derive(Default)]
pub struct Layer(BTreeMap<PathBuf, (u32, Vec<u8>)>);

pub struct Packed {
    pub gzip: Vec<u8>,
    /// Of the archive before compression.
    pub diff_id: String,
}

impl Layer {
    /// Adds a file or a whole directory, following links.
    pub fn add(&mut self, from: &Path, to: &Path) -> anyhow::Result<()> {
        let metadata = from.metadata().with_context(|| format!("cannot read {}", from.display()))?;
        if metadata.is_dir() {
            return from.read_dir()?.try_for_each(|entry| {
                entry.map_err(Into::into).and_then(|it| self.add(&it.path(), &to.join(it.file_name())))
            });
        }
        let mode = if metadata.permissions().mode() & 0o100 == 0 { 0o644 } else { 0o755 };
        self.0.insert(to.strip_prefix("/")?.to_owned(), (mode, std::fs::read(from)?));
        Ok(())
    }

    pub fn add_program(&mut self, program: &Path) -> anyhow::Result<()> {
        self.add(program, &Path::new("/usr/local/bin").join(program.file_name().unwrap_or_default()))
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
        let (plain, mut gzip) = (archive.into_inner()?, GzEncoder::new(Vec::new(), Compression::new(3)));
        gzip.write_all(&plain)?;
        Ok(Packed { gzip: gzip.finish()?, diff_id: format!("sha256:{}", sha256(plain)) })
    }
}
