//! Zips a build's output. Equal trees give equal bytes.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use meitner_wire::fetcher::ClaimError;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::cannot;
use crate::unpack::{MAX_ENTRIES, MAX_UNPACKED_BYTES, link_stays_inside};

/// Zips a directory as its contents, or a file under its own name. Refuses what unpacking would refuse, so
/// that the build fails and not the first request.
pub fn pack(output: &Path, zip: &Path) -> Result<(), ClaimError> {
    let output = output.canonicalize().map_err(cannot("read", output))?;
    let (root, mut pending) = match output.parent() {
        Some(parent) if !output.is_dir() => (parent, vec![output.clone()]),
        _ => (output.as_path(), children(&output)?),
    };
    let not_written = |error| cannot("write", zip)(io::Error::from(error));
    let mut writer = ZipWriter::new(BufWriter::new(File::create(zip).map_err(cannot("write", zip))?));
    let mut entries = 0;
    let mut bytes = 0;
    while let Some(path) = pending.pop() {
        let relative = path.strip_prefix(root).unwrap_or(&path);
        let name = text(relative)?;
        let metadata = fs::symlink_metadata(&path).map_err(unreadable(&path))?;
        let options = SimpleFileOptions::DEFAULT.unix_permissions(metadata.permissions().mode());
        entries += 1;
        bytes += metadata.len();
        if entries > MAX_ENTRIES || bytes > MAX_UNPACKED_BYTES {
            let gibibytes = MAX_UNPACKED_BYTES >> 30;
            return Err(ClaimError::code(format!("the output has more than {MAX_ENTRIES} files or {gibibytes} GiB")));
        }
        if metadata.is_dir() {
            writer.add_directory(name, options).map_err(not_written)?;
            pending.extend(children(&path)?);
        } else if metadata.is_symlink() {
            writer.add_symlink(name, text(&portable_target(root, relative)?)?, options).map_err(not_written)?;
        } else if metadata.is_file() {
            let mut file = File::open(&path).map_err(unreadable(&path))?;
            writer.start_file(name, options.large_file(metadata.len() >= 1 << 31)).map_err(not_written)?;
            io::copy(&mut file, &mut writer).map_err(cannot("write", zip))?;
        } else {
            return Err(ClaimError::code(format!("{name:?} in the output is not a file, a directory or a link")));
        }
    }
    writer.finish().map_err(not_written)?.flush().map_err(cannot("write", zip))
}

/// Last first, for a stack.
fn children(directory: &Path) -> Result<Vec<PathBuf>, ClaimError> {
    let paths = fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = paths.map_err(unreadable(directory))?;
    paths.sort_by(|a, b| b.cmp(a));
    Ok(paths)
}

/// The link's target in a form that still holds when the tree is unpacked elsewhere.
fn portable_target(root: &Path, link: &Path) -> Result<PathBuf, ClaimError> {
    let path = root.join(link);
    let target = fs::read_link(&path).map_err(unreadable(&path))?;
    if link_stays_inside(link, &target) {
        return Ok(target);
    }
    let resolved = path.canonicalize().ok();
    let Some(inside) = resolved.as_deref().and_then(|resolved| resolved.strip_prefix(root).ok()) else {
        return Err(ClaimError::code(format!(
            "the link {link:?} leads out of the output, to {target:?}: copy the file"
        )));
    };
    let climb = link.components().skip(1).map(|_| Component::ParentDir);
    Ok([Component::CurDir].into_iter().chain(climb).chain(inside.components()).collect())
}

fn text(path: &Path) -> Result<&str, ClaimError> {
    path.to_str().ok_or_else(|| ClaimError::code(format!("the name {path:?} in the output is not UTF-8")))
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> ClaimError {
    move |error| ClaimError::code(format!("cannot read the output {}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use tempfile::TempDir;

    use super::*;
    use crate::unpack;

    fn tree(root: &Path) {
        fs::create_dir_all(root.join("modules/.bin")).unwrap();
        fs::create_dir(root.join("empty")).unwrap();
        fs::write(root.join("modules/cli.js"), "hello").unwrap();
        fs::set_permissions(root.join("modules/cli.js"), fs::Permissions::from_mode(0o755)).unwrap();
        symlink("../cli.js", root.join("modules/.bin/relative")).unwrap();
        symlink(root.join("modules/cli.js"), root.join("modules/.bin/absolute")).unwrap();
    }

    #[test]
    fn a_tree_survives_the_trip_and_always_gives_the_same_bytes() {
        let scratch = TempDir::new().unwrap();
        let at = |name: &str| scratch.path().join(name);
        for (root, zip) in [("one", "one.zip"), ("two", "two.zip")] {
            tree(&at(root));
            pack(&at(root), &at(zip)).unwrap();
            fs::remove_dir_all(at(root)).unwrap();
        }
        assert_eq!(fs::read(at("one.zip")).unwrap(), fs::read(at("two.zip")).unwrap());

        unpack(&at("one.zip"), &at("out")).unwrap();
        assert!(at("out/empty").is_dir());
        for link in ["out/modules/.bin/relative", "out/modules/.bin/absolute"] {
            assert!(at(link).is_symlink());
            assert_eq!(fs::read_to_string(at(link)).unwrap(), "hello");
            assert_eq!(fs::metadata(at(link)).unwrap().permissions().mode() & 0o777, 0o755);
        }
    }

    #[test]
    fn a_link_out_of_the_output_is_named() {
        let scratch = TempDir::new().unwrap();
        tree(&scratch.path().join("out"));
        symlink(scratch.path(), scratch.path().join("out/python")).unwrap();
        let failure = pack(&scratch.path().join("out"), &scratch.path().join("zip")).unwrap_err();
        assert!(failure.message.starts_with(r#"the link "python" leads out of the output"#), "{failure}");
    }
}
