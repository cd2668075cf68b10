//! Creates and deletes pods until each pool has its size.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use meitner_cluster::{Events, Pace, PodView, admission, room};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{debug, warn};

use super::Pools;
use crate::cluster::api::{FIELD_MANAGER, refused};
use crate::cluster::plan::PodPlan;
use crate::cluster::template::EXIT_SECONDS;
use crate::cluster::{labels, manifests};
use crate::{Effect, Notice, StartError};

/// The most creations at once, and the most deletions.
const PARALLEL_CALLS: usize = 16;
/// The time limit of one pass's creations, and of one deletion.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const BUSY_POLL_INTERVAL: Duration = Duration::from_millis(500);
const DELETE_RETRY_DELAY: Duration = Duration::from_secs(1);

impl Pools {
    /// Never returns.
    ///
    /// Each deletion is a task of its own. It first reads the pod's log, and a cold start that needs a new pod must not
    /// wait for that.
    pub async fn maintain(self: &Arc<Self>) {
        let mut pods_changed = self.context.pods_changed.subscribe();
        let mut tasks = JoinSet::new();
        let permits = Arc::new(Semaphore::new(PARALLEL_CALLS));
        let mut pace = Pace::default();
        loop {
            let began = Instant::now();
            let mut rested_at = began;
            pods_changed.mark_unchanged();
            while tasks.try_join_next().is_some() {}
            if self.context.term.is_current() {
                let changes = self.state.lock().decide(&self.context.pods.all(), began);
                // Deciding looks at every pod, so among thousands a stream of changes must be a few passes.
                rested_at = pace.next_pass_at(began);
                for pod in changes.delete {
                    tasks.spawn(self.clone().delete(pod, permits.clone()));
                }
                for (pod, dependencies) in changes.prefetch {
                    tasks.spawn(self.clone().prefetch(pod, dependencies));
                }
                let creations = stream::iter(changes.create).for_each_concurrent(PARALLEL_CALLS, |it| self.create(it));
                if timeout(CALL_TIMEOUT, creations).await.is_err() {
                    warn!("cannot fill the pools in time");
                }
            }
            let next_pass = self.state.lock().next_pass(began);
            tokio::select! {
                _ = pods_changed.changed() => {}
                () = sleep_until(next_pass) => {}
            }
            if rested_at > Instant::now() {
                sleep_until(rested_at).await;
            }
        }
    }

    /// Has what is idle give way in each namespace that is named: waiting pods, spare builders, and then instances.
    pub async fn make_room(self: Arc<Self>, mut namespaces: UnboundedReceiver<String>) {
        // When each namespace last lost its spare builders. A build that ends makes another, however full it is there.
        let mut cleared = HashMap::<String, Instant>::new();
        while let Some(namespace) = namespaces.recv().await {
            let now = Instant::now();
            self.state.lock().crowd(&namespace, now);
            self.context.pods_changed.send_replace(());
            self.context.notices.send(Notice::RoomWanted(namespace.clone())).ok();
            cleared.retain(|_, at| now - *at < room::INTERVAL);
            if !cleared.contains_key(&namespace) && self.context.term.is_current() {
                cleared.insert(namespace.clone(), now);
                let deleted = timeout(room::INTERVAL, room::delete_spare_builders(&self.context.client, &namespace));
                if !matches!(deleted.await, Ok(Ok(()))) {
                    warn!(namespace, "cannot delete the spare builders");
                }
            }
        }
    }

    async fn create(&self, pods: Arc<PodPlan>) {
        let error = match self.try_create(&pods).await {
            Ok(pod) => return self.context.pods.put(pod),
            Err(error) => error,
        };
        // This is how the API server says that the namespace is being deleted, which needs nobody's attention.
        // A full quota is tried every second, and shows in statuses.
        if error.message.ends_with("because it is being terminated") || error.effect == Effect::NoRoom {
            debug!(namespace = pods.namespace, pool = pods.stem, %error, "cannot fill the pool");
        } else {
            warn!(namespace = pods.namespace, pool = pods.stem, %error, "cannot fill the pool");
        }
        self.state.lock().pool(&pods).fail(error, Instant::now());
        self.context.pods_changed.send_replace(());
    }

