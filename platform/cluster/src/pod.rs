//! What a controller needs to know of a pod.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod, PodCondition, PodStatus};

/// How long a missing image is tried again before it counts, as its push may be under way.
const PULL_TIMEOUT: SignedDuration = SignedDuration::from_secs(15);
/// A kubelet that has not taken up a pod in this time may be gone.
const KUBELET_TIMEOUT: SignedDuration = SignedDuration::from_secs(15);
const OOM_KILLED: &str = "OOMKilled";
/// What registries and container runtimes say of an image that does not exist, or not for this pod. Any other failure
/// of a pull, such as a rate limit, may pass.
const NO_SUCH_IMAGE: [&str; 9] = [
    "manifest unknown",
    "name unknown",
    "pull access denied",
    "requested access to the resource is denied",
    "401 Unauthorized",
    "403 Forbidden",
    "unauthorized: ",
    "no match for platform",
    "no such host",
];

/// A pod's identity and state, without most of its spec.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodView {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// Its annotations.
    pub annotations: BTreeMap<String, String>,
    /// When it was created.
    pub created: Timestamp,
    /// Its address, once it has one.
    pub ip: Option<IpAddr>,
    /// Whether every container runs.
    pub running: bool,
    /// Whether its `Ready` condition holds.
    pub ready: bool,
    /// Whether someone has deleted it.
    pub terminating: bool,
    /// When that was.
    pub deleted_at: Option<Timestamp>,
    /// How long it has to stop: what its deletion gave it, or else its `terminationGracePeriodSeconds`.
    pub grace_seconds: i64,
    /// The name of its node, which is empty until it is scheduled.
    pub node: String,
    /// When it was scheduled, for as long as its node's kubelet has said nothing of it.
    pub awaits_kubelet_since: Option<Timestamp>,
    /// Whether Kubernetes has marked it as not ready because its node has stopped reporting.
    pub is_node_unready: bool,
    /// Whether it has an owner.
    pub is_owned: bool,
    /// Whether its first container requests CPU, be it by a limit or by a LimitRange's default.
    pub requests_cpu: bool,
    /// The restarts of all its containers together.
    pub restarts: i32,
    /// The ID of each container's image, by the container's name.
    pub image_ids: BTreeMap<String, String>,
    /// Why it does not run, if that is known.
    pub problem: Option<PodProblem>,
    /// How a container ended that has been restarted since. A quick restart never shows in `problem`.
    pub last_end: Option<PodProblem>,
}

/// Why a pod does not run.
#[derive(Clone, Debug, PartialEq)]
pub enum PodProblem {
    /// It may yet start: no node suits it, it is being set up, or its registry is in trouble.
    Waiting(String),
    /// The nodes that suit it are full.
    NoRoom(String),
    /// An image does not exist, or may not be pulled.
    Pull(String),
    /// It will not start as it is.
    Misconfigured(String),
    /// A container or the whole pod has ended.
    Ended {
        /// The container's name, unless the pod failed as a whole.
        container: Option<String>,
        /// How it ended, for decisions.
        ending: Ending,
        /// The same for a person.
        cause: String,
        /// The end of its output, where the kubelet kept that.
        log: String,
    },
}

/// How a container or a pod ended.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Ending {
    /// Its process exited with this status.
    Exited(i32),
    /// The kernel killed it at its memory limit.
    OutOfMemory,
    /// The kubelet ended the whole pod at one of its own limits: its disk or its deadline.
    PodFailed,
    /// Its node ended it through no fault of the pod's: the node was short of something, or shut down.
    Evicted,
}

impl PodProblem {
    /// The problem in words for a status, with the end of the log if there is one.
    pub fn message(&self) -> String {
        match self {
            Self::Waiting(text) | Self::NoRoom(text) | Self::Pull(text) | Self::Misconfigured(text) => text.clone(),
            Self::Ended { cause, log, .. } if log.is_empty() => cause.clone(),
            Self::Ended { cause, log, .. } => format!("{cause}:\n{log}"),
        }
    }
}

