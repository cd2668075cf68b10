//! Every group, router and Release that the executor keeps account of. No I/O, and time is passed in.

mod absence;
mod room;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use jiff::Timestamp;
use meitner_catalog::Catalog;
use meitner_crds::{RuntimeReport, Warmup as Verdict};
use meitner_wire::link::{GrantId, ReleaseId, ReleaseUsage, SlotGrant, Target, ToExecutor, ToRouter};

use self::absence::Absences;
use crate::group::{Action, Context, Group, Policy};
use crate::judge::Judges;
use crate::provisioning::Provisioner;
use crate::snapshot::{Changes, FunctionSnapshot};
use crate::warmup::Warmup;
use crate::{Instance, Notice, Sharing, StartError};

/// How long a new executor waits to hear what routers hold, before it leases anything.
const HELLO_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a target that has left the catalog can still be started, for a router that lags. One that lags by more has
/// lost the API server, and serves from the leases that it has.
const DEPARTED_TTL: Duration = Duration::from_secs(60);

/// What to write into each live or warming Release's status.
pub type Reports = BTreeMap<ReleaseId, RuntimeReport>;

/// What planning has made of one target.
pub(crate) struct PlannedTarget {
    pub target: Target,
    /// Absent if planning failed, in which case the last policy stays.
    pub policy: Option<Policy>,
    pub inputs: Result<String, StartError>,
    /// Whether only a Release with no traffic has it. It is then like a target that has left, but can always be started.
    pub is_on_standby: bool,
}

/// The executor's whole state. Its methods record what has happened, and [`Ledger::step`] decides what follows.
pub(crate) struct Ledger {
    began: Instant,
    catalog: Arc<Catalog>,
    groups: BTreeMap<Target, Group>,
    /// The group of each instance.
    targets: HashMap<GrantId, Target>,
    /// The groups that the next step must look at.
    touched: BTreeSet<Target>,
    /// The groups for which requests wait.
    waiting: BTreeSet<Target>,
    /// The groups that a step has looked at, or that are gone, since [`Self::take_changes`].
    changed: BTreeSet<Target>,
    /// The groups that are kept though they have left the catalog's live and warming Releases.
    standby: BTreeSet<Target>,
    routers: Routers,
    absences: Absences,
    room_rounds: room::Rounds,
    judges: Judges,
    warmups: BTreeMap<ReleaseId, Warmup>,
    pub provisioner: Provisioner,
    pub reports: Reports,
    /// What has been decided, for the driver to take and carry out.
    pub actions: Vec<Action>,
}

#[derive(Default)]
struct Routers {
    /// Those whose process may still run, as the backend sees it.
    alive: BTreeSet<String>,
    /// Those that take requests, as the backend sees it.
    ready: BTreeSet<String>,
    connected: BTreeSet<String>,
    /// Each that has said what it holds, and the Releases in its table.
    tables: BTreeMap<String, Vec<ReleaseId>>,
}

impl Routers {
    fn all_have_spoken(&self) -> bool {
        self.ready.iter().all(|router| self.tables.contains_key(router))
    }

    fn all_serve(&self, release: &ReleaseId) -> bool {
        let serves = |router| self.tables.get(router).is_some_and(|table| table.contains(release));
        !self.ready.is_empty() && self.ready.iter().all(serves)
    }
}

impl Ledger {
    pub fn new(now: Instant) -> Self {
        Self {
            began: now,
            catalog: Arc::default(),
            groups: BTreeMap::new(),
            targets: HashMap::new(),
            touched: BTreeSet::new(),
            waiting: BTreeSet::new(),
            changed: BTreeSet::new(),
            standby: BTreeSet::new(),
            routers: Routers::default(),
            absences: Absences::default(),
            room_rounds: HashMap::new(),
            judges: Judges::default(),
            warmups: BTreeMap::new(),
            provisioner: Provisioner::default(),
            reports: Reports::new(),
            actions: Vec::new(),
        }
    }

