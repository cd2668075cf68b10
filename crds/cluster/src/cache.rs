//! A watched copy of one kind, which also shows this process's own writes at once.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher::{Config, Event};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::Scope;

/// A namespace and a name.
pub type Key = (String, String);

/// Longer than any answer to a write can be on its way.
const TOMBSTONE_LIFE: Duration = Duration::from_secs(120);

pub fn key_of(object: &impl Resource) -> Key {
    (object.meta().namespace.clone().unwrap_or_default(), object.meta().name.clone().unwrap_or_default())
}

type Observer<T> = dyn Fn(&Key, Option<&T>, Option<&T>) + Send + Sync;

/// Holds a `T` for each object of kind `K`.
pub struct Cache<K, T = K> {
    entries: Arc<Mutex<BTreeMap<Key, Entry<T>>>>,
    view: fn(K) -> T,
    observer: Arc<Observer<T>>,
}

struct Entry<T> {
    version: u64,
    /// Absent once deleted, so that a late answer cannot bring the object back.
    value: Option<Arc<T>>,
    at: Instant,
}

impl<K, T> Clone for Cache<K, T> {
    fn clone(&self) -> Self {
        Self { entries: self.entries.clone(), view: self.view, observer: self.observer.clone() }
    }
}

impl<K, T> Cache<K, T>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    T: PartialEq + Send + Sync + 'static,
{
    /// Returns after the first complete listing. `observer` hears of each view that changes, as before and after.
    pub async fn start(
        api: Api<K>,
        labels: &str,
        view: fn(K) -> T,
        observer: impl Fn(&Key, Option<&T>, Option<&T>) + Send + Sync + 'static,
    ) -> Self {
        Self::within(&Scope::default(), api, labels, view, observer).await
    }

    /// Like [`Self::start`], less the namespaces that are not served.
    pub async fn within(
        scope: &Scope,
        api: Api<K>,
        labels: &str,
        view: fn(K) -> T,
        observer: impl Fn(&Key, Option<&T>, Option<&T>) + Send + Sync + 'static,
    ) -> Self {
        let cache = Self { entries: Arc::default(), view, observer: Arc::new(observer) };
        let (listed, first_listing) = oneshot::channel();
        let config =
            Config { label_selector: Some(labels.to_owned()).filter(|it| !it.is_empty()), ..Config::default() };
        tokio::spawn(cache.clone().follow(scope.clone(), api, config.page_size(100), listed));
        first_listing.await.ok();
        cache
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.entries().get(&(namespace.to_owned(), name.to_owned()))?.value.clone()
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.entries().values().filter_map(|entry| entry.value.clone()).collect()
    }

    /// Sorted by name.
    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<T>> {
        let entries = self.entries();
        let within = entries.range((namespace.to_owned(), String::new())..).take_while(|(key, _)| key.0 == namespace);
        within.filter_map(|(_, entry)| entry.value.clone()).collect()
    }

    /// Records an object that the API server has returned, unless a later version is known.
    pub fn put(&self, mut object: K) {
        object.meta_mut().managed_fields = None;
        self.record(key_of(&object), Some(version(&object)), Some(Arc::new((self.view)(object))));
    }

    /// Records that the known version has been deleted.
    pub fn forget(&self, namespace: &str, name: &str) {
        self.record((namespace.to_owned(), name.to_owned()), None, None);
    }

    fn record(&self, key: Key, version: Option<u64>, value: Option<Arc<T>>) {
        let mut entries = self.entries();
        let known = entries.get(&key).map_or(0, |entry| entry.version);
        if version.is_some_and(|version| version <= known) {
            return;
        }
        let entry = Entry { version: version.unwrap_or(known), value: value.clone(), at: Instant::now() };
        let old = entries.insert(key.clone(), entry).and_then(|entry| entry.value);
        drop(entries);
        if old != value {
            (self.observer)(&key, old.as_deref(), value.as_deref());
        }
    }

    async fn follow(self, scope: Scope, api: Api<K>, config: Config, listed: oneshot::Sender<()>) {
        let kind = api.resource_url().to_owned();
        let mut events = watcher(api, config).default_backoff().boxed();
        let (mut listed, mut listing_began, mut swept) = (Some(listed), Instant::now(), Instant::now());
        while let Some(event) = events.next().await {
            match event {
                Ok(event) if !scope.admits(&event) => {}
                Ok(Event::Init) => listing_began = Instant::now(),
                Ok(Event::InitApply(object)) => {
                    self.entries().entry(key_of(&object)).and_modify(|entry| entry.at = Instant::now());
                    self.put(object);
                }
                // Only a complete listing shows what is gone.
                Ok(Event::InitDone) => {
                    let unseen = |(key, entry): (&Key, &Entry<T>)| (entry.at < listing_began).then(|| key.clone());
                    let gone: Vec<_> = self.entries().iter().filter_map(unseen).collect();
                    gone.into_iter().for_each(|key| self.record(key, None, None));
                    listed.take().map(|listed| listed.send(()));
                }
                Ok(Event::Apply(object)) => self.put(object),
                Ok(Event::Delete(object)) => self.record(key_of(&object), Some(version(&object) + 1), None),
                Err(error) => tracing::warn!(kind, %error, "cannot watch"),
            }
            if swept.elapsed() > TOMBSTONE_LIFE {
                swept = Instant::now();
                self.entries().retain(|_, entry| entry.value.is_some() || entry.at.elapsed() < TOMBSTONE_LIFE);
            }
        }
    }

    fn entries(&self) -> MutexGuard<'_, BTreeMap<Key, Entry<T>>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Doubled, so that a deletion can rank just above the version that it carries.
fn version(object: &impl Resource) -> u64 {
    object.meta().resource_version.as_ref().and_then(|text| text.parse::<u64>().ok()).unwrap_or(0).saturating_mul(2)
}
