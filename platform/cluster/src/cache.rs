//! A watched copy of one kind, which also shows this process's own writes at once.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::{Stream, StreamExt};
use kube::Resource;
use kube::api::ObjectMeta;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::{Change, Watch};

/// A namespace and a name.
pub type Key = (String, String);

/// How long a deletion is remembered: longer than any answer to a write can be on its way.
const TOMBSTONE_TTL: Duration = Duration::from_secs(120);

/// The key under which an object is cached.
pub fn key_of(object: &impl Resource) -> Key {
    key_in(object.meta())
}

/// The key of the object that has this metadata.
pub fn key_in(metadata: &ObjectMeta) -> Key {
    (metadata.namespace.clone().unwrap_or_default(), metadata.name.clone().unwrap_or_default())
}

type Observer<T> = dyn Fn(&Key, Option<&T>, Option<&T>) + Send + Sync;

/// The objects of kind `K`, each reduced to the view `T` that its reader needs. Clones share one copy.
pub struct Cache<K, T = K> {
    entries: Arc<Mutex<BTreeMap<Key, Entry<T>>>>,
    view: fn(K) -> T,
    observer: Arc<Observer<T>>,
    changes: Arc<AtomicU64>,
}

struct Entry<T> {
    version: u64,
    /// Absent once deleted, so that a late answer cannot bring the object back.
    value: Option<Arc<T>>,
    at: Instant,
}

impl<K, T> Clone for Cache<K, T> {
    fn clone(&self) -> Self {
        Self {
            entries: self.entries.clone(),
            view: self.view,
            observer: self.observer.clone(),
            changes: self.changes.clone(),
        }
    }
}

impl<K, T> Cache<K, T>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    T: PartialEq + Send + Sync + 'static,
{
    /// Starts to watch, and returns after the first complete listing.
    ///
    /// `observer` is called with the old and the new view whenever one changes.
    pub async fn start(
        watch: Watch<K>,
        view: fn(K) -> T,
        observer: impl Fn(&Key, Option<&T>, Option<&T>) + Send + Sync + 'static,
    ) -> Self {
        let cache = Self { entries: Arc::default(), view, observer: Arc::new(observer), changes: Arc::default() };
        let (listed, first_listing) = oneshot::channel();
        tokio::spawn(cache.clone().follow(watch.changes(), listed));
        first_listing.await.ok();
        cache
    }

