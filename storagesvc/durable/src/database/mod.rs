//! The little that differs between SQLite and PostgreSQL.

#[cfg(feature = "postgres")]
mod dsn;
#[cfg(feature = "postgres")]
mod pipeline;
#[cfg(feature = "postgres")]
pub mod postgresql;
mod sqlite;
#[cfg(feature = "postgres")]
mod tls;

use crate::Location;
use crate::schema::VERSION;
use crate::sql::{Error, Param, Result, Row};

/// Why a store cannot be opened or copied.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// The database cannot be reached, read or written.
    #[error("{0}")]
    Database(String),
    /// What was asked for cannot work, however often it is tried.
    #[error("{0}")]
    Invalid(String),
    /// A later version of Meitner has migrated it.
    #[error("the store's schema has version {found}, and this Meitner knows only up to {VERSION}: run a newer Meitner")]
    NewerSchema {
        /// The version in the database.
        found: i64,
    },
    /// This build has no client for PostgreSQL.
    #[error("this meitner was built without PostgreSQL: use the published image, or build with `--features cluster`")]
    NoPostgres,
}

impl From<Error> for OpenError {
    fn from(error: Error) -> Self {
        Self::Database(error.to_string())
    }
}

/// What a batch learns as it begins.
pub struct Begun {
    pub version: i64,
    pub sequence: i64,
    /// The database's time, if it has a clock of its own.
    pub time: Option<i64>,
}

/// What a commit tells the other replicas. The default is nothing.
#[derive(Default)]
#[cfg_attr(not(feature = "postgres"), allow(dead_code, reason = "SQLite has no replicas"))]
pub struct Announcement<'a> {
    /// The replica's id, by which it ignores its own.
    pub sender: &'a str,
    /// Whether it has left jobs that their workers could take.
    pub has_jobs: bool,
    /// The keys of the jobs and runs that it has ended.
    pub ended: &'a [String],
}

/// A blocking connection. It is made, used and dropped outside any async runtime.
pub trait Connection {
    /// Runs a prepared statement, and counts the rows that it changed.
    fn execute(&mut self, sql: &str, params: &[Param<'_>]) -> Result<u64>;

    /// The same, where the count is not needed. It may return before the statement has run, and a later call then has its error.
    fn queue(&mut self, sql: &str, params: &[Param<'_>]) -> Result<()> {
        self.execute(sql, params).map(drop)
    }

    /// Waits until all queued statements have run.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// Runs a prepared statement, and returns its rows.
    fn query(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>>;

    /// Runs statements that have no parameters.
    fn script(&mut self, sql: &str) -> Result<()>;

    /// Visits all rows of a table, without holding them all in memory.
    fn scan(&mut self, table: &str, visit: &mut dyn FnMut(Row) -> Result<()>) -> Result<()>;

    /// Begins a batch, once no other is under way at any replica.
    fn begin(&mut self) -> Result<Begun>;

    /// The same for a migration or a copy, which may take long and may find no tables.
    fn begin_maintenance(&mut self) -> Result<()>;

    /// Begins a transaction that only reads, sees one moment and holds up nobody.
    fn begin_snapshot(&mut self) -> Result<()>;

    /// Commits durably. A batch that has written gives the new sequence.
    fn commit(&mut self, sequence: Option<i64>, announcement: &Announcement<'_>) -> Result<()>;

    /// Undoes the transaction, if there is one.
    fn rollback(&mut self) -> Result<()>;

    /// A schema's script with this database's types.
    fn translate_schema(&self, script: &str) -> String;

    /// Whether there is less room left than `reserve` bytes, as far as can be told.
    fn is_full(&mut self, reserve: u64) -> bool;
}

/// Opens a connection. It neither reads nor migrates the schema.
pub fn connect(location: &Location) -> std::result::Result<Box<dyn Connection>, OpenError> {
    match location {
        Location::Sqlite(path) => Ok(Box::new(sqlite::Sqlite::open(path)?)),
        #[cfg(feature = "postgres")]
        Location::Postgres(text) => Ok(Box::new(postgresql::Postgres::connect(text)?)),
        #[cfg(not(feature = "postgres"))]
        Location::Postgres(_) => Err(OpenError::NoPostgres),
    }
}
