//! The executor: starts instances of functions, leases their slots to routers, and proves Releases before they go live.
//!
//! ```text
//! Catalog ─┐                       ┌─► routers (leases)
//! routers ─┼─► driver ─► Ledger ───┼─► Backend: pods in a cluster, or child processes
//! Backend ─┘    I/O     decisions  └─► InstanceSnapshot and Reports
//! ```
//!
//! A *target* is one revision of a function. Its *inputs* are a digest of what its instances take from outside that
//! revision, such as Secrets. A *group* is the instances of one target, and a *lease* is a router's hold on some of one
//! instance's request slots.

#![warn(missing_docs)]

mod api_keys;
mod backend;
pub mod cluster;
mod driver;
#[cfg(test)]
mod fixtures;
mod group;
mod judge;
mod ledger;
mod metrics;
mod output;
mod plans;
mod provisioning;
mod reports;
mod snapshot;
mod warmup;

pub use crate::backend::{Backend, Effect, Instance, Notice, Notices, Planned, Sharing, StartError};
pub use crate::driver::{Executor, Handle};
pub use crate::ledger::Reports;
pub use crate::output::{InstanceOutput, OutputSource};
pub use crate::provisioning::ProvisioningLimits;
pub use crate::reports::write_reports;
pub use crate::snapshot::{FunctionSnapshot, InstanceSnapshot, ProvisionedSnapshot};