    /// The view of one object, if it exists.
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.entries.lock().get(&(namespace.to_owned(), name.to_owned()))?.value.clone()
    }

    /// Every view, sorted by namespace and name.
    pub fn all(&self) -> Vec<Arc<T>> {
        self.entries.lock().values().filter_map(|entry| entry.value.clone()).collect()
    }

    /// The views in one namespace, sorted by name.
    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<T>> {
        let entries = self.entries.lock();
        let within = entries.range((namespace.to_owned(), String::new())..).take_while(|(key, _)| key.0 == namespace);
        within.filter_map(|(_, entry)| entry.value.clone()).collect()
    }

    /// Counts the changes of views. What was read after this count is current for as long as the count stays.
    pub fn changes(&self) -> u64 {
        self.changes.load(Ordering::SeqCst)
    }

    /// Records an object that the API server has returned, unless a later version is known.
    pub fn put(&self, mut object: K) {
        object.meta_mut().managed_fields = None;
        self.record(key_of(&object), Some(version(object.meta())), Some(Arc::new((self.view)(object))));
    }

    /// Records that the known version has been deleted.
    pub fn forget(&self, namespace: &str, name: &str) {
        self.record((namespace.to_owned(), name.to_owned()), None, None);
    }

    fn record(&self, key: Key, version: Option<u64>, value: Option<Arc<T>>) {
        let mut entries = self.entries.lock();
        let known = entries.get(&key).map_or(0, |entry| entry.version);
        if version.is_some_and(|version| version <= known) {
            return;
        }
        let entry = Entry { version: version.unwrap_or(known), value: value.clone(), at: Instant::now() };
        let old = entries.insert(key.clone(), entry).and_then(|entry| entry.value);
        if old != value {
            self.changes.fetch_add(1, Ordering::SeqCst);
            drop(entries);
            (self.observer)(&key, old.as_deref(), value.as_deref());
        }
    }

    async fn follow(self, mut changes: impl Stream<Item = Change<K>> + Unpin, listed: oneshot::Sender<()>) {
        let mut listed = Some(listed);
        let mut listing_began = Instant::now();
        let mut swept = Instant::now();
        while let Some(change) = changes.next().await {
            match change {
                Change::ListingBegan => listing_began = Instant::now(),
                Change::Listed(object) => {
                    self.reset_version(&key_of(&object), listing_began);
                    self.put(object);
                }
                Change::ListingEnded => {
                    self.remove_unlisted(listing_began);
                    if let Some(listed) = listed.take() {
                        listed.send(()).ok();
                    }
                }
                Change::Written(object) => self.put(object),
                Change::Removed(metadata) => self.record(key_in(&metadata), Some(version(&metadata) + 1), None),
            }
            if swept.elapsed() > TOMBSTONE_TTL {
                swept = Instant::now();
                self.entries.lock().retain(|_, entry| entry.value.is_some() || entry.at.elapsed() < TOMBSTONE_TTL);
            }
        }
    }

    /// Lets a listing replace what was known before it began, even with a lower version.
    ///
    /// Versions go back when etcd is restored from a backup.
    fn reset_version(&self, key: &Key, listing_began: Instant) {
        if let Some(entry) = self.entries.lock().get_mut(key).filter(|entry| entry.at < listing_began) {
            entry.version = 0;
        }
    }

    /// Removes what a complete listing did not show. It leaves no tombstone, whose version might be from the future.
    fn remove_unlisted(&self, listing_began: Instant) {
        let gone: Vec<_> = self.entries.lock().extract_if(.., |_, entry| entry.at < listing_began).collect();
        for (key, entry) in gone {
            if let Some(value) = entry.value {
                self.changes.fetch_add(1, Ordering::SeqCst);
                (self.observer)(&key, Some(&value), None);
            }
        }
    }
}

