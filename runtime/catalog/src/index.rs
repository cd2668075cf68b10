//! Turns watch events into snapshots. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::Resource;
use kube::api::ObjectMeta;
use meitner_cluster::{Change, key_in, key_of};
use meitner_crds::{Bundle, CanaryConfig, Function, HTTPTrigger, Phase, Preview, Release, Repository, owner};

use crate::catalog::created;
use crate::{Catalog, Key, LoadedRelease};

#[expect(clippy::large_enum_variant, reason = "each is taken apart as it arrives")]
pub(crate) enum Input {
    Repository(Change<Repository>),
    Preview(Change<Preview>),
    Release(Change<Release>),
    Function(Change<Function>),
    HttpTrigger(Change<HTTPTrigger>),
    Canary(Change<CanaryConfig>),
    Loaded(Release, Bundle),
    /// The Release or its parts are gone or damaged.
    Lost(Key),
}

#[derive(Default)]
pub(crate) struct Index {
    repositories: Listing<Repository>,
    previews: Listing<Preview>,
    releases: Listing<Release>,
    functions: Listing<Function>,
    http_triggers: Listing<HTTPTrigger>,
    canaries: Listing<CanaryConfig>,
    loaded: BTreeMap<Key, LoadedRelease>,
    lost: BTreeSet<Key>,
    /// By Repository UID: the Release that serves. It lags the pointer until the new one has loaded.
    serving: BTreeMap<String, Key>,
    changed: bool,
    started: bool,
}

impl Index {
    pub fn apply(&mut self, input: Input) {
        let serving = &self.serving;
        let visible = |object: &ObjectMeta| {
            owner::is_detached(object) || owner::repository_uid(object).is_none_or(|uid| !serving.contains_key(uid))
        };
        self.changed |= match input {
            Input::Repository(event) => self.repositories.apply(event, |repository| {
                Some((
                    repository.metadata.uid.clone(),
                    repository.spec.verify,
                    repository.spec.previews.clone(),
                    pointer(repository),
                ))
            }),
            Input::Preview(event) => self.previews.apply(event, |preview| {
                Some((preview.metadata.uid.clone(), entrance(preview), pointer(&preview.as_repository())))
            }),
            Input::Release(event) => self.releases.apply(event, |release| {
                let status = release.status.as_ref().filter(|status| status.activation > 0)?;
                Some((status.phase == Phase::Warming, status.activation, status.watch_until.clone()))
            }),
            Input::Function(mut event) => {
                if let Change::Listed(function) | Change::Written(function) = &mut event {
                    function.status = None;
                }
                self.functions.apply(event, |function| visible(function.meta()).then(|| version(function.meta())))
            }
            Input::HttpTrigger(mut event) => {
                if let Change::Listed(trigger) | Change::Written(trigger) = &mut event {
                    trigger.status = None;
                }
                self.http_triggers.apply(event, |trigger| visible(trigger.meta()).then(|| version(trigger.meta())))
            }
            Input::Canary(event) => self.canaries.apply(event, |canary| {
                canary.status.as_ref().map(|status| (canary.spec.clone(), status.trial.clone(), status.weights.clone()))
            }),
            Input::Loaded(release, bundle) => {
                self.lost.remove(&key_of(&release));
                self.loaded.insert(key_of(&release), LoadedRelease::new(release, bundle));
                true
            }
            Input::Lost(key) => self.lost.insert(key),
        };
    }

    /// The Releases whose bundles are needed and not here.
    pub fn missing(&self) -> Vec<Key> {
        self.wanted().into_iter().filter(|key| !self.is_loaded(key)).collect()
    }

    /// A new snapshot, if anything that it would show has changed.
    ///
    /// There is none until every listing is complete and every live Release has been tried: a router that starts must
    /// not take a part for the whole.
    pub fn snapshot(&mut self) -> Option<Catalog> {
        self.started = self.started || self.has_everything();
        if !self.started || !std::mem::take(&mut self.changed) {
            return None;
        }
        self.follow_pointers();
        let mut catalog = Catalog::of_releases(
            self.serving.values().filter_map(|key| self.release(key)).collect(),
            self.warming().filter(|key| !self.is_serving(key)).filter_map(|key| self.release(key)).collect(),
        );
        let with_previews = self.repositories.objects.iter().filter(|(_, repository)| repository.spec.previews.enabled);
        catalog.preview_settings =
            with_previews.map(|(key, repository)| (key.clone(), repository.spec.previews.clone())).collect();
        catalog.owners = self.owners();
        for function in self.functions.objects.values() {
            if catalog.is_plain(function.meta()) {
                catalog.add_function(function.clone());
            }
        }
        for trigger in self.http_triggers.objects.values() {
            if catalog.is_plain(trigger.meta()) {
                catalog.add_http_trigger(trigger.clone());
            }
        }
        self.canaries.objects.values().for_each(|canary| catalog.follow_canary(canary));
        Some(catalog)
    }

