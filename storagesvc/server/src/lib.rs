//! The archive store, its pruner, and the API of the durable store.
//!
//! ```text
//! api (Fission's /v1/archive) ──► store ──► a directory, or a bucket
//! pruner ◄── what the cluster needs   ▲
//!    └────────────────────────────────┘
//! api (/v1/store) ──► meitner_store
//! ```
//!
//! [`Store`] and [`pruner::Pruner`] need no cluster.

#![warn(missing_docs)]

mod api;
mod hasher;
mod metrics;
pub mod pruner;
mod readiness;
mod service;
mod store;

pub use meitner_storage_client::{ArchiveId, archive_id};

pub use crate::api::logs::LogDestination;
pub use crate::service::{PruneSettings, ServeError, Settings, serve};
pub use crate::store::{Archive, Entry, S3Settings, Store, StoreError};
