//! Proves that a Release's changed functions load, and warms the busy ones, before it may go live.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use meitner_catalog::{Catalog, LoadedRelease, ServedFunction};
use meitner_crds::{Verify, Warmup as Verdict};
use meitner_wire::link::{Refusal, Target};

use crate::backend::{Effect, Sharing, StartError};
use crate::group::Group;

/// How many functions load at once, and how many keep the instance that proved them.
const MAX_PARALLEL_LOADS: usize = 8;
/// A function with a request in this time is busy.
const BUSY_WINDOW: Duration = Duration::from_secs(60);
/// After this, one instance of a busy function is enough: the cluster may have no room for twice its size.
const FULL_SIZE_TIMEOUT: Duration = Duration::from_secs(30);

/// The warming of one Release, in one of its activations.
pub(crate) struct Warmup {
    pub activation: u32,
    tasks: Vec<Task>,
    /// Why the Release cannot go live, once a function has failed.
    failure: Option<String>,
}

/// The loading of one function.
struct Task {
    target: Target,
    /// How many instances it should have.
    size: u32,
    /// Whether they stay until the Release is live, or go as soon as they have loaded.
    keep: bool,
    /// How long the platform may be unable to start one.
    time_limit: Duration,
    began: Option<Instant>,
    is_done: bool,
}

enum Progress {
    Done,
    Loading,
    /// The platform cannot start an instance now, and may later.
    Blocked(StartError),
    Failed(StartError),
}

impl Warmup {
    /// Chooses the functions to load, the busiest first.
    pub fn new(
        release: &Arc<LoadedRelease>,
        catalog: &Catalog,
        groups: &BTreeMap<Target, Group>,
        now: Instant,
    ) -> Self {
        let serving = catalog.for_track_of(release);
        // Each function that has changed, with the number of busy instances of the one that it replaces.
        let mut changed = Vec::new();
        for new in release.functions() {
            let old = serving.and_then(|it| it.function(&new.target.namespace, &new.target.name)).map(|it| &it.target);
            if old != Some(&new.target) && !is_as_in_production(&new, release, catalog) {
                let busy = old.and_then(|old| groups.get(old)).map_or(0, |group| group.busy(now, BUSY_WINDOW));
                changed.push((new, busy));
            }
        }
        changed.sort_by_key(|(_, busy)| Reverse(*busy));

        // Functions of equal content have one revision, and one proof serves them all.
        let content = |target: &Target| (target.namespace.clone(), target.revision.clone());
        let mut proven: HashSet<_> =
            serving.iter().flat_map(|it| it.functions.values()).map(|live| content(&live.target)).collect();
        let mut environments = HashSet::new();
        let mut tasks = Vec::new();
        for (new, busy) in changed {
            let spec = &new.function.spec;
            let is_first_of_environment = environments.insert(spec.environment.name.clone());
            // No other function proves that a site has its directory, and loading one takes no pod.
            let is_verified = release.verify == Verify::All || is_first_of_environment || spec.is_static();
            let needs_proof = is_verified && proven.insert(content(&new.target));
            if needs_proof || busy > 0 {
                tasks.push(Task {
                    target: new.target,
                    size: busy.clamp(1, spec.max_pods()),
                    keep: busy > 0 || (release.sandbox().is_none() && tasks.len() < MAX_PARALLEL_LOADS),
                    time_limit: spec.start_timeout(),
                    began: None,
                    is_done: false,
                });
            }
        }
        Self { activation: release.activation(), tasks, failure: None }
    }

    /// Tells the groups what is wanted of them, and returns the verdict so far with its message.
    pub fn advance(&mut self, groups: &mut BTreeMap<Target, Group>, now: Instant) -> (Verdict, String) {
        let mut unfinished = 0;
        let mut waits_for = None;
        for task in &mut self.tasks {
            let Some(group) = groups.get_mut(&task.target) else { continue };
            if self.failure.is_some() || (task.is_done && !task.keep) {
                group.warm = 0;
                continue;
            }
            if task.is_done || (task.began.is_none() && unfinished >= MAX_PARALLEL_LOADS) {
                continue;
            }
            match task.advance(group, now) {
                Progress::Done => task.is_done = true,
                Progress::Loading => {
                    unfinished += 1;
                    waits_for.get_or_insert_with(|| "loading functions".to_owned());
                }
                Progress::Blocked(error) => {
                    unfinished += 1;
                    waits_for.get_or_insert_with(|| format!("Function {} waits: {error}", task.target.name));
                }
                Progress::Failed(error) => {
                    self.failure = Some(format!("Function {} does not load: {error}", task.target.name));
                }
            }
        }
        if let Some(failure) = &self.failure {
            return (Verdict::Failed, failure.clone());
        }
        let done = self.tasks.iter().filter(|task| task.is_done).count();
        if done == self.tasks.len() {
            return (Verdict::Loaded, String::new());
        }
        // In tens, as each change is a write.
        (
            Verdict::Loading,
            format!("{} of {} loaded; {}", done / 10 * 10, self.tasks.len(), waits_for.unwrap_or_default()),
        )
    }

    /// The Release has gone live or been dropped. Its instances now stay as long as any others would.
    pub fn end(&self, groups: &mut BTreeMap<Target, Group>) {
        for task in &self.tasks {
            if let Some(group) = groups.get_mut(&task.target) {
                group.warm = 0;
            }
        }
    }
}

/// Whether a preview's function has the code and the environment that production runs, and so needs no proof.
fn is_as_in_production(function: &ServedFunction, release: &LoadedRelease, catalog: &Catalog) -> bool {
    if release.sandbox().is_none() {
        return false;
    }
    let code_and_pod = |served: &ServedFunction| {
        let spec = &served.function.spec;
        let environment = served.release.as_ref()?.bundle.environment(&spec.environment.name);
        Some((
            spec.package.clone(),
            spec.site.clone(),
            spec.podspec.clone(),
            environment.map(|it| it.spec.runtime.clone()),
        ))
    };
    let production = catalog.function(&release.id.namespace, &function.target.name);
    production.is_some_and(|production| code_and_pod(production) == code_and_pod(function))
}

impl Task {
    fn advance(&mut self, group: &mut Group, now: Instant) -> Progress {
        if self.began.is_none() {
            // A start that failed earlier is not this activation's verdict.
            group.backoff = None;
        }
        let elapsed = now - *self.began.get_or_insert(now);
        group.warm = self.size;
        group.expendable = false;
        let enough = if elapsed > FULL_SIZE_TIMEOUT || group.policy.sharing == Sharing::One { 1 } else { self.size };
        if group.fresh() >= enough {
            if !self.keep {
                group.warm = 0;
                group.expendable = true;
            }
            return Progress::Done;
        }
        let error = match group.last_error() {
            Some(error) if group.fresh() == 0 => error.clone(),
            _ => return Progress::Loading,
        };
        if error.effect == Effect::Unsupported {
            self.keep = false;
            Progress::Done
        } else if error.why == Refusal::Unavailable && elapsed <= self.time_limit {
            Progress::Blocked(error)
        } else {
            Progress::Failed(error)
        }
    }
}
