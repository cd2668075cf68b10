//! Feeds the ledger, and carries out what it decides.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use meitner_catalog::{Catalog, LoadedRelease};
use meitner_wire::link::{Channel, Target, ToExecutor, ToRouter};
use prometheus_client::registry::Registry;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep, sleep_until};
use tracing::{info, warn};

use crate::group::{Action, Policy};
use crate::ledger::Ledger;
use crate::metrics::Metrics;
use crate::plans::Plans;
use crate::{Backend, Instance, InstanceSnapshot, Notice, Reports, StartError};

const SWEEP_INTERVAL: Duration = Duration::from_millis(500);
const WAITING_INTERVAL: Duration = Duration::from_millis(10);

/// The parts of an executor that exist before it leads.
pub struct Executor {
    handle: Handle,
    inbox: UnboundedReceiver<RouterMessage>,
    snapshot: watch::Sender<Arc<InstanceSnapshot>>,
    reports: watch::Sender<Reports>,
    metrics: Metrics,
}

#[derive(Clone)]
pub struct Handle {
    inbox: UnboundedSender<RouterMessage>,
    pub snapshot: watch::Receiver<Arc<InstanceSnapshot>>,
    pub reports: watch::Receiver<Reports>,
}

/// `None` is the end of the connection that `reply` belongs to.
struct RouterMessage {
    router: Arc<str>,
    reply: UnboundedSender<ToRouter>,
    message: Option<ToExecutor>,
}

enum Done {
    Start(Target, String, Result<Instance, StartError>),
    Check(Instance, bool),
}

struct Driver<B: Backend> {
    executor: Executor,
    backend: Arc<B>,
    ledger: Ledger,
    plans: Plans<B::Plan>,
    routers: HashMap<String, UnboundedSender<ToRouter>>,
    work: JoinSet<Done>,
    /// An Environment, a Package, a Secret or a ConfigMap has changed since the plans were made.
    is_outdated: bool,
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
            if self.inbox.send(RouterMessage { router: router.clone(), reply: reply.clone(), message }).is_err()
                || is_last
            {
                return;
            }
            message = receiver.recv().await;
        }
    }
}

impl Executor {
    pub fn new(registry: &mut Registry) -> Self {
        let (sender, inbox) = unbounded_channel();
        let (snapshot, reports) = (watch::Sender::default(), watch::Sender::default());
        let handle = Handle { inbox: sender, snapshot: snapshot.subscribe(), reports: reports.subscribe() };
        Self { handle, inbox, snapshot, reports, metrics: Metrics::new(registry) }
    }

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
        let plans = Plans::new();
        let (routers, work, is_outdated) = Default::default();
        let (ledger, next_plan_at) = (Ledger::new(Instant::now()), tokio::time::Instant::now());
        let mut driver = Driver { executor: self, backend, ledger, plans, routers, work, is_outdated, next_plan_at };
        let mut sweeps = interval(SWEEP_INTERVAL);
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut noticed, mut heard) = (Vec::from_iter(std::iter::from_fn(|| notices.try_recv().ok())), Vec::new());
        driver.plan(catalog.borrow_and_update().clone());
        driver.notice(&mut noticed);
        loop {
            let mut is_news = true;
            tokio::select! {
                biased;
                Ok(()) = catalog.changed() => driver.plan(catalog.borrow_and_update().clone()),
                () = sleep_until(driver.next_plan_at), if driver.is_outdated => driver.plan(catalog.borrow_and_update().clone()),
                1.. = notices.recv_many(&mut noticed, 4096) => is_news = driver.notice(&mut noticed),
                Some(Ok(done)) = driver.work.join_next() => driver.finish(done),
                _ = sweeps.tick() => driver.sweep(),
                1.. = driver.executor.inbox.recv_many(&mut heard, 256) => {
                    heard.drain(..).for_each(|heard| driver.receive(heard));
                    is_news = false;
                }
                () = sleep(WAITING_INTERVAL), if driver.ledger.has_waiting_requests() => is_news = false,
            }
            driver.ledger.step(Instant::now());
            driver.act();
            driver.publish(is_news);
        }
    }
}

