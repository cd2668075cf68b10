//! Asks the store which Releases have unfinished work, and takes work off those that will not run it.

use std::collections::HashMap;

use jiff::Timestamp;
use meitner_crds::track::{Track, TrackId};
use meitner_plan::holds::{Holds, Unfinished, awaits_listing, must_unpin};
use meitner_store_protocol::tracks::{Hold, ListHolds, Unpin};
use meitner_store_protocol::{Scope, StoreClient};
use parking_lot::Mutex;
use tracing::info;

use super::{StoreError, scope_of, tracks};
use crate::context::Context;

/// The last listing that succeeded.
#[derive(Default)]
pub(crate) struct HoldsCache(Mutex<Listing>);

#[derive(Default)]
struct Listing {
    asked_at: Option<Timestamp>,
    by_scope: HashMap<Scope, Vec<Hold>>,
}

impl HoldsCache {
    /// What it says of one track.
    pub fn of(&self, track: &Track) -> Holds {
        let listing = self.0.lock();
        let holds = listing.by_scope.get(&scope_of(track)).into_iter().flatten();
        let work = holds.map(|hold| (hold.release.clone(), Unfinished { jobs: hold.jobs, runs: hold.runs }));
        Holds { asked_at: listing.asked_at, work: work.collect() }
    }
}

/// Lists the holds of all tracks, tells the workers that it bears on, and unpins.
pub(super) async fn refresh(context: &Context, store: &StoreClient) -> Result<(), StoreError> {
    let asked_at = (context.settings.clock)();
    let holds = store.call(ListHolds {}).await?;
    let mut by_scope = HashMap::<_, Vec<_>>::new();
    for hold in &holds {
        by_scope.entry(hold.scope.clone()).or_default().push(hold.clone());
    }
    *context.holds.0.lock() = Listing { asked_at: Some(asked_at), by_scope };

    let mut namespaces = HashMap::new();
    for track in tracks(context) {
        if track.serving().iter().any(|share| share.calls_until.is_some()) {
            context.wakers.wake(track.namespace());
        }
        namespaces.insert(scope_of(&track), track.namespace().to_owned());
    }
    for hold in holds {
        let namespace = match namespaces.get(&hold.scope) {
            Some(namespace) => namespace,
            // Its work is erased with the rest of its rows.
            None if hold.scope.is_preview() => continue,
            None => &hold.scope.namespace,
        };
        // The Release is read before its track, or one that went live in between would seem to be in neither state.
        let release = context.caches.releases.get(namespace, &hold.release);
        let track = current_track(context, namespace, &hold.scope);
        if must_unpin(track.as_ref(), release.as_deref()) {
            unpin(context, store, hold).await?;
        }
    }
    Ok(())
}

/// Whether a Release could be let go by a listing that is newer than the last.
pub(super) fn is_awaited(context: &Context) -> bool {
    let Some(asked_at) = context.holds.0.lock().asked_at else { return true };
    let now = (context.settings.clock)();
    tracks(context).iter().any(|track| awaits_listing(track, asked_at, now))
}

/// The track of a scope. `namespace` is its Repository's.
fn current_track(context: &Context, namespace: &str, scope: &Scope) -> Option<Track> {
    let id = TrackId::from(scope.track.as_str());
    let repository = context.repositories.get(namespace, &id.repository)?;
    match id.preview_name() {
        None => Some(Track::Production(repository)),
        Some(name) => Some(Track::Preview(repository, context.caches.previews.get(namespace, &name)?)),
    }
}

async fn unpin(context: &Context, store: &StoreClient, hold: Hold) -> Result<(), StoreError> {
    if !context.term.is_current() {
        return Err(StoreError::NotOurs);
    }
    let Hold { scope, release, .. } = hold;
    let count = store.call(Unpin { scope: scope.clone(), release: release.clone() }).await?;
    info!(namespace = scope.namespace, release, count, "moved unfinished work to the live Release");
    Ok(())
}