    /// Takes a new catalog, or new plans. `planned` has every function of the catalog's, live or warming.
    pub fn follow(&mut self, catalog: Arc<Catalog>, planned: Vec<PlannedTarget>, now: Instant) {
        let mut wanted = HashSet::with_capacity(planned.len());
        self.standby.clear();
        for PlannedTarget { target, policy, inputs, is_on_standby } in planned {
            let group = match self.groups.get_mut(&target) {
                Some(group) if inputs.as_ref().is_ok_and(|inputs| group.inputs.as_ref() == Ok(inputs)) => group,
                _ => self.group(&target, now),
            };
            group.policy = policy.unwrap_or(group.policy);
            group.set_inputs(inputs, now);
            if is_on_standby {
                self.standby.insert(target);
            } else {
                wanted.insert(target);
            }
        }
        for group in self.groups.values_mut() {
            let departed = if wanted.contains(&group.target) { None } else { group.departed.or(Some(now)) };
            if departed != group.departed {
                group.departed = departed;
                self.touched.insert(group.target.clone());
            }
        }
        self.provisioner.follow(&catalog);
        self.provisioner.apply(&mut self.groups, &mut self.touched);
        self.follow_warmups(&catalog, now);
        self.follow_reports(&catalog);
        self.judges.follow(&catalog, now);
        self.catalog = catalog;
    }

    /// Takes the time of day, by which the windows of provisioned concurrency open and close.
    pub fn set_clock(&mut self, clock: Timestamp) {
        if self.provisioner.set_clock(clock) {
            self.provisioner.apply(&mut self.groups, &mut self.touched);
        }
    }

    fn follow_warmups(&mut self, catalog: &Catalog, now: Instant) {
        let is_current = |id: &ReleaseId, warmup: &Warmup| {
            catalog.warming.iter().any(|it| it.id == *id && it.activation() == warmup.activation)
        };
        for (_, mut warmup) in self.warmups.extract_if(.., |id, warmup| !is_current(id, warmup)) {
            warmup.end(&mut self.groups, &mut self.touched);
        }
        for release in &catalog.warming {
            self.warmups.entry(release.id.clone()).or_insert_with(|| Warmup::new(release, catalog, &self.groups, now));
        }
    }

    /// A report goes on from ours, or else from an earlier executor's, unless the Release has been activated anew.
    fn follow_reports(&mut self, catalog: &Catalog) {
        let reports = catalog.live.iter().chain(&catalog.warming).map(|release| {
            let known = self.reports.get(&release.id).filter(|report| report.activation == release.activation());
            let fresh = RuntimeReport { activation: release.activation(), ..RuntimeReport::default() };
            (release.id.clone(), known.or(release.release.report()).cloned().unwrap_or(fresh))
        });
        self.reports = reports.collect();
    }

