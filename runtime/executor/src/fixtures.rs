//! Releases for tests, and a ledger whose surroundings the test plays.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use meitner_catalog::{Catalog, LoadedRelease};
use meitner_crds::RuntimeReport;
use meitner_wire::link::{ReleaseId, SlotGrant, Target, ToExecutor, ToRouter};
use serde_json::{Value, from_value, json};

use crate::group::{Action, Policy};
use crate::ledger::{Ledger, PlannedTarget};
use crate::{Instance, InstanceSnapshot, Notice, Sharing, StartError};

pub const SECOND: Duration = Duration::from_secs(1);

/// The resources of a Release with these functions, each given by its name and its Package's.
pub fn functions(all: &[(&str, &str)]) -> Value {
    let function = |(name, package): &(&str, &str)| {
        let spec = json!({"environment": {"name": "e"}, "package": {"packageref": {"name": package}}});
        json!({"metadata": {"name": name}, "spec": spec})
    };
    json!({"functions": Vec::from_iter(all.iter().map(function))})
}

/// The target of a Release's first function.
pub fn target(release: &Arc<LoadedRelease>) -> Target {
    release.functions().next().unwrap().target
}

/// A ledger, and what it has asked for. Each method that tells it something also makes it take a step.
pub struct Bench {
    pub ledger: Ledger,
    pub now: Instant,
    /// The starts that have no result yet.
    pub starting: Vec<Target>,
    /// The proofs that have no result yet.
    pub proving: Vec<(ReleaseId, Vec<Target>)>,
    pub checking: Vec<Instance>,
    pub stopped: Vec<Instance>,
    /// The messages to routers, each with its router.
    pub sent: Vec<(String, ToRouter)>,
    started: u16,
    snapshot: Arc<InstanceSnapshot>,
}

