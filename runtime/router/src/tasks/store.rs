//! The router's client of the store, which logs an outage once and not for each operation that it fails.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use meitner_store_protocol::{Code, Operation, Refusal, StoreClient};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{info, warn};

const TIME_BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

pub(super) struct Store {
    client: StoreClient,
    last_warning: Mutex<Option<Instant>>,
    /// Whether the log's last word is that the store is down.
    is_reported_down: AtomicBool,
}

impl Store {
    pub fn new(client: StoreClient) -> Self {
        Self { client, last_warning: Mutex::default(), is_reported_down: AtomicBool::new(false) }
    }

    /// Has an operation done.
    pub async fn call<O: Operation>(&self, operation: O) -> Result<O::Reply, Refusal> {
        let result = self.client.call(operation).await;
        match &result {
            Err(refusal) if refusal.code == Code::Unavailable => self.note_failure(refusal),
            _ => self.note_answer(),
        }
        result
    }

    fn note_failure(&self, refusal: &Refusal) {
        let mut last = self.last_warning.lock();
        if last.is_none_or(|last| last.elapsed() >= TIME_BETWEEN_WARNINGS) {
            *last = Some(Instant::now());
            self.is_reported_down.store(true, Relaxed);
            warn!(cause = %refusal, "background work and state are held up");
        }
    }

    fn note_answer(&self) {
        if self.is_reported_down.load(Relaxed) && self.is_reported_down.swap(false, Relaxed) {
            info!("the durable store answers again");
        }
    }
}
