//! Feeds the ledger, and carries out what it decides.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use jiff::Timestamp;
use meitner_catalog::Catalog;
use meitner_cluster::Pace;
use meitner_wire::link::{Channel, ReleaseId, Target, ToExecutor, ToRouter};
use prometheus_client::registry::Registry;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep, sleep_until};
use tracing::{Instrument, info, info_span, warn};

use crate::api_keys::RouteKeys;
use crate::group::Action;
use crate::ledger::Ledger;
use crate::metrics::Metrics;
use crate::plans::Plans;
use crate::{Backend, Instance, InstanceSnapshot, Notice, ProvisioningLimits, Reports, StartError};

/// How often every group is looked at.
const SWEEP_INTERVAL: Duration = Duration::from_millis(500);
/// How often the groups for which requests wait are looked at.
const WAITING_INTERVAL: Duration = Duration::from_millis(10);

/// An executor before it leads. Its metrics and its [`Handle`] exist already.
pub struct Executor {
    handle: Handle,
    inbox: UnboundedReceiver<RouterMessage>,
    snapshot: watch::Sender<Arc<InstanceSnapshot>>,
    reports: watch::Sender<Reports>,
    metrics: Metrics,
    provisioning: ProvisioningLimits,
}

/// Connects routers to an executor, and shows what it knows.
#[derive(Clone)]
pub struct Handle {
    inbox: UnboundedSender<RouterMessage>,
    /// Every function's instances.
    pub snapshot: watch::Receiver<Arc<InstanceSnapshot>>,
    /// How far each Release is, for [`crate::write_reports`].
    pub reports: watch::Receiver<Reports>,
}

struct RouterMessage {
    router: Arc<str>,
    /// The connection that it came by.
    reply: UnboundedSender<ToRouter>,
    /// `None` is the end of that connection.
    message: Option<ToExecutor>,
}

/// The result of a call to the backend.
enum Finished {
    Start { target: Target, inputs: String, result: Result<Instance, StartError> },
    Check { instance: Instance, answers: bool },
    Proof { release: ReleaseId, tried: Vec<Target>, proven: Vec<Target> },
}

struct Driver<B: Backend> {
    executor: Executor,
    backend: Arc<B>,
    ledger: Ledger,
    plans: Plans<B::Plan>,
    keys: RouteKeys,
    /// Each router's latest connection.
    routers: HashMap<String, UnboundedSender<ToRouter>>,
    calls: JoinSet<Finished>,
    pace: Pace,
    /// Outdated plans are not made again before this.
    next_plan_at: tokio::time::Instant,
}

impl Handle {
    /// Serves one router until the channel closes.
    pub async fn serve_link(&self, Channel { sender: reply, mut receiver }: Channel<ToRouter, ToExecutor>) {
        let mut message = receiver.recv().await;
        let Some(ToExecutor::Hello { router, .. }) = &message else { return };
        let router = Arc::<str>::from(router.as_str());
        loop {
            let is_last = message.is_none();
            let sent = self.inbox.send(RouterMessage { router: router.clone(), reply: reply.clone(), message });
            if sent.is_err() || is_last {
                return;
            }
            message = receiver.recv().await;
        }
    }
}

impl Executor {
    /// Makes an executor, and registers its metrics.
    pub fn new(registry: &mut Registry) -> Self {
        let (sender, inbox) = unbounded_channel();
        let snapshot = watch::Sender::default();
        let reports = watch::Sender::default();
        let handle = Handle { inbox: sender, snapshot: snapshot.subscribe(), reports: reports.subscribe() };
        Self {
            handle,
            inbox,
            snapshot,
            reports,
            metrics: Metrics::new(registry),
            provisioning: ProvisioningLimits::default(),
        }
    }

    /// Sets other limits on provisioned concurrency than the default ones.
    pub fn with_provisioning(self, provisioning: ProvisioningLimits) -> Self {
        Self { provisioning, ..self }
    }

