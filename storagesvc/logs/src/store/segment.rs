//! A segment: one object that holds lines of one namespace, and never changes.
//!
//! ```text
//! blocks   gzip members of about 256 KiB of lines each
//! index    a hash table from the ids of requests and jobs to blocks, in buckets of one size
//! table    for each block, where it ends, its oldest and newest time, and whether it has a failed request
//! ```
//!
//! The object's name says where these parts are, so looking up an id takes a listing and one small read of each segment.

use std::io::{self, Read, Write};
use std::ops::Range;

use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use object_store::ObjectMeta;
use object_store::path::Path;

use crate::Line;
use crate::line::hash;

const SUFFIX: &str = ".v1";
const BLOCK_BYTES: usize = 256 << 10;
const TABLE_ROW_BYTES: usize = 32;
const BUCKET_BYTES: usize = 1024;
/// Three quarters of what a bucket has room for, so that hardly any is full.
const KEYS_PER_BUCKET: usize = 192;
/// An entry of a bucket is 16 bits of an id's hash, and then a block's number modulo this, so that none is all ones.
const BLOCK_MODULUS: usize = 0xffff;
const EMPTY_ENTRY: [u8; 4] = [0xff; 4];

/// What a listing tells of a segment.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Segment {
    pub namespace: String,
    /// Names the one function whose lines it holds. It is empty if the namespace's quiet functions share it.
    pub stream: String,
    /// Names the process that wrote it.
    pub writer: u64,
    pub id: u64,
    pub oldest: i64,
    pub newest: i64,
    pub size: u64,
    pub index_start: u64,
    pub buckets: u64,
}

/// A row of a segment's table.
#[derive(Clone, Debug)]
pub(super) struct Block {
    pub range: Range<u64>,
    pub oldest: i64,
    pub newest: i64,
    pub has_failure: bool,
}

impl Segment {
    /// Reads an object's name. Any other object is not a segment.
    pub fn of(object: &ObjectMeta) -> Option<Self> {
        let (namespace, name) = object.location.as_ref().split_once('/')?;
        let mut parts = name.strip_suffix(SUFFIX)?.split('_');
        let segment = Self {
            namespace: namespace.to_owned(),
            oldest: parts.next()?.parse().ok()?,
            newest: parts.next()?.parse().ok()?,
            stream: parts.next()?.to_owned(),
            writer: parts.next()?.parse().ok()?,
            id: parts.next()?.parse().ok()?,
            index_start: parts.next()?.parse().ok()?,
            buckets: parts.next()?.parse::<u32>().ok()?.into(),
            size: object.size,
        };
        Some(segment).filter(|segment| segment.path() == object.location)
    }

    pub fn path(&self) -> Path {
        let Self { namespace, stream, writer, id, oldest, newest, index_start, buckets, .. } = self;
        format!("{namespace}/{oldest}_{newest}_{stream}_{writer}_{id}_{index_start}_{buckets}{SUFFIX}").into()
    }

    /// Where its table is, unless the object has been cut short.
    pub fn table_range(&self) -> Option<Range<u64>> {
        let start = self.index_start.checked_add(self.buckets * BUCKET_BYTES as u64)?;
        if start < self.size { Some(start..self.size) } else { None }
    }

    /// Where the bucket of an id is, unless no line of the segment has an id.
    pub fn bucket_range(&self, id: &str) -> Option<Range<u64>> {
        let start = self.index_start + bucket_of(hash(id), self.buckets)? * BUCKET_BYTES as u64;
        Some(start..start + BUCKET_BYTES as u64)
    }

    /// Reads its table, unless that is damaged.
    pub fn blocks(&self, table: &[u8]) -> Option<Vec<Block>> {
        let (mut blocks, mut start) = (Vec::new(), 0);
        for row in table.as_chunks::<TABLE_ROW_BYTES>().0 {
            let &[end, oldest, newest, has_failure] = row.as_chunks::<8>().0 else { return None };
            let (end, oldest, newest) =
                (u64::from_be_bytes(end), i64::from_be_bytes(oldest), i64::from_be_bytes(newest));
            if end <= start {
                return None;
            }
            blocks.push(Block { range: start..end, oldest, newest, has_failure: has_failure != [0; 8] });
            start = end;
        }
        if start == self.index_start { Some(blocks) } else { None }
    }
}

fn bucket_of(hash: u64, buckets: u64) -> Option<u64> {
    (hash >> 32).checked_rem(buckets)
}

/// The blocks of a segment that may hold an id.
pub(super) enum Candidates {
    /// Its bucket is full, so entries may have been left out.
    All,
    Numbers(Vec<usize>),
}

impl Candidates {
    pub fn in_bucket(bucket: &[u8], id: &str) -> Self {
        let (entries, _) = bucket.as_chunks::<4>();
        if entries.last() != Some(&EMPTY_ENTRY) {
            return Self::All;
        }
        let tag = (hash(id) >> 16) as u16;
        let used = entries.iter().take_while(|entry| **entry != EMPTY_ENTRY).map(|entry| u32::from_be_bytes(*entry));
        Self::Numbers(
            used.filter(|entry| entry >> 16 == u32::from(tag)).map(|entry| (entry & 0xffff) as usize).collect(),
        )
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Numbers(numbers) if numbers.is_empty())
    }

    pub fn contains(&self, block: usize) -> bool {
        match self {
            Self::All => true,
            Self::Numbers(numbers) => numbers.contains(&(block % BLOCK_MODULUS)),
        }
    }
}

