//! Keeps lines in memory for a few seconds, and then in segments.
//!
//! All that several replicas share is the listing of the segments, which never change. A namespace's quiet functions
//! have one *stream* of segments in common, and a busy function has its own, so that it can be trimmed alone.

mod maintenance;
mod plan;
mod search;
mod segment;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use flate2::Compression;
use futures::TryStreamExt;
use futures::future::join_all;
use object_store::local::LocalFileSystem;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};
use tracing::warn;

use self::segment::{Builder, Segment, stream_of};
use crate::line::source_of;
use crate::{Error, Line};

/// How long a line is only in memory.
const WRITE_INTERVAL: Duration = Duration::from_secs(10);
/// A source that has this much in memory is written at once, and with the fastest compression.
const FLOOD_BYTES: usize = 2 << 20;
const FLOOD_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// A source that has this much at a write has a segment of its own.
const BUSY_BYTES: usize = 32 << 10;
/// With this much in memory, further lines have to wait with their senders.
const MAX_MEMORY_BYTES: usize = 32 << 20;
const PARALLEL_WRITES: usize = 4;
const PARALLEL_SEARCHES: usize = 4;

/// How much is kept.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// The age at which a line is gone.
    pub max_age: Duration,
    /// The size of all segments together.
    pub max_bytes: u64,
}

impl Default for Retention {
    fn default() -> Self {
        Self { max_age: Duration::from_hours(7 * 24), max_bytes: 1 << 30 }
    }
}

/// The logs in one directory or bucket. It is cheap to clone. Nothing is written unless [`Self::run`] runs.
#[derive(Clone)]
pub struct LogStore(Arc<Shared>);

struct Shared {
    objects: Arc<dyn ObjectStore>,
    /// Set if the segments are on a volume, which others need too.
    directory: Option<PathBuf>,
    retention: Retention,
    /// Names this process in its segments.
    writer: u64,
    memory: Mutex<Memory>,
    /// Held while lines go from memory to segments.
    writing: tokio::sync::Mutex<()>,
    /// The size of the segments that were written since the last maintenance.
    written_bytes: AtomicU64,
    searches: Semaphore,
}

/// Whole lines of one source, in the pieces in which they came.
type Chunks = Vec<Arc<str>>;

/// Sources, each with its lines.
type Sources = Vec<(String, Chunks)>;

/// The lines that are in no segment yet.
#[derive(Default)]
struct Memory {
    by_source: BTreeMap<String, Chunks>,
    bytes: usize,
}

impl LogStore {
    /// Opens a store in `directory`, which it makes if need be.
    pub fn in_directory(directory: &Path, retention: Retention) -> io::Result<Self> {
        std::fs::create_dir_all(directory)?;
        maintenance::remove_unfinished(directory)?;
        let objects = LocalFileSystem::new_with_prefix(directory).map_err(io::Error::other)?;
        let objects = objects.with_fsync(true).with_automatic_cleanup(true);
        Ok(Self::new(Arc::new(objects), Some(directory.to_owned()), retention))
    }

    /// Opens a store that has these objects to itself, and to its replicas.
    pub fn in_bucket(objects: Arc<dyn ObjectStore>, retention: Retention) -> Self {
        Self::new(objects, None, retention)
    }

    fn new(objects: Arc<dyn ObjectStore>, directory: Option<PathBuf>, retention: Retention) -> Self {
        Self(Arc::new(Shared {
            objects,
            directory,
            retention,
            writer: rand::random(),
            memory: Mutex::default(),
            writing: Default::default(),
            written_bytes: AtomicU64::new(0),
            searches: Semaphore::new(PARALLEL_SEARCHES),
        }))
    }

    /// Takes a batch of written lines. A search of this replica finds them from now on.
    pub fn append(&self, batch: &str) -> Result<(), Error> {
        let chunks = split_by_source(batch);
        let mut memory = self.0.memory.lock();
        if memory.bytes >= MAX_MEMORY_BYTES {
            return Err(Error::unavailable("too many log lines wait to be stored"));
        }
        for (source, chunk) in chunks {
            memory.bytes += chunk.len();
            memory.by_source.entry(source.to_owned()).or_default().push(chunk.into());
        }
        Ok(())
    }

    /// Writes, merges and deletes segments. Never returns.
    pub async fn run(&self) {
        tokio::join!(self.write_forever(), self.maintain_forever());
    }

    /// Writes all lines that are in memory. Those that cannot be written stay there.
    pub async fn flush(&self) {
        self.write(0).await;
    }

    async fn write_forever(&self) {
        let mut flushed_at = Instant::now();
        loop {
            sleep(FLOOD_CHECK_INTERVAL).await;
            let has_flood = self.0.memory.lock().bytes >= FLOOD_BYTES;
            if flushed_at.elapsed() >= WRITE_INTERVAL {
                self.flush().await;
                flushed_at = Instant::now();
            } else if has_flood && !self.write(FLOOD_BYTES).await {
                sleep(WRITE_INTERVAL).await;
            }
        }
    }

