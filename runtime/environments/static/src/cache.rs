//! What the host keeps in memory for all of its sites, and the limits on its reading of the disk.

use std::fs::File;
use std::io::{self, BufReader, Read, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use flate2::Compression;
use flate2::bufread::GzEncoder;
use futures::{Stream, StreamExt};
use quick_cache::{OptionsBuilder, Weighter, sync};
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio::sync::Semaphore;
use tokio_util::io::ReaderStream;

use crate::site::{Asset, Site, Stored};

/// A file up to this size is sent from memory, and a larger one from the disk.
pub(crate) const MAX_KEPT_FILE_BYTES: u64 = 256 << 10;
/// The memory for what is known of files. It is apart from their content, as it takes a whole file's hash to renew.
const ASSETS_BYTES: u64 = 16 << 20;
const CONTENTS_BYTES: u64 = 48 << 20;
/// About what an entry takes beside its key and its content.
const ENTRY_BYTES: usize = 512;
/// The most files that are hashed, read or compressed at once.
const PARALLEL_READS: usize = 8;
/// The most responses that are sent from the disk at once. For a slow client, each buffers up to half a MiB.
const PARALLEL_STREAMS: usize = 512;
const CHUNK_BYTES: usize = 32 << 10;

/// Requests that miss the same entry wait for one of them to make it.
pub(crate) struct Cache {
    /// By a site's id and a path. `None` records that there is no such file.
    assets: sync::Cache<String, Option<Arc<Asset>>, Size>,
    /// By digest, so that sites and Releases share what they have in common.
    contents: sync::Cache<String, Bytes, Size>,
    reads: Arc<Semaphore>,
    streams: Arc<Semaphore>,
}

/// Weighs an entry by its memory.
#[derive(Clone)]
struct Size;

impl Weighter<String, Option<Arc<Asset>>> for Size {
    fn weight(&self, key: &String, _: &Option<Arc<Asset>>) -> u64 {
        // The path is in the key, and in up to three files' own.
        (ENTRY_BYTES + 4 * key.len()) as u64
    }
}

impl Weighter<String, Bytes> for Size {
    fn weight(&self, _: &String, content: &Bytes) -> u64 {
        (ENTRY_BYTES + content.len()) as u64
    }
}

impl Cache {
    pub fn new() -> Self {
        Self {
            assets: bounded(ASSETS_BYTES),
            contents: bounded(CONTENTS_BYTES),
            reads: Semaphore::new(PARALLEL_READS).into(),
            streams: Semaphore::new(PARALLEL_STREAMS).into(),
        }
    }

    /// The file at a path from a site's root, if there is one that may be served.
    pub async fn asset(&self, site: &Arc<Site>, name: &str) -> io::Result<Option<Arc<Asset>>> {
        let find = async {
            let (site, name) = (site.clone(), name.to_owned());
            self.read(move || Ok(site.asset(&name)?.map(Arc::new))).await
        };
        self.assets.get_or_insert_async(&format!("{}/{name}", site.id), find).await
    }

    /// The whole of a small file.
    pub async fn content(&self, file: &Stored) -> io::Result<Bytes> {
        let read = async {
            let path = file.path.clone();
            self.read(move || Ok(std::fs::read(path)?.into())).await
        };
        self.contents.get_or_insert_async(&file.digest, read).await
    }

    /// The whole of a file, compressed with gzip.
    pub async fn compressed(&self, file: &Stored) -> io::Result<Bytes> {
        let compress = async {
            let path = file.path.clone();
            self.read(move || {
                let mut compressed = Vec::new();
                GzEncoder::new(BufReader::new(File::open(path)?), Compression::default())
                    .read_to_end(&mut compressed)?;
                Ok(compressed.into_boxed_slice().into())
            })
            .await
        };
        self.contents.get_or_insert_async(&format!("{}.gz", file.digest), compress).await
    }

    /// A part of a large file, piece by piece. It waits for its turn.
    pub async fn stream(
        &self,
        file: &Stored,
        part: Range<u64>,
    ) -> io::Result<impl Stream<Item = io::Result<Bytes>> + use<>> {
        let turn = self.streams.clone().acquire_owned().await.map_err(io::Error::other)?;
        let mut file = tokio::fs::File::open(&file.path).await?;
        file.seek(SeekFrom::Start(part.start)).await?;
        let chunks = ReaderStream::with_capacity(file.take(part.end - part.start), CHUNK_BYTES);
        Ok(chunks.inspect(move |_| {
            let _kept_until_the_end = &turn;
        }))
    }

    /// Does blocking work in its turn. The turn lasts until the work ends, even if the client has left.
    async fn read<T: Send + 'static>(&self, work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
        let turn = self.reads.clone().acquire_owned().await.map_err(io::Error::other)?;
        tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work()
        })
        .await?
    }

    /// The memory that file contents take now, and the most that they may.
    #[cfg(test)]
    pub fn contents_weight(&self) -> (u64, u64) {
        (self.contents.weight(), CONTENTS_BYTES)
    }
}

/// A cache of one shard, as an entry must fit into its shard.
fn bounded<V: Clone>(bytes: u64) -> sync::Cache<String, V, Size>
where
    Size: Weighter<String, V>,
{
    let options = OptionsBuilder::new().shards(1).estimated_items_capacity(4096).weight_capacity(bytes).build();
    sync::Cache::with_options(options.expect("the capacities are set"), Size, Default::default(), Default::default())
}
