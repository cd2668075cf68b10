//! Starts and cancels jobs, and writes their results into Packages.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use kube::api::ObjectMeta;
use meitner_cluster::{Cache, FetcherClient, Key, PodView, Term, Watch, next_pass_at};
use meitner_crds::{BuildRecord, BuildState, Environment};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info_span, warn};

use crate::context::BuildContext;
use crate::job::{Job, Progress};
use crate::pulls::Pulls;
use crate::request::{BuildId, BuildRequest, PackageView, Tenant, next_to_start};
use crate::spares::Spares;
use crate::work::{PackageUpdate, WantedBuilds, Work};
use crate::{Settings, lost, packages, pod, status};

const PASS_TIMEOUT: Duration = Duration::from_secs(30);
/// A pass is made this often even if nothing changes.
const PASS_INTERVAL: Duration = Duration::from_secs(5);
const PARALLEL_WRITES: usize = 8;

struct Manager {
    context: Arc<BuildContext>,
    spares: Arc<Spares>,
    environments: Cache<Environment>,
    /// Asks for another pass.
    changed: watch::Sender<()>,
    jobs: HashMap<BuildId, JobHandle>,
    pulls: Pulls,
}

/// A job that runs or has ended. Dropping this cancels it.
struct JobHandle {
    tenant: Tenant,
    progress: watch::Receiver<Progress>,
    _task: AbortOnDropHandle<()>,
}

/// Builds Packages until it is dropped. Builds that are under way then go on in their pods, for the next leader.
pub fn run(client: Client, term: Term, settings: Settings) -> LocalBoxFuture<'static, ()> {
    Box::pin(manage(client, term, settings))
}

async fn manage(client: Client, term: Term, settings: Settings) {
    fn wake<T>(changed: &watch::Sender<()>) -> impl Fn(&Key, Option<&T>, Option<&T>) + use<T> {
        let changed = changed.clone();
        move |_, _, _| changed.send_replace(())
    }
    let changed = watch::Sender::new(());
    let spec_only = |it: Environment| Environment {
        metadata: ObjectMeta { name: it.metadata.name, ..ObjectMeta::default() },
        status: None,
        ..it
    };
    let packages = Watch::all(&client).within(&settings.scope).reporting_as("meitner-reconciler");
    let (packages, environments, pods) = tokio::join!(
        Cache::start(packages, PackageView::of, wake(&changed)),
        Cache::start(Watch::all(&client), spec_only, wake(&changed)),
        Cache::start(Watch::<Pod>::all(&client).labels(pod::OURS), PodView::of, |_, _, _| {}),
    );
    let fetchers = FetcherClient::new(&settings.keyring);
    let context = Arc::new(BuildContext { client, term, settings, fetchers, packages, pods });
    let spares = Arc::new(Spares::default());
    let pulls = Pulls::new(context.clone(), changed.clone());
    let manager = Manager {
        context: context.clone(),
        spares: spares.clone(),
        environments,
        changed,
        jobs: HashMap::new(),
        pulls,
    };
    tokio::join!(manager.run(), lost::audit_forever(&context), spares.maintain(&context));
}

impl Manager {
    async fn run(mut self) {
        let mut changes = self.changed.subscribe();
        loop {
            changes.mark_unchanged();
            let began = Instant::now();
            let packages = self.context.packages.all();
            let mut work = Work::of(&packages, |namespace, name| self.environments.get(namespace, name));
            self.pulls.pass(&packages, &mut work.updates);
            let next_pass = next_pass_at(began);
            if self.context.term.is_current() && timeout(PASS_TIMEOUT, self.pass(work)).await.is_err() {
                warn!("a pass over the Packages timed out");
            }
            timeout(PASS_INTERVAL, changes.changed()).await.ok();
            sleep_until(next_pass).await;
        }
    }

