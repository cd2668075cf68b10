//! Keeps the end of each function pod's log for a while, as Kubernetes deletes it with the pod.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use kube::{Api, Client};
use meitner_cluster::PodView;
use meitner_crds::names;
use meitner_wire::logs::LogTail;
use meitner_wire::wasm;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tracing::debug;

use super::labels;

const LINES: i64 = 200;
const MAX_POD_BYTES: usize = 64 << 10;
const MAX_BYTES: usize = 8 << 20;
const TTL: Duration = Duration::from_secs(15 * 60);
const READ_TIMEOUT: Duration = Duration::from_secs(3);

/// The last lines of the pods that have ended lately, in memory. Clones share them.
#[derive(Clone, Default)]
pub struct TerminatedPodLogs {
    /// Oldest first.
    entries: Arc<Mutex<VecDeque<Entry>>>,
}

struct Entry {
    namespace: String,
    /// A WebAssembly host has none, as each of its lines says whose it is.
    function: Option<String>,
    saved_at: Instant,
    tail: LogTail,
}

impl TerminatedPodLogs {
    /// Reads and keeps the end of a pod's log.
    pub(super) async fn save(&self, client: &Client, pod: &PodView, function: Option<String>) {
        let limit_bytes = Some(16 * MAX_POD_BYTES as i64);
        let options = LogParams { tail_lines: Some(LINES), limit_bytes, timestamps: true, ..LogParams::default() };
        if let Some(text) = read_log(client, pod, options).await {
            self.insert(pod, function, &text);
        }
    }

    fn insert(&self, pod: &PodView, function: Option<String>, text: &str) {
        // Once the container is gone, the kubelet answers with words of its own, which have no time.
        if !text.starts_with(|first: char| first.is_ascii_digit()) {
            return;
        }
        let cut = text.ceil_char_boundary(text.len().saturating_sub(MAX_POD_BYTES));
        let text = if cut == 0 { text } else { text[cut..].split_once('\n').map_or("", |(_, whole)| whole) };
        let preview = pod.labels.get(names::SANDBOX).cloned();
        let tail = LogTail { pod: pod.name.clone(), text: text.to_owned(), preview };

        let mut entries = self.entries.lock();
        entries.retain(|it| it.saved_at.elapsed() < TTL && (it.namespace != pod.namespace || it.tail.pod != pod.name));
        entries.push_back(Entry { namespace: pod.namespace.clone(), function, saved_at: Instant::now(), tail });
        let mut bytes: usize = entries.iter().map(|entry| entry.tail.text.len()).sum();
        while bytes > MAX_BYTES
            && let Some(oldest) = entries.pop_front()
        {
            bytes -= oldest.tail.text.len();
        }
    }

    /// What one function wrote in its pods that have ended.
    pub(super) fn of(&self, namespace: &str, function: &str) -> Vec<LogTail> {
        let entries = self.entries.lock();
        let recent = entries.iter().filter(|entry| entry.namespace == namespace && entry.saved_at.elapsed() < TTL);
        let tails = recent.filter_map(|entry| match &entry.function {
            Some(name) if name == function => Some(entry.tail.clone()),
            Some(_) => None,
            None => {
                let lines = entry.tail.text.lines().filter_map(|line| wasm::own_line(function, line));
                Some(LogTail { text: lines.map(|line| line + "\n").collect(), ..entry.tail.clone() })
            }
        });
        tails.collect()
    }
}

/// Reads the log of a pod's main container, if the kubelet gives it in time.
pub(super) async fn read_log(client: &Client, pod: &PodView, options: LogParams) -> Option<String> {
    let options = LogParams { container: Some(pod.annotation(labels::MAIN_CONTAINER).to_owned()), ..options };
    let api = Api::<Pod>::namespaced(client.clone(), &pod.namespace);
    match timeout(READ_TIMEOUT, api.logs(&pod.name, &options)).await {
        Ok(Ok(text)) => return Some(text),
        Ok(Err(error)) => debug!(namespace = pod.namespace, pod = pod.name, %error, "cannot read the log"),
        Err(_) => debug!(namespace = pod.namespace, pod = pod.name, "cannot read the log in time"),
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(namespace: &str, name: &str) -> PodView {
        PodView { namespace: namespace.into(), name: name.into(), ..PodView::default() }
    }

    #[tokio::test(start_paused = true)]
    async fn a_function_gets_its_own_lines_for_a_while() {
        let logs = TerminatedPodLogs::default();
        logs.insert(&pod("n", "own"), Some("f".into()), "1 own\n");
        logs.insert(&pod("n", "neighbour"), Some("g".into()), "2 another function's\n");
        logs.insert(&pod("m", "own"), Some("f".into()), "3 another tenant's\n");
        logs.insert(&pod("n", "host"), None, "4 [f] hosted\n5 [g] not f's\n");
        logs.insert(&pod("n", "own"), Some("f".into()), "unable to retrieve container logs");
        assert_eq!(Vec::from_iter(logs.of("n", "f").into_iter().map(|tail| tail.text)), ["1 own\n", "4 hosted\n"]);
        tokio::time::sleep(TTL).await;
        assert_eq!(logs.of("n", "f"), []);
    }
}
