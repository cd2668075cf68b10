//! Looks runs up and lists them.

use std::cmp::Reverse;

use meitner_store_protocol::limits::MAX_PAGE;
use meitner_store_protocol::runs::{GetRun, ListRuns, RunDetail, RunPhase, RunSummary};
use meitner_store_protocol::{Code, Page, Scope};

use super::row::{Progress, not_found, parse_phase, phase_name, reaches};
use crate::operations::page_size;
use crate::sql::{Error, Result, Row, ToParam, Tx};

const SUMMARY: &str =
    "seq, id, namespace, track, release_name, workflow, phase, error_type, cause, last_event, started_at, finished_at";
/// The conditions on a Workflow's name in `$3` and a phase in `$4`, and a page of `$2` runs that are older than `$1`.
const PAGE: &str = "seq < $1 AND ($3 = '' OR workflow = $3) AND ($4 = '' OR phase = $4) ORDER BY seq DESC LIMIT $2";
/// How many ids one statement looks up.
const IDS_AT_ONCE: usize = 50;

/// Reads one run.
pub fn get(tx: &mut Tx<'_>, request: &GetRun) -> Result<RunDetail> {
    let sql =
        format!("SELECT {SUMMARY}, progress, CASE WHEN phase = 'Succeeded' THEN document END FROM runs WHERE id = $1");
    let row = tx.query_one(&sql, &[&request.id])?.ok_or_else(|| not_found(&request.id))?;
    let (_, summary) = summary(&row)?;
    if !reaches(request.scope.as_ref(), &summary.scope) {
        return Err(not_found(&request.id));
    }
    let progress: Progress = row.json(12)?;
    let active_states =
        if summary.phase == RunPhase::Running { active_states(tx, &request.id, &progress)? } else { Vec::new() };
    let output = if summary.phase == RunPhase::Succeeded { Some(row.json(13)?) } else { None };
    Ok(RunDetail { summary, active_states, attempts: progress.attempts, output })
}

/// The state that a run is in, and then those of its branches.
fn active_states(tx: &mut Tx<'_>, id: &str, progress: &Progress) -> Result<Vec<String>> {
    let mut states = Vec::new();
    if progress.region.is_some() {
        let sql = "SELECT DISTINCT state FROM run_branches WHERE run = $1 AND state <> $2";
        for row in tx.query(sql, &[&id, &progress.place.state])? {
            states.push(row.get::<String>(0)?);
        }
        states.sort();
    }
    states.insert(0, progress.place.state.clone());
    Ok(states)
}

/// Lists runs, the newest first.
pub fn list(tx: &mut Tx<'_>, request: &ListRuns) -> Result<Page<RunSummary>> {
    let before = match &request.cursor {
        Some(cursor) => cursor.parse().map_err(|_| Error::refused(Code::BadRequest, "the cursor is not valid"))?,
        None => i64::MAX,
    };
    let limit =
        if request.limit == 0 && !request.ids.is_empty() { request.ids.len() } else { page_size(request.limit) };
    let mut found =
        if request.ids.is_empty() { newest(tx, request, before, limit + 1)? } else { by_ids(tx, request, before)? };
    let has_more = found.len() > limit;
    found.truncate(limit);
    let cursor = found.last().filter(|_| has_more).map(|(seq, _)| seq.to_string());
    Ok(Page { items: found.into_iter().map(|(_, summary)| summary).collect(), cursor })
}

fn newest(tx: &mut Tx<'_>, request: &ListRuns, before: i64, count: usize) -> Result<Vec<(i64, RunSummary)>> {
    let workflow = request.workflow.as_deref().unwrap_or_default();
    let phase = request.phase.map_or("", phase_name);
    let rows = match &request.scope {
        None => tx.query(&format!("SELECT {SUMMARY} FROM runs WHERE {PAGE}"), &[&before, &count, &workflow, &phase])?,
        // This is `Scope::reaches`.
        Some(scope) => tx.query(
            &format!(
                "SELECT {SUMMARY} FROM runs \
                 WHERE namespace = $5 AND (track = $6 OR ($6 = '' AND track NOT LIKE '%.%')) AND {PAGE}"
            ),
            &[&before, &count, &workflow, &phase, &scope.namespace, &scope.track],
        )?,
    };
    rows.iter().map(summary).collect()
}

fn by_ids(tx: &mut Tx<'_>, request: &ListRuns, before: i64) -> Result<Vec<(i64, RunSummary)>> {
    if request.ids.len() > MAX_PAGE as usize {
        return Err(Error::refused(Code::BadRequest, format!("a listing takes at most {MAX_PAGE} ids")));
    }
    let placeholders: Vec<String> = (1..=IDS_AT_ONCE).map(|number| format!("${number}")).collect();
    let sql = format!("SELECT {SUMMARY} FROM runs WHERE id IN ({})", placeholders.join(", "));
    let mut found = Vec::new();
    for ids in request.ids.chunks(IDS_AT_ONCE) {
        // A short chunk repeats its ids, so that one prepared statement serves all.
        let params: Vec<&dyn ToParam> = ids.iter().cycle().take(IDS_AT_ONCE).map(|id| id as &dyn ToParam).collect();
        for row in tx.query(&sql, &params)? {
            found.push(summary(&row)?);
        }
    }
    found.retain(|(seq, run)| {
        *seq < before
            && reaches(request.scope.as_ref(), &run.scope)
            && request.workflow.as_ref().is_none_or(|workflow| *workflow == run.workflow)
            && request.phase.is_none_or(|phase| phase == run.phase)
    });
    found.sort_by_key(|(seq, _)| Reverse(*seq));
    found.dedup_by_key(|(seq, _)| *seq);
    Ok(found)
}

/// Reads the columns of [`SUMMARY`]: a run's place in listings, and what they show.
fn summary(row: &Row) -> Result<(i64, RunSummary)> {
    let summary = RunSummary {
        id: row.get(1)?,
        scope: Scope { namespace: row.get(2)?, track: row.get(3)? },
        release: row.get(4)?,
        workflow: row.get(5)?,
        phase: parse_phase(row.get(6)?)?,
        error_type: row.get(7)?,
        cause: row.get(8)?,
        last_event: row.get(9)?,
        started_at: row.get(10)?,
        finished_at: row.get(11)?,
    };
    Ok((row.get(0)?, summary))
}
