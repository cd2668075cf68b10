//! The leases of the jobs that a router has, and their renewal.

use std::collections::HashMap;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use meitner_store_protocol::limits::LEASE;
use meitner_store_protocol::workers::{Lease, RenewLeases};
use parking_lot::Mutex;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::store::Store;

/// Several renewals in a row may fail or hang before a lease ends.
const RENEW_INTERVAL: Duration = Duration::from_secs(3);

/// Leases, each with the time until which it is certain.
#[derive(Default)]
pub(super) struct Held(Mutex<HashMap<Lease, Instant>>);

impl Held {
    pub fn insert(&self, lease: Lease, until: Instant) {
        self.0.lock().insert(lease, until);
    }

    pub fn remove(&self, lease: &Lease) {
        self.0.lock().remove(lease);
    }

    /// Whether no other router can have been given the lease's job.
    pub fn is_certain(&self, lease: &Lease) -> bool {
        self.0.lock().get(lease).is_some_and(|until| Instant::now() < *until)
    }

    /// Keeps all leases. Never returns.
    ///
    /// A renewal does not wait for the one before. That may hang at a frozen replica, while another one ends the leases.
    pub async fn renew(&self, store: &Store) {
        let mut ticks = interval(RENEW_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut renewals = FuturesUnordered::new();
        loop {
            tokio::select! {
                _ = ticks.tick() => renewals.push(self.renew_once(store)),
                Some(()) = renewals.next() => {}
            }
        }
    }

    async fn renew_once(&self, store: &Store) {
        let leases = Vec::from_iter(self.0.lock().keys().cloned());
        if leases.is_empty() {
            return;
        }
        let asked = Instant::now();
        let Ok(void) = store.call(RenewLeases { leases: leases.clone() }).await else { return };
        let mut held = self.0.lock();
        for lease in &leases {
            if void.contains(lease) {
                held.remove(lease);
            } else if let Some(until) = held.get_mut(lease) {
                *until = (*until).max(asked + LEASE);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};
    use std::sync::atomic::AtomicU32;
    use std::sync::atomic::Ordering::Relaxed;

    use futures::future::BoxFuture;
    use meitner_store_protocol::{Refusal, Reply, Request, StoreClient, Transport};
    use tokio::time::timeout;

    use super::*;

    /// Leaves its first renewals unanswered, and then says that the leases with the token 0 are void.
    struct PlayedStore {
        unanswered: u32,
        asked: AtomicU32,
    }

    impl Transport for PlayedStore {
        fn send(&self, request: Request) -> BoxFuture<'_, Result<Reply, Refusal>> {
            let Request::RenewLeases(RenewLeases { mut leases }) = request else { panic!("{request:?}") };
            if self.asked.fetch_add(1, Relaxed) < self.unanswered {
                return Box::pin(pending::<Result<Reply, Refusal>>());
            }
            leases.retain(|lease| lease.token == 0);
            Box::pin(ready(Ok::<_, Refusal>(Reply::RenewLeases(leases))))
        }
    }

    /// Whether a new lease is certain after it has been renewed for some time.
    async fn is_kept(token: i64, unanswered: u32, time: Duration) -> bool {
        let store = Store::new(StoreClient::new(PlayedStore { unanswered, asked: AtomicU32::new(0) }));
        let (held, lease) = (Held::default(), Lease { job: "1".into(), token });
        held.insert(lease.clone(), Instant::now() + LEASE);
        timeout(time, held.renew(&store)).await.unwrap_err();
        held.is_certain(&lease)
    }

    #[tokio::test(start_paused = true)]
    async fn a_lease_is_kept_though_some_renewals_hang() {
        assert!(is_kept(1, 0, 10 * LEASE).await);
        assert!(is_kept(1, 3, LEASE).await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_lease_ends_when_it_is_void_or_no_renewal_is_answered() {
        assert!(!is_kept(0, 0, RENEW_INTERVAL).await);
        assert!(!is_kept(1, u32::MAX, LEASE).await);
    }
}
