//! Events from outside, which Wait states take in the order in which they came.

use meitner_store_protocol::Code;
use meitner_store_protocol::limits::{MAX_BODY_BYTES, MAX_KEY_BYTES};
use meitner_store_protocol::runs::SignalRun;
use meitner_workflows::Document;

use super::driver::{Driver, drive};
use super::manage::accepted_document;
use super::row::{Activity, Cursor, Run};
use crate::quotas::{self, ROW_BYTES};
use crate::sql::{Error, Result, Tx};

/// The most events that a run keeps for states that do not wait yet.
const MAX_PENDING: u32 = 1000;

/// Gives a run an event.
pub fn signal(tx: &mut Tx<'_>, request: &SignalRun) -> Result<()> {
    if !(1..=MAX_KEY_BYTES).contains(&request.name.len()) {
        return Err(Error::refused(Code::BadRequest, format!("an event's name must have 1 to {MAX_KEY_BYTES} bytes")));
    }
    let document = accepted_document(&request.data, MAX_BODY_BYTES, "an event's data")?;
    let mut run = Run::find(tx, Some(&request.scope), &request.run)?;
    if tx.query_one("SELECT seq FROM run_signals WHERE run = $1 AND id = $2", &[&run.id, &request.id])?.is_some() {
        return Ok(());
    }
    if !run.is_running() {
        return Err(run.wrong_phase("only an unfinished run takes events"));
    }
    let key = event_key(&run.id, &request.name);
    let waiter = waiter(tx, &run, &request.name)?;
    // An event that is waited for lets accepted work go on, so only a namespace far past its quota has it refused.
    if waiter == Waiter::Nobody || quotas::is_far_past_bytes(tx, &run.scope.namespace) {
        if run.progress.pending_signals >= MAX_PENDING {
            let message = format!("the run {} has {MAX_PENDING} events that no state has taken", run.id);
            return Err(Error::refused(Code::Quota, message));
        }
        quotas::admit_bytes(tx, &run.scope.namespace, document.size())?;
    }

    let seq = tx.next_sequence();
    tx.write(
        "INSERT INTO run_signals (run, id, seq, pending, document) VALUES ($1, $2, $3, $4, $5)",
        &[&run.id, &request.id, &seq, &key, &document.as_str()],
    )?;
    run.progress.pending_signals += 1;
    run.progress.signal_bytes += ROW_BYTES + document.size();
    drive(tx, run, |driver| {
        let cursor: Option<Cursor> = match waiter {
            Waiter::Nobody => None,
            Waiter::Run => Some(driver.root()),
            Waiter::Branch(index) => driver.load_branch(index)?,
        };
        cursor.map_or(Ok(()), |cursor| driver.wake(cursor))
    })
}

/// Who takes an event now.
#[derive(Clone, Copy, PartialEq)]
enum Waiter {
    Nobody,
    Run,
    Branch(u32),
}

/// Finds the run or the first of its branches that waits for an event.
fn waiter(tx: &mut Tx<'_>, run: &Run, name: &str) -> Result<Waiter> {
    match &run.progress.place.activity {
        Activity::Awaiting { event, .. } if event == name => Ok(Waiter::Run),
        Activity::Forked => {
            let sql = "SELECT branch FROM run_branches WHERE awaits = $1 ORDER BY branch LIMIT 1";
            match tx.query_one(sql, &[&event_key(&run.id, name)])? {
                Some(row) => Ok(Waiter::Branch(row.get(0)?)),
                None => Ok(Waiter::Nobody),
            }
        }
        _ => Ok(Waiter::Nobody),
    }
}

/// What an event and those who wait for it are looked up by.
pub fn event_key(run: &str, name: &str) -> String {
    format!("{run}/{name}")
}

impl Driver<'_, '_> {
    /// Takes the data of the oldest event of this name that no state has taken.
    pub fn take_signal(&mut self, name: &str) -> Result<Option<Document>> {
        if self.run.progress.pending_signals == 0 {
            return Ok(None);
        }
        let sql = "SELECT id, document FROM run_signals WHERE pending = $1 ORDER BY seq LIMIT 1";
        let Some(row) = self.tx.query_one(sql, &[&event_key(&self.run.id, name)])? else { return Ok(None) };
        let (id, document) = (row.get::<String>(0)?, Document::from_stored(row.get(1)?));
        let sql = "UPDATE run_signals SET pending = NULL, document = NULL WHERE run = $1 AND id = $2";
        self.tx.write(sql, &[&self.run.id, &id])?;
        self.run.progress.pending_signals -= 1;
        self.run.progress.signal_bytes -= document.size();
        Ok(Some(document))
    }
}
