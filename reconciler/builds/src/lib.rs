//! The build manager: gives each Package that has a source its deployment, in a fresh pod. It also pulls
//! the image of each Package whose deployment is one.
//!
//! ```text
//! Package ─► request (what to build, and its key) ─► one job for each key ─► pod ─► Package
//! ```
//!
//! All that it knows is in Packages and pods, so a new leader takes up a build where it stands.

#![warn(missing_docs)]

mod claim;
mod context;
mod job;
mod log_pace;
mod lost;
mod manager;
mod packages;
mod pod;
mod publish;
mod pulls;
mod request;
mod setback;
mod spares;
mod status;
mod transfer;
mod work;

use std::time::Duration;

use meitner_cluster::Scope;
use meitner_cluster::podspec::Fetcher;
use meitner_wire::auth::Keyring;

pub use crate::manager::run;
pub use crate::publish::PackageRegistry;
pub use crate::transfer::serve_transfer;

/// How builds run in this installation.
pub struct Settings {
    /// The namespaces whose Packages are built.
    pub scope: Scope,
    /// How to run the sidecar of each build pod.
    pub fetcher: Fetcher,
    /// The keys that sign claims and upload grants.
    pub keyring: Keyring,
    /// The archive store, as this process reaches it.
    pub storage: meitner_storage_client::Client,
    /// The store's address, as build pods reach it.
    pub storage_url: String,
    /// How many builds run at once.
    pub parallel: usize,
    /// The time limit of a build command, unless its Repository has another.
    pub timeout: Duration,
    /// The builder container's requests and limits, unless its Environment or Repository has others.
    pub resources: serde_json::Value,
    /// How long a fresh pod waits for the next build.
    pub spare_life: Duration,
    /// How often to look for archives that the store has lost.
    pub audit_interval: Duration,
    /// Where builds are pushed, if anywhere.
    pub package_registry: Option<PackageRegistry>,
    /// The registries that are reached by plain HTTP, as `host[:port]`.
    pub insecure_registries: Vec<String>,
}