impl PodView {
    /// Reduces a pod to its view.
    pub fn of(pod: Pod) -> Self {
        let metadata = pod.metadata;
        let status = pod.status.unwrap_or_default();
        let containers = status.container_statuses.as_deref().unwrap_or_default();
        let spec = pod.spec.unwrap_or_default();
        let grace_seconds =
            metadata.deletion_grace_period_seconds.or(spec.termination_grace_period_seconds).unwrap_or_default();
        let grace = SignedDuration::from_secs(grace_seconds);
        let requests = spec.containers.first().and_then(|main| main.resources.as_ref()?.requests.as_ref());
        let is_running = |container: &ContainerStatus| container.state.as_ref().is_some_and(|it| it.running.is_some());
        Self {
            namespace: metadata.namespace.unwrap_or_default(),
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            labels: metadata.labels.unwrap_or_default(),
            annotations: metadata.annotations.unwrap_or_default(),
            created: metadata.creation_timestamp.map(|time| time.0).unwrap_or_default(),
            ip: status.pod_ip.as_ref().and_then(|ip| ip.parse().ok()),
            running: !containers.is_empty() && containers.iter().all(is_running),
            ready: condition(&status, "Ready", "True").is_some(),
            terminating: metadata.deletion_timestamp.is_some(),
            // The field holds the end of the grace period.
            deleted_at: metadata.deletion_timestamp.and_then(|end| end.0.checked_sub(grace).ok()),
            grace_seconds,
            node: spec.node_name.unwrap_or_default(),
            awaits_kubelet_since: awaits_kubelet_since(&status),
            is_node_unready: is_node_unready(&status),
            is_owned: metadata.owner_references.is_some_and(|owners| !owners.is_empty()),
            requests_cpu: requests.is_some_and(|requests| requests.contains_key("cpu")),
            restarts: containers.iter().map(|container| container.restart_count).sum(),
            image_ids: containers
                .iter()
                .map(|container| (container.name.clone(), container.image_id.clone()))
                .collect(),
            problem: problem(&status),
            last_end: containers
                .iter()
                .find_map(|it| Some(ended(&it.name, it.last_state.as_ref()?.terminated.as_ref()?))),
        }
    }

    /// A label's value, which is empty if it has no such label.
    pub fn label(&self, key: &str) -> &str {
        self.labels.get(key).map_or("", String::as_str)
    }

    /// Whether it has this label, with a value that is not empty.
    pub fn has_label(&self, key: &str) -> bool {
        !self.label(key).is_empty()
    }

    /// An annotation's value, which is empty if it has no such annotation.
    pub fn annotation(&self, key: &str) -> &str {
        self.annotations.get(key).map_or("", String::as_str)
    }

    /// Whether one of its containers, or the whole pod, has ended.
    pub fn has_ended(&self) -> bool {
        matches!(self.problem, Some(PodProblem::Ended { .. }))
    }

    /// Whether its node has ended it, through no fault of its own.
    pub fn was_evicted(&self) -> bool {
        matches!(self.problem, Some(PodProblem::Ended { ending: Ending::Evicted, .. }))
    }

    /// Whether its node seems to be gone: it has stopped reporting, or does not take the pod up.
    pub fn is_stranded(&self, now: Timestamp) -> bool {
        self.is_node_unready || self.awaits_kubelet_since.is_some_and(|at| now.duration_since(at) > KUBELET_TIMEOUT)
    }

    /// Why it does not run yet, for a status.
    pub fn waits_for(&self) -> String {
        match &self.problem {
            Some(problem) => problem.message(),
            None if self.node.is_empty() => "it is being scheduled".into(),
            None => format!("node {} has not started it", self.node),
        }
    }

