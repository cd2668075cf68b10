//! A store in the schema `meitner` of a PostgreSQL database, which several replicas may share.

use std::collections::HashMap;
use std::time::Duration;

use postgres::error::Severity;
use postgres::fallible_iterator::FallibleIterator;
use postgres::types::{ToSql, Type};
use postgres::{Client, SimpleQueryMessage, Statement};

use super::{Begun, Connection, OpenError, dsn, tls};
use crate::sql::{Error, Param, Result, Row, Value};

/// The timeouts take the lock from a replica that is frozen or cut off.
///
/// A queue's table goes from empty to huge sooner than its statistics follow, so the planner is left only with index scans.
/// Those also mark dead rows in the index, which bitmap scans do not.
const SESSION: &str = "
    SET search_path = meitner;
    SET client_min_messages = error;
    SET idle_in_transaction_session_timeout = '5s';
    SET tcp_user_timeout = '5s';
    SET lock_timeout = '7s';
    SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET enable_hashjoin = off;
    SET enable_mergejoin = off;
    SET max_parallel_workers_per_gather = 0;
    SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";
/// An advisory lock writes nothing, as a row's lock would. Its key is "meitner" in ASCII.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(30792276060824946)";
const READ_STORE: &str =
    "SELECT version, sequence, CAST(date_part('epoch', clock_timestamp()) * 1000 AS BIGINT) FROM store";
const ALLOW_PAUSES: &str = "SET LOCAL idle_in_transaction_session_timeout = '60s'; SET LOCAL tcp_user_timeout = '60s'";
/// How long the listener waits in silence before it checks its connection.
const LISTEN_TIMEOUT: Duration = Duration::from_secs(10);
const RECONNECT_DELAY: Duration = Duration::from_secs(1);

pub struct Postgres {
    client: Client,
    statements: HashMap<String, Statement>,
}

impl From<postgres::Error> for Error {
    fn from(error: postgres::Error) -> Self {
        let cause = match (error.as_db_error(), std::error::Error::source(&error)) {
            // Its detail could quote a tenant's row.
            (Some(error), _) => error.message().to_owned(),
            (None, Some(source)) => format!("{error}: {source}"),
            (None, None) => error.to_string(),
        };
        let severity = error.as_db_error().and_then(|error| error.parsed_severity());
        if error.is_closed() || matches!(severity, Some(Severity::Fatal | Severity::Panic)) {
            Self::Disconnected(cause)
        } else {
            Self::Database(cause)
        }
    }
}

impl Postgres {
    pub fn connect(text: &str) -> std::result::Result<Self, OpenError> {
        let dsn = dsn::parse(text)?;
        let mut client = dsn.config.connect(tls::connector(&dsn)?).map_err(Error::from)?;
        client.batch_execute(SESSION).map_err(Error::from)?;
        Ok(Self { client, statements: HashMap::new() })
    }

    fn prepare(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Statement> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        let types: Vec<Type> = params.iter().map(type_of).collect();
        let statement = self.client.prepare_typed(sql, &types)?;
        self.statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }
}

