//! Where a store is, and its limits.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

/// The database that holds a store.
#[derive(Clone)]
pub enum Location {
    /// A file, which is made if it is absent.
    Sqlite(PathBuf),
    /// A connection string, as a URL or as `key=value` pairs.
    Postgres(String),
}

/// Tells the time.
pub type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

/// A store's quotas and retention. Each quota is for one namespace.
#[derive(Clone)]
pub struct Settings {
    /// The most unfinished jobs, not counting workflows' steps.
    pub max_jobs: u64,
    /// The most unfinished runs.
    pub max_runs: u64,
    /// The most jobs that run at once, so that one tenant's long calls cannot take all of the workers.
    pub max_running: u32,
    /// The most bytes of jobs, answers, events, state and runs.
    pub max_bytes: u64,
    /// How long what has ended well is kept.
    pub keep_finished: Duration,
    /// How long a dead letter is kept.
    pub keep_dead: Duration,
    /// The room on SQLite's disk that only accepted work may use.
    pub reserve_bytes: u64,
    /// A clock in place of the database's.
    pub clock: Option<Clock>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_jobs: 100_000,
            max_runs: 100_000,
            max_running: 128,
            max_bytes: 1 << 30,
            keep_finished: Duration::from_hours(24),
            keep_dead: Duration::from_hours(14 * 24),
            reserve_bytes: 64 << 20,
            clock: None,
        }
    }
}
