//! Makes a Package's archive ready to run, with a child process in place of a builder pod.
//!
//! Results are kept under their Package's name. A name is a digest, so a result is never out of date.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use futures::future::BoxFuture;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use meitner_crds::{BuildState, Package, PackageStatus};
use meitner_fetcher::{Build, place};
use meitner_wire::claim::{Archive, Location};
use meitner_wire::fetcher::ClaimError;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{MissedTickBehavior, interval};
use tracing::{Instrument, debug, info_span};

use crate::archives::LocalArchives;
use crate::build_log::BuildLog;
use crate::build_log_file::BuildLogFiles;
use crate::dependency_copies::DependencyCopies;
use crate::message::{Message, Output};
use crate::scratch::ScratchDirectory;
use crate::state::StateDirectory;
use crate::toolchain::Toolchain;

/// The deployment URL of a Package whose archive the builder has, or makes when it is first needed.
pub(crate) const BUILT_URL: &str = "local:built";
/// How many builds run at once, as in a cluster.
const PARALLEL_BUILDS: usize = 4;
/// How many results that nothing uses are kept, for an undo or a change of branch.
const SPARE_RESULTS: usize = 50;
/// How often a running build's log is written to its Package, for the console.
const STATUS_INTERVAL: Duration = Duration::from_millis(250);
const ARCHIVE: &str = "archive";

pub(crate) struct LocalBuilder {
    packages: Api<Package>,
    archives: LocalArchives,
    results: PathBuf,
    log_files: BuildLogFiles,
    scratch: PathBuf,
    copies: Arc<DependencyCopies>,
    output: Output,
    /// A lock for each Package that is being made, so that it is made once.
    making: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
    room: Semaphore,
}

