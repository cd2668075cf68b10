//! Proves that a Release's changed functions load, and warms the busy ones, before it may go live.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use meitner_catalog::{Catalog, LoadedRelease, ServedFunction};
use meitner_crds::{Verify, Warmup as Verdict};
use meitner_wire::link::{Refusal, Target};

use crate::backend::{Effect, Sharing};
use crate::group::Group;

/// How many functions load at once, and how many keep the instance that proved them.
const MAX_PARALLEL_LOADS: usize = 8;
/// A function with a request in this time is busy.
const BUSY_WINDOW: Duration = Duration::from_secs(60);
/// After this, one instance of a busy function is enough: the cluster may have no room for twice its size.
const FULL_SIZE_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Warmup {
    pub activation: u32,
    tasks: Vec<Task>,
    failure: Option<String>,
}

struct Task {
    target: Target,
    size: u32,
    keep: bool,
    limit: Duration,
    began: Option<Instant>,
    done: bool,
}

impl Warmup {
    pub fn new(
        release: &Arc<LoadedRelease>,
        catalog: &Catalog,
        groups: &BTreeMap<Target, Group>,
        now: Instant,
    ) -> Self {
        let before = catalog.for_track_of(release);
        let serving = before.iter().flat_map(|before| before.functions.values());
        let mut proven: HashSet<_> =
            serving.map(|live| (live.target.namespace.clone(), live.target.revision.clone())).collect();
        let mut environments = HashSet::new();
        let mut changed: Vec<_> = release
            .functions()
            .filter_map(|new| {
                let old =
                    before.and_then(|it| it.function(&new.target.namespace, &new.target.name)).map(|old| &old.target);
                let busy = old.and_then(|old| groups.get(old)).map_or(0, |group| group.busy(now, BUSY_WINDOW));
                (old != Some(&new.target) && !is_as_in_production(&new, release, catalog)).then_some((busy, new))
            })
            .collect();
        changed.sort_by_key(|(busy, _)| std::cmp::Reverse(*busy));
        let mut tasks = Vec::new();
        for (busy, new) in changed {
            let spec = &new.function.spec;
            let is_first_of_environment = environments.insert(spec.environment.name.clone());
            let needs_proof = release.verify == Verify::All || is_first_of_environment;
            if (needs_proof && proven.insert((new.target.namespace.clone(), new.target.revision.clone()))) || busy > 0 {
                let (size, keep) = (
                    busy.clamp(1, spec.max_pods()),
                    busy > 0 || (release.sandbox().is_none() && tasks.len() < MAX_PARALLEL_LOADS),
                );
                tasks.push(Task {
                    target: new.target,
                    size,
                    keep,
                    limit: spec.start_timeout(),
                    began: None,
                    done: false,
                });
            }
        }
        Self { activation: release.activation(), tasks, failure: None }
    }

    /// Tells the groups what is wanted of them, and says how far the work is.
    pub fn advance(&mut self, groups: &mut BTreeMap<Target, Group>, now: Instant) -> (Verdict, String) {
        let mut room = MAX_PARALLEL_LOADS;
        let mut waits_for = None;
        for task in &mut self.tasks {
            let Some(group) = groups.get_mut(&task.target) else { continue };
            if self.failure.is_some() || (task.done && !task.keep) {
                group.warm = 0;
                continue;
            }
            if !task.done && (task.began.is_some() || room > 0) {
                match task.advance(group, now) {
                    Ok(None) => {}
                    Ok(Some(wait)) => (room, waits_for) = (room.saturating_sub(1), waits_for.or(Some(wait))),
                    Err(cause) => self.failure = Some(format!("Function {} does not load: {cause}", task.target.name)),
                }
            }
        }
        let done = self.tasks.iter().filter(|task| task.done).count();
        match (&self.failure, waits_for) {
            (Some(failure), _) => (Verdict::Failed, failure.clone()),
            (None, None) if done == self.tasks.len() => (Verdict::Loaded, String::new()),
            // In tens, as each change is a write.
            (None, wait) => (
                Verdict::Loading,
                format!("{} of {} loaded; {}", done / 10 * 10, self.tasks.len(), wait.unwrap_or_default()),
            ),
        }
    }

    /// The Release has gone live or been dropped. Its instances now stay as long as any others would.
    pub fn end(&self, groups: &mut BTreeMap<Target, Group>) {
        for task in &self.tasks {
            groups.entry(task.target.clone()).and_modify(|group| group.warm = 0);
        }
    }
}

/// A preview need not prove the code that production runs in the same environment.
fn is_as_in_production(function: &ServedFunction, release: &LoadedRelease, catalog: &Catalog) -> bool {
    let essence = |served: &ServedFunction| {
        let spec = &served.function.spec;
        let environment = served.release.as_ref()?.bundle.environment(&spec.environment.name);
        Some((spec.package.clone(), spec.podspec.clone(), environment.map(|it| it.spec.runtime.clone())))
    };
    let production = release.sandbox().and_then(|_| catalog.function(&release.id.namespace, &function.target.name));
    production.is_some_and(|production| essence(production) == essence(function))
}

impl Task {
    /// What the task waits for, if anything.
    fn advance(&mut self, group: &mut Group, now: Instant) -> Result<Option<String>, String> {
        let began = *self.began.get_or_insert_with(|| {
            group.backoff = None;
            now
        });
        (group.warm, group.expendable) = (self.size, false);
        let is_enough = now - began > FULL_SIZE_TIMEOUT || group.policy.sharing == Sharing::One;
        if group.fresh() >= if is_enough { 1 } else { self.size } {
            self.done = true;
            if !self.keep {
                (group.warm, group.expendable) = (0, true);
            }
            return Ok(None);
        }
        let unplanned = group.inputs.as_ref().err().map(|(_, failure)| failure);
        match unplanned.or(group.backoff.as_ref().map(|backoff| &backoff.failure)).filter(|_| group.fresh() == 0) {
            Some(failure) if failure.effect == Effect::Unsupported => {
                self.done = true;
                self.keep = false;
                Ok(None)
            }
            Some(failure) if failure.why != Refusal::Unavailable || now - began > self.limit => {
                Err(failure.message.clone())
            }
            Some(failure) => Ok(Some(format!("Function {} waits: {failure}", self.target.name))),
            None => Ok(Some("loading functions".into())),
        }
    }
}
