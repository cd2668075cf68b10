//! Measures how long a request's upload waits for its client, so that the function is not charged for that time.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use crate::lock;

/// The time for which the function was ready for more of the body, and the client sent none.
#[derive(Default)]
pub(crate) struct ClientDelay(Mutex<State>);

#[derive(Default)]
struct State {
    /// The sum of the waits that have ended.
    past: Duration,
    waiting_since: Option<Instant>,
}

impl ClientDelay {
    /// Notes whether the last attempt to read the body found nothing.
    pub fn set_waiting(&self, is_waiting: bool) {
        let mut state = lock(&self.0);
        if is_waiting {
            state.waiting_since.get_or_insert_with(Instant::now);
        } else if let Some(since) = state.waiting_since.take() {
            state.past += since.elapsed();
        }
    }

    pub fn is_waiting(&self) -> bool {
        lock(&self.0).waiting_since.is_some()
    }

    /// All waits so far, the present one included.
    pub fn total(&self) -> Duration {
        let state = lock(&self.0);
        state.past + state.waiting_since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}
