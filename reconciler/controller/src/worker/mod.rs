//! One track's loop: observe, let the planner decide, write, and wait for a change.

mod apply;
mod bundles;
mod cleanup;
mod create;
mod error;
mod gate;
mod observe;
mod runner;
mod status;

use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use meitner_crds::track::{Track, TrackStatus};
use meitner_crds::{Phase, Release, ReleaseStatus};
use meitner_plan::secrets::DECRYPTION_FAILED;
use meitner_plan::{
    Goal, Job, ReconcileError, Step, World, deploy, gates, holds, release, retention, rollout, serving,
};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{Instrument, debug, info_span, warn};

use self::apply::{Applier, Progress};
use self::bundles::Bundles;
use self::error::PassError;
use self::gate::GateRunner;
use self::observe::Listings;
use self::runner::{JobOutput, JobResult, JobRunner};
use crate::context::Context;
use crate::jobs::Reader;
use crate::poller::Poller;
use crate::secrets::SecretKeeper;
use crate::signals::FetchSignal;

const PASS_TIMEOUT: Duration = Duration::from_secs(60);
/// The longest time between two passes. No change in another namespace, such as a rival route's end, wakes a worker.
const RESYNC_INTERVAL: Duration = Duration::from_secs(10);
/// The same after a conflict, and while a job waits to be tried again.
const SHORT_PAUSE: Duration = Duration::from_secs(1);
/// The pause after a write has failed.
const RETRY_DELAY: Duration = Duration::from_secs(3);
/// The most steps in one pass: far more than a deploy takes. It stops a fault from becoming a stream of writes.
const STEPS_PER_PASS: usize = 200;

/// Drives one track.
pub(crate) struct Worker {
    context: Arc<Context>,
    /// The track as it was when the worker began. Only its identity is used.
    track: Track,
    wake: Arc<Notify>,
    poller: Poller,
    bundles: Bundles,
    jobs: JobRunner,
    gate: GateRunner,
    applier: Applier,
    secrets: SecretKeeper,
    listings: Mutex<Listings>,
    /// Whether parts may have outlived their Release. At first they may, as a leader can end between two deletions.
    may_have_unused_parts: bool,
}

impl Worker {
    pub fn new(context: Arc<Context>, track: Track, signal: Arc<FetchSignal>) -> Self {
        Self {
            wake: context.wakers.add(track.namespace()),
            poller: Poller::new(context.settings.source.clone(), signal, &track),
            bundles: Bundles::default(),
            jobs: JobRunner::default(),
            gate: GateRunner::default(),
            applier: Applier::default(),
            secrets: SecretKeeper::default(),
            listings: Mutex::default(),
            may_have_unused_parts: true,
            context,
            track,
        }
    }

    /// Makes passes until dropped.
    pub async fn run(mut self) {
        loop {
            let began = Instant::now();
            let span = info_span!("pass", namespace = self.track.namespace(), track = %self.track.id());
            let pause = self.try_pass().instrument(span).await;
            let is_busy = self.jobs.is_running();
            let woken = async {
                // A job that makes thousands of Packages would cause a pass for each.
                if is_busy {
                    sleep_until(meitner_cluster::next_pass_at(began)).await;
                }
                self.wake.notified().await;
            };
            tokio::select! {
                () = woken => {}
                () = sleep(pause) => {}
                () = self.poller.fetched() => {}
                () = self.jobs.ended() => {}
            }
        }
    }

    /// Makes one pass, and returns how long the next can wait if nothing changes.
    async fn try_pass(&mut self) -> Duration {
        match timeout(PASS_TIMEOUT, self.pass()).await {
            Ok(Ok(())) if self.jobs.last_error().is_none() => return self.time_to_next_pass(),
            Ok(Ok(())) => {}
            Ok(Err(PassError::Failed(error))) => {
                warn!(%error, "the pass failed, and will be tried again");
                if !matches!(timeout(RETRY_DELAY, self.report(Some(error))).await, Ok(Ok(()))) {
                    debug!("cannot write the failure into the status either");
                }
                sleep(RETRY_DELAY).await;
                return Duration::ZERO;
            }
            Ok(Err(error)) => debug!(%error, "the pass ended early"),
            Err(_) => warn!("the pass did not end in {} s", PASS_TIMEOUT.as_secs()),
        }
        SHORT_PAUSE
    }

    /// How long a track that has settled can wait. Only the end of a rollout's step and a gate's next call are due.
    fn time_to_next_pass(&self) -> Duration {
        let track = observe::current(&self.context, &self.track);
        let now = (self.context.settings.clock)();
        let of_step = track.and_then(|track| rollout::time_left(&track, now));
        let of_gate = gates::time_left(&self.context.releases_of(self.track.namespace(), &self.track.id()), now);
        of_step.into_iter().chain(of_gate).fold(RESYNC_INTERVAL, Duration::min)
    }

