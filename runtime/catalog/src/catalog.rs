//! The snapshot itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::Resource;
use kube::api::ObjectMeta;
use meitner_cluster::{Key, key_of};
use meitner_crds::validate::Validate;
use meitner_crds::{Function, HTTPTrigger, MessageQueueTrigger, Previews, Workflow, owner};

use crate::release::{LoadedRelease, PreviewKey};
use crate::served::{ServedFunction, ServedTrigger};
use crate::track::{ServedTrack, StandbyRelease};
use crate::work::{ServedTopicTrigger, ServedWorkflow};

/// All that is served at one moment. Its objects have no status, and those from a Release have no UID.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// The production track of each Repository that serves. A preview's catalog has that preview's track alone.
    pub tracks: Vec<ServedTrack>,
    /// The function that each name stands for: a plain one, or that of a track's main Release.
    pub functions: BTreeMap<Key, Arc<ServedFunction>>,
    /// The same for HTTPTriggers. A trigger's functions are in its own namespace.
    pub http_triggers: BTreeMap<Key, Arc<ServedTrigger>>,
    /// The same for Workflows.
    pub workflows: BTreeMap<Key, Arc<ServedWorkflow>>,
    /// The same for the MessageQueueTriggers that read a topic of the store.
    pub topic_triggers: BTreeMap<Key, Arc<ServedTopicTrigger>>,
    /// A catalog for each preview, so that nothing in a preview can name anything outside it.
    pub previews: BTreeMap<PreviewKey, Catalog>,
    /// The settings of each Repository that has previews on.
    pub preview_settings: BTreeMap<Key, Previews>,
    /// Every Release that is live or is being rolled out, those of previews included.
    pub live: Vec<Arc<LoadedRelease>>,
    /// Releases that wait to be proven. One that is being rolled out is both here and in `live`.
    pub warming: Vec<Arc<LoadedRelease>>,
    /// The Releases with no traffic, those of previews included. A track's are in its order, the newest first.
    pub standby: Vec<StandbyRelease>,
    /// The UIDs of the Repositories whose objects are served from a Release, and not from their plain copies.
    pub owners: BTreeSet<String>,
    /// The functions of the Releases that are served beside their track's main one.
    pub other_functions: Vec<Arc<ServedFunction>>,
}

impl Catalog {
    /// A catalog of these tracks, production's and previews' alike, with no plain objects.
    pub fn of_tracks(tracks: Vec<ServedTrack>, warming: Vec<Arc<LoadedRelease>>) -> Self {
        let mut catalog = Self { warming, ..Self::default() };
        for track in tracks {
            match track.main.release.preview_key() {
                None => catalog.add_track(track),
                Some(key) => {
                    catalog.live.extend(track.releases().map(|it| it.release.clone()));
                    let mut preview = Self::default();
                    preview.add_track(track);
                    catalog.previews.insert(key, preview);
                }
            }
        }
        catalog
    }

    /// A catalog in which each of `live` has a track to itself.
    pub fn of_releases(live: Vec<Arc<LoadedRelease>>, warming: Vec<Arc<LoadedRelease>>) -> Self {
        Self::of_tracks(live.into_iter().map(ServedTrack::of).collect(), warming)
    }

    fn add_track(&mut self, track: ServedTrack) {
        for served in track.main.release.functions() {
            self.functions.insert(key_of(&*served.function), Arc::new(served));
        }
        for served in track.main.release.http_triggers() {
            self.http_triggers.insert(key_of(&*served.trigger), Arc::new(served));
        }
        for served in track.main.release.workflows() {
            self.workflows.insert(key_of(&*served.workflow), Arc::new(served));
        }
        for served in track.main.release.topic_triggers() {
            self.topic_triggers.insert(key_of(&*served.trigger), Arc::new(served));
        }
        for other in &track.others {
            self.other_functions.extend(other.release.functions().map(Arc::new));
        }
        self.live.extend(track.releases().map(|it| it.release.clone()));
        self.tracks.push(track);
    }

