//! What the worker reports of each job, to a store that the test plays.

use futures::future::BoxFuture;
use jiff::Timestamp;
use meitner_store_protocol::jobs::{Call, Origin, Work};
use meitner_store_protocol::workers::{Lease, LeasedJob, Outcome};
use meitner_store_protocol::{self as protocol, Code, Reply, Request, Scope, StoreClient, Transport};
use parking_lot::Mutex;

use super::fixtures::{catalog, release};
use super::*;

/// Gives out one job, and fails its first settle.
struct PlayedStore {
    job: Mutex<Option<LeasedJob>>,
    has_failed: Mutex<bool>,
    settled: mpsc::Sender<Outcome>,
}

impl Transport for PlayedStore {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Reply, protocol::Refusal>> {
        let reply = match request {
            Request::LeaseJobs(_) => self.job.lock().take().map(|job| Ok(Reply::LeaseJobs(vec![job]))),
            Request::Settle(settle) => {
                let has_failed = std::mem::replace(&mut *self.has_failed.lock(), true);
                if has_failed {
                    self.settled.send(settle.outcome).unwrap();
                    Some(Ok(Reply::Settle(true)))
                } else {
                    Some(Err(protocol::Refusal::new(Code::Unavailable, "down")))
                }
            }
            _ => Some(Ok(Reply::RenewLeases(Vec::new()))),
        };
        match reply {
            Some(reply) => Box::pin(std::future::ready(reply)),
            None => Box::pin(std::future::pending::<Result<Reply, protocol::Refusal>>()),
        }
    }
}

struct Working {
    bench: Bench,
    shutdown: CancellationToken,
    settled: mpsc::Receiver<Outcome>,
}

fn job(function: &str, release: Option<&str>) -> LeasedJob {
    LeasedJob {
        lease: Lease { job: "1".into(), token: 1 },
        scope: Scope::new("shop", Some("shop")),
        release: release.map(str::to_owned),
        origin: Origin::Call,
        work: Work::Call(Call { function: function.into(), method: "GET".into(), uri: "/".into(), ..Call::default() }),
        attempt: 1,
        depth: 0,
        timeout: None,
        trace: None,
        enqueued_at: Timestamp::now(),
    }
}

/// A router that serves `shop-2`, can reach `shop-1`, and has this job.
fn start(job: LeasedJob, refusal: Option<Refusal>, grace: Duration) -> Working {
    let (sender, settled) = mpsc::channel();
    let store = PlayedStore { job: Mutex::new(Some(job)), has_failed: Mutex::new(false), settled: sender };
    let settings = Settings { store: Some(StoreClient::new(store)), ..Settings::default() };
    let bench = Setup { settings, refusal, ..Setup::default() }.start();
    let mut catalog = catalog(&[&release("shop-2", &[])]);
    let standby = release("shop-1", &[]);
    catalog.standby.push(meitner_catalog::StandbyRelease { release: standby, takes_calls: true, serves_files: false });
    bench.router.switch_to(&catalog);
    let shutdown = CancellationToken::new();
    bench._runtime.spawn(bench.router.clone().work_with_grace(shutdown.clone(), grace));
    Working { bench, shutdown, settled }
}

impl Working {
    /// The name of the outcome's variant.
    fn outcome(&self) -> String {
        let outcome = format!("{:?}", self.settled.recv_timeout(DEADLINE).unwrap());
        outcome.split('(').next().unwrap().to_owned()
    }

    /// The function's connection, once it has the request.
    fn running(&self) -> (Socket, Message) {
        let mut function = self.bench.accept();
        let seen = function.read_request().unwrap();
        (function, seen)
    }
}

#[test]
fn a_job_stays_on_its_release_and_one_with_none_goes_to_the_live_one() {
    for (pin, expected) in [(Some("shop-1"), "meitner-release=shop-1"), (None, "meitner-release=shop-2")] {
        let working = start(job("f", pin), None, Duration::ZERO);
        let (mut function, seen) = working.running();
        assert_eq!(seen.header("baggage"), Some(expected));
        function.write(OK);
        assert_eq!(working.outcome(), "Answered");
    }
}

#[test]
fn only_the_functions_own_trouble_costs_a_try() {
    let old = |job: LeasedJob| LeasedJob { enqueued_at: Timestamp::UNIX_EPOCH, ..job };
    let of_preview = LeasedJob { scope: Scope::new("shop", Some("shop.pr-1")), ..job("f", None) };
    for (job, refusal, expected) in [
        (job("f", None), Refusal::Broken, "Failed"),
        (job("f", None), Refusal::Unavailable, "NotRun"),
        (old(job("f", Some("shop-9"))), Refusal::Broken, "NotRun"),
        (job("gone", None), Refusal::Broken, "NotRun"),
        (old(job("gone", None)), Refusal::Broken, "Undeliverable"),
        (old(of_preview), Refusal::Broken, "Undeliverable"),
    ] {
        assert_eq!(start(job.clone(), Some(refusal), Duration::ZERO).outcome(), expected, "{job:?}");
    }
}

#[test]
fn a_jobs_timeout_is_for_its_whole_answer() {
    for sent in ["", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\npart"] {
        let working = start(LeasedJob { timeout: Some(Duration::from_secs(3)), ..job("f", None) }, None, DEADLINE);
        let (mut function, _) = working.running();
        function.write(sent);
        assert_eq!(working.outcome(), "TimedOut");
    }
}

#[test]
fn at_shutdown_a_try_may_end_within_the_grace_and_is_else_given_back() {
    for (grace, answer, expected) in [(DEADLINE, OK, "Answered"), (Duration::ZERO, "", "NotRun")] {
        let working = start(job("f", None), None, grace);
        let (mut function, _) = working.running();
        working.shutdown.cancel();
        function.write(answer);
        assert_eq!(working.outcome(), expected);
    }
}
