//! Takes lines with no waiting, and sends them on in the background.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::line::source_of;
use crate::{Error, Line, LogClient, NOTICE_PREFIX};

/// The most that one request to storagesvc carries.
pub const MAX_BATCH_BYTES: usize = 1 << 20;
/// The most that waits in one process.
const MAX_BYTES: usize = 16 << 20;
const SEND_INTERVAL: Duration = Duration::from_millis(250);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// The lines that one process has yet to send. Clones share them.
#[derive(Clone)]
pub struct LogWriter(Arc<Shared>);

struct Shared {
    client: LogClient,
    buffers: Mutex<Buffers>,
    /// The batches that have been taken from the buffers. It is locked while they are sent.
    unsent: tokio::sync::Mutex<VecDeque<Bytes>>,
}

#[derive(Default)]
struct Buffers {
    by_source: HashMap<String, Buffer>,
    /// The size of those, and of the unsent batches.
    bytes: usize,
    /// The line that is being added.
    written: String,
}

#[derive(Default)]
struct Buffer {
    text: String,
    dropped: u64,
    last_dropped_at: i64,
}

impl LogWriter {
    /// Makes a writer, and starts the task that sends its lines.
    pub fn start(client: LogClient) -> Self {
        let writer = Self(Arc::new(Shared { client, buffers: Mutex::default(), unsent: Default::default() }));
        tokio::spawn(writer.clone().send_forever());
        writer
    }

    /// Adds a line to a buffer. With no room, the line is dropped, and a notice will say so.
    pub fn append(&self, line: &Line<'_>) {
        self.0.buffers.lock().append(line);
    }

    /// Sends what waits, before the process ends.
    pub async fn flush(&self) {
        // The first round may only finish batches that had failed.
        let both_rounds = async { self.send().await.and(self.send().await) };
        if !matches!(timeout(FLUSH_TIMEOUT, both_rounds).await, Ok(Ok(()))) {
            warn!("cannot send the last log lines");
        }
    }

    async fn send_forever(self) {
        let mut is_failing = false;
        loop {
            sleep(if is_failing { RETRY_DELAY } else { SEND_INTERVAL }).await;
            let result = self.send().await;
            match &result {
                Err(error) if !is_failing => warn!(%error, "cannot send log lines; they wait in memory"),
                Ok(()) if is_failing => info!("log lines are sent again"),
                _ => {}
            }
            is_failing = result.is_err();
        }
    }

    /// A batch that arrives twice does no harm, as a search shows equal lines once.
    async fn send(&self) -> Result<(), Error> {
        let mut unsent = self.0.unsent.lock().await;
        if unsent.is_empty() {
            let taken = self.0.buffers.lock().take();
            *unsent = batches(taken);
        }
        while let Some(batch) = unsent.front().cloned() {
            let size = batch.len();
            self.0.client.append(batch).await?;
            unsent.pop_front();
            self.0.buffers.lock().bytes -= size;
        }
        Ok(())
    }
}

impl Buffers {
    fn append(&mut self, line: &Line<'_>) {
        let Self { by_source, bytes, written } = self;
        written.clear();
        line.write_to(written);
        let source = source_of(written).unwrap_or_default();
        let buffer = match by_source.get_mut(source) {
            Some(buffer) => buffer,
            None => by_source.entry(source.to_owned()).or_default(),
        };
        // A source may hold only as much as is still free, so a flood always leaves room for the others.
        if buffer.text.len() + written.len() > MAX_BYTES.saturating_sub(*bytes) {
            buffer.dropped += 1;
            buffer.last_dropped_at = line.at;
            return;
        }
        buffer.text.push_str(written);
        *bytes += written.len();
    }

    /// The text of each source, with a notice if it has lost lines. It goes on counting until it has been sent.
    fn take(&mut self) -> Vec<String> {
        let mut texts = Vec::new();
        for (source, Buffer { mut text, dropped, last_dropped_at }) in std::mem::take(&mut self.by_source) {
            if dropped > 0 {
                let before = text.len();
                let notice =
                    format!("{NOTICE_PREFIX}{dropped} lines were dropped, as they could not be stored in time");
                Line { at: last_dropped_at, text: &notice, ..Line::of_source(&source) }.write_to(&mut text);
                self.bytes += text.len() - before;
            }
            texts.push(text);
        }
        texts
    }
}

/// Packs whole lines into batches. The sources that wrote least go first.
fn batches(mut texts: Vec<String>) -> VecDeque<Bytes> {
    texts.sort_by_key(String::len);
    let mut rest = Bytes::from(texts.concat());
    let mut batches = VecDeque::new();
    while !rest.is_empty() {
        let most = rest.len().min(MAX_BATCH_BYTES);
        let end = rest[..most].iter().rposition(|byte| *byte == b'\n').map_or(most, |last| last + 1);
        batches.push_back(rest.split_to(end));
    }
    batches
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_loses_only_its_own_lines_and_is_told() {
        let (mut buffers, long) = (Buffers::default(), "x".repeat(8000));
        for at in 0..3000 {
            buffers.append(&Line { namespace: "n", function: "loud", at, text: &long, ..Line::default() });
        }
        buffers.append(&Line { namespace: "n", function: "quiet", text: &long, ..Line::default() });

        let sent = batches(buffers.take());
        assert_eq!(buffers.bytes, sent.iter().map(Bytes::len).sum::<usize>());
        assert!(sent.iter().all(|batch| batch.len() <= MAX_BATCH_BYTES));
        let texts = sent.iter().flat_map(|batch| str::from_utf8(batch).unwrap().lines());
        let lines = Vec::from_iter(texts.map(|text| Line::parse(text).unwrap()));
        let [quiet, kept @ .., notice] = &lines[..] else { panic!() };
        assert_eq!((quiet.function, notice.function), ("quiet", "loud"));
        assert!(notice.text.starts_with(&format!("meitner: {} lines were dropped", 3000 - kept.len())));
    }
}