impl Bench {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            ledger: Ledger::new(now),
            now,
            starting: Vec::new(),
            proving: Vec::new(),
            checking: Vec::new(),
            stopped: Vec::new(),
            sent: Vec::new(),
            started: 0,
            snapshot: Arc::default(),
        }
    }

    /// Lets time pass, and sweeps.
    pub fn after(&mut self, time: Duration) -> &mut Self {
        self.now += time;
        self.ledger.sweep(self.now);
        self.step()
    }

    fn step(&mut self) -> &mut Self {
        self.ledger.step(self.now);
        for action in std::mem::take(&mut self.ledger.actions) {
            match action {
                Action::Start { target, .. } => self.starting.push(target),
                Action::Check(instance) => self.checking.push(instance),
                Action::Stop(instance) => self.stopped.push(instance),
                Action::Send(router, message) => self.sent.push((router, message)),
                Action::ScaleDown(_) => {}
                Action::Prove(release, targets) => self.proving.push((release, targets)),
            }
        }
        self
    }

    /// Gives it a catalog in which every function can be planned.
    pub fn serve(&mut self, live: &[&Arc<LoadedRelease>], warming: &[&Arc<LoadedRelease>]) -> &mut Self {
        let functions = live.iter().chain(warming).flat_map(|release| release.functions());
        let planned = functions.map(|served| PlannedTarget {
            policy: Some(Policy::of(&served.function.spec, Sharing::Slots)),
            target: served.target,
            inputs: Ok("inputs".into()),
            is_on_standby: false,
        });
        let [live, warming] = [live, warming].map(|releases| releases.iter().map(|it| Arc::clone(it)).collect());
        self.ledger.follow(Arc::new(Catalog::of_releases(live, warming)), planned.collect(), self.now);
        self.step()
    }

    pub fn notice(&mut self, notice: Notice) -> &mut Self {
        self.ledger.notice(notice, self.now);
        self.step()
    }

    /// The backend sees these routers, all ready.
    pub fn routers(&mut self, names: &[&str]) -> &mut Self {
        let names = || names.iter().map(|name| name.to_string()).collect();
        self.notice(Notice::Routers { alive: names(), ready: names() })
    }

    pub fn receive(&mut self, router: &str, message: ToExecutor) -> &mut Self {
        self.ledger.receive(router, message, self.now, SystemTime::UNIX_EPOCH);
        self.step()
    }

    pub fn hello(&mut self, router: &str, leases: &[SlotGrant]) -> &mut Self {
        self.receive(router, ToExecutor::Hello { router: router.into(), leases: leases.to_vec() })
    }

    pub fn demand(&mut self, router: &str, target: &Target, slots: u32) -> &mut Self {
        self.receive(router, ToExecutor::Demand { target: target.clone(), slots })
    }

    /// A new instance of the target.
    pub fn instance(&mut self, target: &Target) -> Instance {
        self.started += 1;
        let address = ([127, 0, 0, 1], self.started).into();
        Instance { name: self.started.to_string(), address, target: target.clone(), inputs: "inputs".into() }
    }

    pub fn finish_starts(&mut self) -> &mut Self {
        for target in std::mem::take(&mut self.starting) {
            let instance = self.instance(&target);
            self.ledger.started(&target, "inputs", Ok(instance), self.now);
        }
        self.step()
    }

    pub fn fail_starts(&mut self, error: &StartError) -> &mut Self {
        for target in std::mem::take(&mut self.starting) {
            self.ledger.started(&target, "inputs", Err(error.clone()), self.now);
        }
        self.step()
    }

    /// Ends the proofs that are under way. `is_proven` says by a function's name whether it has loaded.
    pub fn finish_proofs(&mut self, is_proven: impl Fn(&str) -> bool) -> &mut Self {
        for (release, tried) in std::mem::take(&mut self.proving) {
            let proven = Vec::from_iter(tried.iter().filter(|target| is_proven(&target.name)).cloned());
            self.ledger.proved(&release, &tried, &proven);
        }
        self.step()
    }

    pub fn snapshot(&mut self) -> &InstanceSnapshot {
        InstanceSnapshot::update(&mut self.snapshot, self.ledger.take_changes());
        &self.snapshot
    }

    pub fn finish_checks(&mut self, answers: bool) -> &mut Self {
        for instance in std::mem::take(&mut self.checking) {
            self.ledger.checked(&instance, answers, self.now);
        }
        self.step()
    }

    /// The names of the functions that are being started.
    pub fn starting_names(&self) -> Vec<&str> {
        self.starting.iter().map(|target| target.name.as_str()).collect()
    }

    /// All that a router has been granted.
    pub fn grants(&self, router: &str) -> Vec<SlotGrant> {
        let grants = self.sent.iter().filter_map(|(to, message)| match message {
            ToRouter::Grant(grant) if to == router => Some(grant.clone()),
            _ => None,
        });
        grants.collect()
    }

    pub fn report(&self, release: &LoadedRelease) -> &RuntimeReport {
        &self.ledger.reports[&release.id]
    }
}

/// The same Release with this status.
pub fn with_status(release: &LoadedRelease, status: Value) -> Arc<LoadedRelease> {
    let mut release = release.clone();
    Arc::make_mut(&mut release.release).status = from_value(status).unwrap();
    Arc::new(release)
}

/// A Release of the Repository `shop` in the namespace `n`, with the resources of `bundle`.
pub fn release(name: &str, bundle: Value) -> Arc<LoadedRelease> {
    load(json!({"metadata": {"name": name, "namespace": "n"}, "spec": {"repository": "shop"}}), bundle, "n")
}

/// The same for the preview `pr-7`, which runs in the namespace `n-preview`.
pub fn preview(name: &str, bundle: Value) -> Arc<LoadedRelease> {
    let spec = json!({"repository": "shop.pr-7", "sandbox": {"namespace": "n-preview"}});
    load(json!({"metadata": {"name": name, "namespace": "n"}, "spec": spec}), bundle, "n-preview")
}

fn load(release: Value, mut bundle: Value, namespace: &str) -> Arc<LoadedRelease> {
    for objects in bundle.as_object_mut().unwrap().values_mut().map(|kind| kind.as_array_mut().unwrap()) {
        objects.sort_by_key(|object| object["metadata"]["name"].as_str().unwrap().to_owned());
        for object in objects {
            object["metadata"]["namespace"] = json!(namespace);
        }
    }
    let release: meitner_crds::Release = from_value(release).unwrap();
    Arc::new(LoadedRelease::new(release, from_value(bundle).unwrap()))
}
