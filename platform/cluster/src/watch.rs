//! The events of one kind, as every component reads them: within its scope, and less the objects it cannot read.

use std::fmt::Debug;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, future};
use jiff::Timestamp;
use k8s_openapi::NamespaceResourceScope;
use kube::api::{ApiResource, DynamicObject, ObjectMeta, Patch, PatchParams};
use kube::runtime::watcher::{self, Config, Event};
use kube::runtime::{WatchStreamExt, watcher as watch_once};
use kube::{Api, Client, Resource};
use meitner_crds::condition::Health;
use serde::de::DeserializeOwned;
use serde_json::json;
use tracing::warn;

use crate::{Events, Parsed, Scope, Unreadable};

/// The reason in the status and the Event of an object that cannot be read.
const UNREADABLE: &str = "Unreadable";
const PAGE_SIZE: u32 = 100;
/// Each watch is renewed after this long. Nothing else shows that its connection died while a node was unplugged.
const WATCH_SECONDS: u32 = 55;

/// What to watch. An object that cannot be read counts as absent, so that a restart changes nothing.
pub struct Watch<K> {
    api: Api<Parsed<K>>,
    config: Config,
    filter: Filter,
}

/// What a watch tells. Objects come without their managed fields.
#[derive(Debug)]
pub enum Change<K> {
    /// Every object that exists will now be [`Change::Listed`], until [`Change::ListingEnded`].
    ListingBegan,
    /// One object of a listing.
    Listed(K),
    /// Whatever was known and has not been listed is gone.
    ListingEnded,
    /// The object was made or changed.
    Written(K),
    /// The object was deleted, or can no longer be read.
    Removed(Box<ObjectMeta>),
}

/// Decides which objects a watch passes on.
struct Filter {
    resource: ApiResource,
    scope: Scope,
    /// Set in the one component that writes the kind's status.
    reporter: Option<(Client, Events)>,
}

impl<K> Watch<K>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    /// Every object of a kind, in all namespaces.
    pub fn all(client: &Client) -> Self
    where
        K::DynamicType: Default,
    {
        Self::all_with(client, &K::DynamicType::default())
    }

    /// The same for a kind that is chosen at run time.
    pub fn all_with(client: &Client, kind: &K::DynamicType) -> Self {
        Self {
            api: Api::all_with(client.clone(), kind),
            config: Config::default().page_size(PAGE_SIZE).timeout(WATCH_SECONDS),
            filter: Filter { resource: ApiResource::erase::<K>(kind), scope: Scope::default(), reporter: None },
        }
    }

    /// Only those in the component's own namespace.
    pub fn in_own_namespace(self) -> Self
    where
        K: Resource<Scope = NamespaceResourceScope>,
    {
        Self { api: self.api.constrain_default(), ..self }
    }

    /// Only those that match a label selector.
    pub fn labels(self, selector: &str) -> Self {
        Self { config: self.config.labels(selector), ..self }
    }

    /// Only those in the namespaces that are served.
    pub fn within(mut self, scope: &Scope) -> Self {
        self.filter.scope = scope.clone();
        self
    }

    /// Has each object that cannot be read say why, in its status and in an Event from `component`.
    pub fn reporting_as(mut self, component: &'static str) -> Self {
        let client = self.api.clone().into_client();
        self.filter.reporter = Some((client.clone(), Events::new(client, component)));
        self
    }

    /// The changes, for ever. Failures are logged, and tried again after a pause.
    pub fn changes(self) -> BoxStream<'static, Change<K>> {
        let Self { api, config, filter } = self;
        let watches = stream::repeat_with(move || until_unreachable(watch_once(api.clone(), config.clone()).boxed()));
        let events = watches.flatten().default_backoff().filter_map(move |event| {
            future::ready(match event {
                Ok(event) => filter.apply(event),
                Err(error) => {
                    warn!(kind = filter.resource.kind, %error, "cannot watch");
                    None
                }
            })
        });
        events.boxed()
    }
}

/// Ends a watch once the API server has been out of reach, so that the next one begins with a listing.
///
/// The server may come back from a backup. A watch that resumed at a version from its future would stay silent.
fn until_unreachable<K>(
    events: BoxStream<'static, watcher::Result<Event<K>>>,
) -> impl Stream<Item = watcher::Result<Event<K>>> {
    stream::unfold(Some(events), async |events| {
        let mut events = events?;
        let event = events.next().await?;
        let is_last = matches!(event, Err(watcher::Error::WatchStartFailed(_)));
        Some((event, if is_last { None } else { Some(events) }))
    })
}