    async fn try_create(&self, pods: &PodPlan) -> Result<Pod, StartError> {
        let mut spec = pods.template.spec.clone();
        spec.build().map_err(|error| StartError::broken(format!("the pod spec is not valid: {error}")))?;
        spec.avoid_nodes(&self.lost_nodes());
        self.context.create_copies(pods).await?;
        let created =
            admission::create_pod(&self.context.client, &pods.namespace, manifests::pool_pod(pods), spec).await;
        created.map_err(|error| refused("a pod", &error))
    }

    /// Saves the pod's log and deletes it. If that fails, a later pass tries again.
    async fn delete(self: Arc<Self>, pod: Arc<PodView>, permits: Arc<Semaphore>) {
        self.wait_for_background_work(&pod).await;
        let _permit = permits.acquire().await;
        tokio::join!(self.save_log(&pod), self.context.collector.read_rest(&pod));
        self.end_stop_hook(&pod).await;
        if !self.context.term.is_current() || !self.try_delete(&pod).await {
            sleep(DELETE_RETRY_DELAY).await;
            self.state.lock().deleting.remove(&pod.uid);
            self.context.pods_changed.send_replace(());
        }
    }

    /// Waits while the function works on after its answers, for at most the pod's grace period.
    async fn wait_for_background_work(&self, pod: &PodView) {
        let Some(ip) = pod.ip else { return };
        let has_function = self.held_function(pod).is_some() || !labels::is_pooled(pod);
        if !has_function || !labels::has_fetcher(pod) || !pod.running || pod.restarts > 0 {
            return;
        }
        let address = labels::fetcher_address(pod, ip);
        let wait = async {
            while self.context.fetchers.state(&address).await.is_ok_and(|state| state.busy) {
                sleep(BUSY_POLL_INTERVAL).await;
            }
        };
        let limit = Duration::from_secs(pod.grace_seconds.saturating_sub(EXIT_SECONDS).max(1).unsigned_abs());
        if timeout(limit, wait).await.is_err() {
            warn!(
                namespace = pod.namespace,
                pod = pod.name,
                ?limit,
                "stopping a pod whose background work is not done"
            );
        }
    }

    /// Lets a Deployment's pod stop now. If that fails, it stops at the end of its grace period.
    async fn end_stop_hook(&self, pod: &PodView) {
        if !labels::is_pooled(pod)
            && labels::has_fetcher(pod)
            && let Some(ip) = pod.ip
            && let Err(error) = self.context.fetchers.release(&labels::fetcher_address(pod, ip)).await
        {
            debug!(namespace = pod.namespace, pod = pod.name, %error, "cannot release the pod");
        }
    }

    async fn save_log(&self, pod: &PodView) {
        let function = self.held_function(pod).map(|held| held.instance.target.name);
        if function.is_some() || labels::is_host(pod) {
            self.context.terminated_logs.save(&self.context.client, pod, function).await;
        }
    }

    /// Returns whether the pod is gone or going.
    async fn try_delete(&self, pod: &PodView) -> bool {
        // Read first, as a pass forgets the pod as soon as it is gone.
        let is_unexplained = self.state.lock().suspects.contains_key(&pod.uid) && !pod.has_ended();
        let api = self.context.api::<Pod>(&pod.namespace);
        let error = match timeout(CALL_TIMEOUT, meitner_cluster::delete(&api, &pod.name, Some(&pod.uid), Some(1))).await
        {
            Ok(deleted) => deleted.err(),
            Err(elapsed) => Some(kube::Error::Service(elapsed.into())),
        };
        if let Some(error) = error {
            warn!(namespace = pod.namespace, pod = pod.name, %error, "cannot delete the pod");
            return false;
        }
        if is_unexplained && let Some(function) = labels::function_of(pod) {
            let note = format!("pod {}: its process takes no connections", pod.name);
            Events::new(self.context.client.clone(), FIELD_MANAGER).warning(function, "InstanceDied", &note);
        }
        true
    }
}
