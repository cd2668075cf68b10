//! The reconciler's dealings with the durable store: one task asks it about all tracks, and workers read the answer.

mod holds;
mod previews;

use std::sync::Arc;
use std::time::Duration;

use meitner_crds::track::Track;
use meitner_store_protocol::{Refusal, Scope, StoreClient};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

pub(crate) use self::holds::HoldsCache;
pub(crate) use self::previews::{PreviewData, empty_before_creation};
use crate::context::Context;

/// The longest time between two rounds. A change of any track brings the next one forward.
const INTERVAL: Duration = Duration::from_secs(10);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const ROUND_TIMEOUT: Duration = Duration::from_secs(60);

/// Why work with the store ended early. Nothing is concluded from it.
#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error(transparent)]
    Store(#[from] Refusal),
    #[error("cannot list the Previews: {0}")]
    Api(String),
    #[error("this reconciler may no longer lead")]
    NotOurs,
    #[error("the round took too long")]
    TimedOut,
}

/// Learns which Releases work holds, unpins what cannot run, and erases the data of previews that are gone, until dropped.
pub(crate) async fn follow(context: Arc<Context>, store: StoreClient) {
    let mut changes = context.wakers.tracks.subscribe();
    let mut is_failing = false;
    loop {
        changes.mark_unchanged();
        let result = timeout(ROUND_TIMEOUT, round(&context, &store)).await.unwrap_or(Err(StoreError::TimedOut));
        match &result {
            Err(error) if !is_failing => warn!(%error, "cannot follow the store, so replaced Releases are kept"),
            Ok(()) if is_failing => info!("the store is followed again"),
            Ok(()) | Err(_) => {}
        }
        is_failing = result.is_err();
        sleep(SHORTEST_PAUSE).await;
        if !is_failing && !holds::is_awaited(&context) {
            tokio::select! {
                _ = changes.changed() => {}
                () = sleep(INTERVAL - SHORTEST_PAUSE) => {}
            }
        }
    }
}

async fn round(context: &Context, store: &StoreClient) -> Result<(), StoreError> {
    // Neither waits for the other to succeed.
    let (of_holds, of_previews) = tokio::join!(holds::refresh(context, store), previews::erase_gone(context, store));
    of_holds.and(of_previews)
}

/// Whose rows a track's are.
fn scope_of(track: &Track) -> Scope {
    Scope { namespace: meitner_plan::secrets::namespace(track), track: track.id().to_string() }
}

/// Every track, as the caches show it.
fn tracks(context: &Context) -> Vec<Track> {
    let mut tracks = Vec::new();
    for repository in context.repositories.all() {
        let previews = context.previews_of(&repository).into_iter();
        tracks.extend(previews.map(|preview| Track::Preview(repository.clone(), preview)));
        tracks.push(Track::Production(repository));
    }
    tracks
}
