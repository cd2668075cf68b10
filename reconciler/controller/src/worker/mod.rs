//! One Repository's loop: look, let the plan decide, write.

mod apply;
mod cleanup;
mod create;
mod job;
mod observe;
mod releases;
mod report;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use kube::ResourceExt;
use meitner_crds::{Preview, Repository, RepositoryStatus};
use meitner_specs::PlannedPackage;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use self::apply::Applied;
use crate::context::Context;
use crate::jobs::refusal;
use crate::lock;
use crate::plan::rollout::{self, Job, Step};
use crate::plan::{BundleState, ReconcileError};
use crate::poller::{self, FetchSignal, Outcome};
use crate::reading::{Read, Rejection};

const PASS_TIMEOUT: Duration = Duration::from_secs(60);
/// For what changes in other namespaces, such as a rival route that goes away.
const RESYNC_INTERVAL: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_secs(3);
/// Far more than a deploy takes. It stops a fault from becoming a stream of writes.
const STEPS_PER_PASS: usize = 200;

pub(crate) struct Worker {
    context: Arc<Context>,
    /// What is followed: the Repository, or what stands in for the preview.
    repository: Arc<Repository>,
    owner: Arc<Repository>,
    preview: Option<Arc<Preview>>,
    namespace: String,
    wake: Arc<Notify>,
    signal: Arc<FetchSignal>,
    poller: Option<Poller>,
    bundles: HashMap<String, BundleState>,
    running: Option<(Job, AbortOnDropHandle<Result<Done, ReconcileError>>)>,
    /// A job that has ended, and whose result is still to be written.
    done: Option<(Job, Result<Done, ReconcileError>)>,
    failed: Option<(Job, ReconcileError, Instant)>,
    /// The Packages of the Release that was made last, by its name.
    planned: Option<(String, Vec<PlannedPackage>)>,
    applied: Option<Applied>,
    /// False at first, as an earlier leader may have ended between deleting a Release and deleting its parts.
    parts_are_tidy: bool,
}

struct Poller {
    /// The generation and the sync annotation that it was started for.
    started_for: (Option<i64>, Option<String>),
    outcome: watch::Receiver<Outcome>,
    _task: AbortOnDropHandle<()>,
}

enum Done {
    Read(Arc<poller::Fetched>, Box<Result<Read, Rejection>>),
    Supplied,
}

enum Stop {
    /// Someone else wrote first. The cache will show it in a moment.
    Conflict,
    ReconcileError(ReconcileError),
}

impl From<ReconcileError> for Stop {
    fn from(error: ReconcileError) -> Self {
        Self::ReconcileError(error)
    }
}

fn stop(what: &str) -> impl Fn(kube::Error) -> Stop {
    move |error| match &error {
        kube::Error::Api(status) if status.code == 409 => Stop::Conflict,
        _ => Stop::ReconcileError(ReconcileError { is_transient: true, ..refusal(what, &error) }),
    }
}

impl Worker {
    pub fn new(
        context: Arc<Context>,
        repository: Arc<Repository>,
        preview: Option<Arc<Preview>>,
        wake: Arc<Notify>,
        signal: Arc<FetchSignal>,
    ) -> Self {
        let namespace = repository.namespace().unwrap_or_default();
        let (poller, bundles, running, done, failed, planned, applied) = Default::default();
        Self {
            context,
            owner: repository.clone(),
            repository,
            preview,
            namespace,
            wake,
            signal,
            poller,
            bundles,
            running,
            done,
            failed,
            planned,
            applied,
            parts_are_tidy: false,
        }
    }

    pub async fn run(mut self) {
        loop {
            let began = Instant::now();
            let pause = match timeout(PASS_TIMEOUT, self.pass()).await {
                Ok(Ok(())) if self.failed.is_none() => RESYNC_INTERVAL,
                Ok(Err(Stop::ReconcileError(error))) => {
                    tracing::warn!(
                        namespace = self.namespace,
                        repository = self.repository.name_any(),
                        cause = error.message,
                        "trying again"
                    );
                    timeout(RETRY_DELAY, self.report(Some(error))).await.ok();
                    sleep(RETRY_DELAY).await;
                    continue;
                }
                _ => Duration::from_secs(1),
            };
            // A job that makes thousands of Packages would cause a pass for each.
            let rested = self.running.is_some().then(|| meitner_cluster::rested(began));
            let woken = async {
                OptionFuture::from(rested.map(sleep_until)).await;
                self.wake.notified().await;
            };
            let (job, poller) = (self.running.as_mut(), self.poller.as_mut());
            tokio::select! {
                () = woken => {}
                () = sleep(pause) => {}
                Some(Ok(())) = async { Some(poller?.outcome.changed().await) } => {}
                Some(result) = async { Some((&mut job?.1).await) } => {
                    let result = result.unwrap_or_else(|error| Err(ReconcileError::transient("InternalError", error.to_string())));
                    self.done = self.running.take().map(|(job, _)| (job, result));
                }
            }
        }
    }

    async fn pass(&mut self) -> Result<(), Stop> {
        let mut job = None;
        for _ in 0..STEPS_PER_PASS {
            let world = self.observe()?;
            if world.status().leader != self.context.term.identity() {
                self.write_status(RepositoryStatus {
                    leader: self.context.term.identity().to_owned(),
                    ..world.status()
                })
                .await?;
                continue;
            }
            let step = rollout::next(&world, &|| self.neighbours());
            match step {
                None => break,
                Some(Step::Run(wanted)) => match self.done.take().filter(|(ended, _)| *ended == wanted) {
                    Some((ended, result)) => self.finish_job(&world, ended, result).await?,
                    None => {
                        job = Some(wanted);
                        break;
                    }
                },
                Some(Step::Hold(rollback)) => {
                    self.write_status(RepositoryStatus { rollback, ..world.status() }).await?
                }
                Some(Step::Annotate(request)) => self.annotate(request).await?,
                Some(Step::Load(release)) => self.load(&release).await?,
                Some(Step::Update(release, status)) => self.update(&release, *status).await?,
                Some(Step::Switch(release)) => self.switch(&release).await?,
            }
        }
        self.reserve_packages();
        self.keep_running(job)?;
        let has_more = self.preview.is_none() && self.apply_objects().await?;
        self.report(None).await?;
        // Cleaning up reads every object, so it is not repeated for each batch of writes.
        if has_more { Ok(()) } else { self.clean_up().await }
    }

    /// Packages are the Repository's to delete, so it must know which a preview needs.
    fn reserve_packages(&self) {
        let Some(uid) = self.preview.as_ref().and_then(|preview| preview.uid()) else { return };
        let loaded = self
            .bundles
            .values()
            .filter_map(|it| if let BundleState::Loaded { bundle, .. } = it { Some(&bundle.packages) } else { None });
        lock(&self.context.previewed).insert(uid, loaded.flatten().cloned().collect());
    }
}
