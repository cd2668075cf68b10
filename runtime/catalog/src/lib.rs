//! What the runtime serves: live Releases and plain objects, as one snapshot.
//!
//! ```text
//! Repository.status.liveRelease ─► Release ─► ReleaseParts ─► Bundle ─┐
//! Functions and HTTPTriggers that no Repository owns ─────────────────┴─► Catalog
//! ```
//!
//! A snapshot holds all of a commit or none of it, so whoever swaps snapshots switches a commit at once.

mod canary;
mod catalog;
mod index;
mod release;
mod routes;
mod watch;

pub use canary::Trial;
pub use catalog::{Catalog, ServedFunction, ServedTrigger};
pub use meitner_cluster::Key;
pub use meitner_crds::stored::load_bundle;
pub use release::LoadedRelease;
pub use routes::{NotAdmitted, ServedRoute};
pub use watch::watch;