    /// Why it will not start, or `None` if it may yet.
    pub fn start_error(&self, now: Timestamp) -> Option<String> {
        match self.problem.as_ref()? {
            PodProblem::Waiting(_) | PodProblem::NoRoom(_) => None,
            PodProblem::Pull(_) if now.duration_since(self.created) < PULL_TIMEOUT => None,
            problem => Some(problem.message()),
        }
    }
}

fn condition<'a>(status: &'a PodStatus, kind: &str, value: &str) -> Option<&'a PodCondition> {
    status.conditions.iter().flatten().find(|it| it.type_ == kind && it.status == value)
}

fn awaits_kubelet_since(status: &PodStatus) -> Option<Timestamp> {
    if status.start_time.is_some() {
        return None;
    }
    Some(condition(status, "PodScheduled", "True")?.last_transition_time.as_ref()?.0)
}

/// The node controller changes `Ready` alone. A kubelet makes it differ from `ContainersReady` only for a readiness gate.
fn is_node_unready(status: &PodStatus) -> bool {
    let Some(unready) = condition(status, "Ready", "False") else { return false };
    condition(status, "ContainersReady", "True").is_some()
        && unready.reason.as_deref() != Some("ReadinessGatesNotReady")
}

fn problem(status: &PodStatus) -> Option<PodProblem> {
    if let (Some("Failed"), Some(reason)) = (status.phase.as_deref(), &status.reason) {
        let message = status.message.as_deref().unwrap_or_default();
        let cause = format!("the pod failed ({reason}): {message}");
        let ending = match reason.as_str() {
            OOM_KILLED => Ending::OutOfMemory,
            "DeadlineExceeded" => Ending::PodFailed,
            // It has written more to disk than its own limit allows.
            "Evicted" if message.contains("exceed") && message.contains("limit") => Ending::PodFailed,
            _ => Ending::Evicted,
        };
        return Some(PodProblem::Ended { container: None, ending, cause, log: String::new() });
    }
    let inits = status.init_container_statuses.iter().flatten().filter_map(|it| container_problem(it, true));
    let mains = status.container_statuses.iter().flatten().filter_map(|it| container_problem(it, false));
    let worst = inits.chain(mains).min_by_key(|problem| matches!(problem, PodProblem::Waiting(_)));
    worst.or_else(|| {
        let why = condition(status, "PodScheduled", "False")?.message.as_deref()?;
        let message = format!("the pod is not scheduled: {why}");
        if why.contains("Insufficient ") || why.contains("Too many pods") {
            Some(PodProblem::NoRoom(message))
        } else {
            Some(PodProblem::Waiting(message))
        }
    })
}

/// What is wrong with one container. An init container `may_end`, as long as it succeeds.
fn container_problem(container: &ContainerStatus, may_end: bool) -> Option<PodProblem> {
    let name = &container.name;
    let state = container.state.as_ref()?;
    let waiting =
        state.waiting.as_ref().and_then(|it| Some((it.reason.as_deref()?, it.message.as_deref().unwrap_or(""))));
    let last_run = match (waiting, &container.last_state) {
        (Some(("CrashLoopBackOff", _)), Some(last_state)) => last_state,
        _ => state,
    };
    if let Some(end) = &last_run.terminated
        && (!may_end || end.exit_code != 0)
    {
        return Some(ended(name, end));
    }
    let (reason, message) = waiting?;
    Some(match reason {
        "ErrImagePull" | "ImagePullBackOff" => {
            let text = format!("cannot pull the image {}: {message}", container.image);
            if is_no_such_image(message) { PodProblem::Pull(text) } else { PodProblem::Waiting(text) }
        }
        // This is how a node fails that is overloaded.
        _ if ["deadline exceeded", "timed out", "failed to reserve"].iter().any(|words| message.contains(words)) => {
            PodProblem::Waiting(format!("container {name} has not started yet: {message}"))
        }
        "InvalidImageName" | "ErrImageNeverPull" | "CreateContainerConfigError" | "CreateContainerError" => {
            PodProblem::Misconfigured(format!("container {name} cannot start: {message}"))
        }
        _ => PodProblem::Waiting(format!("container {name} is in {reason}; the pod's Events say more")),
    })
}

