//! A build's log: from its pod while it runs, and from the archive store once it has ended.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::response::Response;
use k8s_openapi::api::core::v1::Pod;
use meitner_cluster::{PodAddress, PodView};
use meitner_crds::validate::is_subdomain;
use meitner_crds::{BuildState, Package, PackageStatus};
use meitner_storage_client::{Download, archive_id};
use serde::Deserialize;
use tokio::time::sleep;

use crate::Problem;
use crate::cluster::state::Cluster;
use crate::logs::stream::{LineSender, MAX_LINE_BYTES, POLL_INTERVAL, respond};
use crate::operation::NamespaceAndName;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Options {
    follow: bool,
}

pub(super) async fn handle(
    State(cluster): State<Arc<Cluster>>,
    Path((namespace, name)): NamespaceAndName,
    Query(options): Query<Options>,
) -> Result<Response, Problem> {
    let packages = cluster.api::<Package>(&namespace);
    let mut package = packages.get(&name).await?;
    Ok(respond(async move |lines| {
        let mut sent = 0;
        let mut pod = None;
        loop {
            let has_ended = !matches!(package.build_state(), BuildState::Pending | BuildState::Running);
            let mut status = package.status.unwrap_or_default();
            if has_ended
                && let Some(id) = archive_id(&status.log_url)
                && id.readable_by(&namespace)
            {
                return send_stored(cluster.storage.download(&id).await?, sent, &lines).await;
            }
            let is_current = has_ended || read_from_pod(&cluster, &namespace, &mut status, &mut pod).await.is_some();
            // The status of a running build lags its pod, and may have less than was sent.
            if is_current || status.log_bytes.unwrap_or(0) as usize >= sent {
                lines.send_text(&unsent(&status, &mut sent)).await;
            }
            if has_ended || !options.follow {
                return Ok(());
            }
            sleep(POLL_INTERVAL).await;
            package = packages.get(&name).await?;
        }
    }))
}

/// Brings the log in a running build's status up to date, if its pod answers. `known` saves looking the pod up again.
async fn read_from_pod(
    cluster: &Cluster,
    namespace: &str,
    status: &mut PackageStatus,
    known: &mut Option<PodAddress>,
) -> Option<()> {
    let build = status.build.as_ref().filter(|build| is_subdomain(&build.pod))?;
    if known.as_ref().is_none_or(|pod| pod.uid != build.pod_uid) {
        let pod = PodView::of(cluster.api::<Pod>(namespace).get(&build.pod).await.ok()?);
        *known = Some(PodAddress::new(pod.ip?, pod.uid));
    }
    let log = cluster.fetchers.state(known.as_ref()?).await.ok()?.build?;
    status.buildlog = log.tail;
    status.log_bytes = Some(log.log_bytes);
    Some(())
}

/// Returns what a running build has written beyond the first `sent` bytes, and advances `sent`.
///
/// Its status has only the end of its log, so there may be a gap, which is then named.
fn unsent(status: &PackageStatus, sent: &mut usize) -> String {
    let tail = &status.buildlog;
    let total = tail.len().max(status.log_bytes.unwrap_or(0) as usize);
    // A build that starts again has a new log.
    let new = total.checked_sub(*sent).unwrap_or(total);
    *sent = total;
    match tail.len().checked_sub(new) {
        Some(old) => tail[tail.ceil_char_boundary(old)..].to_owned(),
        None => format!("meitner: {} bytes are left out until the build ends\n{tail}", new - tail.len()),
    }
}

/// Sends a stored log, less its first `skip` bytes.
async fn send_stored(mut download: Download, mut skip: usize, lines: &LineSender) -> Result<(), Problem> {
    let mut pending = Vec::new();
    while let Some(chunk) = download.chunk().await? {
        let skipped = skip.min(chunk.len());
        skip -= skipped;
        pending.extend(&chunk[skipped..]);
        let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        let end = if pending.len() - whole > MAX_LINE_BYTES { pending.len() } else { whole };
        lines.send_text(&String::from_utf8_lossy(&pending[..end])).await;
        pending.drain(..end);
    }
    lines.send_text(&String::from_utf8_lossy(&pending)).await;
    Ok(())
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
