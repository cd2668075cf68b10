//! Copying a store to another database, of either kind.

use crate::Location;
use crate::database::{self, Announcement, Connection, OpenError};
use crate::schema::{self, MIGRATIONS, VERSION};
use crate::sql::{self, Error, Param, Row, ToParam};

/// What [`copy`] has done.
#[derive(Debug)]
pub struct Copied {
    /// How many rows it copied.
    pub rows: u64,
    /// Whether the source was written to meanwhile. The copy is of the moment at which it began, and lacks those writes.
    pub source_has_changed: bool,
}

/// Copies a store as it is at one moment into an empty one, in one transaction. It blocks, so call it outside async code.
pub fn copy(from: &Location, to: &Location) -> Result<Copied, OpenError> {
    if let Location::Sqlite(path) = from
        && !path.is_file()
    {
        return Err(OpenError::Invalid(format!("there is no file {}", path.display())));
    }
    let mut source = database::connect(from)?;
    source.begin_snapshot()?;
    let (version, sequence) = version_and_sequence(source.as_mut())
        .map_err(|error| OpenError::Invalid(format!("the source holds no store that can be read: {error}")))?;
    if version != VERSION {
        let message = format!("the source's schema has version {version}, and this Meitner copies only {VERSION}");
        return Err(OpenError::Invalid(message));
    }

    let mut target = database::connect(to)?;
    schema::migrate(target.as_mut(), MIGRATIONS)?;
    target.begin_maintenance()?;
    for table in schema::tables() {
        if !target.query(&format!("SELECT 1 FROM {table} LIMIT 1"), &[])?.is_empty() {
            return Err(OpenError::Invalid(format!("the target is not empty: its table {table} has rows")));
        }
    }
    let mut rows = 0;
    for table in schema::tables() {
        source.scan(table, &mut |row| {
            rows += 1;
            insert(target.as_mut(), table, &row)
        })?;
    }
    // A store that has the target open then sees that its cache is stale.
    let next = sequence.max(version_and_sequence(target.as_mut())?.1) + 1;
    source.rollback()?;
    let source_has_changed = version_and_sequence(source.as_mut())?.1 != sequence;
    target.commit(Some(next), &Announcement { has_jobs: true, ..Announcement::default() })?;
    Ok(Copied { rows, source_has_changed })
}

fn version_and_sequence(connection: &mut dyn Connection) -> sql::Result<(i64, i64)> {
    let rows = connection.query("SELECT version, sequence FROM store", &[])?;
    let row = rows.first().ok_or_else(|| Error::Database("the table `store` is empty".into()))?;
    Ok((row.get(0)?, row.get(1)?))
}

/// The same migrations made both tables, so their columns are in the same order.
fn insert(target: &mut dyn Connection, table: &str, row: &Row) -> sql::Result<()> {
    let params: Vec<Param<'_>> = row.0.iter().map(ToParam::to_param).collect();
    let places: Vec<String> = (1..=params.len()).map(|number| format!("${number}")).collect();
    target.execute(&format!("INSERT INTO {table} VALUES ({})", places.join(", ")), &params).map(drop)
}
