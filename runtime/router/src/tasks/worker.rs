//! Leases jobs from the store, keeps their leases while they are tried, and settles them.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use meitner_store_protocol::Code;
use meitner_store_protocol::jobs::Work;
use meitner_store_protocol::limits::LEASE;
use meitner_store_protocol::workers::{Lease, LeaseJobs, LeasedJob, Outcome, Settle, WorkerKind};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{debug, warn};

use super::held::Held;
use super::memory::JobMemory;
use super::places::JobPlaces;
use super::store::Store;
use super::usage::Counted;
use crate::abandoned::Running;
use crate::router::Router;

/// How many jobs a router takes in one go. That keeps a reply small, and leaves some of a burst to the other routers.
const MAX_BATCH: usize = 64;
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(100);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(1);
/// How long the store has to take back the last jobs. If it does not, their leases end by themselves.
const HAND_BACK_TIMEOUT: Duration = Duration::from_secs(2);

struct Worker {
    router: Arc<Router>,
    store: Arc<Store>,
    held: Held,
    places: JobPlaces,
    memory: JobMemory,
    tries: TaskTracker,
    /// From then on, no function is called.
    shutdown: CancellationToken,
    /// From then on, no function's answer is waited for.
    out_of_time: CancellationToken,
    /// From then on, the store is not waited for either.
    ended: CancellationToken,
}

impl Router {
    /// Does the store's jobs until `shutdown`, and then gives back those that it has. Without a store it returns at once.
    ///
    /// [`Self::run`] does this by itself, and lets the tries that are under way end first.
    pub async fn work(self: Arc<Self>, shutdown: CancellationToken) {
        self.work_with_grace(shutdown, Duration::ZERO).await;
    }

    /// The same, where the tries that are under way at `shutdown` have `grace` to end.
    pub(crate) async fn work_with_grace(self: Arc<Self>, shutdown: CancellationToken, grace: Duration) {
        let Some(store) = self.tasks.store.clone() else { return };
        let worker = Arc::new(Worker {
            router: self,
            store,
            held: Held::default(),
            places: JobPlaces::new(),
            memory: JobMemory::new(),
            tries: TaskTracker::new(),
            shutdown,
            out_of_time: CancellationToken::new(),
            ended: CancellationToken::new(),
        });
        let _ends_tries = worker.ended.clone().drop_guard();
        let all_jobs = async {
            worker.out_of_time.run_until_cancelled(worker.clone().take_jobs()).await;
            worker.tries.close();
            worker.tries.wait().await;
        };
        let deadline = async {
            worker.shutdown.cancelled().await;
            sleep(grace).await;
            worker.out_of_time.cancel();
            sleep(HAND_BACK_TIMEOUT).await;
        };
        tokio::select! {
            () = all_jobs => {}
            () = deadline => warn!("cannot settle the last jobs; other routers take them when their leases end"),
            () = worker.held.renew(&worker.store) => {}
        }
    }
}

impl Worker {
    /// Leases jobs until the router stops.
    ///
    /// A lease that has been asked for is waited for even then, or its jobs would be nobody's until it ends.
    async fn take_jobs(self: Arc<Self>) {
        let mut delay = FIRST_RETRY_DELAY;
        while let Some(count) = self.shutdown.run_until_cancelled(self.wait_for_room()).await {
            if self.is_stopping() {
                return;
            }
            let asked = Instant::now();
            match self.store.call(LeaseJobs { kind: WorkerKind::Router, count }).await {
                Ok(jobs) => {
                    delay = FIRST_RETRY_DELAY;
                    for job in jobs {
                        self.begin(job, asked + LEASE);
                    }
                }
                Err(refusal) => {
                    debug!(%refusal, "cannot lease jobs");
                    sleep(delay).await;
                    delay = LONGEST_RETRY_DELAY.min(2 * delay);
                }
            }
        }
    }

    /// Waits until the router can take jobs, and returns how many.
    async fn wait_for_room(&self) -> u32 {
        self.places.wait_for_room().await;
        self.memory.wait_for_room().await;
        self.router.leases.behind.wait_until(false).await;
        self.places.wanted().min(MAX_BATCH) as u32
    }

