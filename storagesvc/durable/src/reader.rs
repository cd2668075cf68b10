//! A thread that answers lookups or listings on a connection of its own, so that they wait for no commit.

use std::sync::mpsc::Receiver;

use meitner_store_protocol::{Reply, Request};

use crate::cache::Cache;
use crate::clock::StoreClock;
use crate::database::{self, Connection};
use crate::operations::{self, Pending};
use crate::schema::{self, MIGRATIONS};
use crate::sql::{Error, Result, Tx};
use crate::{Location, Settings};

pub struct Reader {
    location: Location,
    settings: Settings,
    clock: StoreClock,
    /// Made for the first lookup, as many installations have none.
    connection: Option<Box<dyn Connection>>,
}

impl Reader {
    pub fn new(location: Location, settings: Settings, clock: StoreClock) -> Self {
        Self { location, settings, clock, connection: None }
    }

    /// Works until the store is dropped.
    pub fn run(mut self, inbox: &Receiver<Pending>) {
        for lookup in inbox.iter().filter(|lookup| !lookup.responder.is_closed()) {
            let was_connected = self.connection.is_some();
            let mut reply = self.look_up(&lookup.request);
            // The database may have been restarted since the last one.
            if was_connected && self.connection.is_none() {
                reply = self.look_up(&lookup.request);
            }
            let _ = lookup.responder.send(reply.map_err(|error| error.to_refusal()));
        }
    }

    /// Closes the connection if it fails.
    fn look_up(&mut self, request: &Request) -> Result<Reply> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.connect().map_err(|error| Error::Disconnected(error.to_string()))?,
        };
        let mut cache = Cache::default();
        let mut tx = Tx::new(connection.as_mut(), &mut cache, &self.settings, self.clock.now());
        let reply = operations::apply(&mut tx, request);
        if matches!(reply, Ok(_) | Err(Error::Refused(_))) {
            self.connection = Some(connection);
        }
        reply
    }

    fn connect(&self) -> std::result::Result<Box<dyn Connection>, database::OpenError> {
        let mut connection = database::connect(&self.location)?;
        if !schema::is_current(connection.as_mut()) {
            schema::migrate(connection.as_mut(), MIGRATIONS)?;
        }
        Ok(connection)
    }
}
