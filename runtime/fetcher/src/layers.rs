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
    let place_dependencies = async {
        let placed = place(dependencies, lower.path(), false).await;
        placed.map_err(|error| ClaimError::new(error.fault, format!("its dependencies: {error}")))
    };
    tokio::try_join!(place(code, upper.path(), false), place_dependencies)?;
    if !upper.path().is_dir() || !lower.path().is_dir() {
        return Err(ClaimError::code("a Package and its dependencies must both be zip archives"));
    }
    let target = target.to_owned();
    blocking(move || {
        merge(lower.path(), upper.path()).map_err(cannot("add the dependencies to", &target))?;
        upper.publish_directory(&target)
    })
    .await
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
