//! Gives each WorkflowRun its run in the store, and shows that run in its status.
//!
//! The run's id is the object's UID, so starting it again does nothing, and a new leader needs no record of its own.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use meitner_catalog::{Catalog, Key, ServedWorkflow};
use meitner_cluster::{Cache, Watch, key_of};
use meitner_crds::validate::Validate;
use meitner_crds::{WorkflowRun, WorkflowRunPhase, WorkflowRunStatus};
use meitner_store_protocol::limits::MAX_PAGE;
use meitner_store_protocol::runs::{CancelRun, GetRun, ListRuns, RunHistory, RunSummary, StartRun};
use meitner_store_protocol::{Code, Refusal, Scope, StoreClient};
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::deletion::{self, Deleted};
use super::status::{self, reason};
use super::step::{self, Step};
use super::{WorkflowController, retention};
use crate::cluster::COMPONENT;
use crate::context::NO_STORE;
use crate::record::Reason;

/// The least time between two passes.
const MIN_PAUSE: Duration = Duration::from_millis(200);
/// Each unfinished object adds this to that time, as each pass asks the store for all of them.
const PAUSE_PER_RUN: Duration = Duration::from_micros(500);
/// How often a pass also does what is seldom needed, or costly to repeat.
const FULL_PASS_INTERVAL: Duration = Duration::from_secs(10);
const PARALLEL_STEPS: usize = 8;
const WRITE_TIMEOUT: Duration = Duration::from_secs(20);

struct Runs<'a> {
    controller: &'a WorkflowController,
    objects: Cache<WorkflowRun>,
}

/// Runs until it is dropped.
pub(super) async fn run(controller: &WorkflowController) {
    let changed = Arc::new(Notify::new());
    let (deletions, deleted) = mpsc::unbounded_channel();
    let notify = changed.clone();
    let sender = deletions.clone();
    let observer = move |_: &Key, old: Option<&WorkflowRun>, new: Option<&WorkflowRun>| {
        if let Some(old) = old
            && new.is_none_or(|new| new.metadata.uid != old.metadata.uid)
        {
            // With no store, nothing receives it.
            sender.send(Deleted { namespace: old.namespace().unwrap_or_default(), uid: uid(old) }).ok();
        }
        notify.notify_one();
    };
    let watch = Watch::<WorkflowRun>::all(&controller.client).within(&controller.scope).reporting_as(COMPONENT);
    let runs = Runs { controller, objects: Cache::start(watch, without_data, observer).await };
    tokio::join!(runs.follow(&changed), deletion::run(controller, deletions, deleted));
}

/// Drops what no decision reads, as thousands of objects may each have hundreds of KiB.
fn without_data(mut object: WorkflowRun) -> WorkflowRun {
    object.annotations_mut().retain(|key, _| key != "kubectl.kubernetes.io/last-applied-configuration");
    if let Some(status) = &mut object.status {
        if status.phase != WorkflowRunPhase::Pending {
            object.spec.input = None;
        }
        if status.phase.is_finished() {
            status.output = None;
            status.recent_events = Vec::new();
        }
    }
    object
}

