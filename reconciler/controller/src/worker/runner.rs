//! Runs the one job that a track has at a time, and tries it again after a failure.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use meitner_plan::objects::DesiredObject;
use meitner_plan::{Job, ReconcileError, World};
use meitner_specs::PlannedPackage;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info_span, warn};

use crate::context::Context;
use crate::error::join_error;
use crate::jobs::{EnsurePackages, Read, Reader, Rejection, dry_run};
use crate::poller::Fetched;

const RETRY_DELAY: Duration = Duration::from_secs(3);

/// What a job that succeeded leaves to write.
pub(super) enum JobOutput {
    Read(Arc<Fetched>, Box<Result<Read, Rejection>>),
    PackagesExist,
}

pub(super) type JobResult = Result<JobOutput, ReconcileError>;

#[derive(Default)]
pub(super) struct JobRunner {
    attempt: Option<Attempt>,
    /// The newest Release's name and its Packages, which saves reading its commit a second time.
    planned: Option<(String, Vec<PlannedPackage>)>,
}

struct Attempt {
    job: Job,
    stage: Stage,
    /// Why the try before failed. Status shows it until one succeeds.
    last_error: Option<ReconcileError>,
}

enum Stage {
    Running(AbortOnDropHandle<JobResult>),
    /// It has ended, and the worker has not written its result yet.
    Ended(JobResult),
    /// It has failed, and is tried again at this time.
    Waiting(Instant),
}

impl JobRunner {
    pub fn is_running(&self) -> bool {
        matches!(self.attempt, Some(Attempt { stage: Stage::Running(_), .. }))
    }

    pub fn last_error(&self) -> Option<&ReconcileError> {
        self.attempt.as_ref()?.last_error.as_ref()
    }

    /// Waits until the running job ends. With none, it waits for ever.
    pub async fn ended(&mut self) {
        let Some(Attempt { stage, .. }) = &mut self.attempt else { return std::future::pending().await };
        let Stage::Running(task) = stage else { return std::future::pending().await };
        *stage = Stage::Ended(task.await.unwrap_or_else(|error| Err(join_error(error))));
    }

    /// Takes the result of this job, if it has ended.
    pub fn take_result(&mut self, job: &Job) -> Option<JobResult> {
        match self.attempt.take_if(|attempt| attempt.job == *job && matches!(attempt.stage, Stage::Ended(_)))?.stage {
            Stage::Ended(result) => Some(result),
            Stage::Running(_) | Stage::Waiting(_) => None,
        }
    }

    pub fn retry_later(&mut self, job: Job, error: ReconcileError) {
        warn!(?job, %error, "a job failed, and will be tried again");
        let stage = Stage::Waiting(Instant::now() + RETRY_DELAY);
        self.attempt = Some(Attempt { job, stage, last_error: Some(error) });
    }

    /// Drops the job that the runner has, unless it is `wanted`.
    pub fn keep_only(&mut self, wanted: Option<&Job>) {
        self.attempt.take_if(|attempt| Some(&attempt.job) != wanted);
    }

    /// Whether a job may start: there is none, or its next try is due.
    pub fn is_free(&self) -> bool {
        match &self.attempt {
            None => true,
            Some(Attempt { stage: Stage::Waiting(due), .. }) => *due <= Instant::now(),
            Some(_) => false,
        }
    }

    pub fn remember_packages(&mut self, release: String, packages: Vec<PlannedPackage>) {
        self.planned = Some((release, packages));
    }

    /// Starts a [`Job::Read`] of the commit that was fetched.
    pub fn start_reading(&mut self, job: Job, reader: Reader, fetched: Arc<Fetched>) {
        let work = async move {
            let pins = reader.track.repository().promoted().map(|promoted| promoted.sources.clone());
            let verdict = reader.read(&fetched.commit.id, pins.unwrap_or_default()).await?;
            Ok(JobOutput::Read(fetched, Box::new(verdict)))
        };
        self.start(job, work.boxed());
    }

    /// Starts a [`Job::Prepare`] or a [`Job::EnsurePackages`]. `to_check` are the objects for the dry run.
    pub fn start_packages(
        &mut self,
        job: Job,
        context: Arc<Context>,
        reader: Reader,
        world: &World,
        to_check: Vec<Arc<DesiredObject>>,
    ) {
        let Some(name) = job.release() else { return };
        let Some(release) = world.release(name).cloned() else { return };
        let Some(bundle) = world.bundle(&release).cloned() else { return };
        let planned = self.planned.take().filter(|(of, _)| of == name).map(|(_, packages)| packages);
        let retry_failed = matches!(job, Job::Prepare(_));
        let (track, secrets) = (world.track.clone(), bundle.secrets.clone());
        let packages = EnsurePackages { context: context.clone(), reader, release, bundle, planned, retry_failed };
        let namespace = world.track.namespace().to_owned();
        let work = async move {
            crate::secrets::ensure(&context, &track, &secrets).await?;
            tokio::try_join!(dry_run(&context, &namespace, to_check), packages.run())?;
            Ok(JobOutput::PackagesExist)
        };
        self.start(job, work.boxed());
    }

    fn start(&mut self, job: Job, work: BoxFuture<'static, JobResult>) {
        let task = tokio::spawn(work.instrument(info_span!("job", ?job)));
        let last_error = self.attempt.take().and_then(|attempt| attempt.last_error);
        self.attempt = Some(Attempt { job, stage: Stage::Running(AbortOnDropHandle::new(task)), last_error });
    }
}
