//! What operations are written with: a transaction, its parameters and rows, and the ways in which it fails.
//!
//! One SQL text serves SQLite and PostgreSQL:
//! - Parameters are `$1`, `$2` and so on. Each text is prepared once, so it holds no values.
//! - Columns are `BIGINT`, `TEXT` or `BLOB`. A time is milliseconds since 1970, and a `bool` is 0 or 1.
//! - A `SUM` needs `CAST(... AS BIGINT)`.
//! - `TEXT` cannot hold a NUL. JSON has none, and [`printable`] removes them from a message.
//! - A statement that begins with `SELECT` only reads.
//! - PostgreSQL keeps a plan that it made while the table was empty, so a statement's conditions fit only one index.

use std::time::Duration;

use jiff::Timestamp;
use meitner_store_protocol::{Code, Refusal};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cache::Cache;
use crate::database::Connection;
use crate::{Settings, waiters};

/// About how many rows of one table a batch sweeps, so that the operations behind it wait little.
pub const SWEEP_ROWS: usize = 256;

/// The result of anything that is done in a transaction.
pub type Result<T> = std::result::Result<T, Error>;

/// Why an operation was not done. In each case, all that it has written is undone.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The store will not do it. That is cheapest before the operation's first write.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// A statement failed, or a row cannot be read. Other operations go on.
    #[error("{0}")]
    Database(String),
    /// The transaction is lost, and with it the whole batch.
    #[error("{0}")]
    Disconnected(String),
}

impl Error {
    /// A refusal with its cause.
    pub fn refused(code: Code, message: impl Into<String>) -> Self {
        Self::Refused(Refusal::new(code, message))
    }

    /// What the caller is told.
    pub fn to_refusal(&self) -> Refusal {
        match self {
            Self::Refused(refusal) => refusal.clone(),
            Self::Database(cause) | Self::Disconnected(cause) => {
                Refusal::new(Code::Unavailable, format!("the durable store's database failed: {cause}"))
            }
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Database(format!("a row's JSON is not valid: {error}"))
    }
}

/// The transaction of one batch. Batches are serial, even among replicas, so what has been read stays true.
///
/// An operation may be run again after a rollback, so it has no effect but through this.
pub struct Tx<'a> {
    /// The batch's time, in milliseconds since 1970.
    pub now: i64,
    /// The store's quotas and retention.
    pub settings: &'a Settings,
    /// Whether the disk is down to its reserve.
    pub disk_is_full: bool,
    /// Whether each [isolated](Self::isolated) part has a savepoint.
    pub uses_savepoints: bool,
    /// The queues and counters.
    pub cache: &'a mut Cache,
    /// The earliest time for which the batch has set a run's timer.
    pub first_timer: i64,
    /// The [keys](waiters::key_of) of what the batch has ended. One whose end was undone only costs its waiters a read.
    pub ended: Vec<String>,
    connection: &'a mut dyn Connection,
    writes: u64,
}

impl<'a> Tx<'a> {
    /// Wraps a connection. Its owner begins and ends the transaction.
    pub fn new(connection: &'a mut dyn Connection, cache: &'a mut Cache, settings: &'a Settings, now: i64) -> Self {
        Self {
            now,
            settings,
            disk_is_full: false,
            uses_savepoints: false,
            cache,
            first_timer: i64::MAX,
            ended: Vec::new(),
            connection,
            writes: 0,
        }
    }

    /// Runs a statement that returns no rows, and counts those that it changed.
    pub fn execute(&mut self, sql: &str, params: &[&dyn ToParam]) -> Result<u64> {
        let changed = self.connection.execute(sql, &checked(params)?).inspect_err(|_| self.writes += 1)?;
        self.writes += changed;
        Ok(changed)
    }

    /// Runs a statement that is sure to change a row. On PostgreSQL it shares its round trip with the next.
    ///
    /// So its error may reach a later part of the batch. That has the batch run again with savepoints, where each is waited for.
    pub fn write(&mut self, sql: &str, params: &[&dyn ToParam]) -> Result<()> {
        if self.uses_savepoints {
            return self.execute(sql, params).map(drop);
        }
        let params = checked(params)?;
        self.writes += 1;
        self.connection.queue(sql, &params)
    }

