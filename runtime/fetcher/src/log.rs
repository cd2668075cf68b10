//! A build's log on its way out of the pod: masked, then printed, kept in a file, and shown by its tail.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use meitner_wire::claim::Blob;
use meitner_wire::fetcher::{BuildProgress, ClaimError};
use tokio::sync::watch;

use crate::cannot;

const TAIL_BYTES: usize = 16 << 10;
const MAX_LOG_BYTES: u64 = 64 << 20;
/// Output with no line end is passed on at this length.
const MAX_LINE_BYTES: usize = 16 << 10;
/// Masking anything shorter would shred the log, and give the value away by where the gaps are.
const MIN_MASKED_BYTES: usize = 4;
const MASK: &[u8] = b"***";

pub(crate) struct BuildLog<'a> {
    masker: Masker,
    file: File,
    progress: &'a watch::Sender<BuildProgress>,
}

impl<'a> BuildLog<'a> {
    pub fn create(
        path: &Path,
        masked: &[Blob],
        progress: &'a watch::Sender<BuildProgress>,
    ) -> Result<Self, ClaimError> {
        Ok(Self { masker: Masker::new(masked), file: File::create(path).map_err(cannot("write", path))?, progress })
    }

    pub fn write(&mut self, bytes: &[u8]) {
        let ready = self.masker.push(bytes);
        self.publish(&ready);
    }

    /// Ends the last line, and adds one of our own.
    pub fn note(&mut self, text: &str) {
        let separator = if self.masker.pending.is_empty() { "" } else { "\n" };
        self.write(format!("{separator}meitner: {text}\n").as_bytes());
    }

    pub fn mask(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.masker.mask(text.into())).into_owned()
    }

    fn publish(&mut self, bytes: &[u8]) {
        let text = String::from_utf8_lossy(bytes);
        let before = self.progress.borrow().log_bytes;
        let after = before + text.len() as u64;
        // A full disk or a closed stdout must not fail the build; the tail still tells the end.
        if before <= MAX_LOG_BYTES {
            self.file.write_all(text.as_bytes()).ok();
            std::io::stdout().write_all(text.as_bytes()).ok();
            if after > MAX_LOG_BYTES {
                writeln!(self.file, "meitner: the log is cut at {} MiB", MAX_LOG_BYTES >> 20).ok();
            }
        }
        self.progress.send_modify(|progress| {
            progress.log_bytes = after;
            progress.tail.push_str(&text);
            if let Some(excess @ 1..) = progress.tail.len().checked_sub(TAIL_BYTES) {
                let cut = progress.tail.ceil_char_boundary(excess);
                let line = progress.tail[cut..].trim_end().find('\n').map_or(0, |end| end + 1);
                progress.tail.drain(..cut + line);
            }
        });
    }
}

/// Holds text back until the end of its line, so that a value split between two reads is still found.
struct Masker {
    /// Longest first. A value of several lines is masked line by line.
    values: Vec<Vec<u8>>,
    pending: Vec<u8>,
}

impl Masker {
    fn new(values: &[Blob]) -> Self {
        let lines = values.iter().flat_map(|value| value.0.split(is_line_end)).map(<[u8]>::trim_ascii);
        let mut values: Vec<_> = lines.filter(|line| line.len() >= MIN_MASKED_BYTES).map(<[u8]>::to_vec).collect();
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        Self { values, pending: Vec::new() }
    }

    fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.pending.extend_from_slice(bytes);
        let longest = self.values.first().map_or(0, Vec::len);
        let end = match self.pending.iter().rposition(is_line_end) {
            Some(end) => end + 1,
            None if self.pending.len() > MAX_LINE_BYTES + 2 * longest => {
                self.clean_cut(self.pending.len() - longest - 1)
            }
            None => 0,
        };
        let ready = self.pending.drain(..end).collect();
        self.mask(ready)
    }

    /// `cut`, moved back to the start of any value that lies across it.
    fn clean_cut(&self, cut: usize) -> usize {
        let crossing = |value: &Vec<u8>| {
            (cut.saturating_sub(value.len() - 1)..cut).find(|start| self.pending[*start..].starts_with(value))
        };
        self.values.iter().filter_map(crossing).min().unwrap_or(cut)
    }

    fn mask(&self, text: Vec<u8>) -> Vec<u8> {
        if self.values.is_empty() {
            return text;
        }
        let mut masked = Vec::with_capacity(text.len());
        let mut hidden_until = 0;
        for (at, byte) in text.iter().enumerate() {
            match self.values.iter().find(|value| text[at..].starts_with(value)) {
                Some(value) => {
                    if at >= hidden_until {
                        masked.extend_from_slice(MASK);
                    }
                    hidden_until = hidden_until.max(at + value.len());
                }
                None if at >= hidden_until => masked.push(*byte),
                None => {}
            }
        }
        masked
    }
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(values: &[&str], text: &str, chunk: usize) -> String {
        let mut masker = Masker::new(&values.iter().map(|value| (*value).into()).collect::<Vec<_>>());
        String::from_utf8(text.as_bytes().chunks(chunk).flat_map(|chunk| masker.push(chunk)).collect()).unwrap()
    }

    #[test]
    fn values_are_masked_however_the_output_is_split() {
        let values = ["hunter2\n", "ter2000", "first line\nsecond line", "1"];
        for chunk in 1..50 {
            let text = "1: hunter2, hunter2000\nfirst line\nsecond line\n";
            assert_eq!(masked(&values, text, chunk), "1: ***, ***\n***\n***\n");
        }
    }

    #[test]
    fn an_endless_line_is_passed_on_without_cutting_a_value() {
        for chunk in 1000..1008 {
            let log = masked(&["hunter2"], &"hunter2 ".repeat(MAX_LINE_BYTES / 2), chunk);
            assert!(log.len() > MAX_LINE_BYTES && log.chars().all(|character| "* ".contains(character)));
        }
    }
}