    /// Every function that a request can reach, in production or in a preview. A target may come more than once.
    pub fn all_functions(&self) -> impl Iterator<Item = &Arc<ServedFunction>> {
        let catalogs = std::iter::once(self).chain(self.previews.values());
        catalogs.flat_map(|catalog| catalog.functions.values().chain(&catalog.other_functions))
    }

    /// The functions that can be reached only in a Release on standby.
    pub fn standby_functions(&self) -> Vec<ServedFunction> {
        let mut functions = Vec::new();
        for StandbyRelease { release, takes_calls, .. } in &self.standby {
            let is_reached = |served: &ServedFunction| *takes_calls || served.function.spec.is_static();
            match self.live.iter().find(|live| live.is_on_track_of(release)) {
                Some(live) => functions.extend(release.functions_unlike(live).filter(is_reached)),
                None => functions.extend(release.functions().filter(is_reached)),
            }
        }
        functions
    }

    /// The function that a name stands for.
    pub fn function(&self, namespace: &str, name: &str) -> Option<&Arc<ServedFunction>> {
        self.functions.get(&(namespace.to_owned(), name.to_owned()))
    }

    /// The Workflow that a name stands for.
    pub fn workflow(&self, namespace: &str, name: &str) -> Option<&Arc<ServedWorkflow>> {
        self.workflows.get(&(namespace.to_owned(), name.to_owned()))
    }

    /// The catalog that serves a Release's track: this one, or a preview's. A preview that serves nothing has none.
    pub fn for_track_of(&self, release: &LoadedRelease) -> Option<&Self> {
        match release.preview_key() {
            Some(key) => self.previews.get(&key),
            None => Some(self),
        }
    }

    /// Whether the object is served as it stands, and not from a Release.
    pub fn is_plain(&self, object: &ObjectMeta) -> bool {
        owner::is_detached(object) || owner::repository_uid(object).is_none_or(|uid| !self.owners.contains(uid))
    }

    /// Adds a Function that is served as it stands. It displaces one from a Release only if it is detached.
    pub fn add_function(&mut self, function: impl Into<Arc<Function>>) {
        let function = function.into();
        add_plain(&mut self.functions, &*function, ServedFunction::plain(function.clone()));
    }

    /// Adds an HTTPTrigger that is served as it stands. It displaces one from a Release only if it is detached.
    pub fn add_http_trigger(&mut self, trigger: impl Into<Arc<HTTPTrigger>>) {
        let trigger = trigger.into();
        add_plain(&mut self.http_triggers, &*trigger, ServedTrigger::plain(trigger.clone()));
    }

    /// Adds a Workflow that is served as it stands. It displaces one from a Release only if it is detached.
    pub fn add_workflow(&mut self, workflow: impl Into<Arc<Workflow>>) {
        let workflow = workflow.into();
        add_plain(&mut self.workflows, &*workflow, ServedWorkflow { workflow: workflow.clone(), release: None });
    }

    /// Does the same for a MessageQueueTrigger, if it is valid and reads a topic of the store.
    pub fn add_topic_trigger(&mut self, trigger: impl Into<Arc<MessageQueueTrigger>>) {
        let trigger: Arc<MessageQueueTrigger> = trigger.into();
        if trigger.spec.reads_store() && trigger.validate().is_ok() {
            let served = ServedTopicTrigger { trigger: trigger.clone(), release: None };
            add_plain(&mut self.topic_triggers, &*trigger, served);
        } else if owner::is_detached(&trigger.metadata) {
            self.topic_triggers.remove(&key_of(&*trigger));
        }
    }
}

fn add_plain<T>(served: &mut BTreeMap<Key, Arc<T>>, object: &impl Resource, value: T) {
    let key = key_of(object);
    if owner::is_detached(object.meta()) || !served.contains_key(&key) {
        served.insert(key, Arc::new(value));
    }
}
