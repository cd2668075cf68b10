//! Keeps the end of each function pod's log for a while, as Kubernetes deletes it with the pod.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use kube::{Api, Client};
use meitner_cluster::{Key, PodView};
use meitner_wire::logs::LogTail;
use meitner_wire::wasm;
use tokio::time::{Instant, timeout};

use super::{labels, lock};

const LINES: i64 = 200;
const MAX_POD_BYTES: usize = 64 << 10;
const MAX_BYTES: usize = 8 << 20;
const LIFE: Duration = Duration::from_secs(15 * 60);
const READ_TIMEOUT: Duration = Duration::from_secs(3);

/// Oldest first, each with its function. A wasm host's has none, as its lines say whose they are.
#[derive(Clone, Default)]
pub struct TerminatedPodLogs(Arc<Mutex<VecDeque<(Key, Instant, LogTail)>>>);

impl TerminatedPodLogs {
    pub(super) async fn keep(&self, client: &Client, pod: &PodView, function: &str) {
        let options = LogParams {
            container: Some(pod.annotation(labels::MAIN_CONTAINER).to_owned()),
            tail_lines: Some(LINES),
            limit_bytes: Some(16 * MAX_POD_BYTES as i64),
            timestamps: true,
            ..LogParams::default()
        };
        let api = Api::<Pod>::namespaced(client.clone(), &pod.namespace);
        let Ok(Ok(text)) = timeout(READ_TIMEOUT, api.logs(&pod.name, &options)).await else { return };
        // Once the container is gone, the kubelet answers with words of its own, which have no time.
        if !text.starts_with(|first: char| first.is_ascii_digit()) {
            return;
        }
        let cut = text.ceil_char_boundary(text.len().saturating_sub(MAX_POD_BYTES));
        let text = if cut == 0 { &text } else { text[cut..].split_once('\n').map_or("", |(_, whole)| whole) };
        let mut kept = lock(&self.0);
        kept.retain(|(key, at, words)| at.elapsed() < LIFE && (&key.0, &words.pod) != (&pod.namespace, &pod.name));
        let words = LogTail { pod: pod.name.clone(), text: text.to_owned() };
        kept.push_back(((pod.namespace.clone(), function.to_owned()), Instant::now(), words));
        let mut bytes: usize = kept.iter().map(|(.., words)| words.text.len()).sum();
        while bytes > MAX_BYTES {
            bytes -= kept.pop_front().map_or(bytes, |(.., words)| words.text.len());
        }
    }

    pub(super) fn of(&self, namespace: &str, function: &str) -> Vec<LogTail> {
        let kept = lock(&self.0);
        let recent = kept.iter().filter(|(key, at, _)| key.0 == namespace && at.elapsed() < LIFE);
        let its = recent.filter_map(|((_, whose), _, words)| {
            let own_lines = || words.text.lines().filter_map(|line| wasm::own_line(function, line)).map(|it| it + "\n");
            let text = if whose.is_empty() {
                own_lines().collect()
            } else {
                (whose == function).then(|| words.text.clone())?
            };
            Some(LogTail { pod: words.pod.clone(), text })
        });
        its.collect()
    }
}
