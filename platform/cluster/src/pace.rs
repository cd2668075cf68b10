//! Keeps a loop that looks at everything from taking a whole core while thousands of objects change.

use std::time::Duration;

use tokio::time::Instant;

const REST_FOR_EACH_UNIT_OF_WORK: u32 = 4;
const LONGEST_REST: Duration = Duration::from_secs(1);

/// When to repeat work that `began` then, and has just ended. In a small installation that is at once.
pub fn next_pass_at(began: Instant) -> Instant {
    Instant::now() + (began.elapsed() * REST_FOR_EACH_UNIT_OF_WORK).min(LONGEST_REST)
}