impl Connection for Postgres {
    fn execute(&mut self, sql: &str, params: &[Param<'_>]) -> Result<u64> {
        let statement = self.prepare(sql, params)?;
        Ok(self.client.execute(&statement, &bind(&statement, params))?)
    }

    fn query(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        let statement = self.prepare(sql, params)?;
        let rows = self.client.query(&statement, &bind(&statement, params))?;
        rows.iter().map(read_row).collect()
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        Ok(self.client.batch_execute(sql)?)
    }

    fn scan(&mut self, table: &str, visit: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        let statement = self.prepare(&format!("SELECT * FROM {table}"), &[])?;
        let mut rows = self.client.query_raw(&statement, Vec::<i64>::new())?;
        while let Some(row) = rows.next()? {
            visit(read_row(&row)?)?;
        }
        Ok(())
    }

    fn begin(&mut self) -> Result<Begun> {
        // One round trip. The last statement begins after the lock is held, so it sees the batch before.
        let messages = self.client.simple_query(&format!("{BEGIN}; {READ_STORE}"))?;
        let last_row = messages.iter().rev().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row),
            _ => None,
        });
        let number = |column: usize| {
            let text = last_row.and_then(|row| row.try_get(column).ok().flatten());
            let number = text.and_then(|text| text.parse::<i64>().ok());
            number.ok_or_else(|| Error::Database("the table `store` is empty".into()))
        };
        Ok(Begun { version: number(0)?, sequence: number(1)?, time: Some(number(2)?) })
    }

    fn begin_maintenance(&mut self) -> Result<()> {
        self.script(&format!("{BEGIN}; {ALLOW_PAUSES}"))?;
        // `IF NOT EXISTS` needs the right to create it, even when it exists.
        if self.query("SELECT 1 FROM pg_namespace WHERE nspname = 'meitner'", &[])?.is_empty() {
            self.script("CREATE SCHEMA meitner")?;
        }
        Ok(())
    }

    fn begin_snapshot(&mut self) -> Result<()> {
        self.script(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {ALLOW_PAUSES}"))
    }

    fn commit(&mut self, sequence: Option<i64>, wakes_replicas: bool) -> Result<()> {
        let update = sequence.map(|sequence| format!("UPDATE store SET sequence = {sequence};")).unwrap_or_default();
        let notify = if wakes_replicas { "NOTIFY meitner;" } else { "" };
        self.script(&format!("{update}{notify}COMMIT"))
    }

    fn rollback(&mut self) -> Result<()> {
        self.script("ROLLBACK")
    }

    fn translate_schema(&self, script: &str) -> String {
        // Text is then ordered by its bytes, as in SQLite.
        script.replace(" BLOB", " BYTEA").replace(" TEXT", " TEXT COLLATE \"C\"")
    }

    fn is_full(&mut self, _reserve: u64) -> bool {
        false
    }
}

/// Calls `wake` whenever a replica may have left jobs for others, until that returns false.
pub fn listen(dsn: &str, wake: impl Fn() -> bool) {
    let listen_once = || -> std::result::Result<(), OpenError> {
        let mut connection = Postgres::connect(dsn)?;
        connection.script("LISTEN meitner")?;
        while wake() {
            let heard = connection.client.notifications().timeout_iter(LISTEN_TIMEOUT).next().map_err(Error::from)?;
            if heard.is_none() {
                connection.client.is_valid(LISTEN_TIMEOUT).map_err(Error::from)?;
            }
        }
        Ok(())
    };
    while wake() {
        if let Err(error) = listen_once() {
            tracing::debug!(%error, "cannot listen for the other replicas");
            std::thread::sleep(RECONNECT_DELAY);
        }
    }
}

fn type_of(param: &Param<'_>) -> Type {
    match param {
        Param::Integer(_) => Type::INT8,
        Param::Text(_) => Type::TEXT,
        Param::Blob(_) => Type::BYTEA,
        Param::Null => Type::UNKNOWN,
    }
}

fn bind<'a>(statement: &Statement, params: &'a [Param<'a>]) -> Vec<&'a (dyn ToSql + Sync)> {
    let mut bound: Vec<&'a (dyn ToSql + Sync)> = Vec::with_capacity(params.len());
    for (param, wanted) in params.iter().zip(statement.params()) {
        match param {
            Param::Integer(number) => bound.push(number),
            Param::Text(text) => bound.push(text),
            Param::Blob(bytes) => bound.push(bytes),
            Param::Null if *wanted == Type::INT8 => bound.push(&None::<i64>),
            Param::Null if *wanted == Type::BYTEA => bound.push(&None::<&'static [u8]>),
            Param::Null => bound.push(&None::<&'static str>),
        }
    }
    bound
}

fn read_row(row: &postgres::Row) -> Result<Row> {
    let mut values = Vec::with_capacity(row.len());
    for (index, column) in row.columns().iter().enumerate() {
        let found = column.type_();
        let value = if *found == Type::INT8 {
            row.try_get::<_, Option<i64>>(index)?.map(Value::Integer)
        } else if *found == Type::INT4 {
            row.try_get::<_, Option<i32>>(index)?.map(|number| Value::Integer(number.into()))
        } else if *found == Type::BOOL {
            row.try_get::<_, Option<bool>>(index)?.map(|truth| Value::Integer(truth.into()))
        } else if *found == Type::BYTEA {
            row.try_get::<_, Option<Vec<u8>>>(index)?.map(Value::Blob)
        } else {
            row.try_get::<_, Option<String>>(index)?.map(Value::Text)
        };
        values.push(value.unwrap_or(Value::Null));
    }
    Ok(Row(values))
}
