//! Publishes the Ingresses and Gateway API routes that triggers and previews ask for.
//!
//! They lead to the router, so they are all in its namespace, whichever tenant they are for.

mod routes;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kube::api::{DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use meitner_catalog::{Catalog, Key};
use meitner_cluster::{Events, Term};
use meitner_crds::{HTTPTrigger, Repository};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};
use tracing::warn;

use self::routes::{Kind, Owner, Route};
use super::api::FIELD_MANAGER;
use super::labels;

const RESYNC_INTERVAL: Duration = Duration::from_secs(60);
/// The pause after a pass that failed, or that wrote a route on which a Gateway has yet to give its verdict.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// How routes are published in this installation.
#[derive(Default)]
pub struct Publishing {
    /// Whether to make the Ingresses and HTTPRoutes that triggers ask for. If not, those that exist are deleted.
    pub enabled: bool,
    /// The class of an Ingress that chooses none. Without it, the cluster's default applies.
    pub ingress_class: Option<String>,
}

/// Why routes that were asked for are not published.
#[derive(Default)]
pub struct Refusals(HashMap<Owner, String>);

impl Refusals {
    /// The cause for one HTTPTrigger, if it has one.
    pub fn of_trigger(&self, key: &Key) -> Option<&str> {
        self.0.get(&Owner::Trigger(key.clone())).map(String::as_str)
    }
}

/// What one pass over the published routes has found.
#[derive(Default)]
struct Pass {
    refusals: Refusals,
    /// Whether the next should follow soon.
    is_unsettled: bool,
}

/// Keeps the published routes as the catalog wants them, and tells `refusals` of those that are not. Never returns.
pub async fn publish(
    client: Client,
    term: Term,
    mut catalogs: watch::Receiver<Arc<Catalog>>,
    settings: Publishing,
    refusals: watch::Sender<Refusals>,
) {
    let events = Events::new(client.clone(), FIELD_MANAGER);
    let mut published = Vec::new();
    let mut next_pass = Instant::now();
    loop {
        let catalog = catalogs.borrow_and_update().clone();
        let wanted = routes::wanted(&catalog, settings.ingress_class.as_deref());
        drop(catalog);
        if wanted != published || Instant::now() >= next_pass {
            let mut pause = RETRY_INTERVAL;
            if term.is_current() {
                match timeout(RESYNC_INTERVAL, sync(&client, &wanted, settings.enabled)).await {
                    Ok(Ok(pass)) => {
                        if !pass.is_unsettled {
                            pause = RESYNC_INTERVAL;
                        }
                        announce(&events, &refusals.borrow(), &pass.refusals);
                        refusals.send_replace(pass.refusals);
                    }
                    Ok(Err(error)) => warn!(%error, "cannot publish routes"),
                    Err(_) => warn!("cannot publish routes in time"),
                }
            }
            (published, next_pass) = (wanted, Instant::now() + pause);
        }
        timeout_at(next_pass, catalogs.changed()).await.ok();
    }
}

/// Writes an Event for each refusal that is new.
fn announce(events: &Events, old: &Refusals, new: &Refusals) {
    for (owner, cause) in new.0.iter().filter(|(owner, _)| !old.0.contains_key(owner)) {
        let (mut about, (namespace, name)) = match owner {
            Owner::Trigger(key) => (HTTPTrigger::default().object_ref(&()), key),
            Owner::Previews(key) => (Repository::default().object_ref(&()), key),
        };
        (about.namespace, about.name) = (Some(namespace.clone()), Some(name.clone()));
        events.warning(about, "NotPublished", cause);
    }
}

async fn sync(client: &Client, wanted: &[Route], enabled: bool) -> kube::Result<Pass> {
    let mut pass = Pass::default();
    for kind in [Kind::Ingress, Kind::HttpRoute] {
        let api = Api::<DynamicObject>::default_namespaced_with(client.clone(), &kind.resource());
        let mut wanted = Vec::from_iter(wanted.iter().filter(|route| route.kind == kind));
        if !enabled {
            pass.refuse_all(wanted.drain(..), "the chart's router.publishRoutes is off");
        }
        match api.list(&ListParams::default()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {
                pass.is_unsettled |= !wanted.is_empty();
                pass.refuse_all(wanted, "the Gateway API is not installed in this cluster");
            }
            listing => pass.write(&api, wanted, listing?.items).await,
        }
    }
    Ok(pass)
}

impl Pass {
    fn refuse_all<'a>(&mut self, routes: impl IntoIterator<Item = &'a Route>, cause: &str) {
        self.refusals.0.extend(routes.into_iter().map(|route| (route.owner.clone(), cause.to_owned())));
    }

    /// Goes on after a write that fails, so that one bad route holds up no other.
    async fn write(&mut self, api: &Api<DynamicObject>, wanted: Vec<&Route>, present: Vec<DynamicObject>) {
        let mut to_write = routes::name_all(wanted, &present);
        for object in present {
            let name = object.name_any();
            let is_ours = object.labels().contains_key(labels::MANAGED_BY);
            let Some(route) = to_write.remove(&name) else {
                if is_ours && let Err(error) = meitner_cluster::delete(api, &name, object.uid().as_deref(), None).await
                {
                    warn!(name, %error, "cannot delete a published route");
                    self.is_unsettled = true;
                }
                continue;
            };
            if !is_ours {
                self.refusals.0.insert(route.owner, format!("an object that is not Meitner's has the name {name}"));
            } else if object.annotations().get(labels::TEMPLATE) != Some(&route.digest) {
                to_write.insert(name, route);
            } else if let Some(cause) = routes::refusal_in(&object) {
                self.refusals.0.insert(route.owner, cause);
            }
        }
        for (name, route) in to_write {
            self.is_unsettled = true;
            let options = PatchParams::apply(FIELD_MANAGER).force();
            match api.patch(&name, &options, &Patch::Apply(route.manifest)).await {
                Ok(_) => {}
                Err(kube::Error::Api(status)) => drop(self.refusals.0.insert(route.owner, status.message)),
                Err(error) => warn!(name, %error, "cannot publish a route"),
            }
        }
    }
}