/// Why a Package has no archive.
#[derive(Debug, thiserror::Error)]
pub(crate) enum BuildError {
    /// Its archive cannot be fetched, or its build command has failed.
    #[error(transparent)]
    Fetcher(#[from] ClaimError),
    #[error("its Package is an OCI image, which only a cluster pulls")]
    Image,
    #[error("cannot read its Package: {0}")]
    Api(#[from] kube::Error),
    #[error("cannot write to the state directory: {0}")]
    Io(#[from] io::Error),
}

impl LocalBuilder {
    pub fn new(packages: Api<Package>, state: &StateDirectory, copies: Arc<DependencyCopies>, output: Output) -> Self {
        Self {
            packages,
            archives: LocalArchives(state.archives()),
            results: state.packages(),
            log_files: BuildLogFiles(state.build_logs()),
            scratch: state.scratch(),
            copies,
            output,
            making: Mutex::default(),
            room: Semaphore::new(PARALLEL_BUILDS),
        }
    }

    /// The archives that a function needs to run: its Package's, and that of its dependencies if it has some.
    pub async fn archives_to_run(
        &self,
        package: &str,
        function: &str,
        toolchain: &Toolchain,
    ) -> Result<(Archive, Option<Archive>), BuildError> {
        let ensure = async |name: &str| {
            let file = self.ensure(name, function, toolchain, &mut BuildLog::default()).await?;
            Ok::<_, BuildError>(Archive { location: Location::File(file), sha256: None })
        };
        let dependencies = match self.packages.get(package).await?.run_dependencies() {
            Some(name) => Some(ensure(name).await?),
            None => None,
        };
        Ok((ensure(package).await?, dependencies))
    }

    /// The file that holds a Package's archive. It is fetched or built if it is not there, and `log` gets the output.
    pub async fn ensure(
        &self,
        package: &str,
        function: &str,
        toolchain: &Toolchain,
        log: &mut BuildLog,
    ) -> Result<PathBuf, BuildError> {
        let lock = self.lock_for(package);
        let _alone = lock.lock().await;
        let result = self.results.join(package).join(ARCHIVE);
        // The time of the last use decides which results are kept.
        if File::open(&result).and_then(|file| file.set_modified(SystemTime::now())).is_ok() {
            return Ok(result);
        }
        let package = self.packages.get(package).await?;
        let spec = &package.spec;
        if spec.deployment.is_image() {
            return Err(BuildError::Image);
        }
        let needs_build = spec.deployment.is_empty() || spec.deployment.url == BUILT_URL;
        let draft = ScratchDirectory::new(&self.scratch, ".build-")?;
        let mut archive = draft.path().join(ARCHIVE);
        place(&self.archives.locate(if needs_build { &spec.source } else { &spec.deployment }), &archive, true).await?;
        if needs_build {
            let build = self.build(&package, function, toolchain, &archive, draft.path(), log);
            archive = build.instrument(info_span!("build", package = package.name_any())).await?;
        }
        fs::create_dir_all(self.results.join(package.name_any()))?;
        fs::rename(archive, &result)?;
        Ok(result)
    }

    /// Replaces a Package's status. It may be gone, as deleting it is what cancels its build.
    pub async fn write_status(&self, package: &Package, status: PackageStatus) {
        let patch = Patch::Merge(json!({"metadata": {"uid": package.uid()}, "status": status}));
        if let Err(error) = self.packages.patch_status(&package.name_any(), &PatchParams::default(), &patch).await {
            debug!(package = package.name_any(), %error, "cannot write the status");
        }
    }

    /// Deletes the archives, the logs, the spare copies and the oldest results that none of `packages` has.
    pub fn tidy(&self, packages: &[Arc<Package>]) -> io::Result<()> {
        let archives = packages.iter().flat_map(|package| [&package.spec.source, &package.spec.deployment]);
        self.archives.tidy(&archives.map(|archive| archive.checksum.sum.as_str()).collect())?;
        self.log_files.tidy(&packages.iter().map(|package| package.name_any()).collect())?;
        let in_use: HashSet<PathBuf> = packages.iter().map(|package| self.results.join(package.name_any())).collect();
        self.copies.tidy(|archive| archive.parent().is_some_and(|result| in_use.contains(result)));
        let mut spare = fs::read_dir(&self.results)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        spare.retain(|path| !in_use.contains(path));
        spare.sort_by_cached_key(|path| fs::metadata(path.join(ARCHIVE)).and_then(|metadata| metadata.modified()).ok());
        spare.iter().rev().skip(SPARE_RESULTS).try_for_each(fs::remove_dir_all)
    }

    /// [`Self::ensure`] for a build's dependencies. It is boxed, as it calls back into the build.
    fn ensure_boxed<'a>(
        &'a self,
        package: &'a str,
        function: &'a str,
        toolchain: &'a Toolchain,
    ) -> BoxFuture<'a, Result<PathBuf, BuildError>> {
        Box::pin(async move { self.ensure(package, function, toolchain, &mut BuildLog::default()).await })
    }

    fn lock_for(&self, package: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut making = self.making.lock();
        making.retain(|_, lock| lock.strong_count() > 0);
        let lock = making.get(package).and_then(Weak::upgrade).unwrap_or_default();
        making.insert(package.to_owned(), Arc::downgrade(&lock));
        lock
    }

    /// Runs a Package's build command on `source`, in `directory`, and returns the archive that it makes.
    async fn build(
        &self,
        package: &Package,
        function: &str,
        toolchain: &Toolchain,
        source: &Path,
        directory: &Path,
        log: &mut BuildLog,
    ) -> Result<PathBuf, BuildError> {
        let dependencies = match package.build_dependencies() {
            Some(name) => Some(self.ensure_boxed(name, function, toolchain).await?),
            None => None,
        };
        let _room = self.room.acquire().await;
        (self.output)(Message::Building(function.to_owned()));
        let copy = match &dependencies {
            Some(archive) => Some(self.copies.take(archive).await?),
            None => None,
        };
        let unpacked = copy.as_ref().map(|copy| copy.files());
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let path = [toolchain.directory.clone()].into_iter().chain(std::env::split_paths(&inherited));
        let pinned = package.spec.pinned.clone().unwrap_or_default();
        let builder = pinned.builder.unwrap_or_default();
        let build = Build {
            name: &package.name_any(),
            source,
            dependencies: unpacked.as_deref(),
            command: builder.command_for(&package.spec.buildcmd),
            env: vec![("PATH".into(), std::env::join_paths(path).map_err(io::Error::other)?)],
            keep_archive: pinned.keeparchive,
            dir: directory,
        };
        let (sender, chunks) = mpsc::channel(16);
        let (built, ()) = tokio::join!(build.run(sender), self.follow_output(package, function, chunks, log));
        Ok(built?)
    }

    /// Prints a build's output as it comes, and keeps it in a file, and its end in the Package's status.
    async fn follow_output(
        &self,
        package: &Package,
        function: &str,
        mut chunks: mpsc::Receiver<Vec<u8>>,
        log: &mut BuildLog,
    ) {
        let mut file = self.log_files.create(&package.name_any());
        let mut print = |text: String| {
            file.write(&text);
            for line in text.lines() {
                (self.output)(Message::Printed { label: format!("{function} (build)"), line: line.to_owned() });
            }
        };
        // A Package that counts as built is only having its lost archive made again.
        let shows_progress = package.spec.deployment.is_empty();
        let mut ticks = interval(STATUS_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                chunk = chunks.recv() => match chunk {
                    Some(chunk) => print(log.push(&chunk)),
                    None => return print(log.finish()),
                },
                _ = ticks.tick(), if shows_progress => {
                    self.write_status(package, log.status(BuildState::Running, String::new())).await;
                }
            }
        }
    }
}
