//! How long a loop waits: between two passes, and after a failure.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::Instant;

/// A pause is this many times as long as the pass before it.
const PAUSE_FACTOR: u32 = 4;
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// How much work a loop that has been resting may do with no pause.
const BURST: Duration = Duration::from_secs(1);
/// Any delay has reached its limit after this many doublings.
const MAX_DOUBLINGS: u32 = 32;

/// When to repeat a pass that `began` then, and has just ended. In a small installation that is at once.
///
/// The pause keeps a loop that looks at everything from taking a whole core while thousands of objects change.
pub fn next_pass_at(began: Instant) -> Instant {
    Instant::now() + (began.elapsed() * PAUSE_FACTOR).min(MAX_PAUSE)
}

/// Paces a loop as [`next_pass_at`] does, but only once it has been busy for a while.
///
/// One deploy is a few passes in quick succession, and a pause after each would be most of its time.
pub struct Pace {
    /// When the pauses that were left out would have ended.
    rested_at: Instant,
}

impl Default for Pace {
    fn default() -> Self {
        Self { rested_at: Instant::now() }
    }
}

impl Pace {
    /// When to repeat a pass that `began` then, and has just ended.
    pub fn next_pass_at(&mut self, began: Instant) -> Instant {
        let now = Instant::now();
        let allowance = now + BURST * (1 + PAUSE_FACTOR);
        let rested_at = self.rested_at.max(began) + (now - began) * (1 + PAUSE_FACTOR);
        self.rested_at = rested_at.min(allowance + MAX_PAUSE);
        now + self.rested_at.saturating_duration_since(allowance)
    }
}

/// How long to wait after a failure that follows `earlier_failures` others in a row.
///
/// The bound begins at `first` and doubles up to `longest`. The delay is a random time in its upper half, so that what
/// failed together is not tried again together.
pub fn retry_delay(first: Duration, longest: Duration, earlier_failures: u32) -> Duration {
    let delays = ExponentialBuilder::new().with_min_delay(first / 2).with_max_delay(longest / 2);
    let mut delays = delays.with_jitter().without_max_times().build();
    delays.nth(earlier_failures.min(MAX_DOUBLINGS) as usize).unwrap_or(longest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_few_passes_need_no_pause_and_a_stream_of_them_takes_a_fifth_of_the_time() {
        const PASS: Duration = Duration::from_millis(100);
        let mut pace = Pace::default();
        let mut pauses = Vec::new();
        for _ in 0..20 {
            let began = Instant::now();
            tokio::time::advance(PASS).await;
            let pause = pace.next_pass_at(began) - Instant::now();
            tokio::time::advance(pause).await;
            pauses.push(pause);
        }
        assert_eq!(pauses[..10], [Duration::ZERO; 10]);
        assert_eq!(pauses[15..], [PASS * PAUSE_FACTOR; 5]);
    }

    #[test]
    fn the_delay_doubles_up_to_its_limit() {
        for (failures, bound) in [(0, 1), (1, 2), (4, 16), (5, 30), (u32::MAX, 30)] {
            let delay = retry_delay(Duration::from_secs(1), Duration::from_secs(30), failures);
            let bound = Duration::from_secs(bound);
            assert!((bound / 2..=bound).contains(&delay), "{delay:?} after {failures}");
        }
    }
}
