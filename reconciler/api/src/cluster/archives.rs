//! A proxy to storagesvc, for callers that have a Kubernetes token and not the platform's key.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::{TryStreamExt, stream};
use meitner_storage_client::ArchiveId;
use tempfile::{NamedTempFile, TempPath};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::state::Cluster;
use crate::Problem;
use crate::operation::{Content, JsonResult, NamespaceAndName, Operation, json};
use crate::routes::Routes;
use crate::types::Stored;

const MAX_BYTES: usize = 2048 << 20;
/// How long an upload may send nothing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) fn add(routes: Routes<Cluster>) -> Routes<Cluster> {
    let op = Operation::new;
    routes
        .add(
            upload,
            op(
                "uploadArchive",
                "POST /namespaces/{namespace}/archives",
                "create packages.fission.io",
                "Store an archive, which a Package must name within a minute",
            )
            .accepts(Content::Bytes)
            .returns(json::<Stored>()),
        )
        .add(
            download,
            op(
                "downloadArchive",
                "GET /namespaces/{namespace}/archives/{sha256}",
                "get packages.fission.io",
                "An archive",
            )
            .returns(Content::Bytes),
        )
}

async fn upload(State(cluster): State<Arc<Cluster>>, Path(namespace): Path<String>, body: Body) -> JsonResult<Stored> {
    let Ok(_permit) = cluster.uploads.try_acquire() else {
        return Err(Problem(StatusCode::TOO_MANY_REQUESTS, "too many uploads at once".into()));
    };
    let path = receive(body).await?;
    let stored = cluster.storage.upload_file(&namespace, &path).await?;
    Ok(Json(Stored { url: stored.url, sha256: stored.sha256, size: stored.size }))
}

/// Writes a body to a temporary file, as the store must be told an archive's size and digest first.
async fn receive(body: Body) -> Result<TempPath, Problem> {
    let no_room = |error| Problem(StatusCode::INSUFFICIENT_STORAGE, format!("cannot hold the upload: {error}"));
    let (file, path) = NamedTempFile::new().map_err(no_room)?.into_parts();
    let mut file = tokio::fs::File::from_std(file);
    let mut chunks = body.into_data_stream();
    let mut size = 0;
    while let Some(chunk) =
        timeout(IDLE_TIMEOUT, chunks.try_next()).await.map_err(Problem::invalid)?.map_err(Problem::invalid)?
    {
        size += chunk.len();
        if size > MAX_BYTES {
            return Err(Problem(StatusCode::PAYLOAD_TOO_LARGE, format!("an archive may have {} MiB", MAX_BYTES >> 20)));
        }
        file.write_all(&chunk).await.map_err(no_room)?;
    }
    file.flush().await.map_err(no_room)?;
    Ok(path)
}

async fn download(
    State(cluster): State<Arc<Cluster>>,
    Path((namespace, sha256)): NamespaceAndName,
) -> Result<Response, Problem> {
    let id = ArchiveId::new(Some(&namespace), &sha256).map_err(Problem::invalid)?;
    let download = cluster.storage.download(&id).await?;
    let chunks = stream::try_unfold(download, async |mut it| it.chunk().await.map(|chunk| Some((chunk?, it))));
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], Body::from_stream(chunks)).into_response())
}
