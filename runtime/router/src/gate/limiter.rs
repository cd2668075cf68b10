//! One route's rate limit, in bounded memory. Time is passed in.
//!
//! It is a token bucket for each caller, kept as one number: the time at which the bucket is full again. A full bucket
//! needs no entry.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// How many callers have a bucket of their own.
const MAX_CALLERS: usize = 25_000;
/// How many buckets any further callers share. To forget a caller instead would let a flood reset its own limit.
const SHARED_BUCKETS: u64 = 1024;
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Limiter {
    /// How long a bucket takes to gain one request, in nanoseconds.
    interval: u64,
    /// How long an empty bucket takes to fill.
    period: u64,
    /// Times are nanoseconds since this.
    began: Instant,
    /// Keyed at random, so that nobody can choose whose bucket to share.
    hasher: RandomState,
    buckets: Mutex<Buckets>,
}

/// When each bucket is full again.
struct Buckets {
    own: HashMap<u64, u64>,
    shared: HashMap<u64, u64>,
    next_sweep: Instant,
}

impl Limiter {
    pub fn new(requests: u32, period: Duration, now: Instant) -> Self {
        let period = nanoseconds(period);
        let buckets = Mutex::new(Buckets { own: HashMap::new(), shared: HashMap::new(), next_sweep: now });
        Self { interval: period / u64::from(requests), period, began: now, hasher: RandomState::new(), buckets }
    }

    /// Counts one request, or says how long its caller must wait. A refused request is not counted.
    pub fn take(&self, caller: impl Hash, now: Instant) -> Result<(), Duration> {
        let caller = self.hasher.hash_one(caller);
        let time = nanoseconds(now.saturating_duration_since(self.began));
        let Buckets { own, shared, next_sweep } = &mut *self.buckets.lock();
        if now >= *next_sweep {
            *next_sweep = now + SWEEP_INTERVAL;
            for buckets in [&mut *own, &mut *shared] {
                buckets.retain(|_, full_at| *full_at > time);
                buckets.shrink_to(2 * buckets.len());
            }
        }
        let full_at = if own.len() < MAX_CALLERS || own.contains_key(&caller) {
            own.entry(caller).or_default()
        } else {
            shared.entry(caller % SHARED_BUCKETS).or_default()
        };
        let next_full_at = (*full_at).max(time) + self.interval;
        if next_full_at > time + self.period {
            return Err(Duration::from_nanos(next_full_at - time - self.period));
        }
        *full_at = next_full_at;
        Ok(())
    }
}

fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn a_burst_passes_and_then_one_request_for_each_interval() {
        let start = Instant::now();
        let limiter = Limiter::new(3, MINUTE, start);
        let take =
            |caller, second| limiter.take(caller, start + Duration::from_secs(second)).map_err(|it| it.as_secs());
        assert_eq!([0, 0, 0, 0, 5].map(|second| take("ada", second)), [Ok(()), Ok(()), Ok(()), Err(20), Err(15)]);
        assert_eq!(take("bob", 5), Ok(()));
        assert_eq!([20, 20].map(|second| take("ada", second)), [Ok(()), Err(20)]);
        // A long pause earns one burst, and no more.
        assert_eq!([900; 4].map(|second| take("ada", second).is_ok()), [true, true, true, false]);
    }

    #[test]
    fn a_flood_of_callers_takes_bounded_room_and_resets_nobody() {
        let start = Instant::now();
        let limiter = Limiter::new(1, MINUTE, start);
        let passed = (0..4 * MAX_CALLERS).filter(|caller| limiter.take(caller, start).is_ok()).count();
        assert_eq!(passed, MAX_CALLERS + SHARED_BUCKETS as usize);
        assert!(limiter.take(0_usize, start).is_err());
        assert!(limiter.take(0_usize, start + MINUTE).is_ok());
        let buckets = limiter.buckets.lock();
        assert!(buckets.own.capacity() < 16 && buckets.shared.is_empty());
    }
}
