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

/// What a leader knows of the previews' rows.
#[derive(Default)]
pub(crate) struct PreviewData {
    known: Mutex<Known>,
    /// Held from finding a Preview absent until its rows are erased, and while one is made, so that no new row is erased.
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
    let gone = {
        let mut known = data.known.lock();
        known.scopes.extend(listed);
        known.is_complete = true;
        Vec::from_iter(known.scopes.difference(&present).cloned())
    };
    if gone.is_empty() {
        return Ok(());
    }
    let _alone = data.erasing.lock().await;
    erase_if_absent(context, store, gone).await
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
    let alone = data.erasing.lock().await;
    let (is_known, is_complete) = {
        let known = data.known.lock();
        (known.scopes.contains(&scope), known.is_complete)
    };
    if is_known {
        erase_if_absent(context, store, vec![scope]).await?;
    } else if !is_complete && let Err(error) = erase_if_absent(context, store, vec![scope]).await {
        warn!(track = %track.id(), %error, "cannot make sure that a new preview has no data");
    }
    Ok(Some(alone))
}

impl PreviewData {
    /// Notes that a preview may have rows. One can come and go between two rounds.
    pub fn note(&self, track: &Track) {
        self.known.lock().scopes.insert(scope_of(track));
    }
}

/// Erases those of the scopes whose Preview the API server does not have. A cache could lag, or lack an unreadable one.
async fn erase_if_absent(context: &Context, store: &StoreClient, scopes: Vec<Scope>) -> Result<(), StoreError> {
    let api = Api::<PartialObjectMeta<Preview>>::all(context.client.clone());
    let previews = api.list(&ListParams::default()).await.map_err(|error| StoreError::Api(describe(&error)))?;
    for scope in scopes {
        if previews.items.iter().any(|preview| is_preview_of(&preview.metadata, &scope)) {
            continue;
        }
        if !context.term.is_current() {
            return Err(StoreError::NotOurs);
        }
        store.call(ErasePreview { scope: scope.clone() }).await?;
        context.preview_data.known.lock().scopes.remove(&scope);
        info!(namespace = scope.namespace, track = scope.track, "erased a preview's jobs, runs and state");
    }
    Ok(())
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
