//! What all workers share: the clients and the caches.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::DynamicObject;
use kube::{Api, Client, Resource};
use meitner_cluster::{Cache, Events, Term, Watch};
use meitner_crds::{Bundle, Package, Preview, Release, Repository, names};
use meitner_specs::Parsed;

use crate::metrics::Metrics;
use crate::observed::{KINDS, ObservedObject, PackageView, resource};
use crate::{COMPONENT, Reconciler, Settings, lock};

pub(crate) struct Context {
    pub client: Client,
    pub term: Term,
    pub events: Events,
    pub metrics: Metrics,
    pub settings: Settings,
    pub repositories: Cache<Repository>,
    pub previews: Cache<Preview>,
    pub releases: Cache<Release>,
    pub packages: Cache<Package, PackageView>,
    /// By kind.
    pub objects: BTreeMap<&'static str, Cache<DynamicObject, ObservedObject>>,
    /// By Repository UID. Its plain objects lag a switch, and its routes are taken from the switch on.
    pub live: Mutex<HashMap<String, Arc<Bundle>>>,
    /// By Repository UID.
    pub parsed: Mutex<HashMap<String, Arc<Mutex<Parsed>>>>,
    /// By Preview UID: the Packages that it needs. One that is not here has not been looked at yet.
    pub previewed: Mutex<HashMap<String, Vec<String>>>,
    /// Held from the last check of a Release's routes until it is in `live`.
    pub switching: tokio::sync::Mutex<()>,
}

impl Context {
    pub async fn start(reconciler: &Reconciler, term: Term, settings: Settings) -> Self {
        let (client, wakers) = (&reconciler.client, &reconciler.wakers);
        let objects = KINDS.map(|kind| async move {
            let watch = Watch::all_with(client, &resource(kind)).within(&reconciler.scope);
            (kind, Cache::start(watch, ObservedObject::of, wakers.observer()).await)
        });
        let (previews, releases, packages, objects) = tokio::join!(
            Cache::start(
                Watch::all(client).reporting_as(COMPONENT),
                std::convert::identity,
                wakers.and_leader(&reconciler.changed)
            ),
            Cache::start(Watch::all(client).reporting_as(COMPONENT), std::convert::identity, wakers.observer()),
            Cache::start(Watch::all(client).labels(names::REPOSITORY), PackageView::of, wakers.observer()),
            futures::future::join_all(objects),
        );
        Self {
            client: client.clone(),
            term,
            events: Events::new(client.clone(), COMPONENT),
            metrics: reconciler.metrics.clone(),
            settings,
            repositories: reconciler.repositories.clone(),
            previews,
            releases,
            packages,
            objects: objects.into_iter().collect(),
            live: Mutex::default(),
            parsed: Mutex::default(),
            previewed: Mutex::default(),
            switching: tokio::sync::Mutex::default(),
        }
    }

    pub fn previews_of(&self, repository: &Repository) -> Vec<Arc<Preview>> {
        let mut previews = self.previews.in_namespace(repository.metadata.namespace.as_deref().unwrap_or_default());
        let is_its = |owner: &OwnerReference| Some(&owner.uid) == repository.metadata.uid.as_ref();
        previews.retain(|preview| preview.metadata.owner_references.iter().flatten().any(is_its));
        previews
    }

    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    pub fn plain_api(&self, namespace: &str, kind: &str) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), namespace, &resource(kind))
    }

    /// A directory for each Repository, as whoever can use one can read all that is in it.
    pub fn git_cache(&self, repository_uid: &str) -> PathBuf {
        self.settings.git_cache.join(repository_uid)
    }

    pub fn forget(&self, repository_uid: &str) {
        lock(&self.live).remove(repository_uid);
        lock(&self.parsed).remove(repository_uid);
        lock(&self.previewed).remove(repository_uid);
        let directory = self.git_cache(repository_uid);
        tokio::spawn(async move { tokio::fs::remove_dir_all(directory).await.ok() });
    }
}
