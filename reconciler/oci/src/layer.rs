//! Turns a build's zip into an image's layer. Equal zips give equal bytes.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use meitner_wire::digest::Sha256;
use meitner_wire::image::TransferError;
use tar::{Builder, EntryType, Header};
use tempfile::NamedTempFile;
use zip::ZipArchive;
use zip::result::ZipError;

use crate::Result;
use crate::files::{Limits, MAX_PATH_BYTES, WHITEOUT};

/// A gzipped tar, and what an image says of it.
pub(crate) struct Layer {
    pub gzip: NamedTempFile,
    pub size: u64,
    pub digest: String,
    /// The digest of the tar before it was compressed.
    pub diff_id: String,
}

impl Layer {
    /// Writes the layer into `directory`.
    pub fn of_zip(zip: File, directory: &Path, limits: Limits) -> Result<Self> {
        let mut zip = ZipArchive::new(BufReader::new(zip)).map_err(bad_zip)?;
        let gzip = NamedTempFile::new_in(directory)?;
        let mut tar = Builder::new(GzEncoder::new(BufWriter::new(gzip.reopen()?), Compression::default()));
        let mut bytes = 0_u64;
        for index in 0..zip.len() {
            let entry = zip.by_index(index).map_err(bad_zip)?;
            let name = PathBuf::from(entry.name().map_err(bad_zip)?.into_owned());
            if name.iter().any(|part| part.to_string_lossy().starts_with(WHITEOUT)) {
                return Err(TransferError::invalid(format!("in an image, the name {name:?} would mean a deletion")));
            }
            let size = entry.size();
            bytes = bytes.saturating_add(size);
            limits.check(bytes, index + 1)?;

            // Whoever mounts the image may be any user.
            let mode = entry.unix_mode().unwrap_or(0o644) & 0o777;
            if entry.is_dir() {
                tar.append_data(&mut header(EntryType::Directory, mode | 0o755, 0), name, io::empty())?;
            } else if entry.is_symlink() {
                let target = io::read_to_string(entry.take(MAX_PATH_BYTES as u64))?;
                tar.append_link(&mut header(EntryType::Symlink, 0o777, 0), name, target)?;
            } else {
                let shared = if mode & 0o100 == 0 { 0o444 } else { 0o555 };
                tar.append_data(&mut header(EntryType::Regular, mode | shared, size), name, entry.take(size))?;
            }
        }
        tar.into_inner()?.finish()?.flush()?;
        Ok(Self {
            size: gzip.as_file().metadata()?.len(),
            digest: digest(gzip.reopen()?)?,
            diff_id: digest(GzDecoder::new(gzip.reopen()?))?,
            gzip,
        })
    }
}

pub(crate) fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header
}

fn digest(mut content: impl Read) -> io::Result<String> {
    let mut digest = Sha256::new();
    io::copy(&mut content, &mut digest)?;
    Ok(format!("sha256:{}", digest.finish()))
}

fn bad_zip(error: ZipError) -> TransferError {
    TransferError::invalid(format!("the build's output is not a valid zip: {error}"))
}
