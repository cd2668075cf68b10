//! Instances as pods: warm pools for poolmgr, and Deployments for newdeploy and container functions.

mod alias;
mod context;
mod deployments;
mod ingress;
mod labels;
mod link;
mod plan;
mod pools;
mod status;
mod template;
mod terminated;
#[cfg(test)]
mod tests;
mod values;

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use futures::future::{LocalBoxFuture, OptionFuture};
use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use meitner_catalog::{Catalog, ServedFunction};
use meitner_cluster::podspec::Fetcher;
use meitner_cluster::{Cache, Events, Namespaced, PodProblem, PodView, Scope, Term, Watch};
use meitner_wire::auth::Keyring;
use tokio::net::TcpStream;
use tokio::sync::mpsc::unbounded_channel;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use self::context::{BackendContext, refused};
use self::deployments::Deployments;
pub use self::link::accept_routers;
pub use self::plan::WasmHost;
use self::plan::{Memo, Plan, Planner};
use self::pools::Pools;
pub use self::terminated::TerminatedPodLogs;
use crate::{Backend, Executor, Handle, Instance, Notice, Notices, Planned, StartError};

const CHECK_TIMEOUT: Duration = Duration::from_secs(2);
/// Bookkeeping follows a change by this much, or its writes would take CPU from the cold request that caused them.
const HOUSEKEEPING_PAUSE: Duration = Duration::from_millis(250);
/// It is done this often even if nothing changes.
const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(5);

pub struct Settings {
    pub fetcher: Fetcher,
    pub wasm: WasmHost,
    pub keyring: Keyring,
    pub storage: meitner_storage_client::Client,
    /// Make the Ingresses and HTTPRoutes that triggers ask for.
    pub publish_routes: bool,
    pub scope: Scope,
    /// The namespace whose Service `router` should lead to our routers.
    pub router_alias: Option<String>,
    pub terminated_logs: TerminatedPodLogs,
}

struct Cluster {
    context: BackendContext,
    planner: Planner,
    pools: Arc<Pools>,
    deployments: Arc<Deployments>,
}

/// Adopts what runs already, sets `leader`, and then runs until dropped.
pub fn run(
    executor: Executor,
    client: Client,
    term: Term,
    settings: Settings,
    catalog: watch::Receiver<Arc<Catalog>>,
    leader: Arc<OnceLock<Handle>>,
) -> LocalBoxFuture<'static, ()> {
    Box::pin(lead(executor, client, term, settings, catalog, leader))
}

async fn lead(
    executor: Executor,
    client: Client,
    term: Term,
    settings: Settings,
    mut catalog: watch::Receiver<Arc<Catalog>>,
    leader: Arc<OnceLock<Handle>>,
) {
    let (notices, noticed) = unbounded_channel();
    let fetchers = meitner_cluster::FetcherClient::new(&settings.keyring);
    let pods_changed = watch::Sender::new(());
    let (pods, planner, (routers, routers_changed), statuses) = tokio::join!(
        watch_pods(&client, settings.terminated_logs.clone(), notices.clone(), pods_changed.clone()),
        Planner::start(&client, &settings, fetchers.public_keys(), notices.clone()),
        watch_routers(&client, notices.clone()),
        status::Writer::start(&client, &settings.scope, &term),
    );
    let terminated_logs = settings.terminated_logs;
    let context = BackendContext {
        client,
        term,
        terminated_logs,
        pods,
        pods_changed,
        fetchers,
        notices,
        copies_asked_for: Arc::default(),
    };
    let (pools, deployments) = tokio::join!(Pools::adopt(context.clone()), Deployments::adopt(context.clone()));
    let cluster = Arc::new(Cluster { context: context.clone(), planner, pools, deployments });
    let first = catalog.borrow().clone();
    cluster.planner.load_values(&first).await;
    cluster.pools.want(cluster.planner.pools(&first));
    let handle = leader.get_or_init(|| executor.handle()).clone();

    let (mut instances, serving, published) = (handle.snapshot.clone(), catalog.clone(), catalog.clone());
    let tidy = async {
        // The first snapshot may be empty, and so no change. Until it is taken, nothing is known to be unneeded.
        timeout(HOUSEKEEPING_INTERVAL, instances.changed()).await.ok();
        loop {
            let (snapshot, counted) = (catalog.borrow_and_update().clone(), instances.borrow_and_update().clone());
            cluster.pools.want(cluster.planner.pools(&snapshot));
            cluster.deployments.reconcile(&counted, &snapshot, &cluster.planner).await;
            statuses.write_all(&snapshot, &counted, &cluster).await;
            tokio::select! {
                Ok(()) = catalog.changed() => {}
                Ok(()) = instances.changed() => {}
                () = statuses.changed() => {}
                () = sleep(HOUSEKEEPING_INTERVAL) => {}
            }
            sleep(HOUSEKEEPING_PAUSE).await;
        }
    };
    tokio::join!(
        executor.run(cluster.clone(), serving, noticed),
        cluster.pools.maintain(),
        crate::write_reports(&context.client, &context.term, handle.reports),
        ingress::publish(&context, published, settings.publish_routes),
        OptionFuture::from(settings.router_alias.as_ref().map(|at| alias::keep(
            &context,
            at,
            routers,
            routers_changed
        ))),
        tidy,
    );
}