/// An object's version, doubled so that a deletion can rank just above the version that it carries.
fn version(metadata: &ObjectMeta) -> u64 {
    let version = metadata.resource_version.as_ref().and_then(|text| text.parse::<u64>().ok());
    version.unwrap_or(0).saturating_mul(2)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
    use tokio::time::sleep;

    use super::*;

    /// A cache of each object's version, and the API server's end of its watch.
    struct Watched {
        cache: Cache<ConfigMap, String>,
        server: UnboundedSender<Change<ConfigMap>>,
        observed: Arc<Mutex<Vec<String>>>,
    }

    fn object(name: &str, version: u64) -> ConfigMap {
        let metadata =
            ObjectMeta { name: Some(name.into()), resource_version: Some(version.to_string()), ..Default::default() };
        ConfigMap { metadata, ..ConfigMap::default() }
    }

    impl Watched {
        fn new() -> Self {
            let view = |object: ConfigMap| object.metadata.resource_version.unwrap();
            let observed = Arc::new(Mutex::new(Vec::new()));
            let log = observed.clone();
            let observer = move |_: &Key, old: Option<&String>, new: Option<&String>| {
                let [old, new] = [old, new].map(|version| version.map_or("-", String::as_str));
                log.lock().push(format!("{old} to {new}"));
            };
            let cache = Cache { entries: Arc::default(), view, observer: Arc::new(observer), changes: Arc::default() };
            let (server, mut receiver) = unbounded_channel();
            let changes = futures::stream::poll_fn(move |context| receiver.poll_recv(context));
            tokio::spawn(cache.clone().follow(changes, oneshot::channel().0));
            Self { cache, server, observed }
        }

        async fn send(&self, change: Change<ConfigMap>) {
            self.server.send(change).unwrap();
            sleep(Duration::from_millis(1)).await;
        }

        async fn list(&self, objects: &[(&str, u64)]) {
            self.send(Change::ListingBegan).await;
            for (name, version) in objects {
                self.send(Change::Listed(object(name, *version))).await;
            }
            self.send(Change::ListingEnded).await;
        }

        fn versions(&self) -> Vec<String> {
            self.cache.all().iter().map(|version| version.to_string()).collect()
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_listing_from_a_restored_etcd_replaces_later_versions() {
        let watched = Watched::new();
        watched.list(&[("a", 900), ("b", 901)]).await;
        watched.list(&[("a", 10)]).await;
        assert_eq!(watched.versions(), ["10"]);
        watched.send(Change::Written(object("a", 11))).await;
        watched.send(Change::Written(object("b", 12))).await;
        assert_eq!(watched.versions(), ["11", "12"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_listing_does_not_undo_a_write_that_was_made_during_it() {
        let watched = Watched::new();
        watched.send(Change::ListingBegan).await;
        watched.cache.put(object("a", 11));
        watched.cache.put(object("b", 12));
        watched.send(Change::Listed(object("a", 10))).await;
        watched.send(Change::ListingEnded).await;
        assert_eq!(watched.versions(), ["11", "12"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_late_answer_does_not_bring_a_deleted_object_back() {
        let watched = Watched::new();
        watched.list(&[("a", 10)]).await;
        watched.send(Change::Removed(Box::new(object("a", 12).metadata))).await;
        watched.cache.put(object("a", 11));
        assert!(watched.versions().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_watch_that_lags_does_not_undo_our_own_write_or_deletion() {
        let watched = Watched::new();
        watched.list(&[("a", 10), ("b", 11)]).await;
        watched.cache.put(object("a", 13));
        watched.cache.forget("", "b");
        watched.send(Change::Written(object("a", 12))).await;
        watched.send(Change::Written(object("b", 11))).await;
        assert_eq!(watched.versions(), ["13"]);
        watched.send(Change::Written(object("b", 14))).await;
        assert_eq!(watched.versions(), ["13", "14"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_listing_that_breaks_off_removes_nothing() {
        let watched = Watched::new();
        watched.list(&[("a", 10), ("b", 11)]).await;
        watched.send(Change::ListingBegan).await;
        watched.send(Change::Listed(object("a", 10))).await;
        assert_eq!(watched.versions(), ["10", "11"]);
        watched.list(&[("b", 11)]).await;
        assert_eq!(watched.versions(), ["11"]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_observer_is_told_of_each_change_once() {
        let watched = Watched::new();
        watched.list(&[("a", 10)]).await;
        watched.cache.put(object("a", 11));
        watched.send(Change::Written(object("a", 11))).await;
        watched.list(&[("a", 11)]).await;
        watched.list(&[]).await;
        assert_eq!(*watched.observed.lock(), ["- to 10", "10 to 11", "11 to -"]);
        assert_eq!(watched.cache.changes(), 3);
    }

    #[tokio::test(start_paused = true)]
    async fn deletions_are_not_remembered_for_ever() {
        let watched = Watched::new();
        watched.list(&[("a", 10)]).await;
        watched.send(Change::Removed(Box::new(object("a", 12).metadata))).await;
        assert_eq!(watched.cache.entries.lock().len(), 1);
        sleep(2 * TOMBSTONE_TTL).await;
        watched.send(Change::ListingBegan).await;
        assert!(watched.cache.entries.lock().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_namespace_is_not_confused_with_one_that_begins_like_it() {
        let watched = Watched::new();
        for (namespace, version) in [("sho", 1), ("shop", 2), ("shop-2", 3)] {
            let mut object = object("a", version);
            object.metadata.namespace = Some(namespace.into());
            watched.cache.put(object);
        }
        assert_eq!(watched.cache.in_namespace("shop"), [Arc::new("2".to_owned())]);
    }
}
