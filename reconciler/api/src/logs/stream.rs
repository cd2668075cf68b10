//! A response that is written line by line, for as long as its reader stays.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures::stream;
use serde::Serialize;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::Problem;
use crate::types::Line;

/// How often a log that is followed is checked for new pods or lines.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The longest line that is sent as one. A longer one comes as several.
pub(crate) const MAX_LINE_BYTES: usize = 64 << 10;
/// How often a quiet stream gets an empty line, which keeps proxies from closing it and notices a reader that has gone.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// The writing end of a response.
#[derive(Clone)]
pub(crate) struct LineSender(mpsc::Sender<String>);

impl LineSender {
    /// Waits until the reader has room for the line.
    pub async fn send(&self, line: impl Serialize) {
        let json = serde_json::to_string(&line).expect("a line has only text and numbers");
        // This fails only once the response has been dropped, which also ends the task that is writing.
        let _ = self.0.send(json).await;
    }

    /// Sends each line of a text that has no pod and no time.
    pub async fn send_text(&self, text: &str) {
        for line in text.lines() {
            self.send(Line { text: line.to_owned(), ..Line::default() }).await;
        }
    }
}

/// Runs `write` in a task that ends with the response. Its error becomes the last line, as the status has been sent.
pub(crate) fn respond<F>(write: impl FnOnce(LineSender) -> F) -> Response
where
    F: Future<Output = Result<(), Problem>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel::<String>(64);
    let sender = LineSender(sender);
    let writing = write(sender.clone());
    let writer = AbortOnDropHandle::new(tokio::spawn(async move {
        if let Err(Problem(_, why)) = writing.await {
            sender.send_text(&format!("meitner: the log breaks off: {why}")).await;
        }
    }));
    let lines = stream::unfold((receiver, writer), async |(mut receiver, writer)| {
        let line = match timeout(KEEP_ALIVE, receiver.recv()).await {
            Ok(line) => line?,
            Err(_) => String::new(),
        };
        Some((Ok::<_, Infallible>(line + "\n"), (receiver, writer)))
    });
    ([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_quiet_stream_is_kept_alive_and_an_error_is_its_last_line() {
        let response = respond(async |lines| {
            lines.send_text("one").await;
            tokio::time::sleep(KEEP_ALIVE + POLL_INTERVAL).await;
            Err(Problem::unavailable("no API server"))
        });
        let body = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap();
        assert_eq!(body, "{\"text\":\"one\"}\n\n{\"text\":\"meitner: the log breaks off: no API server\"}\n");
    }
}
