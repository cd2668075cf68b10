//! A run's history. It is for people: nothing that a run does depends on it.

use meitner_store_protocol::Scope;
use meitner_store_protocol::runs::{RunEvent, RunHistory};
use meitner_workflows::{Document, Failure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::definitions;
use super::driver::Driver;
use super::row::{Cursor, not_found, reaches};
use crate::operations::page_size;
use crate::quotas;
use crate::sql::{Result, Tx, timestamp, to_json};

/// Once a run's history is this large, its further events have no documents and short causes.
const MAX_HISTORY_BYTES: usize = 32 << 20;
const SHORT_CAUSE_BYTES: usize = 256;
/// A page ends once its documents and causes are this large.
const PAGE_BYTES: usize = 1 << 20;

/// What an event has besides its type and its place.
#[derive(Clone, Copy)]
pub enum Detail<'a> {
    None,
    Input(&'a Document),
    Output(&'a Document),
    Failure(&'a Failure),
}

/// The events of the current operation.
#[derive(Default)]
pub struct NewEvents {
    events: Vec<RunEvent>,
    /// One for each event.
    details: Vec<StoredDetail>,
    bytes: usize,
}

/// The large parts of an event, which most readers do not ask for.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct StoredDetail {
    #[serde(skip_serializing_if = "Option::is_none")]
    input: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<String>,
    /// The digest of the definition whose spec the event shows.
    #[serde(skip_serializing_if = "Option::is_none")]
    definition: Option<String>,
}

/// An event about the whole run.
pub fn event_of_run(kind: &str) -> RunEvent {
    RunEvent { kind: kind.to_owned(), ..RunEvent::default() }
}

/// An event about the state that a cursor is in.
pub fn event_at(kind: &str, cursor: &Cursor) -> RunEvent {
    RunEvent {
        state: Some(cursor.position.state.clone()),
        branch: cursor.branch(),
        region: cursor.position.branch.as_ref().map(|branch| branch.region.clone()),
        ..event_of_run(kind)
    }
}

impl Driver<'_, '_> {
    /// Adds an event to the history.
    pub fn record(&mut self, mut event: RunEvent, detail: Detail<'_>) {
        self.run.last_event += 1;
        event.seq = self.run.last_event;
        event.at = timestamp(self.tx.now);
        let mut stored = StoredDetail::default();
        match detail {
            Detail::None => {}
            Detail::Input(document) => stored.input = Some(self.kept_json(document)),
            Detail::Output(document) => stored.output = Some(self.kept_json(document)),
            Detail::Failure(failure) => {
                event.error_type = Some(failure.error_type.clone());
                event.cause = Some(if self.make_room(failure.cause.to_string().len()) {
                    failure.cause.clone()
                } else {
                    Value::String(failure.describe(SHORT_CAUSE_BYTES))
                });
            }
        }
        self.events.events.push(event);
        self.events.details.push(stored);
    }

    /// Adds an event that shows the spec which the run now follows.
    pub fn record_with_spec(&mut self, kind: &str, detail: Detail<'_>) {
        self.record(event_of_run(kind), detail);
        if let Some(stored) = self.events.details.last_mut() {
            stored.definition = Some(self.run.definition.clone());
        }
    }

    /// A document's JSON, or that of a note in its place.
    fn kept_json(&mut self, document: &Document) -> String {
        if self.make_room(document.size()) {
            document.as_str().to_owned()
        } else {
            format!("\"({} bytes, for which the history had no room)\"", document.size())
        }
    }

    /// Whether the history can take this many more bytes. A full quota stops these extras before it stops a run.
    fn make_room(&mut self, bytes: usize) -> bool {
        let new_bytes = self.events.bytes + bytes;
        let has_room = self.run.progress.history_bytes + new_bytes <= MAX_HISTORY_BYTES
            && quotas::admit_bytes(self.tx, &self.run.scope.namespace, new_bytes).is_ok();
        if has_room {
            self.events.bytes = new_bytes;
        }
        has_room
    }

    /// Writes the events of this operation.
    pub fn write_history(&mut self) -> Result<()> {
        if self.events.events.is_empty() {
            return Ok(());
        }
        let (events, details) = (to_json(&self.events.events)?, to_json(&self.events.details)?);
        self.run.progress.history_bytes += events.len() + details.len();
        self.tx.write(
            "INSERT INTO run_history (run, last_event, events, details) VALUES ($1, $2, $3, $4)",
            &[&self.run.id, &self.run.last_event, &events, &details],
        )?;
        Ok(())
    }
}

/// Reads a page of a run's history.
pub fn history(tx: &mut Tx<'_>, request: &RunHistory) -> Result<Vec<RunEvent>> {
    let run = tx.query_one("SELECT namespace, track FROM runs WHERE id = $1", &[&request.id])?;
    let run = run.ok_or_else(|| not_found(&request.id))?;
    if !reaches(request.scope.as_ref(), &Scope { namespace: run.get(0)?, track: run.get(1)? }) {
        return Err(not_found(&request.id));
    }
    let limit = page_size(request.limit);
    let rows = tx.query(
        "SELECT events, CASE WHEN $4 = 1 THEN details ELSE '[]' END FROM run_history \
         WHERE run = $1 AND last_event > $2 ORDER BY last_event LIMIT $3",
        &[&request.id, &request.after, &limit, &request.with_data],
    )?;
    let mut page = Vec::new();
    let mut bytes = 0;
    for row in rows {
        let mut details = row.json::<Vec<StoredDetail>>(1)?.into_iter();
        for mut event in row.json::<Vec<RunEvent>>(0)? {
            let detail = details.next().unwrap_or_default();
            if event.seq <= request.after {
                continue;
            }
            bytes += add_detail(tx, &mut event, detail)?;
            bytes += event.cause.as_ref().map_or(0, |cause| cause.to_string().len());
            page.push(event);
            if page.len() >= limit || bytes > PAGE_BYTES {
                return Ok(page);
            }
        }
    }
    Ok(page)
}

/// Puts an event's documents into it, and gives their size.
fn add_detail(tx: &mut Tx<'_>, event: &mut RunEvent, detail: StoredDetail) -> Result<usize> {
    let definition = match &detail.definition {
        Some(digest) => definitions::read(tx, digest)?,
        None => None,
    };
    let mut bytes = 0;
    for (field, json) in [
        (&mut event.input, detail.input.as_deref()),
        (&mut event.output, detail.output.as_deref()),
        (&mut event.spec, definition.as_ref().map(|definition| &*definition.spec)),
    ] {
        if let Some(json) = json {
            *field = Some(serde_json::from_str(json)?);
            bytes += json.len();
        }
    }
    Ok(bytes)
}