    /// Waits until all [writes](Self::write) are done.
    pub fn flush(&mut self) -> Result<()> {
        self.connection.flush()
    }

    /// Runs a `SELECT`, or a statement with `RETURNING`.
    pub fn query(&mut self, sql: &str, params: &[&dyn ToParam]) -> Result<Vec<Row>> {
        let rows = self.connection.query(sql, &checked(params)?).inspect_err(|_| self.writes += 1)?;
        if !sql.trim_start().starts_with("SELECT") {
            self.writes += rows.len() as u64;
        }
        Ok(rows)
    }

    /// The same for a statement with at most one row.
    pub fn query_one(&mut self, sql: &str, params: &[&dyn ToParam]) -> Result<Option<Row>> {
        Ok(self.query(sql, params)?.into_iter().next())
    }

    /// Runs `work`, and undoes it if it fails, so that the transaction can go on. That costs two round trips.
    pub fn savepoint<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let lost = |error: Error| Error::Disconnected(error.to_string());
        let (cache, writes) = (self.cache.clone(), self.writes);
        self.connection.script("SAVEPOINT part").map_err(lost)?;
        let result = work(self);
        match &result {
            Ok(_) => self.connection.script("RELEASE part").map_err(lost)?,
            Err(Error::Disconnected(_)) => {}
            Err(error) => {
                // SQLite ends the whole transaction on some errors, such as a full disk.
                let undone = self.connection.script("ROLLBACK TO part; RELEASE part");
                undone.map_err(|_| Error::Disconnected(error.to_string()))?;
                (*self.cache, self.writes) = (cache, writes);
            }
        }
        result
    }

    /// Runs one part of a batch. The inner error is the part's own, and the outer one ends the transaction.
    ///
    /// Savepoints would double the round trips, and few parts fail after they have written. So a batch is first tried with
    /// none, and only after such a failure is it run again with them.
    pub fn isolated<T>(&mut self, part: impl FnOnce(&mut Self) -> Result<T>) -> Result<Result<T>> {
        let writes = self.writes();
        let result = if self.uses_savepoints { self.savepoint(part) } else { part(self) };
        match result {
            Err(error) if matches!(error, Error::Disconnected(_)) || self.writes() != writes => Err(error),
            result => Ok(result),
        }
    }

    /// A number that is greater than any that the store has given before.
    pub fn next_sequence(&mut self) -> i64 {
        self.cache.sequence += 1;
        self.cache.sequence
    }

    /// Notes when a run or a branch is due, so that the writer wakes then.
    pub fn set_timer(&mut self, due_at: Option<i64>) {
        self.first_timer = self.first_timer.min(due_at.unwrap_or(i64::MAX));
    }

    /// Notes that a job or a run has ended, so that its waiters are woken after the commit.
    pub fn note_end(&mut self, id: &str) {
        self.ended.push(waiters::key_of(id));
    }

    /// The time that is `delay` from now.
    pub fn after(&self, delay: Duration) -> i64 {
        self.now.saturating_add(millis(delay))
    }

    /// A number that grows whenever a row or a counter is changed, or a statement fails.
    pub fn writes(&self) -> u64 {
        self.writes + self.cache.counters.changes()
    }
}

/// Refuses on both databases what PostgreSQL would.
fn checked<'a>(params: &[&'a dyn ToParam]) -> Result<Vec<Param<'a>>> {
    let params: Vec<Param<'a>> = params.iter().copied().map(|param| param.to_param()).collect();
    if params.iter().any(|param| matches!(param, Param::Text(Some(text)) if text.contains('\0'))) {
        return Err(Error::refused(Code::BadRequest, "a name or an id holds a NUL character"));
    }
    Ok(params)
}

/// A statement's parameter. A NULL has a type where that is known, as PostgreSQL cannot always infer it.
#[derive(Clone, Copy, Debug)]
pub enum Param<'a> {
    /// For `BIGINT`.
    Integer(Option<i64>),
    /// For `TEXT`.
    Text(Option<&'a str>),
    /// For `BLOB`.
    Blob(Option<&'a [u8]>),
    /// A NULL for any column.
    Null,
}

/// What can be a parameter.
pub trait ToParam {
    /// Its value.
    fn to_param(&self) -> Param<'_>;
}

macro_rules! to_param {
    ($($type:ty => $variant:ident, |$value:ident| $convert:expr;)*) => {$(
        impl ToParam for $type {
            fn to_param(&self) -> Param<'_> {
                let $value = self;
                Param::$variant(Some($convert))
            }
        }

        impl ToParam for Option<$type> {
            fn to_param(&self) -> Param<'_> {
                self.as_ref().map_or(Param::$variant(None), ToParam::to_param)
            }
        }
    )*};
}

