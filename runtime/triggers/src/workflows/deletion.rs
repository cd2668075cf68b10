//! Deletes the run of a WorkflowRun that is gone, which also stops it.
//!
//! A finalizer would cost two more writes for each run, and would block a namespace's deletion once Meitner is
//! uninstalled. So a leader hears of deletions from its watch, and looks once for those that no leader saw.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kube::Api;
use kube::api::ListParams;
use meitner_crds::WorkflowRun;
use meitner_store_protocol::StoreClient;
use meitner_store_protocol::limits::MAX_PAGE;
use meitner_store_protocol::runs::{CancelRun, ListRuns};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::sleep;
use tracing::warn;

use super::WorkflowController;
use crate::queue::Error;

const RETRY_DELAY: Duration = Duration::from_secs(5);
/// The pause between batches, each of which lists its namespaces' objects.
const BATCH_PAUSE: Duration = Duration::from_secs(1);
/// The pause between pages of the store's runs, which leaves the store to other work.
const PAGE_PAUSE: Duration = Duration::from_millis(100);
const OBJECTS_PER_PAGE: u32 = 500;

/// A WorkflowRun that may be gone. One that cannot be read looks the same to a watch.
pub(super) struct Deleted {
    pub namespace: String,
    pub uid: String,
}

/// Deletes the runs of the objects that come through the channel. It runs until it is dropped, unless there is no store.
pub(super) async fn run(
    controller: &WorkflowController,
    sender: UnboundedSender<Deleted>,
    mut receiver: UnboundedReceiver<Deleted>,
) {
    let Some(store) = &controller.store else { return };
    let delete = async {
        let mut batch = Vec::new();
        while receiver.recv_many(&mut batch, usize::MAX).await > 0 {
            let mut by_namespace = BTreeMap::<String, BTreeSet<String>>::new();
            for Deleted { namespace, uid } in batch.drain(..) {
                by_namespace.entry(namespace).or_default().insert(uid);
            }
            for (namespace, mut uids) in by_namespace {
                while let Err(error) = delete_runs(controller, store, &namespace, &mut uids).await {
                    warn!(namespace, %error, "cannot delete the runs of deleted WorkflowRuns");
                    sleep(RETRY_DELAY).await;
                }
            }
            sleep(BATCH_PAUSE).await;
        }
    };
    tokio::join!(delete, send_all_of_objects(controller, store, &sender));
}

/// Sends each run in the store that was started for an object.
async fn send_all_of_objects(controller: &WorkflowController, store: &StoreClient, sender: &UnboundedSender<Deleted>) {
    let mut listing = ListRuns { limit: MAX_PAGE, ..ListRuns::default() };
    loop {
        let page = match store.call(listing.clone()).await {
            Ok(page) => page,
            Err(error) => {
                warn!(%error, "cannot look for the runs of deleted WorkflowRuns");
                sleep(RETRY_DELAY).await;
                continue;
            }
        };
        // A UID has dashes, and no other run's id has.
        for run in page.items.into_iter().filter(|run| run.id.contains('-')) {
            if controller.scope.has(&run.scope.namespace) {
                sender.send(Deleted { namespace: run.scope.namespace, uid: run.id }).ok();
            }
        }
        if page.cursor.is_none() {
            return;
        }
        listing.cursor = page.cursor;
        sleep(PAGE_PAUSE).await;
    }
}

/// Deletes the runs of those `uids` that the API server has no object of. What is left in `uids` is still to do.
async fn delete_runs(
    controller: &WorkflowController,
    store: &StoreClient,
    namespace: &str,
    uids: &mut BTreeSet<String>,
) -> Result<(), Error> {
    let api = Api::<WorkflowRun>::namespaced(controller.client.clone(), namespace);
    let mut options = ListParams::default().limit(OBJECTS_PER_PAGE);
    loop {
        let page = api.list_metadata(&options).await?;
        for uid in page.items.iter().filter_map(|object| object.metadata.uid.as_ref()) {
            uids.remove(uid);
        }
        options.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if options.continue_token.is_none() {
            break;
        }
    }
    while let Some(id) = uids.first().cloned() {
        store.call(CancelRun { scope: None, id: id.clone(), delete: true }).await?;
        uids.remove(&id);
    }
    Ok(())
}
