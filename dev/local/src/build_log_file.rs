//! The whole log of each local build, which the console shows. A Package's status has only its end.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use tracing::warn;

/// What a build may write to its file. The terminal gets the rest.
const MAX_BYTES: usize = 32 << 20;

/// A directory with a file for each Package that has been built.
#[derive(Clone)]
pub(crate) struct BuildLogFiles(pub PathBuf);

/// The file of one running build. A failure to write it does not fail the build.
pub(crate) struct BuildLogFile {
    /// Absent once it is full, or has failed.
    file: Option<File>,
    room: usize,
}

impl BuildLogFiles {
    pub fn path(&self, package: &str) -> PathBuf {
        self.0.join(package)
    }

    /// Begins a build's log, in place of that of an earlier try.
    pub fn create(&self, package: &str) -> BuildLogFile {
        let file = File::create(self.path(package)).inspect_err(|error| warn!(%error, "cannot keep a build's log"));
        BuildLogFile { file: file.ok(), room: MAX_BYTES }
    }

    /// Deletes the logs of all but these Packages.
    pub fn tidy(&self, packages: &HashSet<String>) -> io::Result<()> {
        for entry in fs::read_dir(&self.0)? {
            let entry = entry?;
            if !packages.contains(&*entry.file_name().to_string_lossy()) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}

impl BuildLogFile {
    /// Adds lines. The last one gets an end if it has none, as a reader takes only whole lines.
    pub fn write(&mut self, text: &str) {
        let Some(mut file) = self.file.take() else { return };
        let fits = text.len() <= self.room;
        let mut text = if fits { text.to_owned() } else { "meitner: the rest is only in the terminal".to_owned() };
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        self.room = self.room.saturating_sub(text.len());
        match file.write_all(text.as_bytes()) {
            Ok(()) if fits => self.file = Some(file),
            Ok(()) => {}
            Err(error) => warn!(%error, "cannot keep a build's log"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_has_whole_lines_says_where_it_is_cut_and_goes_with_its_package() {
        let directory = tempfile::tempdir().unwrap();
        let files = BuildLogFiles(directory.path().to_owned());
        let mut log = BuildLogFile { room: 10, ..files.create("a") };
        for text in ["one\n", "", "two", "three\n", "x\n"] {
            log.write(text);
        }
        files.create("b");
        files.tidy(&HashSet::from(["a".to_owned()])).unwrap();
        let kept = fs::read_to_string(files.path("a")).unwrap();
        assert_eq!(kept, "one\ntwo\nmeitner: the rest is only in the terminal\n");
        assert!(!files.path("b").exists());
    }
}