    async fn pass(&mut self, Work { mut updates, builds }: Work<'_>) {
        // A result is kept until every Package has it. One that asks again after that gets a new build.
        self.jobs.retain(|id, job| builds.get(id).is_some_and(|build| !job.is_delivered_to(&build.packages)));
        self.delete_unused_pods(&builds).await;
        let holdups = self.holdups();
        while let Some(request) = self.next_request(&builds, &holdups) {
            self.start_job(request);
        }
        for (id, build) in &builds {
            let progress = self.jobs.get(id).map(|job| job.progress.borrow().clone());
            let deployment = progress.as_ref().and_then(|progress| progress.outcome.clone()?.ok());
            for package in &build.packages {
                let status = match &progress {
                    Some(progress) => status::of_build(package, progress, Timestamp::now()),
                    None => status::queued(package, "waiting for other builds to end"),
                };
                updates.push(PackageUpdate { package, deployment: deployment.clone(), status });
            }
        }
        // A Release shows one Package's message, which may not be that of the build that is held up.
        for update in updates.iter_mut().filter(|update| update.status.buildstatus == BuildState::Pending) {
            if let Some(holdup) = holdups.get(update.package.namespace()) {
                update.status.message = format!("{}; a build is {holdup}", update.status.message);
            }
        }
        stream::iter(updates).for_each_concurrent(PARALLEL_WRITES, |it| packages::write(&self.context, it)).await;
    }

    /// What a build waits for, in each namespace where the cluster gives one no pod.
    fn holdups(&self) -> HashMap<String, String> {
        let mut held_up = Vec::from_iter(self.jobs.iter().filter(|(_, job)| job.is_held_up()));
        held_up.sort_by_key(|(id, _)| *id);
        held_up.into_iter().map(|(id, job)| (id.namespace.clone(), job.progress.borrow().message.clone())).collect()
    }

    /// The build to start now, if one waits and it has a turn.
    ///
    /// A build that is held up gives its turn to other namespaces, and its own starts no more meanwhile.
    fn next_request<'a>(
        &self,
        builds: &'a WantedBuilds<'_>,
        holdups: &HashMap<String, String>,
    ) -> Option<&'a BuildRequest> {
        let running = self.jobs.values().filter(|job| !job.is_held_up() && job.progress.borrow().outcome.is_none());
        let running = Vec::from_iter(running.map(|job| &job.tenant));
        if running.len() >= self.context.settings.parallel {
            return None;
        }
        let waiting =
            builds.iter().filter(|(id, _)| !self.jobs.contains_key(id) && !holdups.contains_key(&id.namespace));
        next_to_start(&running, waiting.map(|(_, build)| (&build.request, build.packages[0])))
    }

    fn start_job(&mut self, request: &BuildRequest) {
        let record = BuildRecord { key: request.key.clone(), ..BuildRecord::default() };
        let (progress, receiver) =
            watch::channel(Progress { message: "starting a pod".into(), record, ..Progress::default() });
        let job = Job {
            context: self.context.clone(),
            spares: self.spares.clone(),
            request: request.clone(),
            progress,
            changed: self.changed.clone(),
        };
        let span = info_span!("build", namespace = request.namespace, package = request.package, key = request.key);
        let task = AbortOnDropHandle::new(tokio::spawn(job.run().instrument(span)));
        self.jobs.insert(request.id(), JobHandle { tenant: request.tenant(), progress: receiver, _task: task });
    }

    /// A pod stays while its job uses it, or while a Package says that it runs there.
    async fn delete_unused_pods(&self, builds: &WantedBuilds<'_>) {
        for pod in self.context.pods.all().iter().filter(|pod| !pod.terminating && !pod.has_label(pod::SPARE)) {
            let id = BuildId { namespace: pod.namespace.clone(), key: pod.label(pod::KEY).to_owned() };
            let is_used = match (self.jobs.get(&id), builds.get(&id)) {
                (Some(job), _) => job.may_use(pod),
                (None, Some(build)) => build.packages.iter().any(|package| package.state == BuildState::Running),
                (None, None) => false,
            };
            if !is_used {
                self.context.delete_pod(pod).await;
            }
        }
    }
}

impl JobHandle {
    fn is_held_up(&self) -> bool {
        let progress = self.progress.borrow();
        progress.is_held_up && progress.outcome.is_none()
    }

    /// Whether this is its pod, or it has not chosen one yet.
    fn may_use(&self, pod: &PodView) -> bool {
        let uid = &self.progress.borrow().record.pod_uid;
        uid.is_empty() || *uid == pod.uid
    }

    /// Whether it has ended, and each of these Packages has its result.
    fn is_delivered_to(&self, packages: &[&PackageView]) -> bool {
        let progress = self.progress.borrow();
        let has_it = |package: &&PackageView| {
            let status = package.status();
            package.state != BuildState::Running
                && status.content_hash == progress.record.key
                && status.build.as_ref() == Some(&progress.record)
        };
        progress.outcome.is_some() && packages.iter().all(has_it)
    }
}
