//! The router: matches a request, takes a slot on an instance, and proxies.
//!
//! ```text
//! server ─► handler ─► resolve ─► invoke ─► proxy ─► upstream
//!                         │          └─► slots ◄─ leases ◄─► link ◄─► executor
//!                         └─► snapshot ─► index ─► a table for each Release ◄─ Catalog
//! ```
//!
//! `tasks` has what outlives a request: it accepts jobs and runs into the durable store, and does the store's jobs.
//!
//! A request that finds a free slot touches nothing outside this process but its function.

#![warn(missing_docs)]

mod abandoned;
mod backend;
mod baggage;
mod behind;
mod body;
mod calls;
mod client;
mod context;
mod cors;
mod error;
mod exchange;
mod fallback;
mod gate;
mod handler;
mod headers;
mod identity;
mod index;
mod interner;
mod invoke;
mod jwt;
mod leases;
mod link;
mod liveness;
mod malformed;
mod matcher;
mod metrics;
mod old_files;
mod original;
mod outbox;
mod outcome;
mod peer;
mod preview_pods;
mod previews;
mod process;
mod proxy;
mod receipts;
mod recent_files;
mod refusals;
mod request_log;
mod reserved;
mod resolve;
mod rollout;
mod route;
mod router;
mod server;
mod settings;
mod slots;
mod snapshot;
mod stall;
mod sticky;
mod table;
mod tasks;
#[cfg(test)]
mod tests;
mod tools;
mod traces;
mod upload;
mod upstream;
mod waiting;

pub use crate::gate::{WebClients, parse_network};
pub use crate::jwt::Login;
pub use crate::peer::Port;
pub use crate::preview_pods::PreviewPods;
pub use crate::process::ServeOptions;
pub use crate::router::Router;
pub use crate::settings::Settings;
pub use crate::tools::{ToolAnswer, ToolClient, ToolError};
pub use crate::traces::Traces;
