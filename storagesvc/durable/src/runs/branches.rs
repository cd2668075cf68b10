//! The branches of the Parallel or Map state that a run is in, which is called its region.
//!
//! Each branch has a row of its own and the run's row only counts them, so a step costs the same however many there are.

use meitner_store_protocol::runs::RunPhase;
use meitner_workflows::limits::MAX_DOCUMENT_BYTES;
use meitner_workflows::{Branch, Document, Failure, Fork, Inputs, Position};

use super::driver::Driver;
use super::history::{Detail, event_at};
use super::row::{Activity, Cursor, Region};
use super::signals::event_key;
use crate::jobs;
use crate::quotas::ROW_BYTES;
use crate::sql::{Error, Result, Tx, to_json};

/// The page of `run_inputs` that holds the state's own input.
const OWN_INPUT: i64 = -1;
/// A page of items ends once it has this many bytes.
const PAGE_BYTES: usize = 16 << 10;
/// Or this many items.
const PAGE_ITEMS: i64 = 200;
/// The most that the documents of all branches may weigh together.
const MAX_REGION_BYTES: usize = 128 << 20;
/// How many bytes of documents one operation handles before it lets other work have the writer.
const WORK_BYTES: usize = 4 << 20;
/// What a branch or a join counts as besides its documents.
const STEP_WORK_BYTES: usize = 64 << 10;

/// The inputs of some branches in a row.
#[derive(Default)]
pub struct InputPage {
    first_branch: u32,
    documents: Vec<Document>,
}

impl InputPage {
    fn get(&self, branch: u32) -> Option<&Document> {
        self.documents.get(branch.checked_sub(self.first_branch)? as usize)
    }
}

impl Driver<'_, '_> {
    /// Makes the region. [`Driver::advance_region`] then begins its branches.
    pub fn fork(&mut self, cursor: &mut Cursor, fork: Fork) -> Result<()> {
        let own_input = std::mem::take(&mut cursor.position.document);
        let mut pages = vec![(OWN_INPUT, own_input.as_str().to_owned())];
        match &fork.inputs {
            Inputs::Shared(input) => pages.push((0, input.as_str().to_owned())),
            Inputs::Items(items) => pages.extend(paginate(items)),
        }
        for (first_branch, documents) in &pages {
            self.tx.write(
                "INSERT INTO run_inputs (run, first_branch, documents) VALUES ($1, $2, $3)",
                &[&self.run.id, first_branch, documents],
            )?;
        }
        let bytes: usize = pages.iter().map(|(_, documents)| ROW_BYTES + documents.len()).sum();
        self.work += bytes;
        self.page = InputPage::default();
        self.run.progress.region = Some(Region {
            count: fork.count,
            max_concurrency: fork.max_concurrency,
            is_shared: matches!(fork.inputs, Inputs::Shared(_)),
            bytes,
            ..Region::default()
        });
        cursor.activity = Activity::Forked;
        Ok(())
    }

    /// Begins branches while there is room for them, and joins them when all have finished.
    pub fn advance_region(&mut self) -> Result<()> {
        while self.run.is_running()
            && let Some(region) = self.run.progress.region.clone()
        {
            let is_finished = region.finished == region.count;
            let has_room = region.begun < region.count && region.begun - region.finished < region.max_concurrency;
            if let Some(failure) = exceeded_limit(&region) {
                return self.abort(RunPhase::Failed, Some(&failure));
            }
            if !is_finished && !has_room {
                break;
            }
            if self.work + self.interpreter.searched > WORK_BYTES {
                self.run.progress.place.wake_at = Some(self.tx.now);
                break;
            }
            self.work += STEP_WORK_BYTES;
            if is_finished {
                self.join()?;
            } else {
                self.begin_branch(&region)?;
            }
        }
        Ok(())
    }

    fn begin_branch(&mut self, region: &Region) -> Result<()> {
        let branch = Branch { region: self.run.progress.place.state.clone(), index: region.begun };
        let document = self.input(region)?;
        self.work += document.size();
        let state = self.program.start(Some(&branch)).to_owned();
        self.run.progress.region = Some(Region { begun: region.begun + 1, ..region.clone() });
        self.enter(Cursor { position: Position { branch: Some(branch), state, document }, ..Cursor::default() })
    }

    /// The input of the branch that begins next.
    fn input(&mut self, region: &Region) -> Result<Document> {
        let index = if region.is_shared { 0 } else { region.begun };
        if self.page.get(index).is_none() {
            let (first_branch, text) = read_page(self.tx, &self.run.id, i64::from(index))?;
            let documents = if region.is_shared {
                vec![Document::from_stored(text)]
            } else {
                text.lines().map(|line| Document::from_stored(line.to_owned())).collect()
            };
            self.page = InputPage { first_branch: u32::try_from(first_branch).unwrap_or(u32::MAX), documents };
        }
        self.page.get(index).cloned().ok_or_else(|| Error::Database(format!("the input of branch {index} is missing")))
    }

    fn join(&mut self) -> Result<()> {
        let rows =
            self.tx.query("SELECT document FROM run_branches WHERE run = $1 ORDER BY branch", &[&self.run.id])?;
        let outputs = rows.iter().map(|row| row.get(0).map(Document::from_stored)).collect::<Result<Vec<_>>>()?;
        self.leave_region(Document::list(&outputs))
    }

