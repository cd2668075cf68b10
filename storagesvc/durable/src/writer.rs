//! The one thread that writes. It takes all waiting operations as a batch, and answers them after the commit.
//!
//! It also holds the workers that wait for jobs, and sleeps until a job, a timer or a worker's wait is due.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use meitner_store_protocol::limits::LEASE_WAIT;
use meitner_store_protocol::workers::{LeaseJobs, LeasedJob, Outcome, Settle, WorkerKind};
use meitner_store_protocol::{Refusal, Reply, Request};

use crate::metrics::Metrics;
use crate::operations::{Pending, Responder};
use crate::session::Session;
use crate::waiters::Waiters;

const MAX_BATCH: usize = 256;
/// How long operations are refused at once after a batch has failed, so that a database that is down is not flooded.
const FAILURE_PAUSE: Duration = Duration::from_millis(250);
/// How long the writer then waits before it tries by itself.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// Bounds a sleep, as the clock may be set meanwhile.
const MAX_SLEEP: Duration = Duration::from_secs(60);

pub enum Message {
    Operation(Pending),
    /// Another replica may have left jobs.
    #[cfg(feature = "postgres")]
    Wake,
    Stop,
}

struct Worker {
    request: LeaseJobs,
    responder: Responder,
    deadline: Instant,
}

pub struct Writer {
    session: Session,
    metrics: Metrics,
    waiters: Waiters,
    operations: Vec<Pending>,
    /// The longest-waiting is first.
    workers: Vec<Worker>,
    /// Settles the jobs that were leased to a worker just as it went.
    returned: Vec<Request>,
    /// Whether another replica has said that the cache is out of date.
    is_behind: bool,
    failure: Option<(Instant, Refusal)>,
}

impl Writer {
    pub fn new(session: Session, metrics: Metrics, waiters: Waiters) -> Self {
        let (operations, workers, returned) = Default::default();
        Self { session, metrics, waiters, operations, workers, returned, is_behind: false, failure: None }
    }

    /// Works until it is told to stop.
    pub fn run(mut self, inbox: &Receiver<Message>) {
        while self.receive(inbox) {
            self.workers.retain(|worker| !worker.responder.is_closed());
            self.operations.retain(|operation| !operation.responder.is_closed());
            match self.failure.clone() {
                Some((at, refusal)) if at.elapsed() < FAILURE_PAUSE => self.refuse_all(&refusal),
                Some(_) => self.run_batch(),
                None if !self.operations.is_empty() || self.until_batch().is_zero() => self.run_batch(),
                None => {}
            }
            let now = Instant::now();
            for worker in self.workers.extract_if(.., |worker| worker.deadline <= now) {
                let _ = worker.responder.send(Ok(Reply::LeaseJobs(Vec::new())));
            }
        }
    }

    /// Waits for a message or for something to be due, and takes all that have come. It is false if the store is to stop.
    fn receive(&mut self, inbox: &Receiver<Message>) -> bool {
        let first_deadline =
            self.workers.first().map(|worker| worker.deadline.saturating_duration_since(Instant::now()));
        let first = match inbox.recv_timeout(self.until_batch().min(first_deadline.unwrap_or(MAX_SLEEP))) {
            Ok(message) => message,
            Err(error) => return error == RecvTimeoutError::Timeout,
        };
        for message in std::iter::once(first).chain(inbox.try_iter()).take(MAX_BATCH) {
            match message {
                Message::Operation(operation) => self.take(operation),
                #[cfg(feature = "postgres")]
                Message::Wake => self.is_behind = true,
                Message::Stop => return false,
            }
        }
        true
    }

    fn take(&mut self, operation: Pending) {
        if let Request::LeaseJobs(request) = &*operation.request {
            let request = LeaseJobs { kind: request.kind, count: request.count.max(1) };
            self.workers.push(Worker {
                request,
                responder: operation.responder,
                deadline: Instant::now() + LEASE_WAIT,
            });
        } else {
            self.operations.push(operation);
        }
    }

    /// How long it is until a batch is needed, if no operation comes.
    fn until_batch(&self) -> Duration {
        if let Some((at, _)) = &self.failure {
            return RETRY_DELAY.saturating_sub(at.elapsed());
        }
        if !self.returned.is_empty() || (self.is_behind && !self.workers.is_empty()) {
            return Duration::ZERO;
        }
        let Session { cache, settings, timers, clock, .. } = &self.session;
        // A replica that dies tells nobody of its leases and timers, so the others keep looking.
        let mut due = timers.next_due(self.session.is_shared() || cache.queues.running() > 0);
        for kind in [WorkerKind::Router, WorkerKind::Broker] {
            if self.workers.iter().any(|worker| worker.request.kind == kind) {
                due = due.min(cache.queues.next_due(kind, settings.max_running).unwrap_or(i64::MAX));
            }
        }
        Duration::from_millis(u64::try_from(due.saturating_sub(clock.now())).unwrap_or(0))
    }

    fn run_batch(&mut self) {
        let started = Instant::now();
        let asked = self.operations.iter().map(|operation| &*operation.request);
        let requests: Vec<&Request> = asked.chain(&self.returned).collect();
        let workers: Vec<&LeaseJobs> = self.workers.iter().map(|worker| &worker.request).collect();
        let result = self.session.run(&requests, &workers);
        self.returned.clear();
        let answers = match result {
            Ok(answers) => answers,
            Err(error) => return self.fail(error.to_refusal()),
        };
        if self.failure.take().is_some() {
            tracing::info!("the durable store works again");
        }
        self.is_behind = false;
        let commit_time = answers.has_written.then(|| started.elapsed());
        self.metrics.observe_batch(&self.session.cache, self.session.clock.now(), commit_time);

        for key in &answers.ended {
            self.waiters.wake(key);
        }
        for (worker, jobs) in std::mem::take(&mut self.workers).into_iter().zip(answers.leases) {
            if jobs.is_empty() {
                self.workers.push(worker);
            } else if let Err(Ok(Reply::LeaseJobs(jobs))) = worker.responder.send(Ok(Reply::LeaseJobs(jobs))) {
                self.returned.extend(jobs.into_iter().map(give_back));
            }
        }
        for (operation, reply) in self.operations.drain(..).zip(answers.replies) {
            let _ = operation.responder.send(reply);
        }
    }

    fn fail(&mut self, refusal: Refusal) {
        if self.failure.as_ref().is_none_or(|(_, before)| *before != refusal) {
            tracing::error!("{refusal}");
        }
        self.metrics.observe_failure();
        self.refuse_all(&refusal);
        self.failure = Some((Instant::now(), refusal));
    }

    fn refuse_all(&mut self, refusal: &Refusal) {
        let workers = self.workers.drain(..).map(|worker| worker.responder);
        for responder in self.operations.drain(..).map(|operation| operation.responder).chain(workers) {
            let _ = responder.send(Err(refusal.clone()));
        }
    }
}

fn give_back(job: LeasedJob) -> Request {
    Settle { lease: job.lease, outcome: Outcome::NotRun("its worker had gone".into()) }.into()
}
