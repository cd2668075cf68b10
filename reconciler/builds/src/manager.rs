//! Starts and cancels jobs, and writes their results into Packages.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ObjectMeta, Patch, PatchParams};
use kube::{Api, Client, Resource};
use meitner_cluster::{Cache, Events, Key, PodView, Term, Watch};
use meitner_crds::{Archive, BuildRecord, BuildState, Environment, Package, PackageStatus};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use crate::job::{BuildContext, Job, Progress};
use crate::request::{PackageView, Tenant, next_to_start};
use crate::work::{Requests, Work};
use crate::{Settings, lost, pod, status};

const PASS_TIMEOUT: Duration = Duration::from_secs(30);
const PARALLEL_WRITES: usize = 8;

pub(crate) struct Manager {
    pub context: Arc<BuildContext>,
    pub term: Term,
    pub packages: Cache<Package, PackageView>,
    environments: Cache<Environment>,
    changed: watch::Sender<()>,
}

struct Running {
    tenant: Tenant,
    progress: watch::Receiver<Progress>,
    _task: AbortOnDropHandle<()>,
}

/// By namespace and key.
type Jobs = HashMap<Key, Running>;

/// Runs until dropped. Builds that are under way then go on in their pods, for the next leader.
pub fn run(client: Client, term: Term, settings: Settings) -> LocalBoxFuture<'static, ()> {
    Box::pin(manage(client, term, settings))
}

async fn manage(client: Client, term: Term, settings: Settings) {
    fn wake<T>(changed: &watch::Sender<()>) -> impl Fn(&Key, Option<&T>, Option<&T>) + use<T> {
        let changed = changed.clone();
        move |_, _, _| changed.send_replace(())
    }
    let (changed, mut changes) = watch::channel(());
    let spec_only = |it: Environment| Environment {
        metadata: ObjectMeta { name: it.metadata.name, ..ObjectMeta::default() },
        status: None,
        ..it
    };
    let (packages, environments, pods) = tokio::join!(
        Cache::start(
            Watch::all(&client).within(&settings.scope).reporting_as("meitner-reconciler"),
            PackageView::of,
            wake(&changed)
        ),
        Cache::start(Watch::all(&client), spec_only, wake(&changed)),
        Cache::start(Watch::<Pod>::all(&client).labels(pod::OURS), PodView::of, |_, _, _| {}),
    );
    let (fetchers, spares) = (meitner_cluster::FetcherClient::new(&settings.keyring), Default::default());
    let context = Arc::new(BuildContext { fetchers, client, settings, pods, spares });
    let manager = Manager { context, term, packages, environments, changed };
    let passes = async {
        let mut jobs = Jobs::new();
        loop {
            changes.mark_unchanged();
            let (began, items) = (Instant::now(), manager.packages.all());
            let work = Work::of(&items, |namespace, name| manager.environments.get(namespace, name));
            let next_pass = meitner_cluster::next_pass_at(began);
            if manager.term.is_current() {
                timeout(PASS_TIMEOUT, manager.pass(work, &mut jobs)).await.ok();
            }
            timeout(Duration::from_secs(5), changes.changed()).await.ok();
            sleep_until(next_pass).await;
        }
    };
    tokio::join!(passes, lost::audit_forever(&manager), manager.context.keep_spares(&manager.term));
}

impl Manager {
    async fn pass(&self, Work { mut writes, requests }: Work<'_>, jobs: &mut Jobs) {
        // A result is kept until every Package has it. One that asks again after that gets a new build.
        jobs.retain(|key, job| requests.get(key).is_some_and(|(_, items)| !job.is_delivered_to(items)));
        self.delete_unused_pods(jobs, &requests).await;
        self.start_jobs(jobs, &requests);
        for (key, (_, waiting)) in &requests {
            let progress = jobs.get(key).map(|job| job.progress.borrow().clone());
            let archive = progress.as_ref().and_then(|progress| progress.outcome.clone()?.ok());
            let status = |item| {
                progress.as_ref().map_or_else(|| status::queued(item), |progress| status::of_build(item, progress))
            };
            writes.extend(waiting.iter().map(|item| (*item, archive.clone(), status(item))));
        }
        stream::iter(writes)
            .for_each_concurrent(PARALLEL_WRITES, |(item, archive, status)| self.write(item, archive, status))
            .await;
    }

