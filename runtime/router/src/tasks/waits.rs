//! The requests that wait for a job or a run to end, as `Prefer: wait=N` of RFC 7240 asks.
//!
//! It is only a preference. A request that cannot wait, for any reason, is answered as if it had not asked to.

use std::num::IntErrorKind;
use std::time::Duration;

use http::HeaderMap;
use meitner_store_protocol::Operation;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::store::Store;
use super::usage::{Counted, Usage};

/// Shorter than the 60 s after which common proxies give up on an answer.
const MAX_WAIT_SECONDS: u64 = 30;
/// How many outside clients may wait, and how many functions besides. Each holds a connection to the store.
const MAX_WAITERS: usize = 512;
/// How many of either may wait for one namespace's work.
const MAX_WAITERS_OF_NAMESPACE: usize = 256;

/// A router's waiters, by the namespace of what they wait for.
pub(super) struct Waits {
    outside: Usage,
    inside: Usage,
    stopping: CancellationToken,
}

/// A request's right to wait.
pub(super) struct Waiter {
    deadline: Instant,
    stopping: CancellationToken,
    _place: Counted,
}

impl Waits {
    pub fn new() -> Self {
        Self { outside: Usage::new(), inside: Usage::new(), stopping: CancellationToken::new() }
    }

    /// Lets a request wait, if it asks to and there is room.
    pub fn admit(&self, headers: &HeaderMap, namespace: &str, is_inside: bool) -> Option<Waiter> {
        let deadline = Instant::now() + preferred_wait(headers)?;
        let usage = if is_inside { &self.inside } else { &self.outside };
        // It is counted first, so that two threads cannot both take the last place.
        let place = usage.count(namespace, 1);
        if usage.total() > MAX_WAITERS || usage.of(namespace) > MAX_WAITERS_OF_NAMESPACE {
            return None;
        }
        Some(Waiter { deadline, stopping: self.stopping.clone(), _place: place })
    }

    /// Ends all waits, and any that begin later.
    pub fn stop(&self) {
        self.stopping.cancel();
    }
}

impl Waiter {
    /// What the store replies once the work has ended. It is `None` if the time is up, the router stops or the store refuses.
    pub async fn until_end<T, O>(&self, store: &Store, operation: O) -> Option<T>
    where
        O: Operation<Reply = Option<T>> + Clone,
    {
        let ended = async move {
            loop {
                if let Some(ended) = store.call(operation.clone()).await.ok()? {
                    return Some(ended);
                }
            }
        };
        self.stopping.run_until_cancelled(timeout_at(self.deadline, ended)).await?.ok()?
    }
}

/// How long a request would wait. As the RFC has it, only the first `wait` counts, and one that makes no sense is ignored.
fn preferred_wait(headers: &HeaderMap) -> Option<Duration> {
    let lines = headers.get_all("prefer").iter().filter_map(|line| line.to_str().ok());
    let mut preferences = lines.flat_map(|line| line.split(',')).filter_map(|it| it.split(';').next()?.split_once('='));
    let (_, value) = preferences.find(|(name, _)| name.trim().eq_ignore_ascii_case("wait"))?;
    let seconds = match value.trim().trim_matches('"').parse::<u64>() {
        Ok(seconds) => seconds.min(MAX_WAIT_SECONDS),
        Err(error) if *error.kind() == IntErrorKind::PosOverflow => MAX_WAIT_SECONDS,
        Err(_) => 0,
    };
    if seconds > 0 { Some(Duration::from_secs(seconds)) } else { None }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use futures::FutureExt;
    use futures::future::BoxFuture;
    use meitner_store_protocol::limits::END_WAIT;
    use meitner_store_protocol::runs::{GetRun, WaitForRun};
    use meitner_store_protocol::{Code, Refusal, Reply, Request, StoreClient, Transport};
    use tokio::time::sleep;

    use super::*;

    /// A store whose runs never end.
    struct PlayedStore {
        knows_waits: bool,
    }

    impl Transport for PlayedStore {
        fn send(&self, _: Request) -> BoxFuture<'_, Result<Reply, Refusal>> {
            if self.knows_waits {
                sleep(END_WAIT).map(|()| Ok(Reply::WaitForRun(None))).boxed()
            } else {
                ready(Err(Refusal::new(Code::BadRequest, "the store cannot read the operation"))).boxed()
            }
        }
    }

    fn prefer(lines: &[&str]) -> HeaderMap {
        let mut headers = HeaderMap::new();
        for line in lines {
            headers.append("prefer", line.parse().unwrap());
        }
        headers
    }

    /// How many seconds of the paused clock pass in a wait for ten.
    async fn seconds_waited(waits: &Waits, knows_waits: bool) -> u64 {
        let (store, began) = (Store::new(StoreClient::new(PlayedStore { knows_waits })), Instant::now());
        let waiter = waits.admit(&prefer(&["wait=10"]), "shop", false).unwrap();
        assert_eq!(waiter.until_end(&store, WaitForRun(GetRun { scope: None, id: "1".into() })).await, None);
        began.elapsed().as_secs()
    }

    #[test]
    fn the_first_wait_counts_up_to_the_cap_and_nonsense_is_ignored() {
        let seconds = |lines: &[&str]| preferred_wait(&prefer(lines)).map(|time| time.as_secs());
        assert_eq!(seconds(&["respond-async, Wait = \"5\"; a=b", "wait=9"]), Some(5));
        assert_eq!(seconds(&["return=minimal; wait=1", "wait=31"]), Some(30));
        assert_eq!(seconds(&["wait=99999999999999999999999"]), Some(30));
        for line in ["", "wait", "wait=", "wait=0", "wait=-1", "wait=1.5", "await=1"] {
            assert_eq!(seconds(&[line]), None, "{line}");
        }
    }

    #[test]
    fn neither_one_namespace_nor_outside_clients_take_all_places() {
        let (waits, headers) = (Waits::new(), prefer(&["wait=1"]));
        let fill = |namespace: &str| Vec::from_iter(std::iter::from_fn(|| waits.admit(&headers, namespace, false)));
        let (shop, blog) = (fill("shop"), fill("blog"));
        assert_eq!((shop.len(), blog.len(), fill("wiki").len()), (256, 256, 0));
        assert!(waits.admit(&headers, "shop", true).is_some());
        drop(shop);
        assert_eq!(fill("wiki").len(), 256);
    }

    #[tokio::test(start_paused = true)]
    async fn a_wait_lasts_its_time_unless_the_store_is_older_or_the_router_stops() {
        let waits = Waits::new();
        assert_eq!(seconds_waited(&waits, true).await, 10);
        assert_eq!(seconds_waited(&waits, false).await, 0);
        let stop = sleep(Duration::from_secs(5)).map(|()| waits.stop());
        assert_eq!(tokio::join!(seconds_waited(&waits, true), stop).0, 5);
    }
}
