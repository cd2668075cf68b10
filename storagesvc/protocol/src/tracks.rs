//! What the reconciler asks of the store: which Releases work still needs, and that a preview's data goes with it.

use serde::{Deserialize, Serialize};

use crate::Scope;

/// Lists the Releases that unfinished jobs and runs stay on, in all scopes.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct ListHolds {}

/// The unfinished work on one Release.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Hold {
    /// The Release's track.
    pub scope: Scope,
    /// Its name.
    pub release: String,
    /// How many jobs, not counting workflows' steps.
    pub jobs: u64,
    /// How many runs.
    pub runs: u64,
}

/// Takes the unfinished work off a Release that was rolled back, or is gone, so that it goes where new requests do.
///
/// Runs keep their definition. The reply counts the jobs and runs.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Unpin {
    /// The Release's track.
    pub scope: Scope,
    /// Its name.
    pub release: String,
}

/// Lists the scopes of previews that have any rows.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct ListPreviews {}

/// Deletes some of a preview's rows, few enough to hold up no other work. Any other scope is refused.
///
/// The reply tells whether there may be more, so the caller repeats it until that is false.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct ErasePreview {
    /// Which.
    pub scope: Scope,
}
