//! The controller API and the console.
//!
//! ```text
//! page ─┐             ┌─► console (what the page needs) ─► Source: a cluster, or `meitner dev`
//!       │             ├─► work (jobs, state, runs) ───────► the Source's durable store
//!       │             ├─► logs (kept lines) ──────────────► the log store
//! CLI  ─┴─► routes ───┴─► cluster (functions, pods' logs, archives)
//! ```
//!
//! Each route is declared once, with the Kubernetes right that it needs. That declaration guards it and describes it.

#![warn(missing_docs)]

pub mod actions;
pub mod cluster;
mod console;
mod local;
mod logs;
mod objects;
mod openapi;
mod operation;
mod page;
mod problem;
mod routes;
mod source;
pub mod types;
mod work;

use std::sync::Arc;

pub use crate::local::LocalSource;
pub use crate::problem::Problem;
pub use crate::source::{Access, Source, User};

/// Serves the console for `meitner dev`, with the part of the API that it uses.
pub fn console<S: LocalSource>(source: Arc<S>, logs: meitner_logs::LogClient) -> axum::Router {
    logs::add(work::add(console::add(local::add(routes::Routes::new(source)))), Some(logs)).finish()
}
