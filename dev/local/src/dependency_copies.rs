//! Unpacks dependencies ahead of time, so that a change of code does not wait for them.
//!
//! Each build and each process takes a whole copy, which is renamed into its directory. A link to a shared copy would
//! not do: Node finds a workspace's members from a package's real path, Turbopack refuses a link out of the project,
//! and tools write into `node_modules`.
//!
//! Each copy that was taken is replaced afterwards. So an archive comes to have as many spares as one change needs.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use meitner_fetcher::place_dependencies;
use meitner_wire::claim::{Archive, Location};
use meitner_wire::fetcher::ClaimError;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::debug;

use crate::scratch::ScratchDirectory;

/// How many archives have spares. They are those that were used last.
const MAX_ARCHIVES: usize = 3;
/// How many spares one archive has at most. A function takes one to build, and one to run.
const MAX_SPARES: usize = 4;
/// How long after a build or a start the next spare is begun, so that the rest of that change has the CPU.
const DELAY: Duration = Duration::from_millis(200);
/// The name of the unpacked archive in a copy's directory.
const FILES: &str = "files";

/// The spare copies of all dependencies. They are in the scratch directory, so none outlasts a crash.
pub(crate) struct DependencyCopies {
    scratch: PathBuf,
    /// The archive that was used last is first.
    spares: Mutex<VecDeque<Spares>>,
    /// Has a receiver for each [`TakenCopy`].
    takers: watch::Sender<()>,
    /// Held while a spare is made, so that one is made at a time.
    replacing: tokio::sync::Mutex<()>,
}

/// The copies of one archive that are whole and unused.
struct Spares {
    archive: PathBuf,
    ready: VecDeque<ScratchDirectory>,
}

/// One unpacked copy. Keep it until its build has ended or its process has loaded, as dropping it has it replaced.
pub(crate) struct TakenCopy {
    directory: ScratchDirectory,
    archive: PathBuf,
    copies: Arc<DependencyCopies>,
    _taker: watch::Receiver<()>,
}

impl DependencyCopies {
    pub fn new(scratch: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            scratch,
            spares: Mutex::default(),
            takers: watch::Sender::new(()),
            replacing: tokio::sync::Mutex::default(),
        })
    }

    /// A copy of the zip `archive` that nothing else has touched. It is unpacked now if there is no spare.
    pub async fn take(self: &Arc<Self>, archive: &Path) -> Result<TakenCopy, ClaimError> {
        let taker = self.takers.subscribe();
        let directory = match self.take_spare(archive) {
            Some(directory) => directory,
            None => self.unpack(archive).await?,
        };
        Ok(TakenCopy { directory, archive: archive.to_owned(), copies: self.clone(), _taker: taker })
    }

    /// Deletes the spares of the archives that `is_used` rejects, and makes no more of them.
    pub fn tidy(&self, is_used: impl Fn(&Path) -> bool) {
        self.spares.lock().retain(|spares| is_used(&spares.archive));
    }

    /// Deletes all spares before it returns, for when the program ends.
    pub fn delete_all(&self) {
        let all = std::mem::take(&mut *self.spares.lock());
        all.into_iter().flat_map(|spares| spares.ready).for_each(ScratchDirectory::delete_now);
    }

    /// Takes a spare if there is one, and notes that `archive` was used last.
    fn take_spare(&self, archive: &Path) -> Option<ScratchDirectory> {
        let mut all = self.spares.lock();
        let known = all.iter().position(|spares| spares.archive == archive).and_then(|index| all.remove(index));
        let mut spares = known.unwrap_or_else(|| Spares { archive: archive.to_owned(), ready: VecDeque::new() });
        let spare = spares.ready.pop_front();
        all.push_front(spares);
        all.truncate(MAX_ARCHIVES);
        spare
    }

    /// Makes one spare, once no build or start is under way.
    async fn replace(self: Arc<Self>, archive: PathBuf) {
        sleep(DELAY).await;
        let _alone = self.replacing.lock().await;
        while !self.takers.is_closed() {
            self.takers.closed().await;
            sleep(DELAY).await;
        }
        if !self.wants_spare(&archive) {
            return;
        }
        match self.unpack(&archive).await {
            Ok(directory) => self.add_spare(&archive, directory),
            // The next build or start unpacks its own copy, and reports the error if it has it too.
            Err(error) => debug!(archive = %archive.display(), %error, "cannot unpack a spare copy"),
        }
    }

    fn wants_spare(&self, archive: &Path) -> bool {
        self.spares.lock().iter().any(|spares| spares.archive == archive && spares.ready.len() < MAX_SPARES)
    }

    /// Keeps a new spare, unless its archive has gone out of use meanwhile.
    fn add_spare(&self, archive: &Path, directory: ScratchDirectory) {
        let mut all = self.spares.lock();
        if let Some(spares) = all.iter_mut().find(|spares| spares.archive == archive) {
            spares.ready.push_back(directory);
        }
    }

    async fn unpack(&self, archive: &Path) -> Result<ScratchDirectory, ClaimError> {
        let directory = ScratchDirectory::new(&self.scratch, ".dependencies-")
            .map_err(|error| ClaimError::platform(format!("cannot write to the state directory: {error}")))?;
        let archive = Archive { location: Location::File(archive.to_owned()), sha256: None };
        place_dependencies(&archive, &directory.path().join(FILES)).await?;
        Ok(directory)
    }
}

