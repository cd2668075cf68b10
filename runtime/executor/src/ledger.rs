//! Every group, router and Release that the executor keeps account of. No I/O, and time is passed in.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use meitner_catalog::Catalog;
use meitner_crds::{RuntimeReport, Warmup as Verdict};
use meitner_wire::link::{GrantId, ReleaseId, Target, ToExecutor, ToRouter};

use crate::group::{Action, Context, Group, Policy};
use crate::warmup::Warmup;
use crate::{Instance, Notice, StartError};

/// How long a new executor waits to hear what routers hold, before it leases anything.
const HELLO_TIMEOUT: Duration = Duration::from_secs(3);
/// A router that lags by more than this has lost the API server, and serves from the leases that it has.
const DEPARTED_TTL: Duration = Duration::from_secs(60);

/// What to write into each live or warming Release's status.
pub type Reports = BTreeMap<ReleaseId, RuntimeReport>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct InstanceSnapshot {
    pub functions: BTreeMap<Target, FunctionSnapshot>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FunctionSnapshot {
    /// Absent while no instance can be planned.
    pub inputs: Option<String>,
    pub instances: Vec<Instance>,
    pub failure: Option<StartError>,
    /// Whether a live or warming Release, or a Function, names it.
    pub is_wanted: bool,
}

pub(crate) struct Ledger {
    began: Instant,
    catalog: Arc<Catalog>,
    groups: BTreeMap<Target, Group>,
    targets: HashMap<GrantId, Target>,
    touched: BTreeSet<Target>,
    /// The groups for which requests wait.
    waiting: BTreeSet<Target>,
    alive: BTreeSet<String>,
    ready: BTreeSet<String>,
    connected: BTreeSet<String>,
    /// Each router that has spoken, and the Releases in its table.
    serving: BTreeMap<String, Vec<ReleaseId>>,
    warmups: BTreeMap<ReleaseId, Warmup>,
    pub reports: Reports,
    pub actions: Vec<Action>,
}

impl Ledger {
    pub fn new(now: Instant) -> Self {
        let (catalog, groups, targets, touched, waiting) = Default::default();
        let (alive, ready, connected, serving, warmups, reports, actions) = Default::default();
        Self {
            began: now,
            catalog,
            groups,
            targets,
            touched,
            waiting,
            alive,
            ready,
            connected,
            serving,
            warmups,
            reports,
            actions,
        }
    }

    /// `planned` has every function of the catalog's, live or warming.
    pub fn follow(
        &mut self,
        catalog: Arc<Catalog>,
        planned: Vec<(Target, Option<Policy>, Result<String, StartError>)>,
        now: Instant,
    ) {
        let wanted: BTreeSet<_> = planned.iter().map(|(target, ..)| target.clone()).collect();
        for (target, policy, inputs) in planned {
            let group = self.group(&target, now);
            group.policy = policy.unwrap_or(group.policy);
            group.set_inputs(inputs, now);
        }
        for group in self.groups.values_mut() {
            group.departed = (!wanted.contains(&group.target)).then(|| group.departed.unwrap_or(now));
        }
        let is_current = |id: &ReleaseId, warmup: &Warmup| {
            catalog.warming.iter().any(|it| it.id == *id && it.activation() == warmup.activation)
        };
        for (_, warmup) in self.warmups.extract_if(.., |id, warmup| !is_current(id, warmup)) {
            warmup.end(&mut self.groups);
        }
        for release in &catalog.warming {
            self.warmups.entry(release.id.clone()).or_insert_with(|| Warmup::new(release, &catalog, &self.groups, now));
        }
        let reports = catalog.live.iter().chain(&catalog.warming).map(|release| {
            let known = self.reports.get(&release.id).filter(|report| report.activation == release.activation());
            let fresh = RuntimeReport { activation: release.activation(), ..RuntimeReport::default() };
            (release.id.clone(), known.or(release.release.report()).cloned().unwrap_or(fresh))
        });
        self.reports = reports.collect();
        self.catalog = catalog;
    }

    pub fn receive(&mut self, router: &str, message: ToExecutor, now: Instant, clock: SystemTime) {
        match message {
            ToExecutor::Hello { leases, .. } => {
                self.connected.insert(router.to_owned());
                self.serving.insert(router.to_owned(), Vec::new());
                self.groups.values_mut().for_each(|group| group.forget_router(router));
                for lease in leases {
                    // An instance that is not known may still run, so its requests are left to end.
                    if !self.group(&lease.target, now).held(router, &lease) {
                        self.send(router, ToRouter::Recall { target: lease.target, lease: lease.id, keep: 0 });
                    }
                }
            }
            ToExecutor::Serving { releases } => {
                self.serving.insert(router.to_owned(), releases);
                self.groups.values_mut().for_each(|group| group.reset_offers(router));
                // A router passes over offers for targets that are not in its table yet.
                for lease in self.groups.values().filter_map(Group::spare_lease).collect::<Vec<_>>() {
                    self.send(router, ToRouter::Spare { target: lease.target.clone(), lease: Some(lease) });
                }
            }
            ToExecutor::Demand { target, slots } => self.group(&target, now).demand(router, slots, now),
            ToExecutor::Return { lease, keep, why } => {
                if let Some(group) = self.targets.get(&lease).and_then(|target| self.groups.get_mut(target)) {
                    self.touched.insert(group.target.clone());
                    group.returned(router, lease, keep, why, &mut self.actions);
                }
            }
            ToExecutor::Usage { leases, releases } => {
                for usage in leases {
                    let group = self.targets.get(&usage.lease).and_then(|target| self.groups.get_mut(target));
                    group.into_iter().for_each(|group| group.used(usage.lease, now));
                }
                for usage in releases {
                    let release = self.catalog.live.iter().find(|release| release.id == usage.release);
                    let is_watched = release.and_then(|it| it.watch_until()).is_some_and(|end| clock < end.into());
                    if let Some(report) = self.reports.get_mut(&usage.release).filter(|_| is_watched) {
                        report.requests += usage.requests;
                        report.errors += usage.errors;
                    }
                }
            }
        }
    }

    /// Its leases stand until its pod is gone.
    pub fn disconnected(&mut self, router: &str, now: Instant) {
        self.connected.remove(router);
        self.groups.values_mut().for_each(|group| group.demand(router, 0, now));
    }

    pub fn notice(&mut self, notice: Notice, now: Instant) {
        match notice {
            Notice::Inputs => {}
            Notice::Found(instance) => {
                let mut actions = Vec::new();
                self.targets.insert(instance.id(), instance.target.clone());
                self.group(&instance.target.clone(), now).found(instance, now, &mut actions);
                self.actions.extend(actions);
            }
            Notice::Leaving { namespace, name } => {
                self.with_instance(&namespace, &name, |group, _| group.leaving(&name))
            }
            Notice::Died { namespace, name, cause } => {
                self.with_instance(&namespace, &name, |group, actions| group.died(&name, &cause, actions));
            }
            Notice::Routers { alive, ready } => (self.alive, self.ready) = (alive, ready),
        }
    }

    pub fn started(&mut self, target: &Target, inputs: &str, result: Result<Instance, StartError>, now: Instant) {
        self.targets.extend(result.iter().map(|instance| (instance.id(), target.clone())));
        self.group(target, now).started(inputs, result, now);
    }

    pub fn checked(&mut self, instance: &Instance, answers: bool, now: Instant) {
        if answers {
            return self.group(&instance.target, now).checked(instance.id());
        }
        let (namespace, name) = (instance.target.namespace.clone(), instance.name.clone());
        self.notice(Notice::Died { namespace, name, cause: "its process takes no connections".into() }, now);
    }

    /// Whether a step is due within milliseconds, and not just at the next [`Self::sweep`].
    pub fn has_waiting_requests(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Makes the next step look at everything, for what time alone has changed.
    pub fn sweep(&mut self, now: Instant) {
        for (router, _) in self.serving.extract_if(.., |it, _| !self.alive.contains(it) && !self.connected.contains(it))
        {
            self.groups.values_mut().for_each(|group| group.forget_router(&router));
        }
        self.groups.retain(|_, group| !group.is_empty() || group.departed.is_none_or(|at| now - at < DEPARTED_TTL));
        self.targets =
            self.groups.values().flat_map(|group| group.leases().map(|id| (id, group.target.clone()))).collect();
        self.touched.extend(self.groups.keys().cloned());
    }

    pub fn step(&mut self, now: Instant) {
        for (id, warmup) in &mut self.warmups {
            let (verdict, message) = warmup.advance(&mut self.groups, now);
            self.reports.entry(id.clone()).and_modify(|report| (report.warmup, report.message) = (verdict, message));
        }
        if !self.warmups.is_empty() {
            let warming = self.groups.values().filter(|it| it.warm > 0 || it.expendable);
            self.touched.extend(warming.map(|it| it.target.clone()));
        }
        for release in &self.catalog.live {
            let has_it = |router| self.serving.get(router).is_some_and(|releases| releases.contains(&release.id));
            let Some(report) = self.reports.get_mut(&release.id) else { continue };
            report.served = report.served || (!self.ready.is_empty() && self.ready.iter().all(has_it));
            (report.warmup, report.message) = (Verdict::Loaded, String::new());
        }
        let may_stop = self.ready.iter().all(|router| self.serving.contains_key(router));
        let may_grant = may_stop || now - self.began > HELLO_TIMEOUT;
        let context = Context { now, connected: &self.connected, may_grant, may_stop };
        self.touched.append(&mut self.waiting);
        for target in std::mem::take(&mut self.touched) {
            let Some(group) = self.groups.get_mut(&target) else { continue };
            group.step(&context, &mut self.actions);
            if group.has_demand() {
                self.waiting.insert(target);
            }
        }
    }

    pub fn knows(&self, target: &Target) -> bool {
        self.groups.contains_key(target)
    }

    pub fn snapshot(&self) -> InstanceSnapshot {
        let count = |group: &Group| FunctionSnapshot {
            inputs: group.inputs.as_ref().ok().cloned(),
            instances: group.instances().cloned().collect(),
            failure: group
                .inputs
                .as_ref()
                .err()
                .map(|(_, it)| it)
                .or(group.backoff.as_ref().map(|it| &it.failure))
                .cloned(),
            is_wanted: group.departed.is_none(),
        };
        InstanceSnapshot {
            functions: self.groups.iter().map(|(target, group)| (target.clone(), count(group))).collect(),
        }
    }

    fn group(&mut self, target: &Target, now: Instant) -> &mut Group {
        self.touched.insert(target.clone());
        self.groups.entry(target.clone()).or_insert_with(|| Group::unknown(target.clone(), now))
    }

    fn with_instance(&mut self, namespace: &str, name: &str, mut change: impl FnMut(&mut Group, &mut Vec<Action>)) {
        for group in self.groups.values_mut().filter(|group| group.target.namespace == namespace) {
            if group.instances().any(|instance| instance.name == name) {
                self.touched.insert(group.target.clone());
                change(group, &mut self.actions);
            }
        }
    }

    fn send(&mut self, router: &str, message: ToRouter) {
        self.actions.push(Action::Send(router.to_owned(), message));
    }
}
