//! The store's time. Replicas' clocks differ, so with PostgreSQL they all go by the database's.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use jiff::Timestamp;

use crate::Clock;

/// Tells the time in milliseconds since 1970. Its clones agree.
#[derive(Clone)]
pub struct StoreClock {
    given: Option<Clock>,
    /// How far the database's clock is ahead of this machine's.
    offset: Arc<AtomicI64>,
}

impl StoreClock {
    pub fn new(given: Option<Clock>) -> Self {
        Self { given, offset: Arc::default() }
    }

    pub fn now(&self) -> i64 {
        match &self.given {
            Some(clock) => clock().as_millisecond(),
            None => Timestamp::now().as_millisecond() + self.offset.load(Ordering::Relaxed),
        }
    }

    /// Takes the time that the database has just told.
    pub fn set(&self, database_time: i64) {
        self.offset.store(database_time - Timestamp::now().as_millisecond(), Ordering::Relaxed);
    }
}
