//! What the runtime serves: the Releases of every track, and plain objects, as one snapshot.
//!
//! ```text
//! Repository or Preview ─► Track::serving ─► Releases ─► ReleaseParts ─► Bundles ─┐
//! Functions, Workflows and triggers that no Repository owns ──────────────────────┴─► Catalog
//! ```
//!
//! A snapshot holds all of a commit or none of it, so whoever swaps snapshots switches a commit at once.

#![warn(missing_docs)]

mod canary;
mod catalog;
mod index;
mod listing;
mod release;
mod resources;
mod route_set;
mod routes;
mod served;
mod ticks;
mod tools;
mod track;
mod watch;
mod work;

pub use canary::{Trial, TrialError};
pub use catalog::Catalog;
pub use meitner_cluster::Key;
pub use release::{LoadedRelease, PreviewAccess, PreviewKey};
pub use route_set::{RouteSet, RouteSources};
pub use routes::{NotAdmitted, Rank, ServedRoute};
pub use served::{ServedFunction, ServedTrigger};
pub use ticks::Ticks;
pub use tools::{ToolCache, Tools};
pub use track::{RolloutTerms, ServedTrack, StandbyRelease, WeightedRelease};
pub use watch::watch;
pub use work::{ServedTopicTrigger, ServedWorkflow};
