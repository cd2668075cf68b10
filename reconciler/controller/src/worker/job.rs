//! Starting the one job that a worker has running, and writing what came of it.

use kube::ResourceExt;
use meitner_crds::{RepositoryStatus, Sandbox};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{Done, RETRY_DELAY, Stop, Worker};
use crate::jobs::{self, EnsurePackages};
use crate::lock;
use crate::plan::objects::{self, DesiredObjects, Write};
use crate::plan::rollout::{self, Job, Step};
use crate::plan::{ReconcileError, World};
use crate::reading::Reader;

impl Worker {
    /// Starts the job unless it runs already, and drops any other.
    pub(super) fn keep_running(&mut self, job: Option<Job>) -> Result<(), Stop> {
        self.running.take_if(|(running, _)| Some(&*running) != job.as_ref());
        self.failed.take_if(|(failed, ..)| Some(&*failed) != job.as_ref());
        let is_resting = self.failed.as_ref().is_some_and(|(.., at)| at.elapsed() < RETRY_DELAY);
        let Some(job) = job.filter(|_| self.running.is_none() && !is_resting) else { return Ok(()) };
        let world = self.observe()?;
        let (context, repository, namespace) = (self.context.clone(), self.repository.clone(), self.namespace.clone());
        let reader = self.reader();
        let task = match &job {
            Job::Read { commit, .. } => {
                let fetched =
                    self.fetched().and_then(Result::ok).filter(|it| it.commit.id == *commit).ok_or(Stop::Conflict)?;
                tokio::spawn(async move { Ok(Done::Read(fetched.clone(), jobs::read(reader, fetched).await?.into())) })
            }
            Job::Prepare(name) | Job::EnsurePackages(name) => {
                let release = world.release(name).ok_or(Stop::Conflict)?.clone();
                let bundle = world.bundle(&release).ok_or(Stop::Conflict)?.clone();
                let is_first = matches!(job, Job::Prepare(_));
                let earlier = self.applied.as_ref().map(|applied| &applied.wishes);
                let wishes =
                    (is_first && !world.is_preview).then(|| DesiredObjects::new(&repository, &bundle, earlier));
                let desired = wishes.map(|wishes| wishes.all).unwrap_or_default();
                let changed =
                    objects::plan(&world, &desired, false).writes.into_iter().filter_map(|write| match write {
                        Write::Apply { index, .. } => Some(desired[index].clone()),
                        Write::Prune { .. } => None,
                    });
                let changed = changed.collect();
                let planned = self.planned.take().filter(|(of, _)| of == name).map(|(_, planned)| planned);
                let supply =
                    EnsurePackages { context: context.clone(), reader, subject: repository, release, bundle, planned };
                tokio::spawn(async move {
                    tokio::try_join!(jobs::dry_run(&context, &namespace, changed), supply.run(is_first))?;
                    Ok(Done::Supplied)
                })
            }
        };
        self.running = Some((job, AbortOnDropHandle::new(task)));
        Ok(())
    }

    pub(super) fn reader(&self) -> Reader {
        let sandbox =
            self.preview.as_ref().map(|it| Sandbox { namespace: self.owner.preview_namespace(), fork: it.spec.fork });
        let uid = self.owner.uid().unwrap_or_default();
        let production = lock(&self.context.live).get(&uid).cloned().unwrap_or_default();
        let parsed = lock(&self.context.parsed).entry(uid).or_default().clone();
        Reader { repository: self.owner.clone(), sandbox, production, parsed }
    }

    pub(super) async fn finish_job(
        &mut self,
        world: &World,
        job: Job,
        result: Result<Done, ReconcileError>,
    ) -> Result<(), Stop> {
        self.failed = None;
        let release = match &job {
            Job::Prepare(name) | Job::EnsurePackages(name) => world.release(name),
            Job::Read { .. } => None,
        };
        match (result, release) {
            (Ok(Done::Read(fetched, verdict)), _) => {
                self.create_release(world, &fetched.commit, *verdict).await?;
                if world.status().last_handled_sync != fetched.sync {
                    self.write_status(RepositoryStatus { last_handled_sync: fetched.sync.clone(), ..world.status() })
                        .await?;
                }
            }
            (Ok(Done::Supplied), release) => {
                self.set_prepared(&release.map(|it| it.name_any()).unwrap_or_default(), true)
            }
            (Err(error), Some(release)) if !error.is_transient && !world.is_live(release) => {
                if let Step::Update(release, status) = rollout::fail(world, release, &error) {
                    self.update(&release, *status).await?;
                }
            }
            (Err(error), _) => self.failed = Some((job, error, Instant::now())),
        }
        Ok(())
    }
}