impl TakenCopy {
    /// The directory with the archive's files, which are the taker's to move.
    pub fn files(&self) -> PathBuf {
        self.directory.path().join(FILES)
    }
}

impl Drop for TakenCopy {
    fn drop(&mut self) {
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(self.copies.clone().replace(self.archive.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use meitner_fetcher::pack;
    use tempfile::TempDir;
    use tokio::time::timeout;

    use super::*;

    struct Fixture {
        root: TempDir,
        copies: Arc<DependencyCopies>,
    }

    impl Fixture {
        fn new() -> Self {
            let root = TempDir::new().unwrap();
            fs::create_dir(root.path().join("scratch")).unwrap();
            Self { copies: DependencyCopies::new(root.path().join("scratch")), root }
        }

        /// An archive whose one file, `index.js`, holds `name`.
        fn archive(&self, name: &str) -> PathBuf {
            let (file, zip) = (self.root.path().join("index.js"), self.root.path().join(name));
            fs::write(&file, name).unwrap();
            pack(&file, &zip).unwrap();
            zip
        }

        /// Waits until every replacement has ended, and only the spares are on the disk. Returns how many they are.
        async fn settled(&self) -> usize {
            let wait = async {
                loop {
                    let is_idle = Arc::strong_count(&self.copies) == 1;
                    let spares: usize = self.copies.spares.lock().iter().map(|spares| spares.ready.len()).sum();
                    if is_idle && fs::read_dir(&self.copies.scratch).unwrap().count() == spares {
                        return spares;
                    }
                    sleep(Duration::from_millis(5)).await;
                }
            };
            timeout(Duration::from_secs(60), wait).await.unwrap()
        }
    }

    #[tokio::test]
    async fn each_taken_copy_is_replaced_by_one_that_nothing_has_written_to() {
        let it = Fixture::new();
        let archive = it.archive("one");
        for copy in [it.copies.take(&archive).await.unwrap(), it.copies.take(&archive).await.unwrap()] {
            fs::write(copy.files().join("index.js"), "changed").unwrap();
        }
        assert_eq!(it.settled().await, 2);

        // With the archive gone, only a spare can be taken.
        fs::remove_file(&archive).unwrap();
        for _ in 0..2 {
            let copy = it.copies.take(&archive).await.unwrap();
            assert_eq!(fs::read_to_string(copy.files().join("index.js")).unwrap(), "one");
        }
        let error = it.copies.take(&archive).await.err().unwrap();
        assert!(error.message.starts_with("its dependencies: cannot read"), "{error}");
        assert_eq!(it.settled().await, 0);
    }

    #[tokio::test]
    async fn an_archive_has_few_spares_and_none_once_it_is_unused() {
        let it = Fixture::new();
        let archive = it.archive("one");
        let mut taken = Vec::new();
        for _ in 0..=MAX_SPARES {
            taken.push(it.copies.take(&archive).await.unwrap());
        }
        drop(taken);
        assert_eq!(it.settled().await, MAX_SPARES);

        drop(it.copies.take(&archive).await.unwrap());
        it.copies.tidy(|_| false);
        assert_eq!(it.settled().await, 0);
    }

    #[tokio::test]
    async fn only_the_archives_that_were_used_last_have_spares() {
        let it = Fixture::new();
        let archives = Vec::from_iter((0..=MAX_ARCHIVES).map(|number| it.archive(&number.to_string())));
        for archive in &archives {
            drop(it.copies.take(archive).await.unwrap());
        }
        assert_eq!(it.settled().await, MAX_ARCHIVES);
        assert!(it.copies.spares.lock().iter().all(|spares| spares.archive != archives[0]));

        it.copies.delete_all();
        assert_eq!(fs::read_dir(&it.copies.scratch).unwrap().count(), 0);
    }
}