impl Backend for Cluster {
    type Plan = Arc<Plan>;
    type Memo = Memo;

    fn plan(&self, function: &ServedFunction, memo: &mut Memo) -> Result<Planned<Arc<Plan>>, StartError> {
        let plan = self.planner.plan(function, memo)?;
        Ok(Planned { inputs: plan.inputs.clone(), sharing: plan.sharing, plan: Arc::new(plan) })
    }

    async fn start(&self, plan: Arc<Plan>, size: u32) -> Result<Instance, StartError> {
        if plan.is_pooled() { self.pools.start(&plan).await } else { self.deployments.start(&plan, size).await }
    }

    async fn check(&self, instance: &Instance) -> bool {
        let Some(pod) = self.context.pods.get(&instance.target.namespace, &instance.name) else { return false };
        if !labels::is_pooled(&pod) {
            return self.deployments.answers(&pod, instance).await == Ok(true);
        }
        let answers = listens(instance).await;
        if !answers {
            self.pools.suspect(&pod);
        }
        answers
    }

    fn stop(&self, instance: &Instance) {
        match self.context.pods.get(&instance.target.namespace, &instance.name) {
            Some(pod) if labels::is_pooled(&pod) => self.pools.release(&pod, instance),
            // Otherwise its Deployment decides. A crashed pod is quicker replaced than restarted.
            Some(pod) if pod.terminating || pod.has_ended() || pod.restarts > 0 => self.pools.discard(&pod),
            _ => {}
        }
    }

    fn scale_down(&self, plan: &Arc<Plan>) {
        self.deployments.scale_down(plan);
    }
}

async fn listens(instance: &Instance) -> bool {
    matches!(timeout(CHECK_TIMEOUT, TcpStream::connect(instance.address)).await, Ok(Ok(_)))
}

async fn watch_pods(
    client: &Client,
    terminated_logs: TerminatedPodLogs,
    notices: Notices,
    changed: watch::Sender<()>,
) -> Cache<Pod, PodView> {
    let (events, reader) = (Events::new(client.clone(), "meitner-executor"), client.clone());
    let observer = move |key: &(String, String), old: Option<&PodView>, new: Option<&PodView>| {
        changed.send_replace(());
        // A pool's pod is read just before it is deleted.
        let stage = |pod: &PodView| (pod.terminating, pod.has_ended());
        if let Some(pod) = new.filter(|new| old.is_some_and(|old| stage(old) != stage(new)) && !labels::is_pooled(new))
        {
            let (terminated_logs, client, pod) = (terminated_logs.clone(), reader.clone(), pod.clone());
            tokio::spawn(async move { terminated_logs.keep(&client, &pod, pod.label(labels::FUNCTION_NAME)).await });
        }
        let (namespace, name) = key.clone();
        let notice = match (old, new) {
            (_, None) => Some(Notice::Died { namespace, name, cause: "its pod was deleted".into() }),
            (Some(old), Some(new)) if (new.has_ended() && !old.has_ended()) || new.restarts > old.restarts => {
                let end = if new.has_ended() { &new.problem } else { &new.last_end };
                if let (Some(problem), Some(function), false) = (end, labels::function_of(new), new.terminating) {
                    events.warning(function, "InstanceDied", &format!("pod {name}: {}", problem.message()));
                }
                let cause = match end {
                    Some(PodProblem::Ended { cause, .. }) => cause.clone(),
                    _ => "its container restarted".into(),
                };
                Some(Notice::Died { namespace, name, cause })
            }
            (_, Some(new)) if new.terminating => Some(Notice::Leaving { namespace, name }),
            (Some(old), Some(new)) if old.ready != new.ready && !labels::is_pooled(new) => {
                if new.ready {
                    labels::instance_of(new).map(Notice::Found)
                } else {
                    Some(Notice::Leaving { namespace, name })
                }
            }
            _ => None,
        };
        notice.and_then(|notice| notices.send(notice).ok());
    };
    Cache::start(Watch::all(client).labels(labels::OURS), PodView::of, observer).await
}

async fn watch_routers(client: &Client, notices: Notices) -> (Cache<Pod, PodView>, watch::Receiver<()>) {
    let changed = watch::Sender::new(());
    let mut changes = changed.subscribe();
    let routers = Watch::all(client).in_own_namespace().labels("svc=router");
    let pods = Cache::start(routers, PodView::of, move |_, _, _| changed.send_replace(())).await;
    let watched = (pods.clone(), changes.clone());
    let tell = move || {
        let all = pods.all();
        let names =
            |keep: fn(&PodView) -> bool| all.iter().filter(|pod| keep(pod)).map(|pod| pod.name.clone()).collect();
        let (alive, ready) = (names(|pod| !pod.has_ended()), names(|pod| pod.ready && !pod.terminating));
        notices.send(Notice::Routers { alive, ready }).is_ok()
    };
    tell();
    tokio::spawn(async move { while changes.changed().await.is_ok() && tell() {} });
    watched
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
