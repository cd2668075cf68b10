//! What a controller needs to know of a pod.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod, PodStatus};

/// A registry that stumbles gets this long before a failed pull counts.
const PULL_TIMEOUT: SignedDuration = SignedDuration::from_secs(15);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodView {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub created: Timestamp,
    pub ip: Option<IpAddr>,
    /// Whether every container runs.
    pub running: bool,
    pub ready: bool,
    pub terminating: bool,
    pub restarts: i32,
    /// By container.
    pub image_ids: BTreeMap<String, String>,
    pub problem: Option<PodProblem>,
    /// How a container ended that has been restarted since. A quick restart never shows as trouble.
    pub last_end: Option<PodProblem>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PodProblem {
    /// It may yet start: it is not scheduled, or is being set up.
    Waiting(String),
    Pull(String),
    /// It will not start as it is.
    Misconfigured(String),
    /// A container or the pod has ended. `log` is the end of its output, where the kubelet kept that.
    Ended {
        container: String,
        cause: String,
        log: String,
    },
}

impl PodProblem {
    pub fn message(&self) -> String {
        match self {
            Self::Waiting(text) | Self::Pull(text) | Self::Misconfigured(text) => text.clone(),
            Self::Ended { cause, log, .. } if log.is_empty() => cause.clone(),
            Self::Ended { cause, log, .. } => format!("{cause}:\n{log}"),
        }
    }
}

impl PodView {
    pub fn of(pod: Pod) -> Self {
        let (metadata, status) = (pod.metadata, pod.status.unwrap_or_default());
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

    pub fn label(&self, key: &str) -> &str {
        self.labels.get(key).map_or("", String::as_str)
    }

    pub fn annotation(&self, key: &str) -> &str {
        self.annotations.get(key).map_or("", String::as_str)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.problem, Some(PodProblem::Ended { .. }))
    }

    /// Why waiting for it to start is of no use.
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
        return Some(PodProblem::Ended { container: String::new(), cause, log: String::new() });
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

fn container_problem(container: &ContainerStatus, may_end: bool) -> Option<PodProblem> {
    let (name, state) = (&container.name, container.state.as_ref()?);
    let waiting =
        state.waiting.as_ref().and_then(|it| Some((it.reason.as_deref()?, it.message.as_deref().unwrap_or(""))));
    let crashed = container.last_state.as_ref().filter(|_| matches!(waiting, Some(("CrashLoopBackOff", _))));
    if let Some(end) = crashed.unwrap_or(state).terminated.as_ref().filter(|end| !may_end || end.exit_code != 0) {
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
    let cause = match end.reason.as_deref() {
        Some("OOMKilled") => format!("container {name} ran out of memory (OOMKilled)"),
        _ => format!("container {name} exited with status {}", end.exit_code),
    };
    let log = end.message.as_deref().unwrap_or_default().trim().to_owned();
    PodProblem::Ended { container: name.to_owned(), cause, log }
}