    /// Writes the lines of each source that has at least `least_bytes`, and returns whether all went well.
    async fn write(&self, least_bytes: usize) -> bool {
        let _writing = self.0.writing.lock().await;
        let streams = self.0.memory.lock().by_stream(least_bytes);
        let mut failure = None;
        for some in streams.chunks(PARALLEL_WRITES) {
            let results = join_all(some.iter().map(|(name, sources)| self.write_segment(name, sources))).await;
            failure = failure.or(results.into_iter().find_map(Result::err));
        }
        if let Some(error) = &failure {
            warn!(%error, "cannot store log lines; they wait in memory");
        }
        failure.is_none()
    }

    async fn write_segment(&self, name: &Segment, sources: &[(String, Chunks)]) -> io::Result<()> {
        let name = Segment { writer: self.0.writer, id: rand::random(), ..name.clone() };
        let chunks = Vec::from_iter(sources.iter().flat_map(|(_, chunks)| chunks.iter().cloned()));
        let built = spawn_blocking(move || {
            let is_flood = size_of_chunks(&chunks) >= FLOOD_BYTES;
            let mut builder = Builder::new(if is_flood { Compression::fast() } else { Compression::default() });
            for chunk in &chunks {
                builder.add_lines(chunk)?;
            }
            builder.finish(name)
        });
        if let Some((segment, bytes)) = built.await?? {
            self.put(&segment, bytes).await?;
            self.0.written_bytes.fetch_add(segment.size, Relaxed);
        }
        // Only now, so that a search finds each line in one place or the other.
        self.0.memory.lock().remove(sources);
        Ok(())
    }

    async fn put(&self, segment: &Segment, bytes: Vec<u8>) -> io::Result<()> {
        if self.volume()?.is_some_and(|volume| !volume.has_room_for(segment.size)) {
            return Err(io::Error::other("the volume is nearly full, and the rest is left to archives and jobs"));
        }
        self.0.objects.put(&segment.path(), bytes.into()).await.map(drop).map_err(io::Error::other)
    }

    /// One namespace's segments, or all.
    async fn list(&self, namespace: Option<&str>) -> object_store::Result<Vec<Segment>> {
        let prefix = namespace.map(object_store::path::Path::from);
        let objects: Vec<ObjectMeta> = self.0.objects.list(prefix.as_ref()).try_collect().await?;
        Ok(objects.iter().filter_map(Segment::of).collect())
    }

    /// The time of the oldest line that is still kept.
    fn cutoff(&self, now: i64) -> i64 {
        now.saturating_sub(i64::try_from(self.0.retention.max_age.as_nanos()).unwrap_or(i64::MAX))
    }
}

impl Memory {
    /// The sources that have at least `least_bytes`, with the namespace and the stream of the segment that they go into.
    fn by_stream(&self, least_bytes: usize) -> Vec<(Segment, Sources)> {
        let mut streams = BTreeMap::<(String, String), Sources>::new();
        for (source, chunks) in &self.by_source {
            let (line, size) = (Line::of_source(source), size_of_chunks(chunks));
            if size >= least_bytes {
                let stream = if size >= BUSY_BYTES { stream_of(&line) } else { String::new() };
                streams.entry((line.namespace.to_owned(), stream)).or_default().push((source.clone(), chunks.clone()));
            }
        }
        let name = |(namespace, stream)| Segment { namespace, stream, ..Segment::default() };
        streams.into_iter().map(|(key, sources)| (name(key), sources)).collect()
    }

    /// Forgets the oldest chunks of sources, which [`Self::by_stream`] gave.
    fn remove(&mut self, sources: &[(String, Chunks)]) {
        for (source, written) in sources {
            let Some(chunks) = self.by_source.get_mut(source) else { continue };
            chunks.drain(..written.len());
            self.bytes -= size_of_chunks(written);
            if chunks.is_empty() {
                self.by_source.remove(source);
            }
        }
    }
}

fn size_of_chunks(chunks: &[Arc<str>]) -> usize {
    chunks.iter().map(|chunk| chunk.len()).sum()
}

/// Splits a batch into runs of lines with the same source. It ends at the first text that is not a whole line.
fn split_by_source(batch: &str) -> Vec<(&str, &str)> {
    let (mut runs, mut rest) = (Vec::new(), batch);
    while let Some(source) = source_of(rest) {
        let with_tab = &rest[..=source.len()];
        let lines = rest.split_inclusive('\n').take_while(|line| line.starts_with(with_tab) && line.ends_with('\n'));
        let (run, after) = rest.split_at(lines.map(str::len).sum());
        if run.is_empty() {
            break;
        }
        runs.push((source, run));
        rest = after;
    }
    runs
}