/// The lines of a block, unless it is damaged.
pub(super) fn decompress(block: &[u8]) -> Option<String> {
    let mut text = String::with_capacity(BLOCK_BYTES + (16 << 10));
    GzDecoder::new(block).read_to_string(&mut text).ok()?;
    Some(text)
}

/// Makes one segment.
pub(super) struct Builder {
    level: Compression,
    data: Vec<u8>,
    blocks: Vec<Block>,
    /// For each id in each block, the upper 48 bits of its hash, and then the block's number.
    keys: Vec<u64>,
    /// The lines that are in no block yet.
    open: String,
}

impl Builder {
    pub fn new(level: Compression) -> Self {
        Self { level, data: Vec::new(), blocks: Vec::new(), keys: Vec::new(), open: String::new() }
    }

    pub fn add_lines(&mut self, text: &str) -> io::Result<()> {
        for line in text.split_inclusive('\n') {
            self.open.push_str(line);
            if self.open.len() >= BLOCK_BYTES {
                self.close_block()?;
            }
        }
        Ok(())
    }

    /// Adds all lines of a segment, and returns whether it was whole. Large blocks are not compressed again.
    pub fn add_segment(&mut self, segment: &Segment, bytes: &[u8]) -> io::Result<bool> {
        let part = |range: Range<u64>| bytes.get(range.start as usize..range.end as usize);
        let Some(blocks) = segment.table_range().and_then(part).and_then(|table| segment.blocks(table)) else {
            return Ok(false);
        };
        let mut is_whole = true;
        for block in blocks {
            let compressed = part(block.range).unwrap_or_default();
            match decompress(compressed) {
                Some(text) if text.len() >= BLOCK_BYTES / 2 => self.add_block(compressed, &text),
                Some(text) => self.add_lines(&text)?,
                None => is_whole = false,
            }
        }
        Ok(is_whole)
    }

    /// Returns the segment, with the namespace, stream, writer and id of `name`, and its bytes. It needs a line.
    pub fn finish(mut self, name: Segment) -> io::Result<Option<(Segment, Vec<u8>)>> {
        self.close_block()?;
        let Self { mut data, blocks, keys, .. } = self;
        let oldest = blocks.iter().map(|block| block.oldest).min();
        let Some((oldest, newest)) = oldest.zip(blocks.iter().map(|block| block.newest).max()) else { return Ok(None) };

        let (index_start, buckets) = (data.len(), keys.len().div_ceil(KEYS_PER_BUCKET));
        data.resize(index_start + buckets * BUCKET_BYTES, 0xff);
        let mut used = vec![0; buckets];
        for key in keys {
            let bucket = bucket_of(key, buckets as u64).unwrap_or_default() as usize;
            if used[bucket] < BUCKET_BYTES {
                let start = index_start + bucket * BUCKET_BYTES + used[bucket];
                data[start..start + 4].copy_from_slice(&(key as u32).to_be_bytes());
                used[bucket] += 4;
            }
        }
        for block in blocks {
            data.extend(block.range.end.to_be_bytes());
            data.extend(block.oldest.to_be_bytes());
            data.extend(block.newest.to_be_bytes());
            data.extend(u64::from(block.has_failure).to_be_bytes());
        }
        let (size, index_start, buckets) = (data.len() as u64, index_start as u64, buckets as u64);
        Ok(Some((Segment { oldest, newest, size, index_start, buckets, ..name }, data)))
    }

    fn close_block(&mut self) -> io::Result<()> {
        let text = std::mem::take(&mut self.open);
        if !text.is_empty() {
            let mut encoder = GzEncoder::new(Vec::new(), self.level);
            encoder.write_all(text.as_bytes())?;
            self.add_block(&encoder.finish()?, &text);
        }
        Ok(())
    }

    fn add_block(&mut self, compressed: &[u8], text: &str) {
        let number = (self.blocks.len() % BLOCK_MODULUS) as u64;
        let range = self.data.len() as u64..(self.data.len() + compressed.len()) as u64;
        let mut block = Block { range, oldest: i64::MAX, newest: i64::MIN, has_failure: false };
        let mut keys = Vec::new();
        for line in text.split_terminator('\n').filter_map(Line::parse) {
            block.oldest = block.oldest.min(line.at);
            block.newest = block.newest.max(line.at);
            block.has_failure |= line.has_failed();
            let ids = [line.request, line.job].into_iter().filter(|id| !id.is_empty());
            keys.extend(ids.map(|id| (hash(id) & !0xffff) | number));
        }
        keys.sort_unstable();
        keys.dedup();
        self.keys.extend(keys);
        self.data.extend_from_slice(compressed);
        self.blocks.push(block);
    }
}

/// The stream of a function that has segments of its own. It begins with the function's [`stream_prefix`].
pub(super) fn stream_of(source: &Line<'_>) -> String {
    format!("{}{:08x}", stream_prefix(source.function), hash(source.track) as u32)
}

pub(super) fn stream_prefix(function: &str) -> String {
    format!("{:016x}", hash(function))
}
