//! A store in the schema `meitner` of a PostgreSQL database, which several replicas may share.

use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use futures::TryStreamExt;
use tokio_postgres::error::Severity;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{SimpleQueryMessage, Statement};

use super::pipeline::Pipeline;
use super::{Announcement, Begun, Connection, OpenError};
use crate::sql::{Error, Param, Result, Row, Value};
use crate::waiters::Waiters;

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
/// The channel that tells of jobs for workers. Its payload is the sender.
const JOBS_CHANNEL: &str = "meitner";
/// The channel that tells of ended jobs and runs. Its payload is the sender and their keys, with spaces between.
const ENDS_CHANNEL: &str = "meitner_ends";
/// A payload must be shorter than 8,000 bytes.
const KEYS_PER_PAYLOAD: usize = 200;

pub struct Postgres {
    pipeline: Pipeline,
    statements: HashMap<String, Statement>,
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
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
        let mut connection = Self { pipeline: Pipeline::connect(text)?, statements: HashMap::new() };
        connection.script(SESSION)?;
        Ok(connection)
    }

    fn prepare(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Statement> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        let types: Vec<Type> = params.iter().map(type_of).collect();
        let statement = self.pipeline.ask(async |client| client.prepare_typed(sql, &types).await)?;
        self.statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }
}

impl Connection for Postgres {
    fn execute(&mut self, sql: &str, params: &[Param<'_>]) -> Result<u64> {
        let statement = self.prepare(sql, params)?;
        self.pipeline.ask(async |client| client.execute_raw(&statement, bind(&statement, params)).await)
    }

    fn queue(&mut self, sql: &str, params: &[Param<'_>]) -> Result<()> {
        let statement = self.prepare(sql, params)?;
        let values = bind(&statement, params);
        self.pipeline.queue(async move |client| client.execute_raw(&statement, values).await.map(drop))
    }

    fn flush(&mut self) -> Result<()> {
        self.pipeline.ask(async |_| Ok(()))
    }

    fn query(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        let statement = self.prepare(sql, params)?;
        let values = bind(&statement, params);
        let rows: Vec<tokio_postgres::Row> =
            self.pipeline.ask(async |client| client.query_raw(&statement, values).await?.try_collect().await)?;
        rows.iter().map(read_row).collect()
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        self.pipeline.ask(async |client| client.batch_execute(sql).await)
    }

    fn scan(&mut self, table: &str, visit: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        let statement = self.prepare(&format!("SELECT * FROM {table}"), &[])?;
        let mut rows = pin!(self.pipeline.ask(async |client| client.query_raw(&statement, Vec::<i64>::new()).await)?);
        while let Some(row) = self.pipeline.ask(async |_| rows.try_next().await)? {
            visit(read_row(&row)?)?;
        }
        Ok(())
    }

    fn begin(&mut self) -> Result<Begun> {
        // One round trip. The last statement begins after the lock is held, so it sees the batch before.
        let messages =
            self.pipeline.ask(async |client| client.simple_query(&format!("{BEGIN}; {READ_STORE}")).await)?;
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

    fn commit(&mut self, sequence: Option<i64>, announcement: &Announcement<'_>) -> Result<()> {
        let update = sequence.map(|sequence| format!("UPDATE store SET sequence = {sequence};")).unwrap_or_default();
        // The sender and the keys are hex digits, so they need no escaping.
        let Announcement { sender, has_jobs, ended } = announcement;
        let mut notify = if *has_jobs { format!("NOTIFY {JOBS_CHANNEL}, '{sender}';") } else { String::new() };
        for keys in ended.chunks(KEYS_PER_PAYLOAD) {
            notify += &format!("NOTIFY {ENDS_CHANNEL}, '{sender} {}';", keys.join(" "));
        }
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

/// Calls `wake` whenever another replica may have left jobs, until that returns false. It also wakes the waiters of what
/// the others end.
pub fn listen(dsn: &str, own_id: &str, waiters: &Waiters, wake: impl Fn() -> bool) {
    let listen_once = || -> std::result::Result<(), OpenError> {
        let mut connection = Postgres::connect(dsn)?;
        connection.script(&format!("LISTEN {JOBS_CHANNEL}; LISTEN {ENDS_CHANNEL}"))?;
        waiters.wake_all();
        let mut may_have_jobs = true;
        while !may_have_jobs || wake() {
            let notifications = connection.pipeline.wait_for_notifications(LISTEN_TIMEOUT)?;
            may_have_jobs = notifications.is_empty();
            for notification in &notifications {
                let mut words = notification.payload().split(' ');
                if words.next() == Some(own_id) {
                    continue;
                }
                may_have_jobs |= notification.channel() == JOBS_CHANNEL;
                words.for_each(|key| waiters.wake(key));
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

fn bind(statement: &Statement, params: &[Param<'_>]) -> Vec<Box<dyn ToSql + Sync>> {
    let mut bound: Vec<Box<dyn ToSql + Sync>> = Vec::with_capacity(params.len());
    for (param, wanted) in params.iter().zip(statement.params()) {
        bound.push(match *param {
            Param::Integer(number) => Box::new(number),
            Param::Text(text) => Box::new(text.map(str::to_owned)),
            Param::Blob(bytes) => Box::new(bytes.map(<[u8]>::to_vec)),
            Param::Null if *wanted == Type::INT8 => Box::new(None::<i64>),
            Param::Null if *wanted == Type::BYTEA => Box::new(None::<Vec<u8>>),
            Param::Null => Box::new(None::<String>),
        });
    }
    bound
}

fn read_row(row: &tokio_postgres::Row) -> Result<Row> {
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
