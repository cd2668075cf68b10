//! Places code together with its dependencies, which come in an archive of their own.

use std::fs;
use std::io;
use std::path::Path;

use meitner_wire::claim::Archive;
use meitner_wire::fetcher::ClaimError;

use crate::place::Partial;
use crate::{blocking, cannot, place};

/// Does what [`place`] does, and also puts the files of `dependencies` into `target`. Where both have a file, the
/// code's counts.
pub async fn place_with_dependencies(
    code: &Archive,
    dependencies: Option<&Archive>,
    target: &Path,
    keep_archive: bool,
) -> Result<(), ClaimError> {
    let Some(dependencies) = dependencies else { return place(code, target, keep_archive).await };
    if target.exists() {
        return Ok(());
    }
    let upper = Partial::beside(target);
    let lower = Partial::beside(target);
    tokio::try_join!(place(code, upper.path(), false), place_dependencies(dependencies, lower.path()))?;
    let target = target.to_owned();
    blocking(move || publish_merged(upper, lower.path(), &target)).await
}

/// Unpacks `dependencies` alone, for [`place_over`]. The directory `target` appears whole or not at all.
pub async fn place_dependencies(dependencies: &Archive, target: &Path) -> Result<(), ClaimError> {
    let placed = place(dependencies, target, false).await;
    placed.map_err(|error| ClaimError::new(error.fault, format!("its dependencies: {error}")))
}

/// Does what [`place_with_dependencies`] does, with dependencies that are already in the directory `unpacked`.
///
/// They are moved, and a directory that the code lacks is one rename. So `unpacked` must be on the same file system as
/// `target`, and cannot be used again.
pub async fn place_over(code: &Archive, unpacked: &Path, target: &Path) -> Result<(), ClaimError> {
    let upper = Partial::beside(target);
    place(code, upper.path(), false).await?;
    let (unpacked, target) = (unpacked.to_owned(), target.to_owned());
    blocking(move || publish_merged(upper, &unpacked, &target)).await
}

/// Moves the dependencies in `lower` to the code in `upper`, and renames that to `target`.
fn publish_merged(upper: Partial, lower: &Path, target: &Path) -> Result<(), ClaimError> {
    if !upper.path().is_dir() || !lower.is_dir() {
        return Err(ClaimError::code("a Package and its dependencies must both be zip archives"));
    }
    merge(lower, upper.path()).map_err(cannot("add the dependencies to", target))?;
    upper.publish_directory(target)
}

/// Moves into `upper` what it lacks of `lower`. It follows no link, so a link that was safe in its archive stays so.
fn merge(lower: &Path, upper: &Path) -> io::Result<()> {
    for entry in fs::read_dir(lower)? {
        let entry = entry?;
        let place = upper.join(entry.file_name());
        match fs::symlink_metadata(&place) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => fs::rename(entry.path(), place)?,
            Err(error) => return Err(error),
            Ok(present) if present.is_dir() && entry.file_type()?.is_dir() => merge(&entry.path(), &place)?,
            Ok(_) => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use meitner_wire::claim::Location;
    use tempfile::TempDir;

    use super::*;
    use crate::unpack::tests::Entry::{self, File, Link};
    use crate::unpack::tests::zip_of;

    fn archive(entries: &[Entry]) -> Archive {
        Archive { location: Location::Literal(zip_of(entries).into()), sha256: None }
    }

    #[tokio::test]
    async fn the_code_lies_over_its_dependencies_and_a_workspaces_link_finds_it() {
        let code = archive(&[File("lib/index.js", 0o644, "lib"), File("both", 0o644, "code"), Link("api", "lib")]);
        let dependencies = archive(&[
            Link("node_modules/lib", "../lib"),
            File("lib/node_modules/left-pad", 0o644, "pad"),
            File("both", 0o644, "dependency"),
            File("api/through-a-link", 0o644, ""),
        ]);
        let scratch = TempDir::new().unwrap();
        let target = scratch.path().join("code");
        place_with_dependencies(&code, Some(&dependencies), &target, false).await.unwrap();
        let read = |path| fs::read_to_string(target.join(path)).unwrap();
        assert_eq!(
            ["node_modules/lib/index.js", "lib/node_modules/left-pad", "both"].map(read),
            ["lib", "pad", "code"]
        );
        assert!(!target.join("lib/through-a-link").exists());
        assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 1);
    }

    #[tokio::test]
    async fn dependencies_that_were_unpacked_earlier_are_moved_and_their_links_follow() {
        let dependencies = archive(&[
            Link("node_modules/lib", "../lib"),
            Link("node_modules/.bin/tool", "../tool/cli.js"),
            File("node_modules/tool/cli.js", 0o755, "tool"),
        ]);
        let scratch = TempDir::new().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let (unpacked, target) = (root.join("unpacked"), root.join("code"));
        place_dependencies(&dependencies, &unpacked).await.unwrap();
        place_over(&archive(&[File("lib/index.js", 0o644, "lib")]), &unpacked, &target).await.unwrap();
        let real = |path| target.join(path).canonicalize().unwrap();
        assert_eq!(real("node_modules/lib/index.js"), target.join("lib/index.js"));
        assert_eq!(real("node_modules/.bin/tool"), target.join("node_modules/tool/cli.js"));
        assert_eq!(fs::read_dir(unpacked).unwrap().count(), 0);
    }

    #[tokio::test]
    async fn damaged_dependencies_are_named_and_place_nothing() {
        let code = archive(&[File("index.js", 0o644, "")]);
        let damaged = Archive { sha256: Some("0".repeat(64)), ..code.clone() };
        let scratch = TempDir::new().unwrap();
        let target = scratch.path().join("code");
        let error = place_with_dependencies(&code, Some(&damaged), &target, false).await.unwrap_err();
        assert!(error.message.starts_with("its dependencies: "), "{error}");
        assert!(!target.exists());
    }
}
