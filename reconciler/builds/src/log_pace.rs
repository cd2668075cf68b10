//! How often the log of a running build is copied into its Package's status.
//!
//! Each copy is a write to etcd that every component hears of. Whoever follows a log reads it from the build's pod.

use std::time::Duration;

use tokio::time::Instant;

/// A build that ends sooner has its log written once, with its result.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(10);

/// The pauses between the copies of one log, which double.
pub(crate) struct LogPace {
    pause: Duration,
    next_at: Instant,
}

impl LogPace {
    pub fn new(now: Instant) -> Self {
        Self { pause: FIRST_PAUSE, next_at: now + FIRST_PAUSE }
    }

    /// Whether the log is to be copied now. If so, the next pause begins.
    pub fn take_turn(&mut self, now: Instant) -> bool {
        if now < self.next_at {
            return false;
        }
        self.pause = (2 * self.pause).min(MAX_PAUSE);
        self.next_at = now + self.pause;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_that_prints_all_the_time_is_written_seven_times_in_its_first_minute() {
        let began = Instant::now();
        let mut pace = LogPace::new(began);
        let turns = (0..600).filter(|tenths| pace.take_turn(began + *tenths * Duration::from_millis(100)));
        assert_eq!(Vec::from_iter(turns.map(|tenths| tenths / 10)), [2, 6, 14, 24, 34, 44, 54]);
    }
}
