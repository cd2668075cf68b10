//! What each track's worker tells the reconciler's other tasks. None of it is stored: a new leader learns it again.

use std::collections::HashMap;
use std::sync::Arc;

use meitner_crds::Bundle;
use meitner_specs::Parsed;
use parking_lot::Mutex;

use crate::source::RefusedCommit;

/// The shared state of one track.
#[derive(Clone, Default)]
pub(crate) struct TrackState {
    /// What production serves. Its routes are taken from the switch on, though its plain objects come later.
    pub live: Option<Arc<Bundle>>,
    /// What production's previews are compared with, once that is known.
    pub baseline: Option<Arc<Bundle>>,
    /// The spec files that production read last, so that no unchanged one is parsed again.
    pub parsed: Arc<Mutex<Parsed>>,
    /// The commit that production's last fetch refused.
    pub refused: Option<RefusedCommit>,
    /// The Packages that a preview needs, once its worker has looked. Production's worker deletes the rest.
    pub reserved_packages: Option<Arc<[String]>>,
}

/// The state of every track, by the UID of its Repository or Preview.
#[derive(Default)]
pub(crate) struct Tracks(Mutex<HashMap<String, TrackState>>);

impl Tracks {
    pub fn get(&self, uid: &str) -> TrackState {
        self.0.lock().get(uid).cloned().unwrap_or_default()
    }

    pub fn update<T>(&self, uid: &str, change: impl FnOnce(&mut TrackState) -> T) -> T {
        change(self.0.lock().entry(uid.to_owned()).or_default())
    }

    /// What each Repository serves, by its UID.
    pub fn live_bundles(&self) -> HashMap<String, Arc<Bundle>> {
        self.0.lock().iter().filter_map(|(uid, state)| Some((uid.clone(), state.live.clone()?))).collect()
    }

    pub fn forget(&self, uid: &str) {
        self.0.lock().remove(uid);
    }
}
