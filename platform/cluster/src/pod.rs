//! What a controller needs to know of a pod.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod, PodStatus};

/// How long a failed pull is tried again before it counts, as a registry may fail for a moment.
const PULL_TIMEOUT: SignedDuration = SignedDuration::from_secs(15);
const OOM_KILLED: &str = "OOMKilled";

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
    /// Its `terminationGracePeriodSeconds`.
    pub grace_seconds: i64,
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
    /// It may yet start: it is not scheduled, or is being set up.
    Waiting(String),
    /// An image cannot be pulled.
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
    /// The kubelet ended the whole pod, as in an eviction.
    PodFailed,
}

impl PodProblem {
    /// The problem in words for a status, with the end of the log if there is one.
    pub fn message(&self) -> String {
        match self {
            Self::Waiting(text) | Self::Pull(text) | Self::Misconfigured(text) => text.clone(),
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
            ready: status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True"),
            terminating: metadata.deletion_timestamp.is_some(),
            grace_seconds: pod.spec.and_then(|spec| spec.termination_grace_period_seconds).unwrap_or_default(),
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

    /// Why it will not start, or `None` if it may yet.
    pub fn start_error(&self, now: Timestamp) -> Option<String> {
        match self.problem.as_ref()? {
            PodProblem::Waiting(_) => None,
            PodProblem::Pull(_) if now.duration_since(self.created) < PULL_TIMEOUT => None,
            problem => Some(problem.message()),
        }
    }
}

fn problem(status: &PodStatus) -> Option<PodProblem> {
    if let (Some("Failed"), Some(reason)) = (status.phase.as_deref(), &status.reason) {
        let cause = format!("the pod failed ({reason}): {}", status.message.as_deref().unwrap_or_default());
        let ending = if reason == OOM_KILLED { Ending::OutOfMemory } else { Ending::PodFailed };
        return Some(PodProblem::Ended { container: None, ending, cause, log: String::new() });
    }
    let inits = status.init_container_statuses.iter().flatten().filter_map(|it| container_problem(it, true));
    let mains = status.container_statuses.iter().flatten().filter_map(|it| container_problem(it, false));
    let worst = inits.chain(mains).min_by_key(|problem| matches!(problem, PodProblem::Waiting(_)));
    worst.or_else(|| {
        let unscheduled =
            status.conditions.iter().flatten().find(|it| it.type_ == "PodScheduled" && it.status == "False")?;
        Some(PodProblem::Waiting(format!("the pod is not scheduled: {}", unscheduled.message.as_deref()?)))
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
            PodProblem::Pull(format!("cannot pull the image {}: {message}", container.image))
        }
        "InvalidImageName" | "ErrImageNeverPull" | "CreateContainerConfigError" | "CreateContainerError" => {
            PodProblem::Misconfigured(format!("container {name} cannot start: {message}"))
        }
        _ => PodProblem::Waiting(format!("container {name} is in {reason}")),
    })
}

fn ended(name: &str, end: &ContainerStateTerminated) -> PodProblem {
    let (ending, cause) = match end.reason.as_deref() {
        Some(OOM_KILLED) => (Ending::OutOfMemory, format!("container {name} ran out of memory ({OOM_KILLED})")),
        _ => (Ending::Exited(end.exit_code), format!("container {name} exited with status {}", end.exit_code)),
    };
    let log = end.message.as_deref().unwrap_or_default().trim().to_owned();
    PodProblem::Ended { container: Some(name.to_owned()), ending, cause, log }
}
