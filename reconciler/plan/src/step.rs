//! What the planner can ask the reconciler to do.

use std::sync::Arc;

use meitner_crds::track::TrackStatus;
use meitner_crds::{Release, ReleaseStatus, RollbackRequest, RollbackStatus};

/// The next thing to do for a track. Each is one write at most, so a crash between any two loses nothing.
#[derive(Debug, PartialEq)]
pub enum Step {
    /// Record in the Repository's status that a rollback holds, or that none does.
    Hold(Option<RollbackStatus>),
    /// Set or remove the Repository's rollback annotation.
    Annotate(Option<RollbackRequest>),
    /// Read a Release's bundle from its parts.
    Load(Arc<Release>),
    /// Replace a Release's status.
    Update(Arc<Release>, Box<ReleaseStatus>),
    /// Replace the track's status, to change its rollout, its promotion or the Releases that it serves beside the live one.
    Serve(Box<TrackStatus>),
    /// Replace a Release's status and, once that is written, call the gate that it lists last.
    CallGate(Arc<Release>, Box<ReleaseStatus>),
    /// Make a Release the live one, by writing [`crate::serving::after_switch`].
    Switch(Arc<Release>),
    /// Run a job. Nothing can be written until it has ended.
    Run(Job),
}

/// Slow work, which runs beside the worker and is dropped when the planner no longer asks for it.
#[derive(Clone, Debug, PartialEq)]
pub enum Job {
    /// Read a commit's specs, and make its Release.
    Read {
        /// The commit's id.
        commit: String,
        /// The digest of the settings under which it is read.
        settings: String,
        /// The value of the sync annotation that this reading answers.
        sync: String,
    },
    /// Decrypt the named Release's Secrets, dry-run its objects, and make those of its Packages that are missing or have failed.
    Prepare(String),
    /// Make those of the named Release's Packages that are missing.
    EnsurePackages(String),
}

impl Job {
    /// The name of the Release that the job works on. A reading has none yet.
    pub fn release(&self) -> Option<&str> {
        match self {
            Self::Read { .. } => None,
            Self::Prepare(name) | Self::EnsurePackages(name) => Some(name),
        }
    }
}