    /// Leaves the region's state. If that fails the run, the region stays, so that a retry repeats no finished branch.
    pub fn leave_region(&mut self, result: std::result::Result<Document, Failure>) -> Result<()> {
        let has_jobs = result.is_err();
        let (_, own_input) = read_page(self.tx, &self.run.id, OWN_INPUT)?;
        let mut cursor = Cursor::from_stored(self.run.progress.place.clone(), Document::from_stored(own_input));
        let output = result.and_then(|joined| self.interpreter.output(&cursor.position, joined));
        if let Ok(output) = &output {
            self.record(event_at("BranchesJoined", &cursor), Detail::Output(output));
        }
        let next = match self.interpreter.leave(&mut cursor.position, output) {
            Ok(next) => next,
            Err(failure) => return self.abort(RunPhase::Failed, Some(&failure)),
        };
        if has_jobs {
            jobs::drop_run(self.tx, &self.run.id)?;
        }
        delete(self.tx, &self.run.id)?;
        self.run.progress.region = None;
        self.follow(cursor, next)
    }

    /// Reads where a branch is, unless it has finished.
    pub fn load_branch(&mut self, index: u32) -> Result<Option<Cursor>> {
        let found = self.tx.query_one(
            "SELECT place, document, due_at FROM run_branches WHERE run = $1 AND branch = $2 AND state IS NOT NULL",
            &[&self.run.id, &index],
        )?;
        let Some(row) = found else { return Ok(None) };
        let mut cursor = Cursor::from_stored(row.json(0)?, Document::from_stored(row.get(1)?));
        cursor.position.branch = Some(Branch { region: self.run.progress.place.state.clone(), index });
        // The column counts, as `wake_branches_at` sets only that.
        cursor.wake_at = row.get(2)?;
        cursor.stored_bytes = ROW_BYTES + cursor.position.document.size();
        Ok(Some(cursor))
    }

    /// Writes a branch's row. The document of one that has finished is its output.
    pub fn store_branch(&mut self, index: u32, cursor: Cursor, is_finished: bool) -> Result<()> {
        let stored_bytes = cursor.stored_bytes;
        let (place, document) = cursor.into_stored();
        let state = if is_finished { None } else { Some(place.state.as_str()) };
        let awaits = match &place.activity {
            Activity::Awaiting { event, .. } => Some(event_key(&self.run.id, event)),
            _ => None,
        };
        self.tx.set_timer(place.wake_at);
        self.tx.write(
            "INSERT INTO run_branches (run, branch, state, awaits, due_at, place, document) \
             VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (run, branch) DO UPDATE SET state = excluded.state, \
             awaits = excluded.awaits, due_at = excluded.due_at, place = excluded.place, document = excluded.document",
            &[&self.run.id, &index, &state, &awaits, &place.wake_at, &to_json(&place)?, &document.as_str()],
        )?;
        if let Some(region) = &mut self.run.progress.region {
            region.bytes = (region.bytes + ROW_BYTES + document.size()).saturating_sub(stored_bytes);
            if is_finished {
                region.finished += 1;
                region.output_bytes += document.size();
            }
        }
        Ok(())
    }

    /// Sets when all unfinished branches are next looked at.
    pub fn wake_branches_at(&mut self, time: Option<i64>) -> Result<()> {
        if self.run.progress.region.is_some() {
            let sql = "UPDATE run_branches SET due_at = $2 WHERE run = $1 AND state IS NOT NULL";
            self.tx.execute(sql, &[&self.run.id, &time])?;
            self.tx.set_timer(time);
        }
        Ok(())
    }
}

/// Deletes the rows of a run's region.
pub fn delete(tx: &mut Tx<'_>, run: &str) -> Result<()> {
    tx.execute("DELETE FROM run_branches WHERE run = $1", &[&run])?;
    tx.execute("DELETE FROM run_inputs WHERE run = $1", &[&run])?;
    Ok(())
}

fn exceeded_limit(region: &Region) -> Option<Failure> {
    let (most, what) = if region.output_bytes > MAX_DOCUMENT_BYTES {
        (MAX_DOCUMENT_BYTES, "results")
    } else if region.bytes > MAX_REGION_BYTES {
        (MAX_REGION_BYTES, "documents")
    } else {
        return None;
    };
    Some(Failure::limit(format!("the {what} of a state's branches may have {} MiB together", most >> 20)))
}

/// Cuts items into pages, each after the index of its first. An item takes one line, as its JSON is compact.
fn paginate(items: &[Document]) -> Vec<(i64, String)> {
    let mut pages: Vec<(i64, String)> = Vec::new();
    for (index, item) in (0_i64..).zip(items) {
        match pages.last_mut() {
            Some((first, text)) if index - *first < PAGE_ITEMS && text.len() < PAGE_BYTES => {
                text.push('\n');
                text.push_str(item.as_str());
            }
            _ => pages.push((index, item.as_str().to_owned())),
        }
    }
    pages
}

/// The page of `run_inputs` that an index falls in.
fn read_page(tx: &mut Tx<'_>, run: &str, index: i64) -> Result<(i64, String)> {
    let found = tx.query_one(
        "SELECT first_branch, documents FROM run_inputs WHERE run = $1 AND first_branch <= $2 \
         ORDER BY first_branch DESC LIMIT 1",
        &[&run, &index],
    )?;
    let row = found.ok_or_else(|| Error::Database(format!("the inputs of the run {run} are missing")))?;
    Ok((row.get(0)?, row.get(1)?))
}
