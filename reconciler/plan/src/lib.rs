//! The planner: every decision of the reconciler, as plain functions of one [`World`].
//!
//! Nothing here does I/O or reads a clock. The reconciler gathers a `World`, asks what to write, writes it, and asks
//! again. Start reading at [`deploy::next`].

#![warn(missing_docs)]

pub mod admit;
pub mod deploy;
mod error;
pub mod feedback;
pub mod gates;
mod goal;
pub mod holds;
pub mod notifications;
pub mod objects;
pub mod observed;
pub mod previews;
pub mod promotion;
pub mod release;
pub mod retention;
pub mod rollback;
pub mod rollout;
mod runs;
pub mod secrets;
pub mod serving;
mod settings;
pub mod status;
mod step;
#[cfg(test)]
mod tests;
mod world;

pub use crate::error::ReconcileError;
pub use crate::goal::Goal;
pub use crate::settings::ReadSettings;
pub use crate::step::{Job, Step};
pub use crate::world::{BundleState, Fetch, World};

/// The first seven digits of a commit's id, as people write it.
pub fn short(commit: &str) -> &str {
    commit.get(..7).unwrap_or(commit)
}
