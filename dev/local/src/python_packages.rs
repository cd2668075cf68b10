//! Lets a Python function's processes share one unpacked copy of its dependencies.
//!
//! Those are often thousands of files, and unpacking them for each process would take most of a change's time. Node's
//! cannot be shared in this way, so [`crate::dependency_copies`] unpacks them ahead of time.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use meitner_detect::PYTHON_PACKAGES;
use meitner_fetcher::{place, place_with_dependencies};
use meitner_wire::claim::{Archive, Location};
use meitner_wire::fetcher::ClaimError;

/// The shared copy, which lies beside its archive and is deleted with it.
const UNPACKED: &str = "unpacked";

/// Unpacks `code` to `target`, with a link to its dependencies. Any that are not as expected are unpacked there too.
pub(crate) async fn place_with_link(code: &Archive, dependencies: &Archive, target: &Path) -> Result<(), ClaimError> {
    if let Location::File(file) = &dependencies.location {
        let shared = file.with_file_name(UNPACKED);
        place(dependencies, &shared, false).await?;
        let packages = shared.join(PYTHON_PACKAGES);
        if packages.is_dir() {
            place(code, target, false).await?;
            let link = target.join(PYTHON_PACKAGES);
            let linked = fs::create_dir_all(link.parent().unwrap_or(target)).and_then(|()| symlink(&packages, &link));
            return linked.map_err(|error| ClaimError::platform(format!("cannot link {PYTHON_PACKAGES}: {error}")));
        }
    }
    place_with_dependencies(code, Some(dependencies), target, false).await
}

#[cfg(test)]
mod tests {
    use meitner_fetcher::pack;

    use super::*;

    /// The archive of one file, which holds its own name.
    fn archive(directory: &Path, name: &str) -> Archive {
        let file = directory.join("files").join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, name).unwrap();
        pack(&directory.join("files"), &directory.join("archive")).unwrap();
        Archive { location: Location::File(directory.join("archive")), sha256: None }
    }

    #[tokio::test]
    async fn the_dependencies_are_unpacked_once_and_outlast_a_process() {
        let scratch = tempfile::tempdir().unwrap();
        let at = |name: &str| scratch.path().join(name);
        let code = archive(&at("code"), "main.py");
        let dependencies = archive(&at("dependencies"), ".meitner/python/flask.py");
        place_with_link(&code, &dependencies, &at("first")).await.unwrap();
        fs::remove_dir_all(at("first")).unwrap();
        fs::remove_file(at("dependencies/archive")).unwrap();

        place_with_link(&code, &dependencies, &at("second")).await.unwrap();
        for name in ["main.py", ".meitner/python/flask.py"] {
            assert_eq!(fs::read_to_string(at("second").join(name)).unwrap(), name);
        }
    }
}
