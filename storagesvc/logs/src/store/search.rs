//! Finds the newest lines that match a query. It reads blocks from the newest back, until no older one can matter.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::try_join_all;
use object_store::ObjectStoreExt;
use tokio::time::Instant;

use super::LogStore;
use super::segment::{Block, Candidates, Segment, decompress, stream_prefix};
use crate::query::Filter;
use crate::{Error, Found, Line, Position, Query, now};

/// After this long, a search returns what it has, and a cursor for the rest.
const TIME_LIMIT: Duration = Duration::from_secs(3);
const MAX_PAGE_BYTES: usize = 2 << 20;
const PARALLEL_LOOKUPS: usize = 64;
/// How often a search begins, if segments are merged or deleted under it.
const TRIES: usize = 4;

/// What a search has yet to read of a segment: its table, or one block.
enum Unread {
    Table,
    Block(Block),
}

/// The newest matching lines so far. It holds one more than the limit, which shows that there is a further page.
struct Matches<'a> {
    filter: &'a Filter,
    lines: BTreeMap<Position, String>,
    damaged: usize,
}

impl LogStore {
    /// Returns one page of lines.
    pub async fn search(&self, mut query: Query) -> Result<Found, Error> {
        query.since = query.since.max(self.cutoff(now()));
        let filter = Filter::new(query)?;
        let _permit = self.0.searches.acquire().await;
        let mut tries = 1;
        loop {
            match self.try_search(&filter).await {
                Err(object_store::Error::NotFound { .. }) if tries < TRIES => tries += 1,
                result => return result.map_err(|error| Error::Unavailable(format!("cannot read the logs: {error}"))),
            }
        }
    }

    async fn try_search(&self, filter: &Filter) -> object_store::Result<Found> {
        let began = Instant::now();
        let mut matches = Matches { filter, lines: BTreeMap::new(), damaged: 0 };
        // Memory comes first, or lines could move to a segment between the two looks.
        self.scan_memory(&mut matches);
        let segments = self.segments_for(filter).await?;

        // By its newest time, its segment's index, and its start.
        let mut unread = BTreeMap::<(i64, usize, u64), Unread>::new();
        let all = Vec::from_iter(segments.iter().enumerate());
        if filter.query.request.is_some() {
            for some in all.chunks(PARALLEL_LOOKUPS) {
                let mut lookups = Vec::new();
                for (_, segment) in some {
                    lookups.push(self.blocks_for(filter, segment));
                }
                for (blocks, (index, _)) in try_join_all(lookups).await?.into_iter().zip(some) {
                    matches.note_blocks(&mut unread, *index, blocks);
                }
            }
        } else {
            for (index, segment) in all {
                unread.insert((segment.newest, index, u64::MAX), Unread::Table);
            }
        }

        while let Some(((newest, index, _), part)) = unread.pop_last() {
            if matches.is_settled_down_to(newest) {
                break;
            }
            let reached = Position::after(newest);
            if began.elapsed() > TIME_LIMIT && filter.query.before.is_none_or(|before| reached < before) {
                return Ok(matches.into_page(Some(reached)));
            }
            let segment = &segments[index];
            match part {
                Unread::Table => {
                    let blocks = self.blocks_for(filter, segment).await?;
                    matches.note_blocks(&mut unread, index, blocks);
                }
                Unread::Block(block) => {
                    let compressed = self.0.objects.get_range(&segment.path(), block.range).await?;
                    match decompress(&compressed) {
                        Some(text) => matches.scan(&text),
                        None => matches.damaged += 1,
                    }
                }
            }
        }
        Ok(matches.into_page(None))
    }

    fn scan_memory(&self, matches: &mut Matches<'_>) {
        let mut wanted = Vec::new();
        for (source, chunks) in &self.0.memory.lock().by_source {
            if matches.filter.wants_source(&Line::of_source(source)) {
                wanted.extend(chunks.iter().cloned());
            }
        }
        for chunk in wanted.iter().rev() {
            matches.scan(chunk);
        }
    }

    async fn segments_for(&self, filter: &Filter) -> object_store::Result<Vec<Segment>> {
        let mut segments = self.list(Some(&filter.query.namespace)).await?;
        let stream = filter.query.function.as_deref().map(stream_prefix).unwrap_or_default();
        segments.retain(|it| {
            filter.overlaps(it.oldest, it.newest) && (it.stream.is_empty() || it.stream.starts_with(&stream))
        });
        Ok(segments)
    }

    /// The blocks of a segment that may hold a wanted line, unless it is damaged.
    async fn blocks_for(&self, filter: &Filter, segment: &Segment) -> object_store::Result<Option<Vec<Block>>> {
        let (path, Some(table)) = (segment.path(), segment.table_range()) else { return Ok(None) };
        let mut candidates = Candidates::All;
        if let Some(id) = &filter.query.request {
            candidates = match segment.bucket_range(id) {
                Some(bucket) => Candidates::in_bucket(&self.0.objects.get_range(&path, bucket).await?, id),
                None => Candidates::Numbers(Vec::new()),
            };
        }
        if candidates.is_empty() {
            return Ok(Some(Vec::new()));
        }
        let Some(blocks) = segment.blocks(&self.0.objects.get_range(&path, table).await?) else { return Ok(None) };
        let wanted = blocks.into_iter().enumerate().filter(|(number, block)| {
            candidates.contains(*number)
                && filter.overlaps(block.oldest, block.newest)
                && (block.has_failure || !filter.query.failed)
        });
        Ok(Some(wanted.map(|(_, block)| block).collect()))
    }
}

impl Matches<'_> {
    /// Adds a segment's blocks to what is unread, or counts the segment as damaged.
    fn note_blocks(
        &mut self,
        unread: &mut BTreeMap<(i64, usize, u64), Unread>,
        index: usize,
        blocks: Option<Vec<Block>>,
    ) {
        self.damaged += usize::from(blocks.is_none());
        for block in blocks.unwrap_or_default() {
            unread.insert((block.newest, index, block.range.start), Unread::Block(block));
        }
    }

    fn scan(&mut self, text: &str) {
        let filter = self.filter;
        for written in text.rsplit('\n') {
            let Some(line) = Line::parse(written) else { continue };
            if self.is_settled_down_to(line.at) || !filter.wants(&line) {
                continue;
            }
            let position = Position::of(&line, written);
            if filter.query.before.is_none_or(|before| position < before) {
                self.lines.insert(position, written.to_owned());
            }
            if self.lines.len() > filter.query.limit + 1 {
                self.lines.pop_first();
            }
        }
    }

    /// Whether no line of this time, or an older one, can be on the page.
    fn is_settled_down_to(&self, at: i64) -> bool {
        self.lines.len() > self.filter.query.limit && self.lines.keys().next().is_some_and(|oldest| at < oldest.at())
    }

    /// `stopped_at` is set if the lines before it have not all been read.
    fn into_page(mut self, stopped_at: Option<Position>) -> Found {
        if let Some(position) = &stopped_at {
            self.lines = self.lines.split_off(position);
        }
        let mut found = Found { lines: Vec::new(), next: stopped_at, damaged: self.damaged };
        let (mut bytes, mut last) = (0, None);
        for (position, line) in self.lines.into_iter().rev() {
            if found.lines.len() == self.filter.query.limit || bytes > MAX_PAGE_BYTES {
                found.next = last;
                break;
            }
            bytes += line.len();
            last = Some(position);
            found.lines.push(line);
        }
        found
    }
}
