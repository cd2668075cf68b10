//! The jobs that are steps of workflows' runs. A step's job is one try, and is deleted when that has an outcome.

use std::time::Duration;

use meitner_store_protocol::Scope;
use meitner_store_protocol::jobs::{Call, Origin, Work};

use super::row::{self, Job, NewJob, Rules};
use crate::sql::{Result, Tx};

/// One try of a Task.
pub struct NewStep<'a> {
    /// The job's id, which no other unfinished job has.
    pub id: &'a str,
    /// The run's scope.
    pub scope: &'a Scope,
    /// The run's Release.
    pub release: Option<&'a str>,
    /// The run's id.
    pub run: &'a str,
    /// The Task's name.
    pub state: &'a str,
    /// Anything that the run wants back as [`Job::context`].
    pub context: String,
    /// The request.
    pub call: Call,
    /// The number of this try, from 1. It comes back as [`Job::attempt`].
    pub attempt: u32,
    /// The run's depth.
    pub depth: u32,
    /// How long it waits.
    pub delay: Duration,
    /// How long it may take.
    pub timeout: Option<Duration>,
    /// How many of the function's jobs run at once.
    pub max_running: u32,
}

/// Adds a step's job. No quota refuses it or counts it.
pub fn insert_step(tx: &mut Tx<'_>, step: NewStep<'_>) -> Result<()> {
    let job = NewJob {
        id: step.id,
        scope: step.scope,
        release: step.release,
        origin: Origin::Step { run: step.run.to_owned(), state: step.state.to_owned() },
        work: &Work::Call(step.call),
        rules: Rules {
            timeout: step.timeout,
            max_running: step.max_running,
            context: step.context,
            ..Rules::default()
        },
        attempt: step.attempt,
        depth: step.depth,
        delay: step.delay,
        dedup: None,
    };
    row::insert(tx, job)
}

/// Deletes all jobs of a run. Tries that are under way go on, and their leases are void.
pub fn drop_run(tx: &mut Tx<'_>, run: &str) -> Result<()> {
    row::delete_where(tx, "run = $1", &[&run])?;
    Ok(())
}

/// Puts all jobs of a run on another Release.
pub fn move_run(tx: &mut Tx<'_>, run: &str, release: Option<&str>) -> Result<()> {
    tx.execute("UPDATE jobs SET release_name = $2 WHERE run = $1", &[&run, &release])?;
    Ok(())
}

impl Job {
    /// What a step was given as [`NewStep::context`].
    pub fn context(&self) -> &str {
        &self.rules.context
    }
}