impl Runs<'_> {
    async fn follow(&self, changed: &Notify) {
        let mut last_full: Option<Instant> = None;
        loop {
            let all = self.objects.all();
            let unfinished = all.iter().filter(|object| !phase(object).is_finished()).count();
            let unfinished = u32::try_from(unfinished).unwrap_or(u32::MAX);
            if self.controller.term.is_current() {
                let is_full = last_full.is_none_or(|last| last.elapsed() >= FULL_PASS_INTERVAL);
                let due = Vec::from_iter(all.iter().filter(|object| is_due(object, is_full)).cloned());
                for objects in due.chunks(MAX_PAGE as usize) {
                    self.advance(objects, step::progress_pause(unfinished)).await;
                }
                if is_full {
                    retention::apply(self.controller, &self.objects).await;
                    last_full = Some(Instant::now());
                }
            }
            sleep(MIN_PAUSE.max(PAUSE_PER_RUN * unfinished)).await;
            if unfinished == 0 {
                timeout(FULL_PASS_INTERVAL, changed.notified()).await.ok();
            }
        }
    }

    /// Takes the next step for each of these objects.
    async fn advance(&self, objects: &[Arc<WorkflowRun>], pause: Duration) {
        let Some(store) = &self.controller.store else {
            return self.explain(objects, Reason::NoStore.as_str(), NO_STORE).await;
        };
        let runs = match runs_of(store, objects).await {
            Ok(runs) => runs,
            Err(error) => {
                warn!(%error, "cannot read the runs of WorkflowRuns");
                let mut unexplained = objects.to_vec();
                unexplained.retain(|object| object.status.is_none());
                self.explain(&unexplained, reason::STORE_UNAVAILABLE, &error.message).await;
                return sleep(Duration::from_secs(1)).await;
            }
        };
        let steps =
            objects.iter().map(|object| (object, step::next(object, runs.get(&uid(object)), pause, Timestamp::now())));
        let advancing = stream::iter(steps).for_each_concurrent(PARALLEL_STEPS, |(object, step)| async move {
            match self.take(step, object, store).await {
                Ok(Some(status)) => self.write(object, status).await,
                Ok(None) => {}
                Err(error) => warn!(object = ?key_of(&**object), %error, "cannot advance a WorkflowRun"),
            }
        });
        advancing.await;
    }

    /// Says why the unfinished ones of these objects cannot go on.
    async fn explain(&self, objects: &[Arc<WorkflowRun>], reason: &str, message: &str) {
        for object in objects.iter().filter(|object| !phase(object).is_finished()) {
            self.write(object, status::waiting(object, reason, message, Timestamp::now())).await;
        }
    }

    /// Takes one step, and returns the object's new status if it has one.
    async fn take(
        &self,
        step: Step,
        object: &WorkflowRun,
        store: &StoreClient,
    ) -> Result<Option<WorkflowRunStatus>, Refusal> {
        let id = uid(object);
        let now = Timestamp::now();
        match step {
            Step::Nothing => Ok(None),
            Step::Start => Ok(self.start(object, store).await.err().map(|status| *status)),
            Step::Cancel => store.call(CancelRun { scope: None, id, delete: false }).await.map(|()| None),
            Step::MarkCancelled => Ok(Some(status::cancelled(object, now))),
            Step::MarkLost => {
                let message = "the store does not have its run, which began in another store; cancel or delete it";
                Ok(Some(status::waiting(object, reason::RUN_NOT_FOUND, message, now)))
            }
            Step::CopyStatus => {
                let run = store.call(GetRun { scope: None, id: id.clone() }).await?;
                let limit = WorkflowRunStatus::MAX_RECENT_EVENTS as u32;
                let after = run.summary.last_event.saturating_sub(limit.into());
                let events = store.call(RunHistory { scope: None, id, after, limit, with_data: false }).await?;
                Ok(Some(status::of_run(object, run, events, now)))
            }
        }
    }

    /// Starts an object's run, or gives the status that says why not.
    async fn start(&self, object: &WorkflowRun, store: &StoreClient) -> Result<(), Box<WorkflowRunStatus>> {
        let now = Timestamp::now();
        object.validate().map_err(|violations| status::failed(object, reason::INVALID, &violations, now))?;
        let catalog = self.controller.catalog.borrow().clone();
        let name = &object.spec.workflow_ref;
        let Some(served) = catalog.workflow(&object.namespace().unwrap_or_default(), name) else {
            let message = format!("there is no Workflow {name}");
            return Err(status::without_workflow(object, reason::WORKFLOW_NOT_FOUND, &message, now).into());
        };
        if let Err(violations) = served.workflow.validate() {
            let message = format!("Workflow {name} is not valid: {violations}");
            return Err(status::without_workflow(object, reason::WORKFLOW_INVALID, &message, now).into());
        }
        let Err(Refusal { code, message }) = store.call(start_of(object, served, &catalog)).await else {
            return Ok(());
        };
        Err(Box::new(match code {
            Code::Unavailable => status::waiting(object, reason::STORE_UNAVAILABLE, &message, now),
            Code::Quota | Code::DiskFull => status::waiting(object, reason::STORE_FULL, &message, now),
            _ => status::failed(object, reason::INVALID, &message, now),
        }))
    }

    /// Replaces an object's status, if that changes it and the object has not been replaced by another of its name.
    async fn write(&self, object: &WorkflowRun, status: WorkflowRunStatus) {
        if object.status.as_ref() == Some(&status) || !self.controller.term.is_current() {
            return;
        }
        let (namespace, name) = key_of(object);
        let operations = json!([
            {"op": "test", "path": "/metadata/uid", "value": object.metadata.uid},
            {"op": "add", "path": "/status", "value": status},
        ]);
        let Ok(operations) = serde_json::from_value(operations) else { return };
        let patch = Patch::<()>::Json(operations);
        let api = Api::<WorkflowRun>::namespaced(self.controller.client.clone(), &namespace);
        match timeout(WRITE_TIMEOUT, api.patch_status(&name, &PatchParams::default(), &patch)).await {
            Ok(Ok(written)) => self.objects.put(written),
            Ok(Err(kube::Error::Api(refusal))) if refusal.is_not_found() => {}
            Ok(Err(error)) => warn!(namespace, name, %error, "cannot write a WorkflowRun's status"),
            Err(_) => warn!(namespace, name, "cannot write a WorkflowRun's status in time"),
        }
    }
}

