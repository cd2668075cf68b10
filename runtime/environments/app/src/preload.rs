//! Has Node and Python load the code that begins each of a request's lines with its id.

use std::fs;
use std::io;
use std::ops::RangeInclusive;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use meitner_env_binary::request_log::{OFF, PREFIX_ENV};

const DIRECTORY: &str = ".meitner-preload";
const NODE_FILE: &str = "lines.cjs";
/// Python looks for the user's packages in a directory that is named after its version. These are the minor ones.
const PYTHON_VERSIONS: RangeInclusive<u32> = 9..=20;
const FILES: [(&str, &str); 4] = [
    (NODE_FILE, include_str!("../../node/lines.js")),
    ("python/site-packages/meitner_lines.py", include_str!("../../python/meitner_lines.py")),
    ("python/site-packages/meitner_preload.py", include_str!("../meitner_preload.py")),
    ("python/site-packages/meitner.pth", "import meitner_preload\n"),
];

/// The directory to which that code has been written.
pub(crate) struct Preload(PathBuf);

impl Preload {
    /// Writes the files. That is done while the pod waits, so it adds nothing to a cold start.
    pub fn write(volume: &Path) -> io::Result<Self> {
        let directory = volume.canonicalize()?.join(DIRECTORY);
        // A container that is restarted finds its volume as it left it.
        fs::remove_dir_all(&directory).ok();
        fs::create_dir_all(directory.join("python/site-packages"))?;
        fs::create_dir(directory.join("lib"))?;
        for (name, text) in FILES {
            fs::write(directory.join(name), text)?;
        }
        for minor in PYTHON_VERSIONS {
            symlink("../python", directory.join(format!("lib/python3.{minor}")))?;
        }
        Ok(Self(directory))
    }

    /// The variables that have it loaded. `given` looks up those that the app has so far.
    pub fn variables(&self, given: impl Fn(&str) -> Option<String>) -> Vec<(String, String)> {
        if given(PREFIX_ENV).as_deref() == Some(OFF) {
            return Vec::new();
        }
        let file = self.0.join(NODE_FILE).to_string_lossy().replace('\\', r"\\").replace('"', "\\\"");
        let options = format!("--require \"{file}\" {}", given("NODE_OPTIONS").unwrap_or_default());
        let mut variables = vec![("NODE_OPTIONS".to_owned(), options.trim_end().to_owned())];
        // An app's command sets PYTHONPATH itself. On macOS the user's packages are in other places.
        if cfg!(target_os = "linux") && given("PYTHONUSERBASE").is_none() {
            variables.push(("PYTHONUSERBASE".to_owned(), self.0.to_string_lossy().into_owned()));
        }
        variables
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(given: &[(&str, &str)]) -> Vec<String> {
        let find = |name: &str| given.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).to_owned());
        let variables = Preload(PathBuf::from("/a b")).variables(find);
        variables.iter().map(|(name, value)| format!("{name}={value}")).collect()
    }

    #[test]
    fn the_apps_own_settings_stay() {
        let given = [("NODE_OPTIONS", "--no-warnings"), ("PYTHONUSERBASE", "/own")];
        assert_eq!(variables(&given), [r#"NODE_OPTIONS=--require "/a b/lines.cjs" --no-warnings"#]);
        assert!(variables(&[(PREFIX_ENV, OFF)]).is_empty());
    }
}