    /// Does all that can be done now: the planner's steps, the plain objects, the status, and retention.
    async fn pass(&mut self) -> Result<(), PassError> {
        let job = self.take_steps().await?;
        self.reserve_packages();
        self.keep_running(job)?;
        let world = self.observe()?;
        self.secrets.note_changes(&self.context, &world);
        self.secrets.restore(&self.context, &world).await;
        let progress = self.applier.apply(&self.context, &self.observe()?).await?;
        self.report(None).await?;
        if progress == Progress::MoreToWrite {
            // Cleaning up reads every object, so it is not repeated for each batch of writes.
            self.wake.notify_one();
            return Ok(());
        }
        self.clean_up().await
    }

    /// What the planner needs to know now. Every write follows this, so none is made once the Lease may be another's.
    fn observe(&self) -> Result<World, PassError> {
        if !self.context.term.is_current() {
            return Err(PassError::NotOurs);
        }
        let track = observe::current(&self.context, &self.track).ok_or(PassError::NotOurs)?;
        let mut world = observe::world(&self.context, &track, &mut self.listings.lock());
        world.bundles = self.bundles.of(&world.releases);
        world.gate_call = self.gate.call();
        if !world.is_suspended() {
            let outcome = self.poller.outcome(&track);
            world.fetch = outcome.map(|outcome| outcome.map(|it| it.fetch.clone()).map_err(|it| it.error));
        }
        let unapproved = track.preview().and_then(|preview| meitner_plan::previews::awaits_approval(preview));
        world.last_error = unapproved.or_else(|| self.jobs.last_error().or(self.secrets.error()).cloned());
        Ok(world)
    }

    fn next_step(&self, world: &World) -> Option<Step> {
        deploy::next(world, &|| observe::neighbours(&self.context, &world.track))
    }

    /// Takes the planner's steps until it has none, or asks for a job that has not ended. Returns that job.
    async fn take_steps(&mut self) -> Result<Option<Job>, PassError> {
        let context = self.context.clone();
        for _ in 0..STEPS_PER_PASS {
            let mut world = self.observe()?;
            self.follow(&world);
            self.gate.resume(&context, &world, self.wake.clone());
            world.gate_call = self.gate.call();
            let leader = context.term.identity();
            if world.status().leader != leader {
                // This voids any write that an earlier leader has begun.
                status::write_track(&context, &world.track, TrackStatus { leader: leader.into(), ..world.status() })
                    .await?;
                continue;
            }
            match self.next_step(&world) {
                None => return Ok(None),
                Some(Step::Run(job)) => match self.jobs.take_result(&job) {
                    Some(result) => self.finish_job(&world, job, result).await?,
                    None => return Ok(Some(job)),
                },
                Some(Step::Hold(rollback)) => {
                    status::write_track(&context, &world.track, TrackStatus { rollback, ..world.status() }).await?;
                }
                Some(Step::Annotate(request)) => {
                    status::write_rollback(&context, world.track.repository(), request).await?
                }
                Some(Step::Load(release)) => self.bundles.load(&context.client, &release).await?,
                Some(Step::Update(release, status)) => self.update(&release, *status).await?,
                Some(Step::CallGate(release, status)) => {
                    let run = status.gates.last().cloned().unwrap_or_default();
                    self.update(&release, *status).await?;
                    self.gate.start(&context, &world, &release, &run, self.wake.clone());
                }
                Some(Step::Serve(status)) => status::write_track(&context, &world.track, *status).await?,
                Some(Step::Switch(release)) => self.switch(&release).await?,
            }
        }
        warn!("the plan has not settled in {STEPS_PER_PASS} steps");
        Ok(None)
    }

    /// Keeps the poller, the bundles and what other tasks know of this track in step with an observation.
    fn follow(&mut self, world: &World) {
        self.gate.forget_ended(world);
        if world.is_suspended() || world.awaits_first_promotion() {
            self.poller.stop();
        } else {
            self.poller.follow(&world.track);
        }
        self.bundles.retain(&world.releases);
        if world.production().is_none() {
            return;
        }
        let baseline = world.baseline();
        let refused = self.poller.outcome(&world.track).and_then(|outcome| outcome.err()?.refused);
        let is_news = self.context.tracks.update(world.track.uid(), |state| {
            let is_news = (state.baseline.is_none() && baseline.is_some()) || state.refused != refused;
            state.live = world.live_bundle().cloned().or(state.live.take());
            state.baseline = baseline;
            state.refused = refused;
            is_news
        });
        if is_news {
            self.context.wakers.wake(world.track.namespace());
        }
    }

    /// Tells production's worker, which deletes Packages, which of them a preview needs.
    fn reserve_packages(&self) {
        if self.track.preview().is_some() {
            let track = observe::current(&self.context, &self.track);
            let needed = self.bundles.needed_packages(&track.map(|track| track.serving()).unwrap_or_default());
            self.context.tracks.update(self.track.uid(), |state| state.reserved_packages = Some(needed));
        }
    }