    /// Takes a router's message. `clock` is the time of day, for the end of a Release's watch.
    pub fn receive(&mut self, router: &str, message: ToExecutor, now: Instant, clock: SystemTime) {
        match message {
            ToExecutor::Hello { leases, .. } => self.connected(router, leases, now),
            ToExecutor::Serving { releases } => self.new_table(router, releases),
            ToExecutor::Rollout(usage) => {
                // A router that has missed a withdrawal has every live Release, so only this report shows it.
                if !self.judges.has(&usage.release) && self.absences.take_recent_return(router, now) {
                    self.send(router, ToRouter::Behind);
                }
                self.judges.receive(router, usage);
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
                    if let Some(group) = self.targets.get(&usage.lease).and_then(|target| self.groups.get_mut(target)) {
                        group.used(usage.lease, now);
                    }
                }
                for usage in releases {
                    self.count_requests(&usage, clock);
                }
            }
        }
    }

    fn connected(&mut self, router: &str, leases: Vec<SlotGrant>, now: Instant) {
        self.routers.connected.insert(router.to_owned());
        self.absences.greeted(router, now);
        self.routers.tables.insert(router.to_owned(), Vec::new());
        self.groups.values_mut().for_each(|group| group.forget_router(router));
        for lease in leases {
            // An instance that is not known may still run, so its requests are left to end.
            if !self.group(&lease.target, now).held(router, &lease) {
                self.send(router, ToRouter::Recall { target: lease.target, lease: lease.id, keep: 0 });
            }
        }
    }

    fn new_table(&mut self, router: &str, releases: Vec<ReleaseId>) {
        self.routers.tables.insert(router.to_owned(), releases);
        self.absences.told_table(router);
        self.groups.values_mut().for_each(|group| group.reset_offers(router));
        // A router passes over offers for targets that are not in its table yet.
        for lease in self.groups.values().filter_map(Group::spare_lease).collect::<Vec<_>>() {
            self.send(router, ToRouter::Spare { target: lease.target.clone(), lease: Some(lease) });
        }
    }

    /// Requests count only while a Release is watched for an automatic rollback, as each change is a write.
    fn count_requests(&mut self, usage: &ReleaseUsage, clock: SystemTime) {
        let release = self.catalog.live.iter().find(|release| release.id == usage.release);
        let is_watched = release.and_then(|it| it.watch_until()).is_some_and(|end| clock < end.into());
        if is_watched && let Some(report) = self.reports.get_mut(&usage.release) {
            report.requests += usage.requests;
            report.errors += usage.errors;
        }
    }

    /// A router's connection has ended. Its slots stand for a while, and its instances until its pod is gone.
    pub fn disconnected(&mut self, router: &str, now: Instant) {
        self.routers.connected.remove(router);
        self.absences.left(router, now);
        self.groups.values_mut().for_each(|group| group.demand(router, 0, now));
    }

    /// Takes what the backend has seen.
    pub fn notice(&mut self, notice: Notice, now: Instant) {
        match notice {
            Notice::Inputs | Notice::Package(_) => {}
            Notice::Found(instance) => {
                let mut actions = Vec::new();
                self.targets.insert(instance.id(), instance.target.clone());
                self.group(&instance.target.clone(), now).found(instance, now, &mut actions);
                self.actions.extend(actions);
            }
            Notice::Blocked { target, error } => self.group(&target, now).blocked(error),
            Notice::RoomWanted(namespace) => self.make_room(&namespace, now),
            Notice::Evicted { namespace, name, within } => {
                self.with_instance(&namespace, &name, |group, _| group.evicted(&name, now + within));
            }
            Notice::Leaving { namespace, name } => {
                self.with_instance(&namespace, &name, |group, _| group.leaving(&name));
            }
            Notice::Died { namespace, name, cause } => {
                self.with_instance(&namespace, &name, |group, actions| group.died(&name, &cause, actions));
            }
            Notice::Routers { alive, ready } => {
                self.routers.alive = alive;
                self.routers.ready = ready;
            }
        }
    }

    /// Takes the result of an [`Action::Start`] that was made from `inputs`.
    pub fn started(&mut self, target: &Target, inputs: &str, result: Result<Instance, StartError>, now: Instant) {
        if let Ok(instance) = &result {
            self.targets.insert(instance.id(), target.clone());
        }
        self.group(target, now).started(inputs, result, now);
    }

    /// Takes the result of an [`Action::Prove`].
    pub fn proved(&mut self, release: &ReleaseId, tried: &[Target], proven: &[Target]) {
        if let Some(warmup) = self.warmups.get_mut(release) {
            warmup.proved(tried, proven);
        }
    }

    /// Takes the result of an [`Action::Check`].
    pub fn checked(&mut self, instance: &Instance, answers: bool, now: Instant) {
        if answers {
            return self.group(&instance.target, now).checked(instance.id());
        }
        self.with_instance(&instance.target.namespace, &instance.name, |group, actions| {
            group.died(&instance.name, "its process takes no connections", actions);
        });
    }

    /// Whether a step is due within milliseconds, and not just at the next [`Self::sweep`].
    pub fn has_waiting_requests(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Forgets routers and groups that are gone, and makes the next step look at everything that time has changed.
    /// Returns the targets of those groups.
    pub fn sweep(&mut self, now: Instant) -> Vec<Target> {
        for router in self.absences.take_lost(now) {
            self.groups.values_mut().for_each(|group| group.suspend_router(&router));
        }
        let Routers { alive, connected, tables, .. } = &mut self.routers;
        for (router, _) in tables.extract_if(.., |router, _| !alive.contains(router) && !connected.contains(router)) {
            self.groups.values_mut().for_each(|group| group.forget_router(&router));
        }
        let is_gone = |group: &Group| {
            let has_departed = group.departed.is_some_and(|at| now - at >= DEPARTED_TTL);
            group.is_empty() && has_departed && !self.standby.contains(&group.target)
        };
        let gone = Vec::from_iter(self.groups.extract_if(.., |_, group| is_gone(group)).map(|(target, _)| target));
        self.changed.extend(gone.iter().cloned());
        // Each instance is entered when it comes, so the counts differ only if some have gone.
        if self.targets.len() != self.groups.values().map(|group| group.leases().count()).sum::<usize>() {
            let present: HashSet<GrantId> = self.groups.values().flat_map(|group| group.leases()).collect();
            self.targets.retain(|id, _| present.contains(id));
        }
        // Most functions of a large installation have no instance, and time changes nothing for those.
        let is_at_rest = |group: &Group| {
            let wants_none = group.warm == 0 && group.policy.min == 0 && group.provisioned() == 0;
            group.is_empty() && wants_none && group.policy.sharing != Sharing::Scaled
        };
        self.touched.extend(self.groups.values().filter(|group| !is_at_rest(group)).map(|group| group.target.clone()));
        gone
    }

    /// Decides what follows from all that was recorded since the last step, and adds it to [`Self::actions`].
    pub fn step(&mut self, now: Instant) {
        self.advance_warmups(now);
        for release in &self.catalog.live {
            let Some(report) = self.reports.get_mut(&release.id) else { continue };
            report.served = report.served || self.routers.all_serve(&release.id);
            report.warmup = Verdict::Loaded;
            report.message.clear();
        }
        let is_served = |id| self.reports.get(id).is_some_and(|report| report.served);
        let live = self.catalog.live.iter().map(|release| (&release.id, is_served(&release.id)));
        for router in self.absences.take_behind(&self.routers.tables, live) {
            self.send(&router, ToRouter::Behind);
        }
        self.judges.report(&mut self.reports, &self.routers.ready, now);
        let may_stop = self.routers.all_have_spoken();
        let may_grant = may_stop || now - self.began > HELLO_TIMEOUT;
        let context = Context { now, connected: &self.routers.connected, may_grant, may_stop };
        self.touched.append(&mut self.waiting);
        for target in std::mem::take(&mut self.touched) {
            let Some(group) = self.groups.get_mut(&target) else { continue };
            group.step(&context, &mut self.actions);
            if group.has_demand() {
                self.waiting.insert(target.clone());
            }
            self.changed.insert(target);
        }
    }

    fn advance_warmups(&mut self, now: Instant) {
        for (id, warmup) in &mut self.warmups {
            let (verdict, message) = warmup.advance(&mut self.groups, &mut self.touched, &mut self.actions, now);
            if let Some(report) = self.reports.get_mut(id) {
                report.warmup = verdict;
                report.message = message;
            }
        }
    }

    #[cfg(test)]
    pub fn knows(&self, target: &Target) -> bool {
        self.groups.contains_key(target)
    }

    /// What a snapshot must take over, to be as the ledger is after its last step.
    pub fn take_changes(&mut self) -> Changes {
        let as_it_is = |target| {
            let function = self.groups.get(&target).map(FunctionSnapshot::of);
            (target, function)
        };
        std::mem::take(&mut self.changed).into_iter().map(as_it_is).collect()
    }

    /// A target's group, which is made if need be, and is looked at in the next step.
    fn group(&mut self, target: &Target, now: Instant) -> &mut Group {
        self.touched.insert(target.clone());
        self.groups.entry(target.clone()).or_insert_with(|| Group::unknown(target.clone(), now))
    }

    /// Changes each group that has an instance in this pod or process.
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
