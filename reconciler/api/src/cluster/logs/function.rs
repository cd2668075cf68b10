//! A function's log: what executors have kept of its terminated pods, and then the output of those that run.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use futures::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{ListParams, LogParams};
use meitner_crds::names;
use meitner_crds::track::TrackId;
use meitner_wire::logs::{self, LogTail};
use meitner_wire::wasm;
use serde::Deserialize;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::cluster::state::Cluster;
use crate::logs::stream::{LineSender, MAX_LINE_BYTES, POLL_INTERVAL, respond};
use crate::operation::NamespaceAndName;
use crate::types::{Line, PREVIEW_HEADER};
use crate::{Problem, objects};

const DEFAULT_TAIL: u32 = 1000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Options {
    follow: bool,
    tail: Option<u32>,
    preview: Option<String>,
}

/// Where a function's pods are.
struct Scope {
    namespace: String,
    /// All of a Repository's previews run in one namespace, and a label tells their pods apart.
    preview: Option<TrackId>,
}

/// One request's reading of one function's log.
struct FunctionLog {
    cluster: Arc<Cluster>,
    scope: Scope,
    function: String,
    follow: bool,
    lines: LineSender,
}

pub(super) async fn handle(
    State(cluster): State<Arc<Cluster>>,
    Path((namespace, function)): NamespaceAndName,
    Query(Options { follow, tail, preview }): Query<Options>,
) -> Result<Response, Problem> {
    let scope = match &preview {
        Some(name) => Scope::of_preview(&cluster, &namespace, name).await?,
        None => Scope { namespace, preview: None },
    };
    let response = respond(move |lines| {
        Arc::new(FunctionLog { cluster, scope, function, follow, lines }).send_all(tail.unwrap_or(DEFAULT_TAIL))
    });
    Ok((preview.map(|name| [(PREVIEW_HEADER, name)]), response).into_response())
}

impl Scope {
    /// Finds where a Preview runs.
    async fn of_preview(cluster: &Cluster, namespace: &str, name: &str) -> Result<Self, Problem> {
        let repositories = cluster.repositories.in_namespace(namespace);
        let track = objects::preview_track(&cluster.client, &repositories, namespace, name).await?;
        Ok(Self { namespace: track.repository().preview_namespace(), preview: Some(track.id()) })
    }

    /// The label selectors of the function's own pods, and of the WebAssembly hosts that it may share.
    fn selectors(&self, function: &str) -> [String; 2] {
        let mut common = "meitner.dev/managed-by=executor".to_owned();
        if let Some(preview) = &self.preview {
            common += &format!(",{}={preview}", names::SANDBOX);
        }
        [format!("{common},functionName={function}"), format!("{common},executorType=wasm")]
    }
}

