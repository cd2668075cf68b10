//! The logs of functions and of builds, as streams of lines.

use std::collections::{HashSet, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{ListParams, LogParams};
use meitner_crds::{BuildState, Package, PackageStatus};
use meitner_storage_client::archive_id;
use meitner_wire::logs::{self, LastWords};
use meitner_wire::wasm;
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Cluster;
use crate::Problem;
use crate::console::Place;
use crate::routes::{Content, Operation, Routes};
use crate::types::Line;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// An empty line this often keeps proxies from closing a quiet stream, and notices a reader that has gone.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// A longer line comes as several.
const MAX_LINE_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Options {
    follow: bool,
    tail: Option<u32>,
}

type Lines = mpsc::Sender<Line>;

pub(super) fn add(routes: Routes<Cluster>) -> Routes<Cluster> {
    let op = Operation::new;
    routes
        .add(
            of_function,
            op(
                "functionLog",
                "GET /namespaces/{namespace}/functions/{name}/log",
                "get pods/log",
                "The output of a Function's pods, and the last of those that are gone",
            )
            .gives(Content::Lines),
        )
        .add(
            of_build,
            op(
                "buildLog",
                "GET /namespaces/{namespace}/packages/{name}/log",
                "get packages.fission.io",
                "A Package's build log",
            )
            .gives(Content::Lines),
        )
}

/// The writer ends with the response.
fn respond<F: Future<Output = Result<(), Problem>> + Send + 'static>(write: impl FnOnce(Lines) -> F) -> Response {
    let (sender, receiver) = mpsc::channel(64);
    let written = write(sender.clone());
    let writer = AbortOnDropHandle::new(tokio::spawn(async move {
        if let Err(Problem(_, why)) = written.await {
            sender.send(Line { text: format!("meitner: the log breaks off: {why}"), ..Line::default() }).await.ok();
        }
    }));
    let lines = stream::unfold((receiver, writer), async |(mut receiver, writer)| {
        let line = match timeout(KEEP_ALIVE, receiver.recv()).await {
            Ok(line) => serde_json::to_string(&line?).ok()?,
            Err(_) => String::new(),
        };
        Some((Ok::<_, Infallible>(line + "\n"), (receiver, writer)))
    });
    ([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response()
}

async fn of_function(
    State(cluster): State<Arc<Cluster>>,
    Path((namespace, name)): Place,
    Query(options): Query<Options>,
) -> Response {
    respond(async move |lines| {
        let (mut seen, mut readers, mut tail) = (HashSet::new(), JoinSet::new(), options.tail.or(Some(1000)));
        let selectors = [format!("functionName={name}"), "executorType=wasm".into()];
        let selectors =
            selectors.map(|it| ListParams::default().labels(&format!("meitner.dev/managed-by=executor,{it}")));
        loop {
            let gone = cluster.executors.ask::<Vec<LastWords>>(&format!("{}{namespace}/{name}", logs::PATH)).await;
            for words in gone.into_values().flatten().filter(|words| seen.insert(words.pod.clone())) {
                let skipped = tail.map_or(0, |tail| words.text.lines().count().saturating_sub(tail as usize));
                for text in words.text.lines().skip(skipped) {
                    lines.send(timed(&words.pod, text)).await.ok();
                }
            }
            let mut pods = Vec::new();
            for selector in &selectors {
                pods.extend(cluster.api::<Pod>(&namespace).list(selector).await?);
            }
            pods.retain(|pod| pod.status.as_ref().is_some_and(|status| status.phase.as_deref() != Some("Pending")));
            pods.sort_by_key(ResourceExt::creation_timestamp);
            for pod in pods.into_iter().filter(|pod| seen.insert(pod.name_any())) {
                let read = read_pod(cluster.clone(), pod, name.clone(), Options { tail, ..options }, lines.clone());
                if options.follow { _ = readers.spawn(read) } else { _ = read.await }
            }
            if !options.follow {
                return Ok(());
            }
            tail = None;
            while readers.try_join_next().is_some() {}
            sleep(POLL_INTERVAL).await;
        }
    })
}

/// A pod that goes meanwhile just ends its part.
async fn read_pod(cluster: Arc<Cluster>, pod: Pod, function: String, options: Options, lines: Lines) -> Option<()> {
    let (name, container) = (pod.name_any(), pod.annotations().get("kubectl.kubernetes.io/default-container").cloned());
    let (api, is_host) = (cluster.api::<Pod>(&pod.namespace()?), !pod.labels().contains_key("functionName"));
    let own = |line: String| if is_host { wasm::own_line(&function, &line) } else { Some(line) };
    let mut params = LogParams { container, timestamps: true, ..LogParams::default() };
    let mut read_already = 0;
    if let Some(tail) = options.tail.filter(|_| is_host) {
        // The kubelet would count other functions' lines too.
        let (mut log, mut last) = (Box::pin(api.log_stream(&name, &params).await.ok()?), VecDeque::new());
        while let Some(line) = next_line(&mut log).await {
            read_already += 1;
            last.extend(own(line));
            last.drain(..last.len().saturating_sub(tail as usize));
        }
        for line in last {
            lines.send(timed(&name, &line)).await.ok()?;
        }
        options.follow.then_some(())?;
    }
    (params.follow, params.tail_lines) = (options.follow, options.tail.filter(|_| !is_host).map(i64::from));
    let mut log = Box::pin(api.log_stream(&name, &params).await.ok()?);
    for number in 0_usize.. {
        if let Some(line) = own(next_line(&mut log).await?).filter(|_| number >= read_already) {
            lines.send(timed(&name, &line)).await.ok()?;
        }
    }
    None
}

async fn next_line(log: &mut (impl AsyncBufRead + Unpin)) -> Option<String> {
    let mut line = Vec::new();
    log.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await.ok().filter(|count| *count > 0)?;
    Some(String::from_utf8_lossy(&line).trim_end_matches('\n').to_owned())
}

fn timed(pod: &str, line: &str) -> Line {
    let (time, text) =
        line.split_once(' ').filter(|(time, _)| time.parse::<jiff::Timestamp>().is_ok()).unwrap_or(("", line));
    Line { pod: pod.to_owned(), time: time.to_owned(), text: text.to_owned() }
}

async fn of_build(
    State(cluster): State<Arc<Cluster>>,
    Path((namespace, name)): Place,
    Query(options): Query<Options>,
) -> Result<Response, Problem> {
    let packages = cluster.api::<Package>(&namespace);
    let mut package = packages.get(&name).await?;
    Ok(respond(async move |lines| {
        let mut sent = 0;
        loop {
            let has_ended = !matches!(package.build_state(), BuildState::Pending | BuildState::Running);
            let status = package.status.unwrap_or_default();
            let stored = archive_id(&status.log_url).filter(|id| has_ended && id.readable_by(&namespace));
            if let Some(id) = stored {
                return send_stored(cluster.storage.download(&id).await?, sent, &lines).await;
            }
            for text in unsent(&status, &mut sent).lines() {
                lines.send(Line { text: text.to_owned(), ..Line::default() }).await.ok();
            }
            if has_ended || !options.follow {
                return Ok(());
            }
            sleep(POLL_INTERVAL).await;
            package = packages.get(&name).await?;
        }
    }))
}

/// While a build runs, its status has only the end of its log. `sent` counts bytes from the start.
fn unsent(status: &PackageStatus, sent: &mut usize) -> String {
    let (tail, total) = (&status.buildlog, status.log_bytes.unwrap_or(0) as usize);
    let total = total.max(tail.len());
    // A build that starts again has a new log.
    let new = total.checked_sub(std::mem::replace(sent, total)).unwrap_or(total);
    match tail.len().checked_sub(new) {
        Some(old) => tail[tail.ceil_char_boundary(old)..].to_owned(),
        None => format!("meitner: {} bytes are left out until the build ends\n{tail}", new - tail.len()),
    }
}

async fn send_stored(
    mut download: meitner_storage_client::Download,
    mut skip: usize,
    lines: &Lines,
) -> Result<(), Problem> {
    let mut pending = Vec::new();
    loop {
        let chunk = download.chunk().await?;
        let fresh = chunk.as_deref().unwrap_or_default();
        pending.extend(&fresh[skip.min(fresh.len())..]);
        skip = skip.saturating_sub(fresh.len());
        let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        let end =
            if chunk.is_none() || pending.len() - whole > MAX_LINE_BYTES as usize { pending.len() } else { whole };
        let ready = Vec::from_iter(pending.drain(..end));
        for text in String::from_utf8_lossy(&ready).lines() {
            lines.send(Line { text: text.to_owned(), ..Line::default() }).await.ok();
        }
        if chunk.is_none() {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_running_builds_lines_come_once_and_a_gap_is_named() {
        let mut sent = 0;
        let mut next = |tail: &str, total| {
            unsent(
                &PackageStatus { buildlog: tail.into(), log_bytes: Some(total), ..PackageStatus::default() },
                &mut sent,
            )
        };
        assert_eq!([next("a\n", 2), next("a\n", 2), next("a\nb\n", 4)], ["a\n", "", "b\n"]);
        assert_eq!(next("z\n", 100), "meitner: 94 bytes are left out until the build ends\nz\n");
        assert_eq!(next("a\n", 2), "a\n");
    }
}
