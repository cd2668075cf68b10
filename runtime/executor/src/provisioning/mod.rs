//! Provisioned concurrency: how many instances each function keeps at a given time. No I/O, and time is passed in.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::time::Duration;

use jiff::Timestamp;
use meitner_catalog::{Catalog, LoadedRelease, ServedFunction, Ticks};
use meitner_crds::ProvisionedConcurrency;
use meitner_wire::link::Target;

use crate::group::Group;

/// An installation's limits on provisioned concurrency.
#[derive(Clone, Copy, Debug)]
pub struct ProvisioningLimits {
    /// The most instances that one function keeps. At 0, none keeps any.
    pub max_per_function: u32,
    /// How many of them start at once, so that other functions still find pods in the pool.
    pub max_starting: u32,
    /// How often windows are opened and closed.
    pub interval: Duration,
}

impl Default for ProvisioningLimits {
    fn default() -> Self {
        Self { max_per_function: 20, max_starting: 4, interval: Duration::from_secs(5) }
    }
}

/// What a group is to keep now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Provision {
    /// How many instances its spec asks for.
    pub asked: u32,
    /// That number, within the installation's limit and the function's own.
    pub target: u32,
    pub max_starting: u32,
    /// Whether only a Release that has no traffic yet has the function.
    pub is_warming: bool,
}

/// The functions that have provisioned concurrency.
#[derive(Default)]
pub(crate) struct Provisioner {
    pub limits: ProvisioningLimits,
    entries: BTreeMap<Target, Entry>,
    /// The time of day at which the windows were last looked at.
    clock: Timestamp,
}

struct Entry {
    timetable: Timetable,
    asked: u32,
    is_warming: bool,
}

/// A function's `provisionedConcurrency`, ready to be asked about a time.
struct Timetable {
    base: u32,
    windows: Vec<Window>,
}

struct Window {
    opens: Ticks,
    duration: Duration,
    target: u32,
}

impl Provisioner {
    /// Takes the functions that are served or warming. Those of previews and of Releases on standby keep nothing.
    pub fn follow(&mut self, catalog: &Catalog) {
        let mut known = take(&mut self.entries);
        for function in catalog.all_functions() {
            self.add(function, false, &mut known);
        }
        for function in catalog.warming.iter().flat_map(LoadedRelease::functions) {
            self.add(&function, true, &mut known);
        }
    }

    fn add(&mut self, function: &ServedFunction, is_warming: bool, known: &mut BTreeMap<Target, Entry>) {
        let spec = &function.function.spec;
        let is_preview = function.release.as_ref().is_some_and(|release| release.sandbox().is_some());
        if spec.provisioned_concurrency.is_empty() || is_preview || self.entries.contains_key(&function.target) {
            return;
        }
        // The field is part of the revision, so a target's timetable never changes.
        let entry = match known.remove(&function.target) {
            Some(entry) => Entry { is_warming, ..entry },
            None => {
                let Some(timetable) = spec.provisioned_settings().map(Timetable::new) else { return };
                Entry { asked: timetable.asked_at(self.clock), timetable, is_warming }
            }
        };
        self.entries.insert(function.target.clone(), entry);
    }

    /// Opens and closes windows, if the interval has passed. Returns whether any function now asks for another number.
    pub fn set_clock(&mut self, clock: Timestamp) -> bool {
        if clock.duration_since(self.clock).unsigned_abs() < self.limits.interval {
            return false;
        }
        self.clock = clock;
        let mut has_changed = false;
        for entry in self.entries.values_mut() {
            let asked = entry.timetable.asked_at(clock);
            has_changed |= asked != entry.asked;
            entry.asked = asked;
        }
        has_changed
    }

    /// Tells each group what to keep. Those for which that is new are added to `touched`.
    pub fn apply(&self, groups: &mut BTreeMap<Target, Group>, touched: &mut BTreeSet<Target>) {
        for group in groups.values_mut() {
            let provision = self.entries.get(&group.target).map(|entry| Provision {
                asked: entry.asked,
                target: entry.asked.min(self.limits.max_per_function).min(group.policy.max),
                max_starting: self.limits.max_starting,
                is_warming: entry.is_warming,
            });
            if provision != group.provision {
                group.provision = provision;
                touched.insert(group.target.clone());
            }
        }
    }
}

impl Timetable {
    fn new(settings: ProvisionedConcurrency) -> Self {
        let windows = settings.windows.into_iter().map(|window| Window {
            opens: Ticks::new(window.start),
            duration: window.duration,
            target: window.target,
        });
        Self { base: settings.target, windows: windows.collect() }
    }

    /// The largest target of the windows that are open, even if that is below the base.
    fn asked_at(&self, clock: Timestamp) -> u32 {
        let open = self.windows.iter().filter(|window| window.is_open(clock));
        open.map(|window| window.target).max().unwrap_or(self.base)
    }
}

impl Window {
    /// Whether it has opened within its duration before `clock`.
    fn is_open(&self, clock: Timestamp) -> bool {
        // Schedules know no years before 1970.
        let since = clock.checked_sub(self.duration).unwrap_or(Timestamp::MIN).max(Timestamp::UNIX_EPOCH);
        self.opens.after(since).is_some_and(|opening| opening <= clock)
    }
}
