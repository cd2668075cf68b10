//! Counts the jobs that a router has, and keeps places for namespaces that have none.
//!
//! Long calls of a few namespaces can take all ordinary places. The router then still asks for one job now and then. The
//! store offers that of the namespace with the fewest running, so if one with none waits, it is that one's. Any other is
//! given back.

use std::time::Duration;

use tokio::time::timeout;

use super::usage::{Counted, Usage};

/// How many jobs of any namespaces one router has at once.
const MAX_JOBS: usize = 256;
/// How many more it takes, each of a namespace that has no other.
const SPARE_JOBS: usize = 32;
/// How often a full router asks while no job ends. Each time, it may have to give a job back.
const ASK_INTERVAL: Duration = Duration::from_secs(1);

/// The number of jobs, by namespace.
pub(super) struct JobPlaces(Usage);

impl JobPlaces {
    pub fn new() -> Self {
        Self(Usage::new())
    }

    /// Waits until the router should ask for jobs.
    pub async fn wait_for_room(&self) {
        let total = self.0.total();
        if total >= MAX_JOBS {
            _ = timeout(ASK_INTERVAL, self.0.wait_below(total)).await;
            self.0.wait_below(MAX_JOBS + SPARE_JOBS).await;
        }
    }

    /// How many jobs to ask for after that wait.
    pub fn wanted(&self) -> usize {
        MAX_JOBS.saturating_sub(self.0.total()).max(1)
    }

    /// Gives a job a place, unless only spare ones are left and its namespace has a job already.
    pub fn admit(&self, namespace: &str) -> Option<Counted> {
        let has_room = self.0.total() < MAX_JOBS || self.0.of(namespace) == 0;
        if has_room { Some(self.0.count(namespace, 1)) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn two_namespaces_with_long_calls_leave_a_place_for_a_third() {
        let places = JobPlaces::new();
        let long = Vec::from_iter(["shop", "blog"].repeat(MAX_JOBS).into_iter().filter_map(|it| places.admit(it)));
        assert_eq!(long.len(), MAX_JOBS);
        assert!(places.wait_for_room().now_or_never().is_none());
        places.wait_for_room().await;
        assert_eq!(places.wanted(), 1);
        let third = places.admit("wiki").unwrap();
        assert!(places.admit("wiki").is_none());

        // Its next job does not wait for the interval.
        let mut room = pin!(places.wait_for_room());
        assert!(room.as_mut().now_or_never().is_none());
        drop(third);
        assert!(room.now_or_never().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_router_with_no_spare_place_asks_for_nothing() {
        let places = JobPlaces::new();
        let _all = Vec::from_iter((0..MAX_JOBS + SPARE_JOBS).map(|number| places.admit(&number.to_string())));
        assert!(timeout(10 * ASK_INTERVAL, places.wait_for_room()).await.is_err());
    }
}