fn is_no_such_image(message: &str) -> bool {
    // containerd also says "not found" of a layer that it has lost by itself.
    let is_unresolved = message.contains("failed to resolve") && message.contains(": not found");
    is_unresolved || NO_SUCH_IMAGE.iter().any(|words| message.contains(words))
}

fn ended(name: &str, end: &ContainerStateTerminated) -> PodProblem {
    let (ending, cause) = match end.reason.as_deref() {
        Some(OOM_KILLED) => (Ending::OutOfMemory, format!("container {name} ran out of memory ({OOM_KILLED})")),
        Some("Unknown" | "ContainerStatusUnknown") => (Ending::Evicted, format!("its node lost container {name}")),
        _ => (Ending::Exited(end.exit_code), format!("container {name} exited with status {}", end.exit_code)),
    };
    let log = end.message.as_deref().unwrap_or_default().trim().to_owned();
    PodProblem::Ended { container: Some(name.to_owned()), ending, cause, log }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn view(status: Value) -> PodView {
        PodView::of(from_value(json!({"metadata": {}, "status": status})).unwrap())
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn pull_is_given_up(message: &str) -> bool {
        let state = json!({"waiting": {"reason": "ErrImagePull", "message": message}});
        view(json!({"containerStatuses": [{"name": "a", "state": state}]})).start_error(at(3600)).is_some()
    }

    #[test]
    fn only_an_image_that_does_not_exist_ends_the_wait_for_a_pull() {
        assert!(pull_is_given_up("failed to resolve reference \"r/a:1\": r/a:1: not found"));
        assert!(pull_is_given_up("reading manifest 1 in r/a: manifest unknown"));
        for message in [
            "pull QPS exceeded",
            "failed to resolve reference \"r/a:1\": unexpected status: 429 Too Many Requests",
            "failed to extract layer: content digest sha256:0: not found",
            "Back-off pulling image \"r/a:1\"",
        ] {
            assert!(!pull_is_given_up(message), "{message}");
        }
    }

    #[test]
    fn a_pod_that_is_not_scheduled_waits_and_asks_for_room_only_if_that_would_help() {
        let unscheduled =
            |why| view(json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": why}]}));
        let full = unscheduled("0/3 nodes are available: 3 Insufficient memory.");
        let unsuited = unscheduled("0/3 nodes are available: 3 node(s) didn't match Pod's node affinity/selector.");
        assert_eq!([full.start_error(at(3600)), unsuited.start_error(at(3600))], [None, None]);
        assert!(matches!(
            (full.problem, unsuited.problem),
            (Some(PodProblem::NoRoom(_)), Some(PodProblem::Waiting(_)))
        ));
    }

    #[test]
    fn an_eviction_is_the_nodes_doing_unless_the_pod_passed_its_own_limit() {
        let evicted = |message| view(json!({"phase": "Failed", "reason": "Evicted", "message": message})).was_evicted();
        assert!(evicted("The node was low on resource: memory."));
        assert!(!evicted("Pod ephemeral local storage usage exceeds the total limit of containers 1Gi."));
    }

    #[test]
    fn a_pod_is_stranded_when_its_node_is_silent_and_not_when_it_is_merely_unready() {
        let unready = |containers| {
            let conditions =
                json!([{"type": "Ready", "status": "False"}, {"type": "ContainersReady", "status": containers}]);
            view(json!({"conditions": conditions})).is_stranded(at(0))
        };
        assert_eq!([unready("True"), unready("False")], [true, false]);

        let conditions = json!([{"type": "PodScheduled", "status": "True", "lastTransitionTime": at(100)}]);
        let scheduled = view(json!({"conditions": conditions}));
        assert_eq!([scheduled.is_stranded(at(105)), scheduled.is_stranded(at(120))], [false, true]);
        assert!(!view(json!({"conditions": conditions, "startTime": at(101)})).is_stranded(at(120)));
    }
}
