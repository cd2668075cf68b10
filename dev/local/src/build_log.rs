//! A local build's output on its way to the terminal, and to its Package's status.

use meitner_crds::{BuildState, PackageStatus};

/// How much of the log's end a status holds, as in a cluster.
const TAIL_BYTES: usize = 16 << 10;
/// Output with no line end is passed on at this length.
const MAX_LINE_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct BuildLog {
    /// The start of a line whose end has not come.
    pending: Vec<u8>,
    tail: String,
    total_bytes: u64,
}

impl BuildLog {
    /// Takes more output, and returns the lines that it completes.
    pub fn push(&mut self, chunk: &[u8]) -> String {
        self.pending.extend(chunk);
        match self.pending.iter().rposition(|byte| *byte == b'\n') {
            Some(end) => self.take(end + 1),
            None if self.pending.len() > MAX_LINE_BYTES => self.finish(),
            None => String::new(),
        }
    }

    /// Returns what is left when the output has ended.
    pub fn finish(&mut self) -> String {
        self.take(self.pending.len())
    }

    /// The status of a Package whose build has this log.
    pub fn status(&self, buildstatus: BuildState, message: String) -> PackageStatus {
        let log_bytes = Some(self.total_bytes);
        PackageStatus { buildstatus, message, buildlog: self.tail.clone(), log_bytes, ..PackageStatus::default() }
    }

    fn take(&mut self, length: usize) -> String {
        let text = String::from_utf8_lossy(self.pending.drain(..length).as_slice()).into_owned();
        self.total_bytes += text.len() as u64;
        self.tail += &text;
        self.tail.drain(..self.tail.ceil_char_boundary(self.tail.len().saturating_sub(TAIL_BYTES)));
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_that_is_split_between_chunks_stays_whole() {
        let mut log = BuildLog::default();
        let bytes = "one\né\nlast".as_bytes();
        assert_eq!([log.push(&bytes[..5]), log.push(&bytes[5..]), log.finish()], ["one\n", "é\n", "last"]);
    }

    #[test]
    fn a_long_log_keeps_its_end_and_its_size() {
        let mut log = BuildLog::default();
        log.push(("é".repeat(TAIL_BYTES) + "end\n").as_bytes());
        let status = log.status(BuildState::Running, String::new());
        assert!(status.buildlog.len() <= TAIL_BYTES && status.buildlog.ends_with("éend\n"));
        assert_eq!(status.log_bytes, Some(2 * TAIL_BYTES as u64 + 4));
    }
}
