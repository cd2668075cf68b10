//! Streams the changes of one collection.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::Body;
use crate::error::ApiError;
use crate::request::Target;
use crate::selector::LabelSelector;
use crate::store::{Change, Store};

struct Watch {
    store: Arc<Mutex<Store>>,
    collection: Target,
    selector: LabelSelector,
    /// The last revision that has been looked at.
    seen: u64,
    revisions: watch::Receiver<u64>,
    deadline: Instant,
    has_ended: bool,
}

/// The body of a watch that begins after the revision `since`: one line of JSON for each event.
pub(crate) fn start(
    store: Arc<Mutex<Store>>,
    collection: Target,
    selector: LabelSelector,
    since: u64,
    timeout: Duration,
) -> Body {
    let revisions = store.lock().revision.subscribe();
    let deadline = Instant::now() + timeout;
    let watch = Watch { store, collection, selector, seen: since, revisions, deadline, has_ended: false };
    let frames = stream::unfold(watch, |mut watch| async move {
        let lines = watch.next().await?;
        Some((Ok(Frame::data(lines)), watch))
    });
    StreamBody::new(frames).boxed_unsync()
}

impl Watch {
    /// Waits for the next events. The last is an error, or a bookmark from which the client's next watch goes on.
    async fn next(&mut self) -> Option<Bytes> {
        if self.has_ended {
            return None;
        }
        let last = loop {
            match self.take_events() {
                Ok(lines) if lines.is_empty() => {}
                Ok(lines) => return Some(lines.into()),
                Err(error) => break line("ERROR", error.to_status().to_string().as_bytes()),
            }
            if timeout_at(self.deadline, self.revisions.changed()).await.is_err() {
                let metadata = json!({"resourceVersion": self.seen.to_string()});
                let bookmark = json!({"apiVersion": "", "kind": "", "metadata": metadata});
                break line("BOOKMARK", bookmark.to_string().as_bytes());
            }
        };
        self.has_ended = true;
        Some(last.into())
    }

    fn take_events(&mut self) -> Result<Vec<u8>, ApiError> {
        let store = self.store.lock();
        let mut lines = Vec::new();
        for change in store.changes_since(self.seen)? {
            if let Some(event) = self.event_type(change) {
                lines.extend(line(event, &change.object.json));
            }
        }
        self.seen = *store.revision.borrow();
        Ok(lines)
    }

    /// What a write looks like through this watch. An object whose labels change can come into its view, or leave it.
    fn event_type(&self, change: &Change) -> Option<&'static str> {
        if !change.object.is_in(&self.collection) {
            return None;
        }
        let was_selected = change.before.as_ref().is_some_and(|before| self.selector.matches(before));
        let is_selected = !change.is_deletion && self.selector.matches(&change.object.metadata);
        match (was_selected, is_selected) {
            (false, false) => None,
            (false, true) => Some("ADDED"),
            (true, true) => Some("MODIFIED"),
            (true, false) => Some("DELETED"),
        }
    }
}

fn line(event_type: &str, object: &[u8]) -> Vec<u8> {
    [br#"{"type":""#, event_type.as_bytes(), br#"","object":"#, object, b"}\n"].concat()
}
