//! The runs of workflows. `meitner_workflows` decides what comes next, and this keeps where each run is.
//!
//! A run's row says all that is needed for its next step, so the history is only written. A step outside a branch takes three
//! statements besides its job's: read the run, write the run, and add to the history.

mod branches;
mod definitions;
mod driver;
mod history;
mod manage;
mod read;
mod row;
mod signals;
mod steps;
#[cfg(test)]
mod tests;
mod upkeep;

pub use self::history::history;
pub use self::manage::{cancel, move_to, retry, start};
pub use self::read::{get, list};
pub use self::signals::signal;
pub use self::steps::step_settled;
pub use self::upkeep::{erase, fire_due, next_due, sweep, unpin};

/// The tables of runs.
pub const SCHEMA: &str = include_str!("schema.sql");
/// The names of those tables.
pub const TABLES: &[&str] = &["run_definitions", "runs", "run_branches", "run_inputs", "run_signals", "run_history"];
