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
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::Cluster;
use crate::Problem;
use crate::console::{Place, Reply};
use crate::routes::{Content, Operation, Routes, json};
use crate::types::Stored;

const MAX_BYTES: usize = 2048 << 20;
const SILENCE_LIMIT: Duration = Duration::from_secs(60);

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
            .takes(Content::Bytes)
            .gives(json::<Stored>()),
        )
        .add(
            download,
            op(
                "downloadArchive",
                "GET /namespaces/{namespace}/archives/{sha256}",
                "get packages.fission.io",
                "An archive",
            )
            .gives(Content::Bytes),
        )
}

async fn upload(State(cluster): State<Arc<Cluster>>, Path(namespace): Path<String>, body: Body) -> Reply<Stored> {
    let _place = cluster
        .uploads
        .try_acquire()
        .map_err(|_| Problem(StatusCode::TOO_MANY_REQUESTS, "too many uploads at once".into()))?;
    let no_room = |error| Problem(StatusCode::INSUFFICIENT_STORAGE, format!("cannot hold the upload: {error}"));
    let (file, path) = tempfile::NamedTempFile::new().map_err(no_room)?.into_parts();
    let (mut file, mut chunks, mut size) = (tokio::fs::File::from_std(file), body.into_data_stream(), 0);
    while let Some(chunk) =
        timeout(SILENCE_LIMIT, chunks.try_next()).await.map_err(Problem::invalid)?.map_err(Problem::invalid)?
    {
        size += chunk.len();
        if size > MAX_BYTES {
            return Err(Problem(StatusCode::PAYLOAD_TOO_LARGE, format!("an archive may have {} MiB", MAX_BYTES >> 20)));
        }
        file.write_all(&chunk).await.map_err(no_room)?;
    }
    file.flush().await.map_err(no_room)?;
    let stored = cluster.storage.upload_file(&namespace, &path).await?;
    Ok(Json(Stored { url: stored.url, sha256: stored.sha256, size: stored.size }))
}

async fn download(State(cluster): State<Arc<Cluster>>, Path((namespace, sha256)): Place) -> Result<Response, Problem> {
    let download =
        cluster.storage.download(&ArchiveId::new(Some(&namespace), &sha256).map_err(Problem::invalid)?).await?;
    let chunks = stream::try_unfold(download, async |mut it| it.chunk().await.map(|chunk| Some((chunk?, it))));
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], Body::from_stream(chunks)).into_response())
}
