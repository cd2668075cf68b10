//! Kept logs: how their lines are sent, stored and searched.
//!
//! ```text
//! routers (requests) ─┐                          ┌─► LogStore ─► segments in a directory or a bucket
//! executor (output) ──┴─► LogWriter ─► LogClient ┤
//! the controller API (searches) ───────────┘     └─► OtlpExporter ─► a collector
//! ```
//!
//! The last two run in storagesvc, and under `meitner dev` everything is in one process. A line's *source* is its
//! namespace, track and function. Whatever is scarce is shared out by source, so that a flood harms only its own.

#![warn(missing_docs)]

mod client;
mod line;
mod otlp;
mod query;
mod store;
mod writer;

pub use crate::client::{APPEND_PATH, LogClient, SEARCH_PATH};
pub use crate::line::{Line, NOTICE_PREFIX, now};
pub use crate::otlp::OtlpExporter;
pub use crate::query::{Found, MAX_LIMIT, Position, Query};
pub use crate::store::{LogStore, Retention};
pub use crate::writer::{LogWriter, MAX_BATCH_BYTES};

/// Why lines cannot be kept or searched.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The search itself is wrong.
    #[error("{0}")]
    Invalid(String),
    /// Lines go to a collector, and are not kept.
    #[error("this installation sends its logs to an OTLP collector and keeps none; search them there")]
    NotKept,
    /// It may work later.
    #[error("{0}")]
    Unavailable(String),
}

impl Error {
    /// The status with which storagesvc answers.
    pub fn status(&self) -> http::StatusCode {
        match self {
            Self::Invalid(_) => http::StatusCode::BAD_REQUEST,
            Self::NotKept => http::StatusCode::NOT_IMPLEMENTED,
            Self::Unavailable(_) => http::StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    fn unavailable(cause: impl std::fmt::Display) -> Self {
        Self::Unavailable(cause.to_string())
    }
}
