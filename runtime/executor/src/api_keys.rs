//! Keeps routers told of the API keys of every route that is served or warming. It does no I/O.

use std::collections::BTreeMap;

use meitner_catalog::{Catalog, LoadedRelease};
use meitner_wire::api_keys::{KeySource, KeysOrCause};
use meitner_wire::link::ToRouter;

/// What routers have been told. A source whose Secret has not been read yet has `None`.
#[derive(Default)]
pub(crate) struct RouteKeys(BTreeMap<KeySource, Option<KeysOrCause>>);

impl RouteKeys {
    /// Takes the present keys from `look_up`, and returns what every router must be told.
    pub fn follow(&mut self, catalog: &Catalog, look_up: impl Fn(&KeySource) -> Option<KeysOrCause>) -> Vec<ToRouter> {
        let of_releases = catalog.live.iter().chain(&catalog.warming).flat_map(LoadedRelease::http_triggers);
        let plain = catalog.http_triggers.values().filter(|it| it.release.is_none()).map(|it| (**it).clone());
        let mut present = BTreeMap::new();
        let mut messages = Vec::new();
        for trigger in of_releases.chain(plain) {
            let Some(source) = trigger.key_source().filter(|source| !present.contains_key(source)) else { continue };
            let told = self.0.get(&source).cloned().flatten();
            let changed = look_up(&source).filter(|keys| Some(keys) != told.as_ref());
            messages.extend(changed.clone().map(|keys| ToRouter::ApiKeys { source: source.clone(), keys }));
            present.insert(source, changed.or(told));
        }
        let has_other_sources = !present.keys().eq(self.0.keys());
        self.0 = present;
        if has_other_sources {
            messages.push(self.sources());
        }
        messages
    }

    /// What a router that has just connected must be told.
    pub fn all(&self) -> impl Iterator<Item = ToRouter> {
        let known = self.0.iter().filter_map(|(source, keys)| Some((source.clone(), keys.clone()?)));
        known.map(|(source, keys)| ToRouter::ApiKeys { source, keys }).chain([self.sources()])
    }

    fn sources(&self) -> ToRouter {
        ToRouter::KeySources { in_use: self.0.keys().cloned().collect() }
    }
}

#[cfg(test)]
mod tests {
    use meitner_wire::api_keys::ApiKeys;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{preview, release};

    fn catalog() -> Catalog {
        let trigger = |name| json!({"metadata": {"name": name, "namespace": "n"}, "spec": {"auth": {"apiKey": {"secret": "keys"}}}});
        let bundle = json!({"httpTriggers": [trigger("a"), trigger("b")]});
        Catalog::of_releases(vec![preview("shop.pr-7-1", bundle.clone())], vec![release("shop-1", bundle)])
    }

    fn keys(key: &str) -> Option<KeysOrCause> {
        Some(ApiKeys::of_secret("keys", [("ada", key.as_bytes())]))
    }

    #[test]
    fn routers_hear_of_each_change_once_and_a_secret_that_is_being_read_is_none() {
        let mut told = RouteKeys::default();
        assert_eq!(told.follow(&catalog(), |_| keys("one")).len(), 3);
        assert_eq!(told.follow(&catalog(), |_| keys("one")), []);
        assert_eq!(told.follow(&catalog(), |_| None), []);
        assert_eq!(told.all().count(), 3);
        assert_eq!(told.follow(&catalog(), |_| keys("two")).len(), 2);
        assert_eq!(told.follow(&Catalog::default(), |_| None), [ToRouter::KeySources { in_use: Vec::new() }]);
    }
}