    fn start_jobs(&self, jobs: &mut Jobs, requests: &Requests<'_>) {
        loop {
            let running: Vec<_> =
                jobs.values().filter(|job| job.progress.borrow().outcome.is_none()).map(|job| &job.tenant).collect();
            let waiting = requests
                .iter()
                .filter(|(key, _)| !jobs.contains_key(key))
                .map(|(_, (request, items))| (request, items[0]));
            let Some(request) =
                next_to_start(&running, waiting).filter(|_| running.len() < self.context.settings.parallel)
            else {
                return;
            };
            let key = &(request.namespace.clone(), request.key.clone());
            info!(namespace = request.namespace, package = request.package, "building");
            let record = BuildRecord { key: request.key.clone(), ..BuildRecord::default() };
            let (progress, receiver) =
                watch::channel(Progress { message: "starting a pod".into(), record, ..Progress::default() });
            let job = Job {
                context: self.context.clone(),
                request: request.clone(),
                packages: self.packages.clone(),
                progress,
                changed: self.changed.clone(),
            };
            let tenant = request.tenant();
            jobs.insert(
                key.clone(),
                Running { tenant, progress: receiver, _task: AbortOnDropHandle::new(tokio::spawn(job.run())) },
            );
        }
    }

    /// A pod stays while its job uses it, or while a Package says that it runs there.
    async fn delete_unused_pods(&self, jobs: &Jobs, requests: &Requests<'_>) {
        for pod in self.context.pods.all().iter().filter(|pod| !pod.terminating && pod.label(pod::SPARE).is_empty()) {
            let key = (pod.namespace.clone(), pod.label(pod::KEY).to_owned());
            let is_used = match jobs.get(&key) {
                Some(job) => ["", &pod.uid].contains(&job.progress.borrow().record.pod_uid.as_str()),
                None => requests
                    .get(&key)
                    .is_some_and(|(_, items)| items.iter().any(|item| item.state == BuildState::Running)),
            };
            if !is_used {
                self.context.delete_pod(pod).await;
            }
        }
    }

    /// The deployment comes first, so that a status never promises what the spec lacks.
    pub async fn write(&self, item: &PackageView, deployment: Option<Archive>, status: PackageStatus) {
        let api = Api::<Package>::namespaced(self.context.client.clone(), item.namespace());
        let options = PatchParams::default();
        let written = async {
            let mut item = item.clone();
            if let Some(archive) = deployment.filter(|archive| *archive != item.package.spec.deployment) {
                let package =
                    api.patch(item.name(), &options, &replace(&item, "/spec/deployment", json!(archive))).await?;
                item = PackageView::of(package.clone());
                self.packages.put(package);
            }
            if let Some(status) = status::news(&item, status, Timestamp::now()) {
                let package =
                    api.patch_status(item.name(), &options, &replace(&item, "/status", json!(status))).await?;
                let events = Events::new(self.context.client.clone(), "meitner-builds");
                match status.buildstatus {
                    state if state == item.state => {}
                    BuildState::Succeeded => events.normal(package.object_ref(&()), "Built", "the build succeeded"),
                    BuildState::Failed => events.warning(package.object_ref(&()), "BuildFailed", &status.message),
                    _ => {}
                }
                self.packages.put(package);
            }
            Ok(())
        };
        match written.await {
            Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => {}
            Err(error) => {
                warn!(namespace = item.namespace(), package = item.name(), %error, "cannot write the Package")
            }
            Ok(()) => {}
        }
    }
}

impl Running {
    fn is_delivered_to(&self, waiting: &[&PackageView]) -> bool {
        let progress = self.progress.borrow();
        let has_it = |item: &&PackageView| {
            let status = item.status();
            item.state != BuildState::Running
                && status.content_hash == progress.record.key
                && status.build.as_ref() == Some(&progress.record)
        };
        progress.outcome.is_some() && waiting.iter().all(has_it)
    }
}

/// Fails with a conflict if the Package has changed since it was read.
fn replace(item: &PackageView, path: &str, value: Value) -> Patch<()> {
    let version =
        json!({"op": "replace", "path": "/metadata/resourceVersion", "value": item.package.metadata.resource_version});
    Patch::Json(
        serde_json::from_value(json!([version, {"op": "add", "path": path, "value": value}]))
            .expect("these are operations"),
    )
}
