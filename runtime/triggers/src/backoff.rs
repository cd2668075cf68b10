//! The pauses between tries.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

pub(crate) const FIRST_PAUSE: Duration = Duration::from_millis(100);
pub(crate) const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// An endless series of pauses, which double up to a limit.
pub(crate) struct Backoff(ExponentialBackoff);

impl Backoff {
    /// The pauses for trouble that is not the function's. Many triggers meet it at once, so they have jitter.
    pub fn up_to(longest: Duration) -> Self {
        // Jitter makes a pause up to twice as long.
        Self(series(FIRST_PAUSE, longest / 2).with_jitter().build())
    }

    /// The pauses that a user has set, which have no jitter.
    pub fn exact(first: Duration, longest: Duration) -> Self {
        Self(series(first, longest).build())
    }

    /// Takes the next pause of the series.
    pub fn next_pause(&mut self) -> Duration {
        let pause = self.0.next().unwrap_or(LONGEST_PAUSE);
        // The library multiplies in floating point, and a timer would round the error up to a millisecond.
        Duration::from_millis((pause.as_secs_f64() * 1000.0).round() as u64)
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::up_to(LONGEST_PAUSE)
    }
}

fn series(first: Duration, longest: Duration) -> ExponentialBuilder {
    ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).without_max_times()
}