    /// A handle to it. What routers send waits until [`Self::run`] is called.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Runs until dropped. Notices that are waiting already count before anything is started or any router is heard.
    pub async fn run<B: Backend>(
        self,
        backend: Arc<B>,
        mut catalog: watch::Receiver<Arc<Catalog>>,
        mut notices: UnboundedReceiver<Notice>,
    ) {
        let mut driver = Driver {
            executor: self,
            backend,
            ledger: Ledger::new(Instant::now()),
            plans: Plans::new(),
            keys: RouteKeys::default(),
            routers: HashMap::new(),
            calls: JoinSet::new(),
            pace: Pace::default(),
            next_plan_at: tokio::time::Instant::now(),
        };
        driver.ledger.provisioner.limits = driver.executor.provisioning;
        driver.ledger.set_clock(Timestamp::now());
        let mut sweeps = interval(SWEEP_INTERVAL);
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut noticed = Vec::from_iter(std::iter::from_fn(|| notices.try_recv().ok()));
        let mut messages = Vec::new();
        driver.plan(catalog.borrow_and_update().clone());
        driver.take_notices(&mut noticed);
        loop {
            // What routers say can wait for the next sweep to show in a snapshot, and a cold start should not wait.
            let mut needs_snapshot = true;
            tokio::select! {
                biased;
                Ok(()) = catalog.changed() => driver.plan(catalog.borrow_and_update().clone()),
                () = sleep_until(driver.next_plan_at), if driver.plans.are_outdated() => {
                    driver.plan(catalog.borrow_and_update().clone());
                }
                1.. = notices.recv_many(&mut noticed, 4096) => needs_snapshot = driver.take_notices(&mut noticed),
                Some(Ok(finished)) = driver.calls.join_next() => {
                    needs_snapshot = driver.finish(finished);
                    while let Some(Ok(finished)) = driver.calls.try_join_next() {
                        needs_snapshot |= driver.finish(finished);
                    }
                }
                _ = sweeps.tick() => driver.sweep(),
                1.. = driver.executor.inbox.recv_many(&mut messages, 256) => {
                    messages.drain(..).for_each(|message| driver.receive(message));
                    needs_snapshot = false;
                }
                () = sleep(WAITING_INTERVAL), if driver.ledger.has_waiting_requests() => needs_snapshot = false,
            }
            driver.ledger.step(Instant::now());
            for action in std::mem::take(&mut driver.ledger.actions) {
                driver.carry_out(action);
            }
            driver.publish_reports();
            if needs_snapshot {
                driver.publish_snapshot();
            }
        }
    }
}

impl<B: Backend> Driver<B> {
    /// Plans every function that is served or warming, and tells routers of changed API keys.
    fn plan(&mut self, catalog: Arc<Catalog>) {
        let began = tokio::time::Instant::now();
        let planned = self.plans.follow(&catalog, &*self.backend);
        for message in self.keys.follow(&catalog, |source| self.backend.api_keys(source)) {
            for router in self.routers.values() {
                router.send(message.clone()).ok();
            }
        }
        self.ledger.follow(catalog, planned, Instant::now());
        self.next_plan_at = self.pace.next_pass_at(began);
    }

    /// Returns whether any of them was for the ledger.
    fn take_notices(&mut self, notices: &mut Vec<Notice>) -> bool {
        let mut is_ledger_changed = false;
        for notice in notices.drain(..) {
            match notice {
                Notice::Inputs => self.plans.inputs_changed(),
                Notice::Package(name) => self.plans.package_changed(name),
                notice => {
                    self.ledger.notice(notice, Instant::now());
                    is_ledger_changed = true;
                }
            }
        }
        is_ledger_changed
    }