impl<B: Backend> Driver<B> {
    fn plan(&mut self, catalog: Arc<Catalog>) {
        let began = tokio::time::Instant::now();
        let warming = catalog.warming.iter().flat_map(LoadedRelease::functions);
        let functions = catalog.all_functions().map(|served| (**served).clone()).chain(warming);
        let functions: HashMap<_, _> = functions.map(|served| (served.target.clone(), served)).collect();
        let mut memo = B::Memo::default();
        let planned = functions.into_iter().map(|(target, served)| {
            let result = self.backend.plan(&served, &mut memo);
            let policy = result.as_ref().ok().map(|planned| Policy::of(&served.function.spec, planned.sharing));
            let inputs = self.plans.update(&target, result);
            (target, policy, inputs)
        });
        let planned = planned.collect();
        self.ledger.follow(catalog, planned, Instant::now());
        (self.is_outdated, self.next_plan_at) = (false, meitner_cluster::next_pass_at(began));
    }

    /// Returns whether the ledger has news.
    fn notice(&mut self, notices: &mut Vec<Notice>) -> bool {
        self.is_outdated |= notices.extract_if(.., |notice| matches!(notice, Notice::Inputs)).count() > 0;
        notices.drain(..).map(|notice| self.ledger.notice(notice, Instant::now())).count() > 0
    }

    fn receive(&mut self, RouterMessage { router, reply, message }: RouterMessage) {
        if matches!(message, Some(ToExecutor::Hello { .. })) {
            info!(%router, "a router connected");
            self.routers.insert(router.to_string(), reply.clone());
        }
        if !self.routers.get(&*router).is_some_and(|current| current.same_channel(&reply)) {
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

    fn finish(&mut self, done: Done) {
        match done {
            Done::Start(target, inputs, result) => {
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
            Done::Check(instance, answers) => self.ledger.checked(&instance, answers, Instant::now()),
        }
    }

    fn sweep(&mut self) {
        self.ledger.sweep(Instant::now());
        let forgotten = self.plans.remove_if(|target| !self.ledger.knows(target));
        if !forgotten.is_empty() {
            let left: HashSet<_> = self.plans.targets().map(|target| (&target.namespace, &target.name)).collect();
            let gone = forgotten.iter().filter(|target| !left.contains(&(&target.namespace, &target.name)));
            gone.for_each(|target| self.executor.metrics.forget(target));
        }
    }

    fn act(&mut self) {
        for action in std::mem::take(&mut self.ledger.actions) {
            let backend = self.backend.clone();
            let plan = |target| self.plans.get(target);
            match action {
                Action::Send(router, message) => {
                    _ = self.routers.get(&router).and_then(|router| router.send(message).ok())
                }
                Action::Start { target, size } => {
                    let (inputs, plan) = plan(&target).expect("a group has inputs only while its plan is kept");
                    self.work.spawn(async move { Done::Start(target, inputs, backend.start(plan, size).await) });
                }
                Action::Check(instance) => {
                    self.work.spawn(async move {
                        let answers = backend.check(&instance).await;
                        Done::Check(instance, answers)
                    });
                }
                Action::Stop(instance) => {
                    self.executor.metrics.stopped(&instance);
                    backend.stop(&instance);
                }
                Action::ScaleDown(target) => plan(&target).iter().for_each(|(_, plan)| backend.scale_down(plan)),
            }
        }
    }

    /// A snapshot costs as much as there are functions, so routers' messages alone do not make one.
    fn publish(&self, with_snapshot: bool) {
        if *self.executor.reports.borrow() != self.ledger.reports {
            self.executor.reports.send_replace(self.ledger.reports.clone());
        }
        if let Some(snapshot) =
            with_snapshot.then(|| self.ledger.snapshot()).filter(|new| **self.executor.snapshot.borrow() != *new)
        {
            self.executor.snapshot.send_replace(Arc::new(snapshot));
        }
    }
}
