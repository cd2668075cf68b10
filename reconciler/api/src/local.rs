//! What only `meitner dev` serves in this way: a build's whole log, which it keeps in a file.

use std::io::{self, ErrorKind, SeekFrom};
use std::path::{Path as FilePath, PathBuf};
use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::response::Response;
use kube::Api;
use meitner_crds::{BuildState, Package};
use serde::Deserialize;
use tokio::fs::File;
use tokio::io::{AsyncBufReadExt, AsyncSeekExt, BufReader};
use tokio::time::sleep;

use crate::logs::stream::{LineSender, POLL_INTERVAL, respond};
use crate::operation::{Content, NamespaceAndName, Operation, Parameter};
use crate::routes::Routes;
use crate::{Problem, Source};

const FOLLOW: Parameter = Parameter { name: "follow", kind: "boolean", description: "Go on as lines are written." };

/// The [`Source`] of `meitner dev`.
pub trait LocalSource: Source {
    /// The file that a Package's build writes its log to. There is none before the build begins.
    fn build_log(&self, package: &str) -> PathBuf;
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Options {
    follow: bool,
}

pub(crate) fn add<S: LocalSource>(routes: Routes<S>) -> Routes<S> {
    let call = "GET /namespaces/{namespace}/packages/{name}/log";
    let operation = Operation::new("buildLog", call, "get packages.fission.io", "A Package's build log");
    routes.add(build_log::<S>, operation.query(&[FOLLOW]).returns(Content::Lines))
}

async fn build_log<S: LocalSource>(
    State(source): State<Arc<S>>,
    Path((namespace, name)): NamespaceAndName,
    Query(options): Query<Options>,
) -> Result<Response, Problem> {
    let packages = Api::<Package>::namespaced(source.client().clone(), &namespace);
    let mut package = packages.get(&name).await?;
    let file = source.build_log(&name);
    Ok(respond(async move |lines| {
        let mut sent = 0;
        loop {
            // The file is read after the state, so the log of a build that has ended is whole.
            let has_ended = !matches!(package.build_state(), BuildState::Pending | BuildState::Running);
            match send_new_lines(&file, &mut sent, &lines).await {
                Ok(()) => {}
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(Problem::unavailable(error)),
                Err(_) if has_ended => {
                    // An earlier version kept only the log's end.
                    let end = package.status.map(|status| status.buildlog).unwrap_or_default();
                    lines.send_text(&end).await;
                }
                Err(_) => {}
            }
            if has_ended || !options.follow {
                return Ok(());
            }
            sleep(POLL_INTERVAL).await;
            package = packages.get(&name).await?;
        }
    }))
}

/// Sends the whole lines that follow a file's first `sent` bytes, and advances `sent`.
async fn send_new_lines(path: &FilePath, sent: &mut u64, lines: &LineSender) -> io::Result<()> {
    let mut file = File::open(path).await?;
    // A build that starts again has a new log.
    if file.metadata().await?.len() < *sent {
        *sent = 0;
    }
    file.seek(SeekFrom::Start(*sent)).await?;
    let mut reader = BufReader::new(file);
    loop {
        let mut line = Vec::new();
        reader.read_until(b'\n', &mut line).await?;
        if !line.ends_with(b"\n") {
            return Ok(());
        }
        *sent += line.len() as u64;
        lines.send_text(&String::from_utf8_lossy(&line)).await;
    }
}
