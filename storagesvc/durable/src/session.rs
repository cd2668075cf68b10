//! The writer's connection: how it is made, and how a batch is begun, tried again and committed on it.

use meitner_store_protocol::Request;
use meitner_store_protocol::workers::LeaseJobs;

use crate::batch::{self, Answers, Timers};
use crate::cache::{self, Cache};
use crate::clock::StoreClock;
use crate::database::{self, Announcement, Connection, OpenError};
use crate::schema::{self, MIGRATIONS, VERSION};
use crate::sql::{Error, Result, Tx};
use crate::{Location, Settings};

pub struct Session {
    /// Tells this replica's announcements from the others'.
    replica_id: String,
    location: Location,
    pub settings: Settings,
    pub clock: StoreClock,
    connection: Option<Box<dyn Connection>>,
    pub cache: Cache,
    pub timers: Timers,
}

impl Session {
    pub fn new(replica_id: String, location: Location, settings: Settings, clock: StoreClock) -> Self {
        Self {
            replica_id,
            location,
            settings,
            clock,
            connection: None,
            cache: Cache::default(),
            timers: Timers::default(),
        }
    }

    /// Whether other replicas may write to the same database.
    pub fn is_shared(&self) -> bool {
        matches!(self.location, Location::Postgres(_))
    }

    /// Connects, and brings the schema up to date.
    pub fn connect(&mut self) -> std::result::Result<(), OpenError> {
        let mut connection = database::connect(&self.location)?;
        schema::migrate(connection.as_mut(), MIGRATIONS)?;
        self.connection = Some(connection);
        Ok(())
    }

    /// Runs a batch and commits it.
    pub fn run(&mut self, requests: &[&Request], workers: &[&LeaseJobs]) -> Result<Answers> {
        let result = self.run_or_fail(requests, workers);
        if result.is_err() {
            // Closing it rolls back, whatever state it is in.
            self.connection = None;
            self.cache.sequence = 0;
        }
        result
    }

    fn run_or_fail(&mut self, requests: &[&Request], workers: &[&LeaseJobs]) -> Result<Answers> {
        let was_connected = self.connection.is_some();
        let (answers, timers) = match self.attempt(requests, workers, false) {
            Ok(done) => done,
            Err(error) if !was_connected && self.connection.is_none() => return Err(error),
            // A part has failed after it wrote, or the database was restarted. Nothing was committed, so this is safe.
            Err(error) => {
                tracing::debug!(%error, "running a batch again");
                self.cache.sequence = 0;
                if self.connection.as_mut().is_some_and(|connection| connection.rollback().is_err()) {
                    self.connection = None;
                }
                self.attempt(requests, workers, true)?
            }
        };
        // A commit that fails may have happened, so it is never tried again.
        let connection = self.connection.as_mut().ok_or_else(not_connected)?;
        let announcement =
            Announcement { sender: &self.replica_id, has_jobs: answers.wakes_replicas, ended: &answers.ended };
        connection.commit(answers.has_written.then_some(self.cache.sequence), &announcement)?;
        self.timers = timers;
        Ok(answers)
    }

    fn attempt(
        &mut self,
        requests: &[&Request],
        workers: &[&LeaseJobs],
        uses_savepoints: bool,
    ) -> Result<(Answers, Timers)> {
        if self.connection.is_none() {
            self.connect().map_err(|error| Error::Disconnected(error.to_string()))?;
        }
        let connection = self.connection.as_mut().ok_or_else(not_connected)?;
        let begun = connection.begin()?;
        if begun.version != VERSION {
            return Err(Error::Disconnected(OpenError::NewerSchema { found: begun.version }.to_string()));
        }
        if let Some(time) = begun.time {
            self.clock.set(time);
        }
        let disk_is_full = connection.is_full(self.settings.reserve_bytes);
        let mut timers = self.timers;
        let mut tx = Tx::new(connection.as_mut(), &mut self.cache, &self.settings, self.clock.now());
        (tx.disk_is_full, tx.uses_savepoints) = (disk_is_full, uses_savepoints);
        if tx.cache.sequence != begun.sequence {
            cache::reload(&mut tx, begun.sequence)?;
            timers.check_runs_soon(tx.now);
        }
        let answers = batch::run(&mut tx, &mut timers, requests, workers)?;
        let sequence = if answers.has_written { tx.next_sequence() } else { begun.sequence };
        self.cache.sequence = sequence;
        Ok((answers, timers))
    }
}

fn not_connected() -> Error {
    Error::Disconnected("there is no connection".into())
}