    fn is_stopping(&self) -> bool {
        self.shutdown.is_cancelled() || self.router.draining.load(Relaxed)
    }

    fn begin(self: &Arc<Self>, job: LeasedJob, held_until: Instant) {
        self.held.insert(job.lease.clone(), held_until);
        let place = self.places.admit(&job.scope.namespace);
        let request_bytes = match &job.work {
            Work::Call(call) => call.body.0.len(),
            Work::Forward { payload, .. } => payload.body.0.len(),
        };
        let request = if place.is_some() {
            let counted = self.memory.admit(&job.scope.namespace, request_bytes);
            counted.ok_or("the jobs of its namespace have used their share of the router's memory")
        } else {
            Err("its router was full, but for the places of namespaces with no running job")
        };
        let worker = self.clone();
        self.tries.spawn(async move {
            worker.ended.run_until_cancelled(worker.finish(job, request)).await;
            drop(place);
        });
    }

    /// Tries a job once, and settles it. One that had no room is given back, and `request` says why.
    async fn finish(&self, job: LeasedJob, request: Result<Counted, &'static str>) {
        let outcome = match &request {
            Ok(_) => self.try_while_allowed(&job).await,
            Err(reason) => Outcome::NotRun((*reason).to_owned()),
        };
        // The request may be large, and the store slow.
        drop(job.work);
        let answer_bytes = if let Outcome::Answered(answer) = &outcome { answer.payload.body.0.len() } else { 0 };
        let _answer = self.memory.count(&job.scope.namespace, answer_bytes);
        drop(request);
        self.settle(&job.lease, outcome).await;
        self.held.remove(&job.lease);
    }

    /// Tries a job, unless there comes a reason to give it back before its function has it.
    async fn try_while_allowed(&self, job: &LeasedJob) -> Outcome {
        let running = Running::default();
        let mut attempt = pin!(async {
            match &job.work {
                Work::Call(call) => self.router.deliver(job, call, &running).await,
                Work::Forward { to, payload } => self.router.forward(&self.store, job, to, payload).await,
            }
        });
        // This is asked before each step of the try. A router that was frozen so begins no job that another has done.
        let checked = poll_fn(|context| {
            if !running.is_set()
                && let Some(reason) = self.reason_to_give_back(&job.lease)
            {
                return Poll::Ready(Outcome::NotRun(reason.to_owned()));
            }
            attempt.as_mut().poll(context)
        });
        let stopped = async {
            self.shutdown.cancelled().await;
            if running.is_set() {
                self.out_of_time.cancelled().await;
            }
        };
        tokio::select! {
            biased;
            outcome = checked => outcome,
            () = stopped => Outcome::NotRun("its router stopped".to_owned()),
        }
    }

    fn reason_to_give_back(&self, lease: &Lease) -> Option<&'static str> {
        if self.is_stopping() {
            return Some("its router stopped");
        }
        if self.router.leases.behind.is_set() {
            return Some("its router had missed a deploy");
        }
        if self.held.is_certain(lease) { None } else { Some("its router's lease ended") }
    }

    /// Gives the store an outcome, for as long as that takes. Giving up would have the function run again.
    async fn settle(&self, lease: &Lease, mut outcome: Outcome) {
        let mut delay = FIRST_RETRY_DELAY;
        loop {
            let Err(refusal) = self.store.call(Settle { lease: lease.clone(), outcome: outcome.clone() }).await else {
                return;
            };
            if matches!(refusal.code, Code::Unavailable | Code::DiskFull | Code::Quota) {
                sleep(delay).await;
                delay = LONGEST_RETRY_DELAY.min(2 * delay);
            } else if matches!(outcome, Outcome::Answered(_)) {
                outcome = Outcome::Failed(format!("the store refused the function's answer: {refusal}"));
            } else {
                warn!(job = %lease.job, %refusal, "the store refused a job's outcome");
                return;
            }
        }
    }
}
