//! The durable store: jobs, topics, state and runs, in SQLite or PostgreSQL.
//!
//! ```text
//! client ─► store ─┬─► writer ─► batch: operations, timers, leases ─► one commit ─► replies
//!                  └─► readers (one for lookups and one for listings, which wait for no commit)
//!
//! operations ─► jobs, topics, state, runs, tracks ─► sql ─► database: SQLite or PostgreSQL
//! ```

#![warn(missing_docs)]

mod batch;
mod cache;
mod clock;
mod copy;
mod counters;
mod database;
mod jobs;
mod metrics;
mod operations;
mod queues;
mod quotas;
mod reader;
mod runs;
mod schema;
mod session;
mod settings;
mod sql;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod topics;
mod tracks;
mod waiters;
mod writer;

pub use crate::copy::{Copied, copy};
pub use crate::database::OpenError;
pub use crate::settings::{Clock, Location, Settings};
pub use crate::store::Store;
