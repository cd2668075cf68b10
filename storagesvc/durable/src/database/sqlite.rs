//! A store in a file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::types::ValueRef;
use rusqlite::{CachedStatement, Statement};

use super::{Announcement, Begun, Connection, OpenError};
use crate::sql::{Error, Param, Result, Row, Value};

/// With `synchronous = FULL`, a commit outlasts a power cut. The page cache is 512 KiB, as the kernel has one too. The pod has
/// no directory for temporary files.
const PRAGMAS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA cache_size = -512;
    PRAGMA journal_size_limit = 8388608;
    PRAGMA temp_store = MEMORY;";
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
/// More than the store has statements.
const CACHED_STATEMENTS: usize = 256;

pub struct Sqlite {
    connection: rusqlite::Connection,
    path: PathBuf,
    has_begun: bool,
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(error.to_string())
    }
}

impl Sqlite {
    pub fn open(path: &Path) -> std::result::Result<Self, OpenError> {
        let open = || -> std::result::Result<rusqlite::Connection, Box<dyn std::error::Error>> {
            if let Some(directory) = path.parent() {
                std::fs::create_dir_all(directory)?;
            }
            let connection = rusqlite::Connection::open(path)?;
            connection.busy_timeout(BUSY_TIMEOUT)?;
            connection.execute_batch(PRAGMAS)?;
            connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
            Ok(connection)
        };
        let connection = open().map_err(|error| OpenError::Database(format!("{}: {error}", path.display())))?;
        Ok(Self { connection, path: path.to_owned(), has_begun: false })
    }

    fn bind(&self, sql: &str, params: &[Param<'_>]) -> Result<CachedStatement<'_>> {
        // After some errors SQLite rolls back by itself, and each further statement would be committed alone.
        if self.has_begun && self.connection.is_autocommit() {
            return Err(Error::Disconnected("SQLite has ended the transaction".into()));
        }
        // SQLite would number `$2` by where it first appears.
        let mut statement = self.connection.prepare_cached(&sql.replace('$', "?"))?;
        let count = statement.parameter_count();
        for (index, param) in (1..=count).zip(params) {
            match *param {
                Param::Integer(number) => statement.raw_bind_parameter(index, number)?,
                Param::Text(text) => statement.raw_bind_parameter(index, text)?,
                Param::Blob(bytes) => statement.raw_bind_parameter(index, bytes)?,
                Param::Null => statement.raw_bind_parameter(index, None::<i64>)?,
            }
        }
        Ok(statement)
    }

    fn begin_as(&mut self, sql: &str) -> Result<()> {
        self.execute(sql, &[])?;
        self.has_begun = true;
        Ok(())
    }

    /// The room within the file that deleted rows have left.
    fn reusable_bytes(&mut self) -> Result<u64> {
        let rows = self.query("SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size", &[])?;
        rows.first().map_or(Ok(0), |row| row.get(0))
    }
}

impl Connection for Sqlite {
    fn execute(&mut self, sql: &str, params: &[Param<'_>]) -> Result<u64> {
        let mut statement = self.bind(sql, params)?;
        Ok(statement.raw_execute()? as u64)
    }

    fn query(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        let mut statement = self.bind(sql, params)?;
        let mut rows = Vec::new();
        visit_rows(&mut statement, &mut |row| {
            rows.push(row);
            Ok(())
        })?;
        Ok(rows)
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        Ok(self.connection.execute_batch(sql)?)
    }

    fn scan(&mut self, table: &str, visit: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        let mut statement = self.bind(&format!("SELECT * FROM {table}"), &[])?;
        visit_rows(&mut statement, visit)
    }

    fn begin(&mut self) -> Result<Begun> {
        self.begin_as("BEGIN IMMEDIATE")?;
        let rows = self.query("SELECT version, sequence FROM store", &[])?;
        let row = rows.first().ok_or_else(|| Error::Database("the table `store` is empty".into()))?;
        Ok(Begun { version: row.get(0)?, sequence: row.get(1)?, time: None })
    }

    fn begin_maintenance(&mut self) -> Result<()> {
        self.begin_as("BEGIN IMMEDIATE")
    }

    fn begin_snapshot(&mut self) -> Result<()> {
        self.begin_as("BEGIN")
    }

    fn commit(&mut self, sequence: Option<i64>, _announcement: &Announcement<'_>) -> Result<()> {
        if sequence.is_some() {
            self.execute("UPDATE store SET sequence = $1", &[Param::Integer(sequence)])?;
        }
        self.execute("COMMIT", &[])?;
        self.has_begun = false;
        Ok(())
    }

    fn rollback(&mut self) -> Result<()> {
        self.has_begun = false;
        if self.connection.is_autocommit() { Ok(()) } else { self.script("ROLLBACK") }
    }

    fn translate_schema(&self, script: &str) -> String {
        script.to_owned()
    }

    fn is_full(&mut self, reserve: u64) -> bool {
        let Ok(disk) = rustix::fs::statvfs(self.path.as_path()) else { return false };
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        // Room within the file counts too, but the write-ahead log needs some on the disk.
        free < reserve / 4 || (free < reserve && free + self.reusable_bytes().unwrap_or(0) < reserve)
    }
}

fn visit_rows(statement: &mut Statement<'_>, visit: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
    let columns = statement.column_count();
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next()? {
        let mut values = Vec::with_capacity(columns);
        for column in 0..columns {
            values.push(match row.get_ref(column)? {
                ValueRef::Null => Value::Null,
                ValueRef::Integer(number) => Value::Integer(number),
                ValueRef::Text(text) => Value::Text(String::from_utf8_lossy(text).into_owned()),
                ValueRef::Blob(bytes) => Value::Blob(bytes.to_vec()),
                ValueRef::Real(_) => return Err(Error::Database(format!("column {column} is not a whole number"))),
            });
        }
        visit(Row(values))?;
    }
    Ok(())
}
