//! Deletes and merges segments, as [`super::plan`] decides.

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use flate2::Compression;
use futures::future::join_all;
use object_store::ObjectStoreExt;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};
use tracing::{error, warn};

use super::LogStore;
use super::plan::{self, Volume, size_of_all};
use super::segment::{Builder, Segment};
use crate::line::hash;
use crate::now;

/// The time between two passes while lines come, and while none do.
const BUSY_INTERVAL: Duration = Duration::from_secs(20);
const IDLE_INTERVAL: Duration = Duration::from_secs(300);
/// A segment is made in memory, and is deleted whole.
const MAX_SEGMENT_BYTES: u64 = 32 << 20;
/// How long merged segments stay. A listing that began before the merge may have missed its result.
const REPLACEMENT_DELAY: Duration = Duration::from_secs(1);
const PARALLEL_DELETIONS: usize = 8;

impl LogStore {
    pub(super) async fn maintain_forever(&self) {
        let (mut passed_at, mut has_merged) = (Instant::now(), false);
        loop {
            sleep(Duration::from_secs(1)).await;
            let written = self.0.written_bytes.load(Relaxed);
            let interval = if written > 0 { BUSY_INTERVAL } else { IDLE_INTERVAL };
            if has_merged || written > self.0.retention.max_bytes / 16 || passed_at.elapsed() >= interval {
                self.0.written_bytes.store(0, Relaxed);
                let result = self.maintain(now()).await;
                has_merged = result.inspect_err(|error| warn!(%error, "cannot tidy the kept logs")).unwrap_or(false);
                passed_at = Instant::now();
            }
        }
    }

    /// Makes one pass, and returns whether it has merged anything, after which there may be more to merge.
    pub(super) async fn maintain(&self, now: i64) -> io::Result<bool> {
        let segments = self.list(None).await.map_err(io::Error::other)?;
        let share = self.volume()?.map_or(u64::MAX, |volume| volume.share(size_of_all(&segments)));
        let max_bytes = self.0.retention.max_bytes.min(share);
        let (kept, doomed) = plan::trim(segments, self.cutoff(now), max_bytes);
        self.delete(&doomed).await?;

        let (mut replaced, mut result) = (Vec::new(), Ok(()));
        for set in plan::merges(kept, self.0.writer, now, MAX_SEGMENT_BYTES.min(max_bytes / 16)) {
            result = self.merge(&set).await;
            if result.is_err() {
                break;
            }
            replaced.extend(set);
            // Until they are deleted, their lines take twice the room.
            if size_of_all(&replaced) > max_bytes / 16 {
                break;
            }
        }
        if !replaced.is_empty() {
            sleep(REPLACEMENT_DELAY).await;
            self.delete(&replaced).await?;
        }
        result.map(|()| !replaced.is_empty())
    }

    /// Writes one segment with the lines of several. Its name follows from theirs.
    async fn merge(&self, set: &[Segment]) -> io::Result<()> {
        let Some(first) = set.first() else { return Ok(()) };
        let id = set.iter().fold(0, |id: u64, segment| id ^ hash(segment.path().as_ref()));
        let mut builder = Builder::new(Compression::default());
        for segment in set {
            let object = self.0.objects.get(&segment.path()).await.map_err(io::Error::other)?;
            let (bytes, segment) = (object.bytes().await.map_err(io::Error::other)?, segment.clone());
            let added = spawn_blocking(move || -> io::Result<Builder> {
                if !builder.add_segment(&segment, &bytes)? {
                    error!(segment = %segment.path(), "log lines are lost, as their segment is damaged");
                }
                Ok(builder)
            });
            builder = added.await??;
        }
        let name = Segment { id, ..first.clone() };
        match spawn_blocking(move || builder.finish(name)).await?? {
            Some((segment, bytes)) => self.put(&segment, bytes).await,
            None => Ok(()),
        }
    }

    async fn delete(&self, segments: &[Segment]) -> io::Result<()> {
        for some in segments.chunks(PARALLEL_DELETIONS) {
            let paths = Vec::from_iter(some.iter().map(Segment::path));
            for result in join_all(paths.iter().map(|path| self.0.objects.delete(path))).await {
                match result {
                    Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
                    Err(error) => return Err(io::Error::other(error)),
                }
            }
        }
        Ok(())
    }

    /// The space on the store's volume. A bucket has no limit.
    pub(super) fn volume(&self) -> io::Result<Option<Volume>> {
        let Some(directory) = &self.0.directory else { return Ok(None) };
        let space = rustix::fs::statvfs(directory.as_path())?;
        let bytes = |blocks: u64| blocks.saturating_mul(space.f_frsize);
        // Some network file systems tell no size.
        Ok(Some(Volume { size: bytes(space.f_blocks), free: bytes(space.f_bavail) }).filter(|it| it.size > 0))
    }
}

/// Removes what a dead process was writing. object_store gives such a file a `#` in its name, and never lists it.
pub(super) fn remove_unfinished(directory: &Path) -> io::Result<()> {
    for entry in std::fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_unfinished(&entry.path())?;
        } else if entry.file_name().to_string_lossy().contains('#') {
            std::fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
