//! Passes the server's output on to the log, and keeps its end for an error.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::timeout;

const TAIL_BYTES: usize = 4096;
/// How long the pipes may stay open after the server's end. Only a process that has escaped can hold them.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

/// The output of one server.
pub(crate) struct Output {
    tail: Arc<Mutex<VecDeque<u8>>>,
    /// Closes when both pipes have.
    open: mpsc::Receiver<()>,
}

impl Output {
    /// Copies the two pipes to this process's own, each on a thread, so that a slow log holds up no connection.
    pub fn follow(stdout: impl Read + Send + 'static, stderr: impl Read + Send + 'static) -> Self {
        let tail = Arc::default();
        let (sender, open) = mpsc::channel(1);
        copy(stdout, io::stdout(), Arc::clone(&tail), sender.clone());
        copy(stderr, io::stderr(), Arc::clone(&tail), sender);
        Self { tail, open }
    }

    /// Waits until all that an ended server wrote is in the log.
    pub async fn flush(&mut self) {
        timeout(CLOSE_TIMEOUT, self.open.recv()).await.ok();
    }

    /// The last whole lines.
    pub fn tail(&self) -> String {
        let bytes = Vec::from(self.tail.lock().clone());
        let text = String::from_utf8_lossy(&bytes);
        let is_cut = bytes.len() == TAIL_BYTES;
        match text.trim_end().split_once('\n') {
            Some((_, whole)) if is_cut => whole.trim().to_owned(),
            _ => text.trim().to_owned(),
        }
    }
}

fn copy(
    mut pipe: impl Read + Send + 'static,
    mut log: impl Write + Send + 'static,
    tail: Arc<Mutex<VecDeque<u8>>>,
    open: mpsc::Sender<()>,
) {
    std::thread::spawn(move || {
        let _open = open;
        let mut buffer = [0; 16 << 10];
        loop {
            let chunk = match pipe.read(&mut buffer) {
                Ok(count @ 1..) => &buffer[..count],
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                _ => return,
            };
            // A log that nobody reads must not stop the server.
            log.write_all(chunk).and_then(|()| log.flush()).ok();
            let mut tail = tail.lock();
            tail.extend(chunk);
            let excess = tail.len().saturating_sub(TAIL_BYTES);
            tail.drain(..excess);
        }
    });
}

/// Writes a line of the environment's own to the log.
pub(crate) fn say(line: impl Display) {
    io::stderr().write_all(format!("meitner: {line}\n").as_bytes()).ok();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tail_that_was_cut_begins_with_a_whole_line() {
        let tail_of = |text: String| {
            let bytes = text.as_bytes()[text.len().saturating_sub(TAIL_BYTES)..].to_vec();
            Output { tail: Arc::new(Mutex::new(bytes.into())), open: mpsc::channel(1).1 }.tail()
        };
        assert_eq!(tail_of("a\nb\n".into()), "a\nb");
        assert_eq!(tail_of("é".repeat(TAIL_BYTES) + "\nlast\n"), "last");
        assert_eq!(tail_of("x".repeat(TAIL_BYTES) + "\n").len(), TAIL_BYTES - 1);
    }
}
