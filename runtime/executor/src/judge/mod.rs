//! Judges a Release that is being rolled out against the live one, from what routers count. No I/O, and time is passed in.

mod comparison;
mod sequential;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::{Duration, Instant};

use meitner_catalog::Catalog;
use meitner_crds::RolloutReport;
use meitner_wire::link::ReleaseId;
use meitner_wire::rollout::{FunctionUsage, RolloutUsage};

use self::comparison::Comparison;
use crate::Reports;

/// The most probability with which a Release that is as good as the live one is withdrawn. Its functions share it.
const RISK: f64 = 0.005;
/// How often routers report, and so how much time one batch of calls covers.
const BATCH_TIME: Duration = Duration::from_secs(1);
/// For how many batches from a failure of the platform on nothing is judged: that before it, its own, and the next.
const EXCUSED_BATCHES: u32 = 3;
/// How many functions a report names as not judged.
const MAX_NAMED: usize = 5;

/// The judges of all rollouts, by their new Release.
#[derive(Default)]
pub(crate) struct Judges(BTreeMap<ReleaseId, Judge>);

/// Judges one activation of one Release, through all of its steps.
struct Judge {
    activation: u32,
    /// The percentage of the present step.
    weight: u32,
    /// The percentage that each router has last said that it gives the Release.
    routed: BTreeMap<String, u32>,
    /// The functions that the Release changes or adds.
    functions: BTreeMap<String, Comparison>,
    /// The calls of the present batch.
    collecting: BTreeMap<String, FunctionUsage>,
    /// Those of the batch before, which wait in case another router tells of a failure of the platform.
    held: BTreeMap<String, FunctionUsage>,
    batch_end: Instant,
    /// How many more batches are left out.
    excused: u32,
    failure: Option<String>,
}

impl Judges {
    /// Keeps a judge for each rollout of a catalog.
    pub fn follow(&mut self, catalog: &Catalog, now: Instant) {
        let mut earlier = mem::take(&mut self.0);
        for track in &catalog.tracks {
            let Some(candidate) = track.candidate() else { continue };
            let new = &candidate.release;
            let known = earlier.remove(&new.id).filter(|judge| judge.activation == new.activation());
            let mut judge = known.unwrap_or_else(|| {
                let changed = new.functions_unlike(&track.main.release).map(|served| served.target.name);
                Judge::new(new.activation(), changed.collect(), now)
            });
            judge.set_weight(candidate.weight);
            self.0.insert(new.id.clone(), judge);
        }
    }

    /// Whether this Release is being rolled out.
    pub fn has(&self, release: &ReleaseId) -> bool {
        self.0.contains_key(release)
    }

    /// Takes a router's report.
    pub fn receive(&mut self, router: &str, usage: RolloutUsage) {
        if let Some(judge) = self.0.get_mut(&usage.release) {
            judge.receive(router, usage);
        }
    }

    /// Judges the batches that are due, and brings each Release's report up to date. `routers` are the ready ones.
    pub fn report(&mut self, reports: &mut Reports, routers: &BTreeSet<String>, now: Instant) {
        for (release, judge) in &mut self.0 {
            judge.advance(now);
            if let Some(report) = reports.get_mut(release) {
                let mut current = judge.report(routers);
                // A verdict stands, even an earlier executor's.
                if let Some(known) = report.rollout.take().filter(|known| !known.failure.is_empty()) {
                    current.failure = known.failure;
                }
                report.rollout = Some(current);
            }
        }
    }
}

impl Judge {
    fn new(activation: u32, changed: Vec<String>, now: Instant) -> Self {
        let risk = RISK / changed.len().max(1) as f64;
        Self {
            activation,
            weight: 0,
            routed: BTreeMap::new(),
            functions: changed.into_iter().map(|name| (name, Comparison::new(risk))).collect(),
            collecting: BTreeMap::new(),
            held: BTreeMap::new(),
            batch_end: now + BATCH_TIME,
            excused: 0,
            failure: None,
        }
    }

    /// The evidence carries over from step to step. Only the count of each step's calls begins again.
    fn set_weight(&mut self, weight: u32) {
        if mem::replace(&mut self.weight, weight) != weight {
            self.functions.values_mut().for_each(|function| function.calls_in_step = (0, 0));
        }
    }

    fn receive(&mut self, router: &str, usage: RolloutUsage) {
        self.routed.insert(router.to_owned(), usage.weight);
        if usage.platform_failed {
            self.excused = EXCUSED_BATCHES;
        }
        for FunctionUsage { name, old, new } in usage.functions {
            let sum = self.collecting.entry(name.clone()).or_insert(FunctionUsage { name, ..FunctionUsage::default() });
            sum.old.add(&old);
            sum.new.add(&new);
        }
    }

    fn advance(&mut self, now: Instant) {
        if now < self.batch_end {
            return;
        }
        // A step that comes a little late must not stretch the batches, nor one that comes very late split a burst.
        self.batch_end = (self.batch_end + BATCH_TIME).max(now + BATCH_TIME / 2);
        let due = mem::replace(&mut self.held, mem::take(&mut self.collecting));
        if self.excused > 0 {
            self.excused -= 1;
            return;
        }
        for usage in due.values() {
            let Some(function) = self.functions.get_mut(&usage.name) else { continue };
            function.calls_in_step.0 += usage.old.calls();
            function.calls_in_step.1 += usage.new.calls();
            if self.failure.is_none() {
                self.failure = function.observe(usage);
            }
        }
    }

    fn report(&self, routers: &BTreeSet<String>) -> RolloutReport {
        let not_judged = || self.functions.iter().filter(|(_, function)| !function.is_judged());
        RolloutReport {
            weight: self.weight,
            routed: !routers.is_empty() && routers.iter().all(|router| self.routed.get(router) == Some(&self.weight)),
            changed: self.functions.len() as u32,
            judged: (self.functions.len() - not_judged().count()) as u32,
            not_judged: not_judged().take(MAX_NAMED).map(|(name, _)| name.clone()).collect(),
            failure: self.failure.clone().unwrap_or_default(),
        }
    }
}
