//! A request's body as it comes from the client: reading it whole, and measuring the waits for it, so that the
//! function is not charged for that time.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::error::Error;

/// Reads a body of at most `limit` bytes.
pub(crate) async fn read_whole(source: Incoming, limit: usize, client_timeout: Duration) -> Result<Bytes, Error> {
    match timeout(client_timeout, Limited::new(source, limit).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(Error::TooLarge(limit)),
        Ok(Err(_)) => Err(Error::BadRequest("the body was cut short")),
        Err(_) => Err(Error::SlowClient),
    }
}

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
        let mut state = self.0.lock();
        if is_waiting {
            state.waiting_since.get_or_insert_with(Instant::now);
        } else if let Some(since) = state.waiting_since.take() {
            state.past += since.elapsed();
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.0.lock().waiting_since.is_some()
    }

    /// All waits so far, the present one included.
    pub fn total(&self) -> Duration {
        let state = self.0.lock();
        state.past + state.waiting_since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}
