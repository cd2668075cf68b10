//! What calls functions besides HTTP: timers, message queues and Kubernetes watches. Canaries are stepped here too,
//! and each WorkflowRun gets its run in the durable store.
//!
//! ```text
//! Catalog ─► trigger_set ─► a task for each trigger ─► call ─► the routers' internal port
//!                                   └─► record ─► status
//! ```
//!
//! A trigger from Git runs as its track's main Release has it, and so switches with the functions that it calls.

#![warn(missing_docs)]

mod backoff;
mod call;
mod canary;
pub mod cluster;
mod context;
pub mod queue;
mod record;
mod task;
mod timer;
mod trigger_set;
mod watch;
mod workflows;

pub use crate::context::TriggerContext;
pub use crate::workflows::WorkflowController;
