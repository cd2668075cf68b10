//! Proves that a Release's changed functions load, and warms the busy ones, before it may go live.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use meitner_catalog::{Catalog, LoadedRelease, ServedFunction};
use meitner_crds::{ExecutorType, Verify, Warmup as Verdict};
use meitner_wire::link::{Refusal, ReleaseId, Target};

use crate::backend::{Effect, Sharing, StartError};
use crate::group::{Action, Group};

/// How many functions or batches load at once, and how many functions keep the instance that proved them.
const MAX_PARALLEL_LOADS: usize = 8;
/// A batch loads one function after another in one pod. A smaller one would not be worth its pod.
const MIN_BATCH: usize = 8;
/// A larger one would go on for long after its Release was dropped.
const MAX_BATCH: usize = 32;
/// A function with a request in this time is busy.
const BUSY_WINDOW: Duration = Duration::from_secs(60);
/// After this, one instance of a busy function is enough: the cluster may have no room for twice its size.
const FULL_SIZE_TIMEOUT: Duration = Duration::from_secs(30);
/// After this, a Release that has been live before goes back with no room to load it. The switch frees the room.
const ROLLBACK_ROOM_TIMEOUT: Duration = Duration::from_secs(10);

/// The warming of one Release, in one of its activations.
pub(crate) struct Warmup {
    pub activation: u32,
    release: ReleaseId,
    /// The tasks that need an instance, and have not begun.
    waiting: VecDeque<Task>,
    /// Those that have begun. A step looks at no others, so it costs the same however many functions have changed.
    loading: Vec<Task>,
    /// The tasks that need only a proof, in batches of one Environment that have not begun.
    waiting_batches: VecDeque<Vec<Task>>,
    /// The batches that the backend is proving.
    proving: Vec<Vec<Task>>,
    /// The targets that have loaded, and whose instances stay until the Release is live.
    kept: Vec<Target>,
    done: usize,
    total: usize,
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
    /// How long something that the function names may be missing.
    time_limit: Duration,
    was_live: bool,
    began: Option<Instant>,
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
        let mut waiting = VecDeque::new();
        let mut by_environment = BTreeMap::<String, Vec<Task>>::new();
        let mut total = 0;
        for (new, busy) in changed {
            let spec = &new.function.spec;
            let is_first_of_environment = environments.insert(spec.environment.name.clone());
            // No other function proves that a site has its directory, and loading one takes no pod.
            let is_verified = release.verify == Verify::All || is_first_of_environment || spec.is_static();
            let needs_proof = is_verified && proven.insert(content(&new.target));
            let is_provisioned = groups.get(&new.target).is_some_and(|group| group.provisioned() > 0);
            if needs_proof || busy > 0 || is_provisioned {
                let task = Task {
                    target: new.target,
                    size: busy.clamp(1, spec.max_pods()),
                    keep: busy > 0 || is_provisioned || (release.sandbox().is_none() && total < MAX_PARALLEL_LOADS),
                    time_limit: spec.start_timeout(),
                    was_live: release.release.status.as_ref().is_some_and(|status| status.live_since.is_some()),
                    began: None,
                };
                total += 1;
                let environment = release.other_resources.environment(&spec.environment.name);
                let is_app = environment.is_some_and(|environment| environment.spec.runs_apps());
                if task.keep || spec.executor() != ExecutorType::Poolmgr || spec.is_static() || is_app {
                    waiting.push_back(task);
                } else {
                    by_environment.entry(spec.environment.name.clone()).or_default().push(task);
                }
            }
        }
        Self {
            activation: release.activation(),
            release: release.id.clone(),
            waiting,
            loading: Vec::new(),
            waiting_batches: by_environment.into_values().flat_map(in_batches).collect(),
            proving: Vec::new(),
            kept: Vec::new(),
            done: 0,
            total,
            failure: None,
        }
    }

    /// Tells the groups what is wanted of them, and returns the verdict so far with its message.
    ///
    /// The groups that it tells are added to `touched`.
    pub fn advance(
        &mut self,
        groups: &mut BTreeMap<Target, Group>,
        touched: &mut BTreeSet<Target>,
        actions: &mut Vec<Action>,
        now: Instant,
    ) -> (Verdict, String) {
        let mut waits_for = None;
        let mut begun = take(&mut self.loading).into_iter();
        while let Some(mut task) = begun.next().or_else(|| self.begin_next(groups, actions)) {
            touched.insert(task.target.clone());
            let Some(group) = groups.get_mut(&task.target) else {
                self.loading.push(task);
                continue;
            };
            match task.advance(group, now) {
                Progress::Done => {
                    self.done += 1;
                    if task.keep {
                        self.kept.push(task.target);
                    } else {
                        group.warm = 0;
                    }
                    continue;
                }
                Progress::Loading => {}
                Progress::Blocked(error) => {
                    waits_for.get_or_insert_with(|| format!("Function {} waits: {error}", task.target.name));
                }
                Progress::Failed(error) => {
                    self.failure.get_or_insert_with(|| format!("Function {} does not load: {error}", task.target.name));
                }
            }
            self.loading.push(task);
        }
        if let Some(failure) = self.failure.clone() {
            self.end(groups, touched);
            return (Verdict::Failed, failure);
        }
        if self.done == self.total {
            return (Verdict::Loaded, String::new());
        }
        let waits_for = waits_for.as_deref().unwrap_or("loading functions");
        // In tens, as each change is a write.
        (Verdict::Loading, format!("{} of {} loaded; {waits_for}", self.done / 10 * 10, self.total))
    }

    /// While there is room, begins batches until a task needs an instance, and returns that task.
    fn begin_next(&mut self, groups: &BTreeMap<Target, Group>, actions: &mut Vec<Action>) -> Option<Task> {
        while self.failure.is_none() && self.loading.len() + self.proving.len() < MAX_PARALLEL_LOADS {
            if let Some(task) = self.waiting.pop_front() {
                return Some(task);
            }
            let can_be_proven =
                |task: &Task| groups.get(&task.target).is_some_and(|group| group.inputs.is_ok() && group.fresh() == 0);
            let (batch, others): (Vec<_>, Vec<_>) =
                self.waiting_batches.pop_front()?.into_iter().partition(can_be_proven);
            self.waiting.extend(others);
            if batch.len() < 2 {
                self.waiting.extend(batch);
            } else {
                actions
                    .push(Action::Prove(self.release.clone(), batch.iter().map(|task| task.target.clone()).collect()));
                self.proving.push(batch);
            }
        }
        None
    }

    /// Takes the result of a batch.
    ///
    /// A function that it has not proven gets an instance, and only that can fail the Release. So a failure is told in
    /// the runtime's own words, and is never due to the pod that the batch shared.
    pub fn proved(&mut self, tried: &[Target], proven: &[Target]) {
        let is_that_batch = |batch: &mut Vec<Task>| batch.iter().map(|task| &task.target).eq(tried);
        for task in self.proving.extract_if(.., is_that_batch).flatten() {
            if proven.contains(&task.target) {
                self.done += 1;
            } else {
                self.waiting.push_back(task);
            }
        }
    }

    /// The Release has gone live, failed or been dropped. Its instances now stay as long as any others would.
    pub fn end(&mut self, groups: &mut BTreeMap<Target, Group>, touched: &mut BTreeSet<Target>) {
        for target in self.loading.drain(..).map(|task| task.target).chain(self.kept.drain(..)) {
            if let Some(group) = groups.get_mut(&target) {
                group.warm = 0;
                touched.insert(target);
            }
        }
    }
}