impl FunctionLog {
    /// Sends the last `tail` lines of each pod. When following, it goes on with all of each pod that comes later.
    async fn send_all(self: Arc<Self>, tail: u32) -> Result<(), Problem> {
        let mut tail = Some(tail);
        let mut seen_pods = HashSet::new();
        let mut readers = JoinSet::new();
        loop {
            for terminated in self.terminated_pods().await {
                if seen_pods.insert(terminated.pod.clone()) {
                    self.send_terminated(&terminated, tail).await;
                }
            }
            for pod in self.started_pods().await? {
                if !seen_pods.insert(pod.name_any()) {
                    continue;
                }
                let reading = self.clone().send_pod(pod, tail);
                if self.follow {
                    readers.spawn(reading);
                } else {
                    reading.await;
                }
            }
            if !self.follow {
                return Ok(());
            }
            tail = None;
            while readers.try_join_next().is_some() {}
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn terminated_pods(&self) -> Vec<LogTail> {
        let path = format!("{}{}/{}", logs::PATH, self.scope.namespace, self.function);
        let preview = self.scope.preview.as_ref().map(TrackId::to_string);
        let tails = self.cluster.executors.ask::<Vec<LogTail>>(&path).await.into_values().flatten();
        tails.filter(|tail| tail.preview == preview).collect()
    }

    async fn send_terminated(&self, terminated: &LogTail, tail: Option<u32>) {
        let skipped = tail.map_or(0, |tail| terminated.text.lines().count().saturating_sub(tail as usize));
        for text in terminated.text.lines().skip(skipped) {
            self.lines.send(parse_line(&terminated.pod, text)).await;
        }
    }

    /// The pods that may have written something, oldest first.
    async fn started_pods(&self) -> Result<Vec<Pod>, Problem> {
        let api = self.cluster.api::<Pod>(&self.scope.namespace);
        let mut pods = Vec::new();
        for selector in self.scope.selectors(&self.function) {
            pods.extend(api.list(&ListParams::default().labels(&selector)).await?);
        }
        pods.retain(|pod| pod.status.as_ref().is_some_and(|status| status.phase.as_deref() != Some("Pending")));
        pods.sort_by_key(ResourceExt::creation_timestamp);
        Ok(pods)
    }

    /// Sends one pod's output. A pod that is deleted meanwhile ends only its own part of the log.
    async fn send_pod(self: Arc<Self>, pod: Pod, tail: Option<u32>) {
        let is_wasm_host = !pod.labels().contains_key("functionName");
        let result =
            if is_wasm_host { self.send_wasm_host(&pod, tail).await } else { self.send_own_pod(&pod, tail).await };
        if let Err(error) = result {
            tracing::debug!(pod = pod.name_any(), %error, "cannot read a pod's log");
        }
    }

    async fn send_own_pod(&self, pod: &Pod, tail: Option<u32>) -> std::io::Result<()> {
        let name = pod.name_any();
        let mut log = self.open(pod, self.follow, tail).await?;
        while let Some(line) = next_line(&mut log).await? {
            self.lines.send(parse_line(&name, &line)).await;
        }
        Ok(())
    }

    /// Sends the function's lines among a host's.
    ///
    /// The tail is counted here, as the kubelet would count others' lines too.
    async fn send_wasm_host(&self, pod: &Pod, tail: Option<u32>) -> std::io::Result<()> {
        let name = pod.name_any();
        let mut already_read = 0_usize;
        if let Some(tail) = tail {
            let mut log = self.open(pod, false, None).await?;
            let mut last = VecDeque::new();
            while let Some(line) = next_line(&mut log).await? {
                already_read += 1;
                last.extend(wasm::own_line(&self.function, &line));
                last.drain(..last.len().saturating_sub(tail as usize));
            }
            for line in last {
                self.lines.send(parse_line(&name, &line)).await;
            }
            if !self.follow {
                return Ok(());
            }
        }
        let mut log = self.open(pod, self.follow, None).await?;
        while let Some(line) = next_line(&mut log).await? {
            if already_read > 0 {
                already_read -= 1;
            } else if let Some(line) = wasm::own_line(&self.function, &line) {
                self.lines.send(parse_line(&name, &line)).await;
            }
        }
        Ok(())
    }

    async fn open(&self, pod: &Pod, follow: bool, tail: Option<u32>) -> std::io::Result<impl AsyncBufRead + Unpin> {
        let params = LogParams {
            container: pod.annotations().get("kubectl.kubernetes.io/default-container").cloned(),
            follow,
            tail_lines: tail.map(i64::from),
            timestamps: true,
            ..LogParams::default()
        };
        let log = self.cluster.api::<Pod>(&self.scope.namespace).log_stream(&pod.name_any(), &params).await;
        Ok(Box::pin(log.map_err(std::io::Error::other)?))
    }
}

async fn next_line(log: &mut (impl AsyncBufRead + Unpin)) -> std::io::Result<Option<String>> {
    let mut line = Vec::new();
    if log.take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line).await? == 0 {
        return Ok(None);
    }
    Ok(Some(String::from_utf8_lossy(&line).trim_end_matches('\n').to_owned()))
}

/// Splits off the time with which the kubelet begins a line, and the environment's prefix.
///
/// The later pieces of a long line have neither.
fn parse_line(pod: &str, line: &str) -> Line {
    let pod = Some(pod.to_owned());
    match line.split_once(' ') {
        Some((time, text)) if time.parse::<jiff::Timestamp>().is_ok() => {
            Line { pod, time: Some(time.to_owned()), text: logs::split_prefix(text).1.to_owned() }
        }
        _ => Line { pod, time: None, text: line.to_owned() },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_previews_log_is_of_its_own_pods_only() {
        let scope = Scope { namespace: "team-shop-preview".into(), preview: Some("shop.pr-7".into()) };
        for selector in scope.selectors("cart") {
            assert!(selector.split(',').any(|term| term == "meitner.dev/sandbox=shop.pr-7"), "{selector}");
        }
    }

    #[test]
    fn only_a_time_and_a_prefix_are_split_off_a_line() {
        let json = |line| serde_json::to_string(&parse_line("p", line)).unwrap();
        assert_eq!(json("2026-01-02T03:04:05Z a b"), r#"{"pod":"p","time":"2026-01-02T03:04:05Z","text":"a b"}"#);
        assert_eq!(json("2026-01-02T03:04:05Z [request=1] a b"), json("2026-01-02T03:04:05Z a b"));
        assert_eq!(json("a b"), r#"{"pod":"p","text":"a b"}"#);
    }
}
