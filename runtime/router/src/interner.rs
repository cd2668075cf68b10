//! Lets the tables of one snapshot after another share a value, such as a route's counts or its rate limit.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// Gives out one value for each key, for as long as anyone holds that value.
pub(crate) struct Interner<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K: Clone + Eq + Hash, V> Interner<K, V> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn get_or_make(&self, key: &K, make: impl FnOnce() -> V) -> Arc<V> {
        let mut known = self.0.lock();
        if let Some(value) = known.get(key).and_then(Weak::upgrade) {
            return value;
        }
        if known.len() == known.capacity() {
            known.retain(|_, value| value.strong_count() > 0);
        }
        let value = Arc::new(make());
        known.insert(key.clone(), Arc::downgrade(&value));
        value
    }

    /// The values that are still held, of the keys that are wanted.
    pub fn select(&self, is_wanted: impl Fn(&K) -> bool) -> Vec<Arc<V>> {
        self.0.lock().iter().filter(|(key, _)| is_wanted(key)).filter_map(|(_, value)| value.upgrade()).collect()
    }
}
