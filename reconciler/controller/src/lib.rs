//! The reconciler: takes each Repository's commit to a live Release, and keeps the plain objects equal to it.
//!
//! ```text
//! Source ─► poller ─► worker ─► meitner_plan (no I/O) ─► writes, through a kube::Client
//!             ▲        │ ▲
//!           hooks      ▼ └─ caches
//!                    jobs: read a commit, make Packages
//! ```
//!
//! Each track, which is a Repository's production or one of its previews, has a poller and a worker of its own, so one
//! that is slow or broken delays no other. Each Repository also has a task that talks to its forge and makes its Previews,
//! and one for each receiver of its notifications.
//!
//! The same code runs in a cluster and under `meitner dev`. They differ in the client and in the [`Settings`].

#![warn(missing_docs)]

mod archives;
mod context;
mod error;
mod forge_sync;
mod gates;
mod git;
mod hooks;
mod jobs;
mod metrics;
mod notifier;
mod poller;
mod reconciler;
mod secrets;
mod signals;
mod source;
mod store;
#[cfg(test)]
mod tests;
mod tracks;
mod worker;

pub use meitner_plan::ReconcileError;
pub use meitner_plan::gates::GateOutcome;
pub use meitner_plan::previews::{PreviewHosts, Proposal};

pub use crate::archives::{ArchiveStore, storage_error};
pub use crate::context::Settings;
pub use crate::error::blocking;
pub use crate::gates::{Gate, GateCaller, RouterCaller};
pub use crate::git::{GitSource, OpenMirror};
pub use crate::jobs::options;
pub use crate::reconciler::Reconciler;
pub use crate::secrets::KeyStore;
pub use crate::source::{FetchError, Files, Source};

/// The source of the reconciler's Events.
const COMPONENT: &str = "meitner-reconciler";
/// The name under which it applies objects.
const FIELD_MANAGER: &str = "meitner";
