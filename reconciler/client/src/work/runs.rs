//! Reading, starting and steering workflows' runs.

use meitner_api::types::Page;
use meitner_api::types::runs::{MovedRuns, NewRun, Run, RunDetails, RunEvent, RunsToMove, Signal};
use serde_json::json;

use super::{PAGE, WorkClient, segment};
use crate::Error;

impl WorkClient {
    /// Lists up to `most` runs, the newest first.
    pub async fn runs(&self, workflow: Option<&str>, phase: Option<&str>, most: usize) -> Result<Page<Run>, Error> {
        self.list("runs", &[("workflow", workflow), ("phase", phase)], most).await
    }

    /// Reads a run.
    pub async fn run(&self, id: &str) -> Result<RunDetails, Error> {
        self.get(&run_path(id)?, &[]).await
    }

    /// Reads a run once it has ended, or after a few seconds. A server that cannot wait answers at once.
    pub async fn wait_for_run(&self, id: &str) -> Result<RunDetails, Error> {
        self.get(&run_path(id)?, &[("wait", Some("true"))]).await
    }

    /// Reads all of a run's history, with or without the steps' inputs and outputs.
    pub async fn history(&self, id: &str, with_data: bool) -> Result<Vec<RunEvent>, Error> {
        let (path, limit, data) = (format!("{}/history", run_path(id)?), PAGE.to_string(), with_data.to_string());
        let mut events = Vec::<RunEvent>::new();
        loop {
            let after = events.last().map(|event| event.seq.to_string());
            let query = [("after", after.as_deref()), ("limit", Some(limit.as_str())), ("data", Some(data.as_str()))];
            let page: Vec<RunEvent> = self.get(&path, &query).await?;
            if page.is_empty() {
                return Ok(events);
            }
            events.extend(page);
        }
    }

    /// Starts a run on the live Release.
    pub async fn start_run(&self, new: &NewRun) -> Result<RunDetails, Error> {
        self.post("runs", new).await
    }

    /// Gives a run an outside event.
    pub async fn signal_run(&self, id: &str, signal: &Signal) -> Result<RunDetails, Error> {
        self.post(&format!("{}/events", run_path(id)?), signal).await
    }

    /// Ends a run. One that has ended stays as it is.
    pub async fn cancel_run(&self, id: &str) -> Result<RunDetails, Error> {
        self.post(&format!("{}/cancel", run_path(id)?), &json!({})).await
    }

    /// Continues a failed run from the state that failed, on the live Release.
    pub async fn retry_run(&self, id: &str) -> Result<RunDetails, Error> {
        self.post(&format!("{}/retry", run_path(id)?), &json!({})).await
    }

    /// Moves unfinished runs to the live Release, in as many calls as that takes.
    pub async fn move_runs(&self, mut which: RunsToMove) -> Result<MovedRuns, Error> {
        let mut all = MovedRuns::default();
        loop {
            let MovedRuns { moved, refused, cursor } = self.post("runs/move", &which).await?;
            all.moved.extend(moved);
            all.refused.extend(refused);
            if cursor.is_none() {
                return Ok(all);
            }
            which.cursor = cursor;
        }
    }
}

fn run_path(id: &str) -> Result<String, Error> {
    Ok(format!("runs/{}", segment("a run's id", id)?))
}