    fn has_everything(&self) -> bool {
        let mut pointers = self.subjects().filter_map(|subject| pointer(&subject));
        [
            self.repositories.listed,
            self.previews.listed,
            self.releases.listed,
            self.functions.listed,
            self.http_triggers.listed,
            self.canaries.listed,
        ] == [true; 6]
            && pointers.all(|key| self.is_loaded(&key) || self.lost.contains(&key))
    }

    fn follow_pointers(&mut self) {
        let next = self.subjects().filter_map(|repository| {
            let uid = repository.metadata.uid.clone()?;
            let key = pointer(&repository).filter(|key| self.is_loaded(key));
            Some((uid.clone(), key.or_else(|| self.serving.get(&uid).cloned())?))
        });
        self.serving = next.collect();
        let mut needed = self.wanted();
        needed.extend(self.serving.values().cloned());
        self.loaded.retain(|key, _| needed.contains(key));
        self.lost.retain(|key| needed.contains(key));
    }

    /// The Repositories whose plain copies are not served. Where the live Release is lost and no other is at hand,
    /// the copies are all that is left, and they serve until the reconciler has made a new one.
    fn owners(&self) -> BTreeSet<String> {
        let owners = self.repositories.objects.values().filter_map(|repository| {
            let uid = repository.metadata.uid.as_deref()?;
            let lost = pointer(repository).is_some_and(|key| self.lost.contains(&key));
            (self.serving.contains_key(uid) || !lost).then(|| uid.to_owned())
        });
        owners.collect()
    }

    /// Everything that has a pointer.
    fn subjects(&self) -> impl Iterator<Item = Arc<Repository>> {
        let previews = self.previews.objects.values().map(|preview| Arc::new(preview.as_repository()));
        self.repositories.objects.values().cloned().chain(previews)
    }

    fn warming(&self) -> impl Iterator<Item = &Key> {
        self.releases.objects.iter().filter(|(_, release)| release.phase() == Phase::Warming).map(|(key, _)| key)
    }

    fn wanted(&self) -> BTreeSet<Key> {
        let pointers = self.subjects().filter_map(|subject| pointer(&subject));
        pointers.chain(self.warming().cloned()).collect()
    }

    fn is_serving(&self, key: &Key) -> bool {
        self.serving.values().any(|serving| serving == key)
    }

    /// A name can come back with other contents, after its Repository was deleted and made again.
    fn is_loaded(&self, key: &Key) -> bool {
        self.loaded.get(key).is_some_and(|loaded| {
            self.releases.objects.get(key).is_none_or(|listed| listed.metadata.uid == loaded.release.metadata.uid)
        })
    }

    fn release(&self, key: &Key) -> Option<Arc<LoadedRelease>> {
        let mut loaded = self.loaded.get(key)?.clone();
        if let Some(listed) = self.releases.objects.get(key) {
            if listed.metadata.uid != loaded.release.metadata.uid && !self.is_serving(key) {
                return None;
            }
            if listed.metadata.uid == loaded.release.metadata.uid {
                loaded.release = listed.clone();
            }
        }
        let subject = loaded.release.spec.repository.clone();
        if loaded.sandbox().is_some() {
            loaded.entrance = entrance(self.previews.objects.get(&(key.0.clone(), subject.replacen('.', "-", 1)))?);
        }
        let repository = self.repositories.objects.get(&(key.0.clone(), subject.split('.').next()?.to_owned()))?;
        loaded.verify = repository.spec.verify;
        loaded.created = created(&**repository);
        Some(Arc::new(loaded))
    }
}

fn entrance(preview: &Preview) -> (String, String) {
    (preview.spec.host.clone(), preview.spec.token_sha256.clone())
}

fn pointer(repository: &Repository) -> Option<Key> {
    let name = &repository.status.as_ref()?.live_release;
    (!name.is_empty()).then(|| (key_of(repository).0, name.clone()))
}

/// All of an object that a write to its status leaves alone.
fn version(object: &ObjectMeta) -> ObjectMeta {
    ObjectMeta { resource_version: None, ..object.clone() }
}

/// The objects of one kind. A new listing replaces the old only once it is complete.
struct Listing<K> {
    objects: BTreeMap<Key, Arc<K>>,
    incoming: BTreeMap<Key, Arc<K>>,
    listed: bool,
}

impl<K> Default for Listing<K> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), incoming: BTreeMap::new(), listed: false }
    }
}

impl<K: Resource> Listing<K> {
    /// Returns whether the `view` of an object changed.
    fn apply<V: PartialEq>(&mut self, event: Change<K>, view: impl Fn(&K) -> Option<V>) -> bool {
        match event {
            Change::Written(object) => {
                let new = view(&object);
                self.objects.insert(key_of(&object), Arc::new(object)).and_then(|old| view(&old)) != new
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
                self.listed = true;
                true
            }
        }
    }
}

#[cfg(test)]
mod tests;