impl Filter {
    fn apply<K: Resource>(&self, event: Event<Parsed<K>>) -> Option<Change<K>> {
        match event {
            Event::Init => Some(Change::ListingBegan),
            Event::InitDone => Some(Change::ListingEnded),
            Event::InitApply(object) | Event::Apply(object) | Event::Delete(object) if !self.serves(&object) => None,
            Event::InitApply(object) => self.read(object).ok().map(Change::Listed),
            Event::Apply(object) => Some(self.read(object).map_or_else(Change::Removed, Change::Written)),
            Event::Delete(object) => Some(Change::Removed(Box::new(object.meta().clone()))),
        }
    }

    fn serves(&self, object: &impl Resource) -> bool {
        self.scope.has(object.meta().namespace.as_deref().unwrap_or_default())
    }

    /// The object; or its metadata, once it has been reported as unreadable.
    fn read<K: Resource>(&self, object: Parsed<K>) -> Result<K, Box<ObjectMeta>> {
        match object.0 {
            Ok(mut object) => {
                object.meta_mut().managed_fields = None;
                Ok(object)
            }
            Err(unreadable) => {
                self.report(&unreadable);
                Err(Box::new(unreadable.metadata))
            }
        }
    }

    fn report(&self, unreadable: &Unreadable) {
        let Unreadable { metadata, cause, conditions } = unreadable;
        let namespace = metadata.namespace.clone().unwrap_or_default();
        let name = metadata.name.clone().unwrap_or_default();
        warn!(kind = self.resource.kind, namespace, name, cause, "passing over an object that cannot be read");
        let Some((client, events)) = self.reporter.clone() else { return };
        let message = format!("Meitner cannot read it, and acts as if it were not there: {cause}");
        let mut stated = conditions.clone();
        Health::Stalled.state(&mut stated, UNREADABLE, &message, metadata.generation, Timestamp::now());
        if stated == *conditions {
            return;
        }
        let patch = Patch::Merge(json!({
            // If it has been mended meanwhile, this is refused.
            "metadata": {"resourceVersion": metadata.resource_version},
            "status": {"observedGeneration": metadata.generation, "conditions": stated},
        }));
        let api = Api::<Parsed<DynamicObject>>::namespaced_with(client, &namespace, &self.resource);
        let resource = self.resource.clone();
        tokio::spawn(async move {
            match api.patch_status(&name, &PatchParams::default(), &patch).await {
                Ok(written) => events.warning(written.object_ref(&resource), UNREADABLE, &message),
                Err(error) => warn!(kind = resource.kind, namespace, name, %error, "cannot write the status"),
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use kube::core::Status;
    use meitner_crds::Function;

    use super::*;

    fn function(namespace: &str, idle_seconds: i64) -> Parsed<Function> {
        let object = json!({"metadata": {"name": "f", "namespace": namespace}, "spec": {"idletimeout": idle_seconds}});
        serde_json::from_str(&object.to_string()).unwrap()
    }

    fn filter() -> Filter {
        let scope = Scope::new(&["shop".into()], &[]);
        Filter { resource: ApiResource::erase::<Function>(&()), scope, reporter: None }
    }

    #[test]
    fn an_unreadable_object_is_absent_whether_it_is_listed_or_written() {
        assert!(filter().apply(Event::InitApply(function("shop", 9_999_999_999))).is_none());
        assert!(matches!(filter().apply(Event::Apply(function("shop", 9_999_999_999))), Some(Change::Removed(_))));
        assert!(matches!(filter().apply(Event::Apply(function("shop", 9))), Some(Change::Written(_))));
    }

    #[test]
    fn a_namespace_that_is_not_served_has_no_events() {
        assert!(filter().apply(Event::Apply(function("other", 9))).is_none());
    }

    #[tokio::test]
    async fn a_watch_is_not_resumed_after_an_outage() {
        let outage = watcher::Error::WatchStartFailed(kube::Error::Api(Status::failure("down", "Down").boxed()));
        let events = stream::iter([Ok(Event::<()>::InitDone), Err(outage), Ok(Event::Apply(()))]).boxed();
        assert_eq!(until_unreachable(events).count().await, 2);
    }
}
