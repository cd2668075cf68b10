//! Publishes the Ingresses and Gateway API routes that triggers and previews ask for.
//!
//! They lead to the router, so they are all in its namespace, whichever tenant they are for.

mod routes;

use std::sync::Arc;
use std::time::Duration;

use kube::api::{DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use meitner_catalog::Catalog;
use meitner_cluster::Term;
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::warn;

use self::routes::{Kind, Route};
use super::api::FIELD_MANAGER;
use super::labels;

const RESYNC_INTERVAL: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// Keeps the published routes as the catalog wants them, or with `enabled` false deletes them all. Never returns.
pub async fn publish(client: Client, term: Term, mut catalogs: watch::Receiver<Arc<Catalog>>, enabled: bool) {
    let mut published = None;
    loop {
        let catalog = catalogs.borrow_and_update().clone();
        let wanted = if enabled { routes::wanted(&catalog) } else { Vec::new() };
        drop(catalog);
        if published.as_ref() != Some(&wanted) && term.is_current() {
            published = None;
            match timeout(RESYNC_INTERVAL, sync(&client, &wanted)).await {
                Ok(Ok(())) => published = Some(wanted),
                Ok(Err(error)) => warn!(%error, "cannot publish routes"),
                Err(_) => warn!("cannot publish routes in time"),
            }
        }
        let pause = if published.is_some() { RESYNC_INTERVAL } else { RETRY_INTERVAL };
        if timeout(pause, catalogs.changed()).await.is_err() {
            published = None;
        }
    }
}

/// Goes on after a write that fails, so that one bad route holds up no other, and returns the first error.
async fn sync(client: &Client, wanted: &[Route]) -> kube::Result<()> {
    let mut outcome = Ok(());
    for kind in [Kind::Ingress, Kind::HttpRoute] {
        let api = Api::<DynamicObject>::default_namespaced_with(client.clone(), &kind.resource());
        let wanted = Vec::from_iter(wanted.iter().filter(|route| route.kind == kind));
        let present = match api.list(&ListParams::default()).await {
            // The Gateway API is not installed, and nothing asks for it.
            Err(kube::Error::Api(status)) if status.code == 404 && wanted.is_empty() => continue,
            listing => listing?.items,
        };
        let mut to_write = routes::name_all(wanted, &present);
        for object in present {
            let name = object.name_any();
            if !object.labels().contains_key(labels::MANAGED_BY) {
                // Someone else's is left alone, whatever its name.
                to_write.remove(&name);
            } else if let Some(route) = to_write.get(&name) {
                if object.annotations().get(labels::TEMPLATE) == Some(&route.digest) {
                    to_write.remove(&name);
                }
            } else {
                outcome = outcome.and(meitner_cluster::delete(&api, &name, object.uid().as_deref(), None).await);
            }
        }
        for (name, route) in to_write {
            let options = PatchParams::apply(FIELD_MANAGER).force();
            outcome = outcome.and(api.patch(&name, &options, &Patch::Apply(route.manifest)).await.map(drop));
        }
    }
    outcome
}
