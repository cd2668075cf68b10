//! Watches the pods of functions and of routers, and tells the ledger what happens to them.

use std::net::IpAddr;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use meitner_cluster::{Cache, Events, Key, PodProblem, PodView, Watch, room};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;

use super::api::FIELD_MANAGER;
use super::collector::Collector;
use super::labels;
use super::template::EXIT_SECONDS;
use super::terminated::TerminatedPodLogs;
use crate::{Notice, Notices};

/// The longest that a deleted pod is given requests, however long its grace period.
const MAX_EVICTION_DELAY: Duration = Duration::from_secs(300);

/// Watches the pods that the executor has made. `changed` is told of every change, and `room_wanted` of each namespace
/// in which a build asks for room.
pub async fn function_pods(
    client: &Client,
    logs: TerminatedPodLogs,
    collector: Collector,
    notices: Notices,
    room_wanted: UnboundedSender<String>,
    changed: watch::Sender<()>,
) -> Cache<Pod, PodView> {
    let events = Events::new(client.clone(), FIELD_MANAGER);
    let reader = client.clone();
    let observer = move |key: &Key, old: Option<&PodView>, new: Option<&PodView>| {
        changed.send_replace(());
        collector.observe(key, old, new);
        if let (Some(old), Some(new)) = (old, new) {
            if old.annotation(room::WANTED) != new.annotation(room::WANTED) {
                room_wanted.send(new.namespace.clone()).ok();
            }
            // The log of a pool's pod is read just before it is deleted.
            if !labels::is_pooled(new) && (old.terminating != new.terminating || old.has_ended() != new.has_ended()) {
                tokio::spawn(save_log(logs.clone(), reader.clone(), new.clone()));
            }
            if has_died(old, new)
                && !new.terminating
                && let Some(PodProblem::Ended { cause, .. }) = last_end(new)
            {
                collector.note_death(new, cause);
            }
            if has_died(old, new)
                && !new.terminating
                && let Some(problem) = last_end(new)
                && let Some(function) = labels::function_of(new)
            {
                events.warning(function, "InstanceDied", &format!("pod {}: {}", new.name, problem.message()));
            }
        }
        if let Some(notice) = notice(key, old, new) {
            notices.send(notice).ok();
        }
    };
    Cache::start(Watch::all(client).labels(labels::OURS), PodView::of, observer).await
}

async fn save_log(logs: TerminatedPodLogs, client: Client, pod: PodView) {
    logs.save(&client, &pod, pod.labels.get(labels::FUNCTION_NAME).cloned()).await;
}

/// What a change of a pod means for the instances in it.
fn notice(key: &Key, old: Option<&PodView>, new: Option<&PodView>) -> Option<Notice> {
    let (namespace, name) = key.clone();
    let Some(new) = new else {
        return Some(Notice::Died { namespace, name, cause: "its pod was deleted".into() });
    };
    if old.is_some_and(|old| has_died(old, new)) {
        let cause = match last_end(new) {
            Some(PodProblem::Ended { cause, .. }) => cause.clone(),
            _ => "its container restarted".into(),
        };
        return Some(Notice::Died { namespace, name, cause });
    }
    if new.terminating {
        return Some(termination(new, Timestamp::now()));
    }
    if old?.ready == new.ready || labels::is_pooled(new) {
        return None;
    }
    if new.ready { labels::instance_of(new).map(Notice::Found) } else { Some(Notice::Leaving { namespace, name }) }
}

/// What it means that a pod has been deleted. It may serve for half of its grace period, so that the last requests have
/// the other half.
pub fn termination(pod: &PodView, now: Timestamp) -> Notice {
    let (namespace, name) = (pod.namespace.clone(), pod.name.clone());
    if !pod.ready && !labels::is_pooled(pod) {
        return Notice::Leaving { namespace, name };
    }
    let elapsed = now.duration_since(pod.deleted_at.unwrap_or(now)).max(SignedDuration::ZERO);
    let left = SignedDuration::from_secs(pod.grace_seconds.saturating_sub(EXIT_SECONDS) / 2).saturating_sub(elapsed);
    Notice::Evicted { namespace, name, within: Duration::try_from(left).unwrap_or_default().min(MAX_EVICTION_DELAY) }
}

fn has_died(old: &PodView, new: &PodView) -> bool {
    (new.has_ended() && !old.has_ended()) || new.restarts > old.restarts
}

/// How one of its containers last ended, whether or not that has been restarted since.
fn last_end(pod: &PodView) -> Option<&PodProblem> {
    if pod.has_ended() { pod.problem.as_ref() } else { pod.last_end.as_ref() }
}

/// The routers' pods.
#[derive(Clone)]
pub struct Routers {
    pods: Cache<Pod, PodView>,
    changes: watch::Receiver<()>,
}

impl Routers {
    /// Sends a [`Notice::Routers`] before it returns, and another after each change.
    pub async fn watch(client: &Client, notices: Notices) -> Self {
        let (changed, changes) = watch::channel(());
        let pods = Watch::all(client).in_own_namespace().labels("svc=router");
        let pods = Cache::start(pods, PodView::of, move |_, _, _| changed.send_replace(())).await;
        let routers = Self { pods, changes };
        notices.send(routers.notice()).ok();
        let mut followed = routers.clone();
        tokio::spawn(async move {
            while followed.changes.changed().await.is_ok() {
                if notices.send(followed.notice()).is_err() {
                    return;
                }
            }
        });
        routers
    }

    /// Resolves at the next change.
    pub async fn changed(&mut self) {
        self.changes.changed().await.ok();
    }

    pub fn ready_addresses(&self) -> Vec<IpAddr> {
        self.pods.all().iter().filter(|pod| is_serving(pod)).filter_map(|pod| pod.ip).collect()
    }

    fn notice(&self) -> Notice {
        let pods = self.pods.all();
        Notice::Routers {
            // A pod on a lost node stays until someone deletes the Node.
            alive: pods
                .iter()
                .filter(|pod| !pod.has_ended() && !pod.is_node_unready)
                .map(|pod| pod.name.clone())
                .collect(),
            ready: pods.iter().filter(|pod| is_serving(pod)).map(|pod| pod.name.clone()).collect(),
        }
    }
}

fn is_serving(pod: &PodView) -> bool {
    pod.ready && !pod.terminating
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deleted_pod_serves_for_half_of_its_grace_period() {
        let within = |grace_seconds, elapsed| {
            let pod =
                PodView { ready: true, grace_seconds, deleted_at: Some(Timestamp::UNIX_EPOCH), ..PodView::default() };
            let Notice::Evicted { within, .. } = termination(&pod, Timestamp::from_second(elapsed).unwrap()) else {
                panic!()
            };
            within.as_secs()
        };
        assert_eq!([within(35, 0), within(35, 10), within(35, 20), within(1, 0)], [15, 5, 0, 0]);
    }
}
