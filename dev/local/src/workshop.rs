//! Builds Packages, and keeps the results under their names. A name is a digest, so a result is never out of date.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use meitner_fetcher::{Build, place};
use meitner_wire::claim::Archive;
use tokio::sync::mpsc;

use crate::{Output, Toolchain};

/// Results that nothing uses now, kept for an undo or a change of branch.
const SPARE_RESULTS: usize = 50;
const ARCHIVE: &str = "archive";
const MAX_LINE_BYTES: usize = 16 << 10;

pub struct Workshop {
    results: PathBuf,
    scratch: PathBuf,
    output: Output,
}

pub struct Order<'a> {
    pub package: &'a str,
    /// What its output is printed under.
    pub label: &'a str,
    pub source: Archive,
    /// The command and its tools, unless the source is ready to run.
    pub build: Option<(&'a str, &'a Toolchain)>,
    pub keep_archive: bool,
}

impl Workshop {
    /// `state` must be absolute, and no other process's.
    pub fn open(state: &Path, output: Output) -> std::io::Result<Self> {
        let (results, scratch) = (state.join("packages"), state.join("scratch"));
        fs::remove_dir_all(&scratch).ok();
        [&results, &scratch].into_iter().try_for_each(fs::create_dir_all)?;
        Ok(Self { results, scratch, output })
    }

    pub fn scratch(&self) -> &Path {
        &self.scratch
    }

    /// The Package's deployment archive, if it has been made.
    pub fn result(&self, package: &str) -> Option<PathBuf> {
        let archive = self.results.join(package).join(ARCHIVE);
        File::open(&archive).and_then(|file| file.set_modified(SystemTime::now())).ok().map(|()| archive)
    }

    pub async fn make(&self, order: Order<'_>) -> Result<PathBuf, String> {
        let failed = |error: std::io::Error| format!("cannot write to {}: {error}", self.scratch.display());
        let draft = tempfile::tempdir_in(&self.scratch).map_err(failed)?;
        let mut archive = draft.path().join(ARCHIVE);
        place(&order.source, &archive, true).await.map_err(|failure| failure.message)?;
        if let Some((command, toolchain)) = order.build {
            let path = std::env::var_os("PATH").unwrap_or_default();
            let path =
                std::env::join_paths([toolchain.directory.clone()].into_iter().chain(std::env::split_paths(&path)));
            let env = vec![("PATH".into(), path.map_err(|error| error.to_string())?)];
            let build = Build {
                name: order.package,
                source: &archive,
                command,
                env,
                keep_archive: order.keep_archive,
                dir: draft.path(),
            };
            let (log, chunks) = mpsc::channel(16);
            archive =
                tokio::join!(build.run(log), self.print(order.label, chunks)).0.map_err(|failure| failure.message)?;
        }
        let result = self.results.join(order.package).join(ARCHIVE);
        fs::create_dir_all(self.results.join(order.package))
            .and_then(|()| fs::rename(archive, &result))
            .map_err(failed)?;
        Ok(result)
    }

    pub fn tidy(&self, in_use: &HashSet<String>) {
        let entries = fs::read_dir(&self.results).into_iter().flatten().flatten();
        let mut spare: Vec<_> = entries
            .filter(|entry| !in_use.contains(&*entry.file_name().to_string_lossy()))
            .map(|it| it.path())
            .collect();
        spare.sort_by_cached_key(|path| fs::metadata(path.join(ARCHIVE)).and_then(|metadata| metadata.modified()).ok());
        spare.iter().rev().skip(SPARE_RESULTS).for_each(|path| _ = fs::remove_dir_all(path));
    }

    async fn print(&self, label: &str, mut chunks: mpsc::Receiver<Vec<u8>>) {
        let mut pending = Vec::new();
        while let Some(chunk) = chunks.recv().await {
            pending.extend(chunk);
            let whole = pending.iter().rposition(|byte| *byte == b'\n').map(|at| at + 1);
            let end = whole.unwrap_or(if pending.len() > MAX_LINE_BYTES { pending.len() } else { 0 });
            String::from_utf8_lossy(pending.drain(..end).as_slice())
                .lines()
                .for_each(|line| (self.output)(label, line));
        }
        String::from_utf8_lossy(&pending).lines().for_each(|line| (self.output)(label, line));
    }
}
