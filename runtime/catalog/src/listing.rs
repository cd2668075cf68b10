//! The watched objects of one kind.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::Resource;
use meitner_cluster::{Change, Key, key_in, key_of};

/// The objects of one kind. A new listing replaces the old only once it is complete.
pub(crate) struct Listing<K> {
    pub objects: BTreeMap<Key, Arc<K>>,
    /// Whether a listing has ever been completed.
    pub is_listed: bool,
    /// The listing that is under way.
    incoming: BTreeMap<Key, Arc<K>>,
}

impl<K> Default for Listing<K> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), is_listed: false, incoming: BTreeMap::new() }
    }
}

impl<K: Resource> Listing<K> {
    pub fn get(&self, namespace: &str, name: &str) -> Option<&Arc<K>> {
        self.objects.get(&(namespace.to_owned(), name.to_owned()))
    }

    /// Records a change, and returns whether it matters. `view` is the part of an object that does, if any.
    pub fn apply<V: PartialEq>(&mut self, change: Change<K>, view: impl Fn(&Arc<K>) -> Option<V>) -> bool {
        match change {
            Change::Written(object) => {
                let object = Arc::new(object);
                let new = view(&object);
                let old = self.objects.insert(key_of(&*object), object).and_then(|old| view(&old));
                old != new
            }
            Change::Removed(metadata) => {
                self.objects.remove(&key_in(&metadata)).is_some_and(|old| view(&old).is_some())
            }
            Change::ListingBegan => {
                self.incoming.clear();
                false
            }
            Change::Listed(object) => {
                self.incoming.insert(key_of(&object), Arc::new(object));
                false
            }
            Change::ListingEnded => {
                self.objects = std::mem::take(&mut self.incoming);
                self.is_listed = true;
                true
            }
        }
    }
}