to_param! {
    i64 => Integer, |value| *value;
    i32 => Integer, |value| i64::from(*value);
    u32 => Integer, |value| i64::from(*value);
    u64 => Integer, |value| i64::try_from(*value).unwrap_or(i64::MAX);
    usize => Integer, |value| i64::try_from(*value).unwrap_or(i64::MAX);
    bool => Integer, |value| i64::from(*value);
    String => Text, |value| value.as_str();
    &str => Text, |value| value;
    Vec<u8> => Blob, |value| value.as_slice();
    &[u8] => Blob, |value| value;
}

impl ToParam for &String {
    fn to_param(&self) -> Param<'_> {
        Param::Text(Some(self.as_str()))
    }
}

impl ToParam for Value {
    fn to_param(&self) -> Param<'_> {
        match self {
            Self::Null => Param::Null,
            Self::Integer(number) => number.to_param(),
            Self::Text(text) => text.to_param(),
            Self::Blob(bytes) => bytes.to_param(),
        }
    }
}

/// What a column holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// NULL.
    Null,
    /// A `BIGINT`.
    Integer(i64),
    /// A `TEXT`.
    Text(String),
    /// A `BLOB`.
    Blob(Vec<u8>),
}

/// One row of a result.
#[derive(Debug, PartialEq)]
pub struct Row(pub Vec<Value>);

impl Row {
    /// The value of a column, which counts from 0.
    pub fn get<T: FromValue>(&self, column: usize) -> Result<T> {
        let value = self.0.get(column).and_then(T::from_value);
        value.ok_or_else(|| Error::Database(format!("column {column} is no {}", std::any::type_name::<T>())))
    }

    /// The JSON in a `TEXT` or a `BLOB`. NULL is read as `null`, so it suits an `Option`.
    pub fn json<T: DeserializeOwned>(&self, column: usize) -> Result<T> {
        match self.0.get(column) {
            Some(Value::Text(text)) => Ok(serde_json::from_str(text)?),
            Some(Value::Blob(bytes)) => Ok(serde_json::from_slice(bytes)?),
            Some(Value::Null) => Ok(serde_json::from_str("null")?),
            _ => Err(Error::Database(format!("column {column} is no JSON"))),
        }
    }
}

/// What a column can be read as.
pub trait FromValue: Sized {
    /// Converts it, unless it has another type.
    fn from_value(value: &Value) -> Option<Self>;
}

macro_rules! from_value {
    ($($type:ty => $variant:ident, |$value:ident| $convert:expr;)*) => {$(
        impl FromValue for $type {
            fn from_value(value: &Value) -> Option<Self> {
                match value {
                    Value::$variant($value) => $convert,
                    _ => None,
                }
            }
        }
    )*};
}

from_value! {
    i64 => Integer, |value| Some(*value);
    u32 => Integer, |value| u32::try_from(*value).ok();
    u64 => Integer, |value| u64::try_from(*value).ok();
    usize => Integer, |value| usize::try_from(*value).ok();
    bool => Integer, |value| Some(*value != 0);
    Timestamp => Integer, |value| Some(timestamp(*value));
    String => Text, |value| Some(value.clone());
    Vec<u8> => Blob, |value| Some(value.clone());
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::Null => Some(None),
            value => T::from_value(value).map(Some),
        }
    }
}

/// A value as JSON, for a `TEXT` column.
pub fn to_json<T: Serialize + ?Sized>(value: &T) -> Result<String> {
    Ok(serde_json::to_string(value)?)
}

/// A duration as the store counts it.
pub fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

/// A stored time as the protocol has it.
pub fn timestamp(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or(Timestamp::MAX)
}

/// The first `max_bytes` of a message from outside, with no NUL.
pub fn printable(message: &str, max_bytes: usize) -> String {
    message[..message.floor_char_boundary(max_bytes)].replace('\0', " ")
}
