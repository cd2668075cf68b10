//! The tables, and how a database is brought up to date with them.

use crate::database::{Announcement, Connection, OpenError};
use crate::runs;
use crate::sql::Param;

/// The scripts that take a database from each version to the next. Those of a released version never change.
pub const MIGRATIONS: &[&[&str]] = &[&[include_str!("schema.sql"), runs::SCHEMA]];

/// The version of the schema that this code reads and writes.
pub const VERSION: i64 = MIGRATIONS.len() as i64;

/// All tables but `store`, whose one row has the version and the sequence.
pub fn tables() -> impl Iterator<Item = &'static str> {
    ["counters", "queues", "jobs", "events", "keyspaces", "entries"].into_iter().chain(runs::TABLES.iter().copied())
}

/// Runs the migrations that a database has not had, all in one transaction. After an error, the connection is of no use.
pub fn migrate(connection: &mut dyn Connection, migrations: &[&[&str]]) -> Result<(), OpenError> {
    connection.begin_maintenance()?;
    connection.script("CREATE TABLE IF NOT EXISTS store (version BIGINT NOT NULL, sequence BIGINT NOT NULL)")?;
    let found: usize = match connection.query("SELECT version FROM store", &[])?.first() {
        Some(row) => row.get(0)?,
        None => {
            connection.script("INSERT INTO store (version, sequence) VALUES (0, 0)")?;
            0
        }
    };
    let missing = migrations.get(found..).ok_or(OpenError::NewerSchema { found: found as i64 })?;
    for script in missing.iter().copied().flatten() {
        let script = connection.translate_schema(script);
        connection.script(&script)?;
    }
    if !missing.is_empty() {
        let version = Param::Integer(Some(migrations.len() as i64));
        connection.execute("UPDATE store SET version = $1, sequence = sequence + 1", &[version])?;
    }
    Ok(connection.commit(None, &Announcement::default())?)
}

/// Whether a database is known to hold a store of this version. It takes no lock.
pub fn is_current(connection: &mut dyn Connection) -> bool {
    let rows = connection.query("SELECT version FROM store", &[]).unwrap_or_default();
    rows.first().is_some_and(|row| row.get::<i64>(0).is_ok_and(|version| version == VERSION))
}
