//! The directory in which `meitner dev` keeps its Releases, its builds and its durable store from one run to the next.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

const LOCK: &str = "meitner.lock";

/// A state directory, which is this process's until it is dropped.
pub struct StateDirectory {
    root: PathBuf,
    _lock: File,
}

/// Why a directory cannot hold the state.
#[derive(Debug, thiserror::Error)]
pub enum StateError {
    /// It is not a state directory, and parts of one are emptied at each start.
    #[error("it holds other files")]
    NotEmpty,
    /// Another process has locked it.
    #[error("another `meitner dev` is using it")]
    InUse,
    /// It cannot be written.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl StateDirectory {
    /// Makes the directory if there is none, and locks it.
    pub fn claim(path: &Path) -> Result<Self, StateError> {
        fs::create_dir_all(path)?;
        if !path.join(LOCK).exists() && fs::read_dir(path)?.next().is_some() {
            return Err(StateError::NotEmpty);
        }
        let lock = File::create(path.join(LOCK))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StateError::InUse,
            TryLockError::Error(error) => error.into(),
        })?;
        // It may be inside the directory that is being followed.
        fs::write(path.join(".gitignore"), "*\n")?;
        let this = Self { root: path.canonicalize()?, _lock: lock };
        if let Err(error) = fs::remove_dir_all(this.scratch())
            && error.kind() != ErrorKind::NotFound
        {
            return Err(error.into());
        }
        for directory in [this.scratch(), this.archives(), this.packages(), this.build_logs()] {
            fs::create_dir_all(directory)?;
        }
        Ok(this)
    }

    /// The Repository, its Releases and all other objects.
    pub(crate) fn objects(&self) -> PathBuf {
        self.root.join("objects")
    }

    /// The archives that are too large for their Packages.
    pub(crate) fn archives(&self) -> PathBuf {
        self.root.join("archives")
    }

    /// Each Package's archive, ready to run.
    pub(crate) fn packages(&self) -> PathBuf {
        self.root.join("packages")
    }

    /// The whole log of each Package's build.
    pub(crate) fn build_logs(&self) -> PathBuf {
        self.root.join("build-logs")
    }

    /// The kept output of functions, and the lines of requests.
    pub(crate) fn logs(&self) -> PathBuf {
        self.root.join("logs")
    }

    /// The database with jobs, topics, state and runs.
    pub(crate) fn store(&self) -> PathBuf {
        self.root.join("store/meitner.db")
    }

    /// The files of running builds and functions, and spare copies of dependencies. It is emptied at each start.
    pub(crate) fn scratch(&self) -> PathBuf {
        self.root.join("scratch")
    }
}