    async fn update(&mut self, release: &Release, status: ReleaseStatus) -> Result<(), PassError> {
        if !matches!(status.phase, Phase::Building | Phase::Warming) {
            self.bundles.set_prepared(&release.name_any(), false);
        }
        debug!(release = release.name_any(), phase = %status.phase, "writing a Release's status");
        status::write_release(&self.context, release, status).await
    }

    /// The one write that makes a commit live.
    async fn switch(&mut self, release: &Release) -> Result<(), PassError> {
        let context = self.context.clone();
        let _alone = context.switching.lock().await;
        // Another track may have taken one of its routes while this one waited for the lock.
        let world = self.observe()?;
        if matches!(self.next_step(&world), Some(Step::Switch(still)) if still.metadata.uid == release.metadata.uid) {
            status::write_track(&context, &world.track, serving::after_switch(&world, release)).await?;
            self.follow(&self.observe()?);
        }
        Ok(())
    }

    /// Starts a job unless it runs already, and drops any other.
    fn keep_running(&mut self, job: Option<Job>) -> Result<(), PassError> {
        self.jobs.keep_only(job.as_ref());
        let Some(job) = job else { return Ok(()) };
        if !self.jobs.is_free() {
            return Ok(());
        }
        let world = self.observe()?;
        let Some(reader) = Reader::new(&self.context, &world.track) else {
            debug!("the preview waits for production to read its commit");
            return Ok(());
        };
        match &job {
            Job::Read { commit, .. } => match self.poller.outcome(&world.track) {
                Some(Ok(fetched)) if fetched.commit.id == *commit => self.jobs.start_reading(job, reader, fetched),
                _ => return Err(PassError::Conflict("the fetched commit".into())),
            },
            Job::Prepare(name) => {
                let bundle = world.release(name).and_then(|release| world.bundle(release));
                let to_check = bundle.map(|bundle| self.applier.changed_by(&world, bundle)).unwrap_or_default();
                self.jobs.start_packages(job, self.context.clone(), reader, &world, to_check);
            }
            Job::EnsurePackages(_) => self.jobs.start_packages(job, self.context.clone(), reader, &world, Vec::new()),
        }
        Ok(())
    }

    /// Writes what came of a job.
    async fn finish_job(&mut self, world: &World, job: Job, result: JobResult) -> Result<(), PassError> {
        match result {
            Ok(JobOutput::Read(fetched, verdict)) => {
                let created = create::create_release(&self.context, world, &fetched.commit, *verdict).await?;
                if let Some((release, rendered)) = created {
                    self.bundles.insert(&release, rendered.bundle);
                    self.jobs.remember_packages(release.name_any(), rendered.packages);
                }
                if world.status().last_handled_sync != fetched.fetch.sync {
                    let status = TrackStatus { last_handled_sync: fetched.fetch.sync.clone(), ..world.status() };
                    status::write_track(&self.context, &world.track, status).await?;
                }
            }
            Ok(JobOutput::PackagesExist) => self.bundles.set_prepared(job.release().unwrap_or_default(), true),
            Err(error) => match job.release().and_then(|name| world.release(name)) {
                Some(release)
                    if !error.is_transient && error.reason != DECRYPTION_FAILED && !world.is_live(release) =>
                {
                    self.update(release, release::failed(world, release, &error)).await?;
                }
                _ => self.jobs.retry_later(job, error),
            },
        }
        Ok(())
    }

    /// Brings the track's status up to date. `error` is what ended the pass.
    async fn report(&mut self, error: Option<ReconcileError>) -> Result<(), PassError> {
        let mut world = self.observe()?;
        world.last_error = error.or(world.last_error);
        status::report(&self.context, &world, &self.applier.plan(&world)).await
    }

    /// Deletes what is no longer kept. It can wait, so it does while a deploy is under way.
    async fn clean_up(&mut self) -> Result<(), PassError> {
        let world = self.observe()?;
        if self.jobs.is_running() || retention::awaits_deploy(&world) {
            return Ok(());
        }
        let deleted = cleanup::delete_surplus_releases(&self.context, &world).await;
        self.may_have_unused_parts |= !matches!(deleted, Ok(false));
        deleted?;

        let world = self.observe()?;
        if self.may_have_unused_parts {
            cleanup::delete_unused_parts(&self.context, &world).await?;
            self.may_have_unused_parts = false;
        }
        self.secrets.prune(&self.context, &world).await?;
        let goal = Goal::of(&world).release();
        for release in &world.releases {
            if release.spec.contents.is_none() || [world.live(), world.candidate(), goal].contains(&Some(release)) {
                continue;
            }
            // A held Release may run for weeks, and only its bundle can restore a Secret that someone deletes.
            if release.spec.secrets.is_empty() || !holds::is_held(&world, release) {
                self.bundles.shrink(&self.context.client, release).await?;
            } else if world.needs_loading(release) {
                self.bundles.load(&self.context.client, release).await?;
            }
        }
        cleanup::delete_surplus_packages(&self.context, &self.observe()?).await
    }
}
