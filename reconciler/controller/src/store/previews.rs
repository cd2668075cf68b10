//! Erases a preview's rows once its Preview is gone, and before another of the same name is made.

use std::collections::BTreeSet;

use kube::Api;
use kube::api::{ListParams, ObjectMeta, PartialObjectMeta};
use meitner_cluster::describe;
use meitner_crds::track::{Track, TrackId};
use meitner_crds::{Preview, Repository};
use meitner_store_protocol::tracks::{ErasePreview, ListPreviews};
use meitner_store_protocol::{Scope, StoreClient};
use parking_lot::Mutex;
use tokio::sync::MutexGuard;
use tracing::{info, warn};

use super::{StoreError, scope_of, tracks};
use crate::context::Context;

/// How many pieces of one preview are erased before other previews may be made or erased.
const PIECES_PER_TURN: usize = 32;

/// What a leader knows of the previews' rows.
#[derive(Default)]
pub(crate) struct PreviewData {
    known: Mutex<Known>,
    /// Held from finding a Preview absent until a turn of erasing ends, and while one is made, so that no new row is erased.
    erasing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Known {
    /// The scopes that may have rows: those that the store has listed, and those of the Previews that have been seen.
    scopes: BTreeSet<Scope>,
    /// Whether the store has listed them yet.
    is_complete: bool,
}

/// Erases the rows of each preview whose Preview is gone.
pub(super) async fn erase_gone(context: &Context, store: &StoreClient) -> Result<(), StoreError> {
    let data = &context.preview_data;
    let present = BTreeSet::from_iter(tracks(context).iter().map(scope_of).filter(Scope::is_preview));
    data.known.lock().scopes.extend(present.iter().cloned());
    let listed = store.call(ListPreviews {}).await?;
    let mut gone = {
        let mut known = data.known.lock();
        known.scopes.extend(listed);
        known.is_complete = true;
        Vec::from_iter(known.scopes.difference(&present).cloned())
    };
    while !gone.is_empty() {
        let _alone = data.erasing.lock().await;
        gone = erase_if_absent(context, store, gone).await?;
    }
    Ok(())
}

/// Sees that a preview which is about to be made has no rows from an earlier one. Make it while the result is held.
///
/// While the store is down, only a preview that is known to have had a predecessor waits.
pub(crate) async fn empty_before_creation<'a>(
    context: &'a Context,
    track: &Track,
) -> Result<Option<MutexGuard<'a, ()>>, StoreError> {
    let Some(store) = &context.settings.store else { return Ok(None) };
    let data = &context.preview_data;
    let scope = scope_of(track);
    let is_known = || data.known.lock().scopes.contains(&scope);
    loop {
        let alone = data.erasing.lock().await;
        let is_complete = data.known.lock().is_complete;
        if is_complete && !is_known() {
            return Ok(Some(alone));
        }
        match erase_if_absent(context, store, vec![scope.clone()]).await {
            Ok(unfinished) if unfinished.is_empty() => return Ok(Some(alone)),
            Ok(_) => {}
            Err(error) if is_known() => return Err(error),
            Err(error) => {
                warn!(track = %track.id(), %error, "cannot make sure that a new preview has no data");
                return Ok(Some(alone));
            }
        }
    }
}

impl PreviewData {
    /// Notes that a preview may have rows. One can come and go between two rounds.
    pub fn note(&self, track: &Track) {
        self.known.lock().scopes.insert(scope_of(track));
    }
}

/// Gives a turn of erasing to each scope whose Preview the API server does not have, and returns those that need another.
///
/// A cache could lag, or lack an unreadable Preview.
async fn erase_if_absent(context: &Context, store: &StoreClient, scopes: Vec<Scope>) -> Result<Vec<Scope>, StoreError> {
    let api = Api::<PartialObjectMeta<Preview>>::all(context.client.clone());
    let previews = api.list(&ListParams::default()).await.map_err(|error| StoreError::Api(describe(&error)))?;
    let mut unfinished = Vec::new();
    for scope in scopes {
        let is_present = previews.items.iter().any(|preview| is_preview_of(&preview.metadata, &scope));
        if !is_present && erase_pieces(context, store, &scope).await? {
            unfinished.push(scope);
        }
    }
    Ok(unfinished)
}

/// Erases a scope for one turn, and tells whether there may be more.
async fn erase_pieces(context: &Context, store: &StoreClient, scope: &Scope) -> Result<bool, StoreError> {
    let known = &context.preview_data.known;
    for _ in 0..PIECES_PER_TURN {
        if !context.term.is_current() {
            return Err(StoreError::NotOurs);
        }
        let has_more = store.call(ErasePreview { scope: scope.clone() }).await?;
        if !has_more {
            known.lock().scopes.remove(scope);
            info!(namespace = scope.namespace, track = scope.track, "erased a preview's jobs, runs and state");
            return Ok(false);
        }
        // If a later piece fails, a new preview of this name must wait for the rest.
        known.lock().scopes.insert(scope.clone());
    }
    Ok(true)
}

/// Whether a Preview is the one that a scope belongs to.
fn is_preview_of(preview: &ObjectMeta, scope: &Scope) -> bool {
    let id = TrackId::from(scope.track.as_str());
    if preview.name != id.preview_name() {
        return false;
    }
    let metadata =
        ObjectMeta { name: Some(id.repository), namespace: preview.namespace.clone(), ..ObjectMeta::default() };
    Repository { metadata, ..Repository::default() }.preview_namespace() == scope.namespace
}