/// Divides tasks among as many batches as may run at once, within the limits of a batch's size.
fn in_batches(mut tasks: Vec<Task>) -> Vec<Vec<Task>> {
    let size = tasks.len().div_ceil(MAX_PARALLEL_LOADS).clamp(MIN_BATCH, MAX_BATCH);
    let mut batches = Vec::new();
    while !tasks.is_empty() {
        batches.push(tasks.drain(..size.min(tasks.len())).collect());
    }
    batches
}

/// Whether a preview's function has the code and the environment that production runs, and so needs no proof.
fn is_as_in_production(function: &ServedFunction, release: &LoadedRelease, catalog: &Catalog) -> bool {
    if release.sandbox().is_none() {
        return false;
    }
    let code_and_pod = |served: &ServedFunction| {
        let spec = &served.function.spec;
        let environment = served.release.as_ref()?.other_resources.environment(&spec.environment.name);
        Some((
            spec.package.clone(),
            spec.site.clone(),
            spec.podspec.clone(),
            environment.map(|it| (it.spec.runtime.clone(), it.spec.runtime_class_name.clone())),
        ))
    };
    let production = catalog.function(&release.id.namespace, &function.target.name);
    production.is_some_and(|production| code_and_pod(production) == code_and_pod(function))
}

impl Task {
    /// With how many instances the function may go live.
    fn enough(&self, group: &Group, elapsed: Duration) -> u32 {
        if group.policy.sharing == Sharing::One {
            return 1;
        }
        if elapsed <= FULL_SIZE_TIMEOUT {
            return self.size.max(group.provisioned());
        }
        // Provisioned instances start a few at a time, so they get longer while none fails. A rollback cannot wait.
        let may_wait = group.last_error().is_none() && elapsed <= self.time_limit && !self.was_live;
        if may_wait { group.provisioned().max(1) } else { 1 }
    }

    fn advance(&mut self, group: &mut Group, now: Instant) -> Progress {
        if self.began.is_none() {
            // A start that failed earlier is not this activation's verdict.
            group.backoff = None;
        }
        let elapsed = now - *self.began.get_or_insert(now);
        group.warm = self.size;
        group.expendable = false;
        if group.fresh() >= self.enough(group, elapsed) {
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
        } else if error.effect == Effect::NoRoom && self.was_live && elapsed > ROLLBACK_ROOM_TIMEOUT {
            Progress::Done
        } else if error.is_the_platforms() || (error.why == Refusal::Unavailable && elapsed <= self.time_limit) {
            Progress::Blocked(error)
        } else {
            Progress::Failed(error)
        }
    }
}