/// Whether a pass looks at this object. Only a full one asks a full store again, or sees that a run has been retried.
fn is_due(object: &WorkflowRun, is_full: bool) -> bool {
    match phase(object) {
        WorkflowRunPhase::Succeeded => false,
        WorkflowRunPhase::Running => true,
        WorkflowRunPhase::Pending => is_full || status::reason_of(object) != Some(reason::STORE_FULL),
        WorkflowRunPhase::Failed | WorkflowRunPhase::Cancelled | WorkflowRunPhase::TimedOut => is_full,
    }
}

/// The runs that the store has for these objects, by id.
async fn runs_of(store: &StoreClient, objects: &[Arc<WorkflowRun>]) -> Result<HashMap<String, RunSummary>, Refusal> {
    let ids = objects.iter().map(|object| uid(object)).collect();
    let mut listing = ListRuns { ids, limit: MAX_PAGE, ..ListRuns::default() };
    let mut runs = HashMap::new();
    loop {
        let page = store.call(listing.clone()).await?;
        runs.extend(page.items.into_iter().map(|run| (run.id.clone(), run)));
        if page.cursor.is_none() {
            return Ok(runs);
        }
        listing.cursor = page.cursor;
    }
}

/// The operation that starts an object's run. If the Workflow is from Git, the run stays on that Release.
fn start_of(object: &WorkflowRun, served: &ServedWorkflow, catalog: &Catalog) -> StartRun {
    let (namespace, name) = key_of(object);
    let release = served.release.as_ref();
    let max_running =
        |function: &str| catalog.function(&namespace, function).map(|it| it.function.spec.max_running_jobs());
    StartRun {
        id: uid(object),
        scope: Scope::new(&namespace, release.map(|loaded| loaded.release.spec.repository.as_str())),
        release: release.map(|loaded| loaded.id.name.clone()),
        definition: meitner_workflows::definition(&served.workflow, max_running),
        input: object.spec.input.clone().unwrap_or(Value::Null),
        dedup_key: None,
        object: Some(name),
        trace: None,
        depth: 0,
    }
}

fn phase(object: &WorkflowRun) -> WorkflowRunPhase {
    object.status.as_ref().map_or(WorkflowRunPhase::Pending, |status| status.phase)
}

fn uid(object: &WorkflowRun) -> String {
    object.uid().unwrap_or_default()
}
