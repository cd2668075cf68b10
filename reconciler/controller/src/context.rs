//! What all of a leader's tasks share: the client, the caches and the settings.

use std::collections::BTreeMap;
use std::convert::identity;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::NamespaceResourceScope;
use kube::api::DynamicObject;
use kube::{Api, Client, Resource, ResourceExt};
use meitner_cluster::{Cache, Events, Scope, Term, Watch};
use meitner_crds::track::TrackId;
use meitner_crds::{Kind, Package, Preview, Release, Repository, RuntimeImages, names};
use meitner_plan::observed::{ObservedObject, ObservedPackage};
use meitner_plan::previews::PreviewHosts;
use meitner_store_protocol::StoreClient;

use crate::COMPONENT;
use crate::archives::ArchiveStore;
use crate::gates::GateCaller;
use crate::metrics::Metrics;
use crate::secrets::KeyStore;
use crate::signals::Wakers;
use crate::source::Source;
use crate::store::{HoldsCache, PreviewData};
use crate::tracks::Tracks;

/// What differs between a cluster's reconciler and that of `meitner dev`.
pub struct Settings {
    /// Where commits come from.
    pub source: Arc<dyn Source>,
    /// Where large archives go.
    pub archives: Arc<dyn ArchiveStore>,
    /// Where an archive is written before it is stored.
    pub scratch: PathBuf,
    /// How previews get their hosts.
    pub preview_hosts: PreviewHosts,
    /// The images of the runtimes that need no Environment, by name.
    pub runtimes: BTreeMap<String, RuntimeImages>,
    /// Where the keys for Secrets from Git are.
    pub key_store: KeyStore,
    /// What calls `before` functions and checks.
    pub gates: Arc<dyn GateCaller>,
    /// The durable store, if the installation has one.
    pub store: Option<StoreClient>,
    /// Tells the planner the time.
    pub clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
}

/// The caches that only a leader needs.
pub(crate) struct Caches {
    pub previews: Cache<Preview>,
    pub releases: Cache<Release>,
    pub packages: Cache<Package, ObservedPackage>,
    pub objects: BTreeMap<Kind, Cache<DynamicObject, ObservedObject>>,
}

pub(crate) struct Context {
    pub client: Client,
    pub term: Term,
    pub events: Events,
    pub metrics: Metrics,
    pub settings: Settings,
    pub wakers: Wakers,
    pub repositories: Cache<Repository>,
    pub caches: Caches,
    pub tracks: Tracks,
    pub holds: HoldsCache,
    pub preview_data: PreviewData,
    /// Held from the last check of a Release's routes until other tracks can see that it has them.
    pub switching: tokio::sync::Mutex<()>,
    /// Written while Secrets are pruned, so that none is deleted just after a new Release has found it there.
    pub pruning_secrets: tokio::sync::RwLock<()>,
}

impl Caches {
    /// Returns once every kind has been listed.
    pub async fn start(client: &Client, scope: &Scope, wakers: &Wakers) -> Self {
        let objects = Kind::ALL.iter().map(|&kind| async move {
            let watch = Watch::all_with(client, &kind.resource()).within(scope);
            (kind, Cache::start(watch, ObservedObject::of, wakers.observer()).await)
        });
        let (previews, releases, packages, objects) = tokio::join!(
            Cache::start(Watch::all(client).reporting_as(COMPONENT), identity, wakers.track_observer()),
            Cache::start(Watch::all(client).reporting_as(COMPONENT), identity, wakers.observer()),
            Cache::start(Watch::all(client).labels(names::REPOSITORY), ObservedPackage::of, wakers.observer()),
            futures::future::join_all(objects),
        );
        Self { previews, releases, packages, objects: objects.into_iter().collect() }
    }
}

impl Context {
    /// The Previews that a Repository owns.
    pub fn previews_of(&self, repository: &Repository) -> Vec<Arc<Preview>> {
        let mut previews = self.caches.previews.in_namespace(&repository.namespace().unwrap_or_default());
        previews.retain(|preview| is_owned_by(&**preview, repository.metadata.uid.as_deref().unwrap_or_default()));
        previews
    }

    /// The Releases that name a track, oldest first. Those of a deleted track of the same name may be among them.
    pub fn releases_of(&self, namespace: &str, track: &TrackId) -> Vec<Arc<Release>> {
        let name = track.to_string();
        let mut releases = self.caches.releases.in_namespace(namespace);
        releases.retain(|release| release.spec.repository == name);
        releases.sort_by_key(|release| release.spec.sequence);
        releases
    }

    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// The API of a kind that a Repository applies.
    pub fn object_api(&self, namespace: &str, kind: Kind) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), namespace, &kind.resource())
    }
}

pub(crate) fn is_owned_by(object: &impl Resource, uid: &str) -> bool {
    object.owner_references().iter().any(|owner| owner.uid == uid)
}
