//! A store with a clock that the test moves, and blocking calls to it.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use futures::FutureExt;
use meitner_store_protocol::jobs::{Answer, Call, Enqueue, GetJob, JobDetail, Policy, Retry};
use meitner_store_protocol::tracks::ListPreviews;
use meitner_store_protocol::workers::{LeaseJobs, LeasedJob, Outcome, Settle, WorkerKind};
use meitner_store_protocol::{Blob, Code, Operation, Payload, Scope, StoreClient, new_id};
use prometheus_client::registry::Registry;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::databases::new_postgres;
use crate::sql::{millis, timestamp};
use crate::{Location, Settings, Store, database};

pub const SECOND: Duration = Duration::from_secs(1);
const START: i64 = 1_800_000_000_000;

/// Runs a test on each database.
pub fn on_both(test: impl Fn(&Harness)) {
    on_both_with(Settings::default(), test);
}

/// The same with other settings. Afterwards, the counters must agree with the rows.
pub fn on_both_with(settings: Settings, test: impl Fn(&Harness)) {
    let directory = TempDir::new().unwrap();
    for (name, location) in [("SQLite", Location::Sqlite(directory.path().join("db"))), ("PostgreSQL", new_postgres())]
    {
        println!("on {name}");
        let harness = Harness::new(location, settings.clone());
        test(&harness);
        let unfinished = harness.number("SELECT COUNT(*) FROM jobs WHERE finished_at IS NULL AND run IS NULL");
        assert_eq!(harness.counter("jobs"), unfinished);
        let dead = harness.number("SELECT COUNT(*) FROM jobs WHERE reason <> 'cancelled'");
        assert_eq!(harness.counter("deadLetters"), dead);
    }
}

pub struct Harness {
    pub location: Location,
    pub client: StoreClient,
    pub runtime: Runtime,
    settings: Settings,
    time: Arc<AtomicI64>,
}

impl Harness {
    pub fn new(location: Location, settings: Settings) -> Self {
        Self::with_time(location, settings, Arc::new(AtomicI64::new(START)))
    }

    fn with_time(location: Location, mut settings: Settings, time: Arc<AtomicI64>) -> Self {
        let shared = time.clone();
        settings.clock = Some(Arc::new(move || timestamp(shared.load(Ordering::SeqCst))));
        let client = Store::open(location.clone(), settings.clone(), &mut Registry::default()).unwrap().client();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        Self { location, client, runtime, settings, time }
    }

    /// Another store on the same database and clock, which begins with nothing in memory.
    pub fn replica(&self) -> Self {
        Self::with_time(self.location.clone(), self.settings.clone(), self.time.clone())
    }

    /// Does an operation that must succeed.
    #[track_caller]
    pub fn call<O: Operation>(&self, operation: O) -> O::Reply {
        self.runtime.block_on(self.client.call(operation)).unwrap()
    }

    /// Does an operation that may be refused.
    pub fn try_call<O: Operation>(&self, operation: O) -> Result<O::Reply, Code> {
        self.runtime.block_on(self.client.call(operation)).map_err(|refusal| refusal.code)
    }

    /// Does an operation that waits, and calls `meanwhile` once that has read its job or run for the first time.
    pub fn wait_during<O: Operation>(&self, operation: O, meanwhile: impl FnOnce()) -> Result<O::Reply, Code> {
        let mut wait = pin!(self.client.call(operation));
        let early = self.runtime.block_on(async { wait.as_mut().now_or_never() });
        // The reader answers in order.
        assert_eq!(self.try_call(GetJob { scope: None, id: new_id() }), Err(Code::NotFound));
        meanwhile();
        early.unwrap_or_else(|| self.runtime.block_on(wait)).map_err(|refusal| refusal.code)
    }

    /// Moves the clock in one step, which to leases is an outage of the store, and has a batch run.
    pub fn advance(&self, time: Duration) {
        self.time.fetch_add(millis(time), Ordering::SeqCst);
        self.call(ListPreviews {});
    }

    /// Lets time pass with the store up, so that leases expire.
    pub fn elapse(&self, seconds: u32) {
        for _ in 0..seconds {
            self.advance(SECOND);
        }
    }

    /// Leases the jobs that are due for a router, without waiting for any.
    pub fn lease(&self, count: u32) -> Vec<LeasedJob> {
        self.lease_as(WorkerKind::Router, count)
    }

    pub fn lease_as(&self, kind: WorkerKind, count: u32) -> Vec<LeasedJob> {
        let jobs = self.runtime.block_on(async {
            let mut lease = pin!(self.client.call(LeaseJobs { kind, count }));
            if let Some(jobs) = lease.as_mut().now_or_never() {
                return jobs.unwrap();
            }
            // A batch answers its workers before its operations.
            self.client.call(ListPreviews {}).await.unwrap();
            lease.now_or_never().map(Result::unwrap).unwrap_or_default()
        });
        // A batch that began while the worker still waited must end before the test moves the clock.
        self.call(ListPreviews {});
        jobs
    }

    /// Leases the one job that must be due.
    #[track_caller]
    pub fn lease_one(&self) -> LeasedJob {
        let mut jobs = self.lease(100);
        assert_eq!(jobs.len(), 1, "{jobs:?}");
        jobs.remove(0)
    }

    pub fn settle(&self, job: &LeasedJob, outcome: Outcome) -> bool {
        self.call(Settle { lease: job.lease.clone(), outcome })
    }

    #[track_caller]
    pub fn job(&self, id: &str) -> JobDetail {
        self.call(GetJob { scope: None, id: id.to_owned() })
    }

    /// Runs statements behind the store's back.
    pub fn script(&self, sql: &str) {
        database::connect(&self.location).unwrap().script(sql).unwrap();
    }

    /// The result of a query for one number.
    pub fn number(&self, sql: &str) -> i64 {
        database::connect(&self.location).unwrap().query(sql, &[]).unwrap()[0].get(0).unwrap()
    }

    /// A stored counter, such as `bytes`, over all namespaces.
    pub fn counter(&self, name: &str) -> i64 {
        self.number(&format!("SELECT CAST(COALESCE(SUM(value), 0) AS BIGINT) FROM counters WHERE name = '\"{name}\"'"))
    }
}

/// A track of the namespace `team`.
pub fn scope(track: &str) -> Scope {
    Scope::new("team", Some(track))
}

pub fn blob(text: &str) -> Blob {
    Blob(text.to_owned().into())
}

/// A function's answer in JSON.
pub fn answered(status: u16, body: &str) -> Outcome {
    let payload = Payload { content_type: "application/json".into(), body: blob(body) };
    Outcome::Answered(Answer { status, payload, truncated: false })
}

/// An async call in the track `shop`, with three tries that are one and two seconds apart.
pub fn enqueue(function: &str) -> Enqueue {
    Enqueue {
        id: new_id(),
        scope: scope("shop"),
        release: None,
        call: Call { function: function.into(), method: "POST".into(), body: blob("in"), ..Call::default() },
        policy: Policy {
            retry: Retry { max_attempts: 3, backoff_base: SECOND, backoff_cap: 60 * SECOND, jitter: false },
            max_age: 3600 * SECOND,
            timeout: None,
            max_running: 32,
            on_success: None,
            on_failure: None,
        },
        delay: Duration::ZERO,
        dedup_key: None,
        depth: 0,
    }
}
