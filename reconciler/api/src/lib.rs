//! The controller API and the web page.
//!
//! ```text
//! page ─┐             ┌─► console (what the page needs) ─► Source: a cluster, or `meitner dev`
//! CLI  ─┴─► routes ───┴─► cluster (functions, logs, archives)
//! ```
//!
//! Each route is declared once, with the Kubernetes right that it needs. That declaration guards it and describes it.

#![warn(missing_docs)]

pub mod cluster;
mod console;
mod objects;
mod openapi;
mod operation;
mod page;
mod problem;
mod routes;
mod source;
pub mod types;

use std::sync::Arc;

pub use crate::problem::Problem;
pub use crate::source::{Access, Source, User};

/// Serves the page, and the part of the API that it uses.
pub fn console<S: Source>(source: Arc<S>) -> axum::Router {
    console::add(routes::Routes::new(source)).finish()
}