    fn receive(&mut self, RouterMessage { router, reply, message }: RouterMessage) {
        if matches!(message, Some(ToExecutor::Hello { .. })) {
            info!(%router, "a router connected");
            self.routers.insert(router.to_string(), reply.clone());
            for keys in self.keys.all() {
                reply.send(keys).ok();
            }
        }
        let is_latest_connection = self.routers.get(&*router).is_some_and(|latest| latest.same_channel(&reply));
        if !is_latest_connection {
            return;
        }
        match message {
            Some(message) => self.ledger.receive(&router, message, Instant::now(), SystemTime::now()),
            None => {
                info!(%router, "a router disconnected");
                self.routers.remove(&*router);
                self.ledger.disconnected(&router, Instant::now());
            }
        }
    }

    /// Returns whether a snapshot should show the result before the next sweep.
    fn finish(&mut self, finished: Finished) -> bool {
        // A new executor checks every instance, and a snapshot after each would copy all others of its group.
        let needs_snapshot = !matches!(finished, Finished::Check { answers: true, .. });
        match finished {
            Finished::Start { target, inputs, result } => {
                match &result {
                    Ok(instance) => {
                        info!(function = %target, instance = instance.name, "started an instance");
                        self.executor.metrics.started(instance);
                    }
                    Err(failure) => {
                        warn!(function = %target, %failure, "cannot start an instance");
                        self.executor.metrics.failed_to_start(&target);
                    }
                }
                self.ledger.started(&target, &inputs, result, Instant::now());
            }
            Finished::Check { instance, answers } => self.ledger.checked(&instance, answers, Instant::now()),
            Finished::Proof { release, tried, proven } => self.ledger.proved(&release, &tried, &proven),
        }
        needs_snapshot
    }

    /// Lets time take its effect, and drops the plans and metrics of functions that are gone.
    fn sweep(&mut self) {
        self.ledger.set_clock(Timestamp::now());
        let mut forgotten = self.ledger.sweep(Instant::now());
        forgotten.retain(|target| self.plans.remove(target));
        if forgotten.is_empty() {
            return;
        }
        let left: HashSet<_> = self.plans.targets().map(|target| (&target.namespace, &target.name)).collect();
        for target in forgotten.iter().filter(|target| !left.contains(&(&target.namespace, &target.name))) {
            self.executor.metrics.forget(target);
        }
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Send(router, message) => {
                // A router that has lost its connection says what it holds when it is back.
                if let Some(connection) = self.routers.get(&router) {
                    connection.send(message).ok();
                }
            }
            Action::Start { target, size } => {
                let (inputs, plan) = self.plans.get(&target).expect("a group has inputs only while its plan is kept");
                let backend = self.backend.clone();
                let span = info_span!("cold_start", function = %target);
                let start = async move { Finished::Start { target, inputs, result: backend.start(plan, size).await } };
                self.calls.spawn(start.instrument(span));
            }
            Action::Prove(release, tried) => {
                let plans = Vec::from_iter(tried.iter().filter_map(|target| Some(self.plans.get(target)?.1)));
                let backend = self.backend.clone();
                let span = info_span!("proof", namespace = release.namespace, release = release.name);
                let prove = async move { Finished::Proof { release, tried, proven: backend.prove(plans).await } };
                self.calls.spawn(prove.instrument(span));
            }
            Action::Check(instance) => {
                let backend = self.backend.clone();
                self.calls.spawn(async move {
                    let answers = backend.check(&instance).await;
                    Finished::Check { instance, answers }
                });
            }
            Action::Stop(instance) => {
                self.executor.metrics.stopped(&instance);
                self.backend.stop(&instance);
            }
            Action::ScaleDown(target) => {
                if let Some((_, plan)) = self.plans.get(&target) {
                    self.backend.scale_down(&plan);
                }
            }
        }
    }

    fn publish_reports(&self) {
        if *self.executor.reports.borrow() != self.ledger.reports {
            self.executor.reports.send_replace(self.ledger.reports.clone());
        }
    }

    fn publish_snapshot(&mut self) {
        let changes = self.ledger.take_changes();
        self.executor.snapshot.send_if_modified(|snapshot| InstanceSnapshot::update(snapshot, changes));
    }
}
