//! Holds requests back while a router that has missed a deploy reads the cluster anew.
//!
//! A router on a node that was unplugged comes back with old routes, and with watches that may stay silent for a minute.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use meitner_catalog::Catalog;
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::router::Router;

/// After this long the old routes serve again, as warm functions must answer while the API server does not.
const MAX_HOLD: Duration = Duration::from_secs(30);

/// Whether the router knows that its routes are out of date.
#[derive(Default)]
pub(crate) struct Behind {
    /// The same as `changes` holds. Every request reads it.
    is_set: AtomicBool,
    changes: watch::Sender<bool>,
}

impl Behind {
    pub fn is_set(&self) -> bool {
        self.is_set.load(Relaxed)
    }

    pub fn set(&self, is_behind: bool) {
        self.is_set.store(is_behind, Relaxed);
        self.changes.send_replace(is_behind);
    }

    pub async fn wait_until(&self, is_behind: bool) {
        self.changes.subscribe().wait_for(|current| *current == is_behind).await.ok();
    }
}

impl Router {
    /// Passes each snapshot of `source` on to `catalog`, which this router was started with. Never returns.
    ///
    /// When the executor says that the router is behind, `watch_anew` gives the next source.
    pub async fn keep_up<F: Future<Output = watch::Receiver<Arc<Catalog>>>>(
        &self,
        mut source: watch::Receiver<Arc<Catalog>>,
        catalog: watch::Sender<Arc<Catalog>>,
        watch_anew: impl Fn() -> F,
    ) {
        loop {
            tokio::select! {
                Ok(()) = source.changed() => {
                    catalog.send_replace(source.borrow_and_update().clone());
                }
                () = self.leases.behind.wait_until(true) => {
                    info!("a Release went live or was withdrawn while this router was away; reading the cluster anew");
                    match timeout(MAX_HOLD, watch_anew()).await {
                        Ok(fresh) => {
                            source = fresh;
                            let snapshot = source.borrow_and_update().clone();
                            catalog.send_replace(snapshot.clone());
                            // The requests that are held must not go on before the new routes are in place.
                            self.switch_to(&snapshot);
                        }
                        Err(_) => warn!("cannot read the cluster; serving the routes that are known"),
                    }
                    self.leases.behind.set(false);
                }
            }
        }
    }
}
