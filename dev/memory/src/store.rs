//! The objects, and a log of their latest changes for watches.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;

use crate::error::ApiError;
use crate::files::Files;
use crate::request::Target;

/// The most that the log holds. A watch that falls further behind must list again.
const MAX_LOG_BYTES: usize = 16 << 20;
/// Leases are not saved: the next process would wait for a leader that is gone.
const LEASES: &str = "leases.coordination.k8s.io";
/// Nor are Secrets, so that no decrypted value reaches the disk.
const SECRETS: &str = "secrets";

#[derive(Clone, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct Key {
    pub resource: String,
    pub namespace: Option<String>,
    pub name: String,
}

/// One version of an object.
pub(crate) struct Object {
    pub key: Key,
    pub metadata: ObjectMeta,
    pub json: Bytes,
}

/// One write, as watches see it.
pub(crate) struct Change {
    revision: u64,
    /// The metadata before the write. Absent if it made the object.
    pub before: Option<ObjectMeta>,
    /// The object after the write, or as it was deleted.
    pub object: Arc<Object>,
    pub is_deletion: bool,
}

#[derive(Default)]
pub(crate) struct Store {
    objects: BTreeMap<Key, Arc<Object>>,
    uids: HashSet<String>,
    /// The number of the last write, which is the resource version of what it wrote.
    pub revision: watch::Sender<u64>,
    log: VecDeque<Change>,
    log_bytes: usize,
    files: Option<Files>,
}

impl Object {
    fn new(resource: String, value: &Value) -> serde_json::Result<Self> {
        let metadata = ObjectMeta::deserialize(&value["metadata"])?;
        let key =
            Key { resource, namespace: metadata.namespace.clone(), name: metadata.name.clone().unwrap_or_default() };
        Ok(Self { key, metadata, json: value.to_string().into() })
    }

    pub fn value(&self) -> Value {
        serde_json::from_slice(&self.json).expect("it was written as JSON")
    }

    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    /// Whether it belongs to the collection that a request names.
    pub fn is_in(&self, collection: &Target) -> bool {
        let Key { resource, namespace, .. } = &self.key;
        *resource == collection.resource && (collection.namespace.is_none() || *namespace == collection.namespace)
    }
}

impl Store {
    /// A store that begins with what `files` has, and saves each write there.
    pub fn open(files: Files) -> io::Result<Self> {
        let mut store = Self::default();
        let mut revision = 0;
        for (resource, value) in files.load()? {
            let object = Object::new(resource, &value)?;
            revision =
                revision.max(object.metadata.resource_version.as_ref().and_then(|it| it.parse().ok()).unwrap_or(0));
            store.insert(Arc::new(object));
        }
        store.revision.send_replace(revision);
        store.files = Some(files);
        // The last process may have ended between deleting an owner and its dependents.
        store.collect_garbage()?;
        Ok(store)
    }

    pub fn get(&self, key: &Key) -> Option<&Arc<Object>> {
        self.objects.get(key)
    }

    pub fn list<'a>(&'a self, collection: &'a Target) -> impl Iterator<Item = &'a Arc<Object>> {
        self.objects.values().filter(|object| object.is_in(collection))
    }

    /// The writes after a revision, unless the log has lost some of them.
    pub fn changes_since(&self, revision: u64) -> Result<impl Iterator<Item = &Change>, ApiError> {
        let forgotten = self.log.front().map_or(*self.revision.borrow(), |oldest| oldest.revision - 1);
        let skipped = revision.checked_sub(forgotten).ok_or(ApiError::Expired)?;
        Ok(self.log.iter().skip(skipped as usize))
    }

    /// Writes an object under the next resource version.
    pub fn put(&mut self, resource: &str, value: Value) -> Result<Arc<Object>, ApiError> {
        let object = self.stamp(resource, value).map_err(ApiError::bad_request)?;
        if let Some(files) = &self.files
            && ![LEASES, SECRETS].contains(&resource)
        {
            files.save(object.uid(), resource, &object.json)?;
        }
        let before = self.insert(object.clone());
        self.record(before.map(|before| before.metadata.clone()), object.clone(), false);
        if self.is_orphan(&object) {
            self.delete(&object)?;
        }
        Ok(object)
    }

    /// Deletes an object, and all that it alone owns.
    pub fn delete(&mut self, object: &Object) -> io::Result<()> {
        self.remove(object)?;
        self.collect_garbage()
    }

    fn collect_garbage(&mut self) -> io::Result<()> {
        loop {
            let orphans: Vec<_> = self.objects.values().filter(|object| self.is_orphan(object)).cloned().collect();
            if orphans.is_empty() {
                return Ok(());
            }
            for orphan in orphans {
                self.remove(&orphan)?;
            }
        }
    }

    /// Whether an object has owners, and all of them are gone.
    fn is_orphan(&self, object: &Object) -> bool {
        let owners = object.metadata.owner_references.as_deref().unwrap_or_default();
        !owners.is_empty() && owners.iter().all(|owner| !self.uids.contains(&owner.uid))
    }

    fn insert(&mut self, object: Arc<Object>) -> Option<Arc<Object>> {
        self.uids.insert(object.uid().to_owned());
        self.objects.insert(object.key.clone(), object)
    }

    fn remove(&mut self, object: &Object) -> io::Result<()> {
        if let Some(files) = &self.files {
            files.remove(object.uid())?;
        }
        self.objects.remove(&object.key);
        self.uids.remove(object.uid());
        let deleted = self.stamp(&object.key.resource, object.value())?;
        self.record(Some(object.metadata.clone()), deleted, true);
        Ok(())
    }

    /// Gives an object the resource version of the next write.
    fn stamp(&self, resource: &str, mut value: Value) -> serde_json::Result<Arc<Object>> {
        value["metadata"]["resourceVersion"] = (*self.revision.borrow() + 1).to_string().into();
        Object::new(resource.to_owned(), &value).map(Arc::new)
    }

    fn record(&mut self, before: Option<ObjectMeta>, object: Arc<Object>, is_deletion: bool) {
        let revision = *self.revision.borrow() + 1;
        self.log_bytes += object.json.len();
        self.log.push_back(Change { revision, before, object, is_deletion });
        while self.log_bytes > MAX_LOG_BYTES
            && let Some(oldest) = self.log.pop_front()
        {
            self.log_bytes -= oldest.object.json.len();
        }
        self.revision.send_replace(revision);
    }
}
