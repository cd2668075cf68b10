//! Turns watch events into snapshots. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::Resource;
use kube::api::ObjectMeta;
use meitner_cluster::{Change, Key, key_of};
use meitner_crds::track::{Share, Track};
use meitner_crds::{
    CanaryConfig, Function, HTTPTrigger, MessageQueueTrigger, Phase, Preview, Release, Repository, Workflow, owner,
};
use tracing::error;

use crate::catalog::Catalog;
use crate::listing::Listing;
use crate::release::{LoadedRelease, PreviewAccess};
use crate::served::creation_time;
use crate::track::{RolloutTerms, ServedTrack, StandbyRelease, WeightedRelease};

/// Something that the index is told.
#[expect(clippy::large_enum_variant, reason = "each is taken apart as it arrives")]
pub(crate) enum Input {
    Repository(Change<Repository>),
    Preview(Change<Preview>),
    Release(Change<Release>),
    Function(Change<Function>),
    HttpTrigger(Change<HTTPTrigger>),
    Canary(Change<CanaryConfig>),
    Workflow(Change<Workflow>),
    QueueTrigger(Change<MessageQueueTrigger>),
    /// A Release has been read, with the JSON of its bundle.
    Loaded(Release, String),
    /// The Release or its parts are gone or damaged.
    Lost(Key),
}

/// What is known of the cluster, from which each snapshot is made.
#[derive(Default)]
pub(crate) struct Index {
    repositories: Listing<Repository>,
    previews: Listing<Preview>,
    releases: Listing<Release>,
    functions: Listing<Function>,
    http_triggers: Listing<HTTPTrigger>,
    canaries: Listing<CanaryConfig>,
    workflows: Listing<Workflow>,
    queue_triggers: Listing<MessageQueueTrigger>,
    loaded: BTreeMap<Key, LoadedRelease>,
    lost: BTreeSet<Key>,
    /// The Releases that each track serves, by its UID. A set lags the track's status until all of the new one has loaded.
    serving: BTreeMap<String, Vec<Member>>,
    /// Whether the next snapshot would differ from the last.
    has_changed: bool,
    /// Whether the first snapshot has been made.
    has_started: bool,
    /// The last snapshot, until a plain object or a canary changes.
    last: Option<Arc<Catalog>>,
    /// The tracks that it was made from, production's and previews' alike.
    last_tracks: Vec<ServedTrack>,
    /// The Releases that it showed as warming.
    last_warming: BTreeSet<Key>,
}

/// One Release of a track's set.
#[derive(Clone, PartialEq)]
struct Member {
    release: Key,
    weight: u32,
    /// Set for the one that is being rolled out.
    rollout: Option<RolloutTerms>,
}

impl Index {
    pub fn apply(&mut self, input: Input) {
        let serving = &self.serving;
        // A Release's plain copies are not served, so a write to one changes nothing.
        let plain_view = |object: &ObjectMeta| {
            let is_copy = owner::repository_uid(object).is_some_and(|uid| serving.contains_key(uid));
            if is_copy && !owner::is_detached(object) { None } else { Some(without_version(object)) }
        };
        let is_about_tracks = matches!(
            input,
            Input::Repository(_) | Input::Preview(_) | Input::Release(_) | Input::Loaded(..) | Input::Lost(_)
        );
        let has_changed = match input {
            Input::Repository(change) => self.repositories.apply(change, |repository| {
                let track = Track::Production(repository.clone());
                let members = (members_of(&track), standby_of(&track));
                let spec = &repository.spec;
                Some((repository.metadata.uid.clone(), spec.verify, spec.previews.clone(), members))
            }),
            Input::Preview(change) => self.previews.apply(change, |preview| {
                let track = preview_track(&self.repositories, preview)?;
                let members = (members_of(&track), standby_of(&track));
                Some((preview.metadata.uid.clone(), PreviewAccess::of(preview), members))
            }),
            Input::Release(change) => self.releases.apply(change, |release| {
                let status = release.status.as_ref().filter(|status| status.activation > 0)?;
                Some((status.phase == Phase::Warming, status.activation, status.watch_until.clone()))
            }),
            Input::Function(mut change) => {
                if let Change::Listed(function) | Change::Written(function) = &mut change {
                    function.status = None;
                }
                self.functions.apply(change, |function| plain_view(function.meta()))
            }
            Input::HttpTrigger(mut change) => {
                if let Change::Listed(trigger) | Change::Written(trigger) = &mut change {
                    trigger.status = None;
                }
                self.http_triggers.apply(change, |trigger| plain_view(trigger.meta()))
            }
            Input::Canary(change) => self.canaries.apply(change, |canary| {
                let status = canary.status.as_ref()?;
                Some((canary.spec.clone(), status.trial.clone(), status.weights.clone()))
            }),
            Input::Workflow(mut change) => {
                if let Change::Listed(workflow) | Change::Written(workflow) = &mut change {
                    workflow.status = None;
                }
                self.workflows.apply(change, |workflow| plain_view(workflow.meta()))
            }
            Input::QueueTrigger(mut change) => {
                if let Change::Listed(trigger) | Change::Written(trigger) = &mut change {
                    trigger.status = None;
                }
                self.queue_triggers.apply(change, |trigger| plain_view(trigger.meta()))
            }
            Input::Loaded(release, json) => self.load(release, &json),
            Input::Lost(key) => self.lost.insert(key),
        };
        self.has_changed |= has_changed;
        if has_changed && !is_about_tracks {
            self.last = None;
        }
    }

    /// Parses a Release's resources, or counts it as lost. Returns whether that is news.
    fn load(&mut self, release: Release, json: &str) -> bool {
        let key = key_of(&release);
        let earlier = self.predecessor_of(&release);
        match LoadedRelease::parse(earlier, release, json) {
            Ok(loaded) => {
                self.lost.remove(&key);
                self.loaded.insert(key, loaded);
                true
            }
            Err(error) => {
                error!(namespace = %key.0, release = %key.1, %error, "the Release's stored resources are not valid");
                self.lost.insert(key)
            }
        }
    }

    /// The Releases whose bundles are needed and not here.
    pub fn missing(&self) -> Vec<Key> {
        self.wanted().into_iter().filter(|key| !self.is_loaded(key)).collect()
    }

    /// A new snapshot, if anything that it would show has changed.
    ///
    /// There is none until every listing is complete and every live Release has been tried: a router that starts must
    /// not take a part for the whole.
    pub fn snapshot(&mut self) -> Option<Arc<Catalog>> {
        self.has_started = self.has_started || self.has_everything();
        if !self.has_started || !self.has_changed {
            return None;
        }
        self.has_changed = false;
        self.switch_tracks();
        self.forget_unneeded();

        let mut catalog = self.served_catalog();
        catalog.warming = self.warming().filter_map(|(key, release)| self.warming_release(key, release)).collect();
        self.last_warming = catalog.warming.iter().map(|loaded| key_of(&*loaded.release)).collect();
        catalog.standby = self.tracks().flat_map(|track| self.standby_releases(&track)).collect();
        catalog.preview_settings.clear();
        for (key, repository) in &self.repositories.objects {
            if repository.spec.previews.enabled {
                catalog.preview_settings.insert(key.clone(), repository.spec.previews.clone());
            }
        }
        let catalog = Arc::new(catalog);
        self.last = Some(catalog.clone());
        Some(catalog)
    }

    /// A catalog with the tracks and the plain objects as they are now. Its other fields may be those of the last one.
    ///
    /// Of the snapshots that one deploy makes, most change only what is warming or on standby. A copy of the last one
    /// costs less than a new catalog, and tells a router by its addresses that all tables are still right.
    fn served_catalog(&mut self) -> Catalog {
        let tracks = Vec::from_iter(self.tracks().filter_map(|track| self.served_track(&track)));
        let owners = self.owners();
        let is_same = tracks.len() == self.last_tracks.len()
            && tracks.iter().zip(&self.last_tracks).all(|(new, old)| new.is_same_as(old));
        if let Some(last) = &self.last
            && is_same
            && last.owners == owners
        {
            return Catalog::clone(last);
        }
        self.last_tracks.clone_from(&tracks);
        let mut catalog = Catalog::of_tracks(tracks, Vec::new());
        catalog.owners = owners;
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
        for workflow in self.workflows.objects.values() {
            if catalog.is_plain(workflow.meta()) {
                catalog.add_workflow(workflow.clone());
            }
        }
        for trigger in self.queue_triggers.objects.values() {
            if catalog.is_plain(trigger.meta()) {
                catalog.add_topic_trigger(trigger.clone());
            }
        }
        for canary in self.canaries.objects.values() {
            catalog.apply_canary(canary);
        }
        catalog
    }

    fn has_everything(&self) -> bool {
        self.repositories.is_listed
            && self.previews.is_listed
            && self.releases.is_listed
            && self.functions.is_listed
            && self.http_triggers.is_listed
            && self.canaries.is_listed
            && self.workflows.is_listed
            && self.queue_triggers.is_listed
            && self.tracks().flat_map(|track| members_of(&track)).all(|member| self.has_tried(&member.release))
    }

    /// Moves each track to the set that its status names, if that set is ready.
    fn switch_tracks(&mut self) {
        let next = self.tracks().filter_map(|track| Some((track.uid().to_owned(), self.next_members(&track)?)));
        self.serving = next.collect();
    }

    fn next_members(&self, track: &Track) -> Option<Vec<Member>> {
        let mut members = members_of(track);
        if !members.is_empty() && members.iter().all(|member| self.is_loaded(&member.release)) {
            return Some(members);
        }
        if let Some(present) = self.serving.get(track.uid()) {
            return Some(present.clone());
        }
        if !members.iter().all(|member| self.has_tried(&member.release)) {
            return None;
        }
        // With no older set to stay on, the Releases that can be read are better than none.
        members.retain(|member| self.is_loaded(&member.release));
        // One that is being rolled out does not stand in for the live one.
        if members.first().is_none_or(|main| main.rollout.is_some()) { None } else { Some(members) }
    }

    fn forget_unneeded(&mut self) {
        let mut needed = self.wanted();
        needed.extend(self.serving.values().flatten().map(|member| member.release.clone()));
        self.loaded.retain(|key, _| needed.contains(key));
        self.lost.retain(|key| needed.contains(key));
    }

    /// The Repositories whose plain copies are not served. Where the live Release is lost and no other is at hand,
    /// the copies are all that is left, and they serve until the reconciler has made a new one.
    fn owners(&self) -> BTreeSet<String> {
        let mut owners = BTreeSet::new();
        for track in self.production_tracks() {
            let is_lost = members_of(&track).iter().any(|member| self.lost.contains(&member.release));
            if self.serving.contains_key(track.uid()) || !is_lost {
                owners.insert(track.uid().to_owned());
            }
        }
        owners
    }

    fn production_tracks(&self) -> impl Iterator<Item = Track> {
        self.repositories.objects.values().cloned().map(Track::Production)
    }

    fn tracks(&self) -> impl Iterator<Item = Track> {
        let previews = self.previews.objects.values().filter_map(|it| preview_track(&self.repositories, it));
        self.production_tracks().chain(previews)
    }

    /// The track that a Release was made for, if it still exists.
    fn track_of(&self, release: &Release) -> Option<Track> {
        let namespace = release.metadata.namespace.as_deref()?;
        let id = release.track();
        let repository = self.repositories.get(namespace, &id.repository)?.clone();
        match id.preview_name() {
            None => Some(Track::Production(repository)),
            Some(name) => Some(Track::Preview(repository, self.previews.get(namespace, &name)?.clone())),
        }
    }

    /// The Releases that are on their way to being served.
    ///
    /// A switch writes the track and then the Release's phase, but the watches may tell of those in either order. So
    /// one that says Live is still warming until its track names it.
    fn warming(&self) -> impl Iterator<Item = (&Key, &Arc<Release>)> {
        self.releases.objects.iter().filter(|(key, release)| match release.phase() {
            Phase::Warming => true,
            Phase::Live => self.last_warming.contains(*key),
            _ => false,
        })
    }

    /// The Releases that are to be served, now or soon.
    fn wanted(&self) -> BTreeSet<Key> {
        let named = self.tracks().flat_map(|track| members_of(&track)).map(|member| member.release);
        let standby = self.tracks().flat_map(|track| standby_of(&track)).map(|(key, _)| key);
        let named = named.chain(standby);
        named.chain(self.warming().map(|(key, _)| key.clone())).collect()
    }

    /// Whether a Release's resources are here. The UID counts, since a name comes back with other contents after its
    /// Repository was deleted and made again.
    fn is_loaded(&self, key: &Key) -> bool {
        self.loaded.get(key).is_some_and(|loaded| {
            self.releases.objects.get(key).is_none_or(|listed| listed.metadata.uid == loaded.release.metadata.uid)
        })
    }

    /// The loaded Release that a new one has most in common with: the newest of its track.
    fn predecessor_of(&self, release: &Release) -> Option<&LoadedRelease> {
        let of_track = self.loaded.values().filter(|loaded| {
            let known = &loaded.release;
            known.metadata.namespace == release.metadata.namespace && known.spec.repository == release.spec.repository
        });
        of_track.max_by_key(|loaded| loaded.release.spec.sequence)
    }

    fn has_tried(&self, key: &Key) -> bool {
        self.is_loaded(key) || self.lost.contains(key)
    }

    fn served_track(&self, track: &Track) -> Option<ServedTrack> {
        let mut releases = self.serving.get(track.uid())?.iter().filter_map(|member| {
            let mut release = self.release_on(track, &member.release)?;
            Arc::make_mut(&mut release).rollout.clone_from(&member.rollout);
            Some(WeightedRelease { release, weight: member.weight })
        });
        Some(ServedTrack { main: releases.next()?, others: releases.collect() })
    }

    /// Those of a track's Releases on standby that have loaded. No switch waits for the others.
    fn standby_releases(&self, track: &Track) -> Vec<StandbyRelease> {
        let loaded = standby_of(track).into_iter().filter(|(key, _)| self.is_loaded(key));
        let releases = loaded.filter_map(|(key, share)| {
            Some(StandbyRelease {
                release: self.release_on(track, &key).filter(|it| it.release.track() == track.id())?,
                takes_calls: share.takes_calls(),
                serves_files: share.files_until.is_some(),
            })
        });
        releases.collect()
    }

    fn warming_release(&self, key: &Key, release: &Release) -> Option<Arc<LoadedRelease>> {
        let is_live = self.serving.values().flatten().any(|member| member.release == *key && member.rollout.is_none());
        if is_live || !self.is_loaded(key) {
            return None;
        }
        self.release_on(&self.track_of(release)?, key)
    }

    /// A loaded Release, with its newest status and its track's settings.
    fn release_on(&self, track: &Track, key: &Key) -> Option<Arc<LoadedRelease>> {
        let mut loaded = self.loaded.get(key)?.clone();
        // Only a Release's sandbox keeps it out of production, so a status that names the wrong kind serves nothing.
        if loaded.sandbox().is_some() != track.preview().is_some() {
            return None;
        }
        if let Some(listed) = self.releases.objects.get(key)
            && listed.metadata.uid == loaded.release.metadata.uid
        {
            loaded.release = listed.clone();
        }
        loaded.access = track.preview().map(|preview| PreviewAccess::of(preview));
        loaded.verify = track.repository().spec.verify;
        loaded.created = creation_time(&**track.repository());
        Some(Arc::new(loaded))
    }
}

/// A Preview's track. It has none while its Repository is missing.
fn preview_track(repositories: &Listing<Repository>, preview: &Arc<Preview>) -> Option<Track> {
    let repository = repositories.get(preview.metadata.namespace.as_deref()?, &preview.spec.repository)?;
    Some(Track::Preview(repository.clone(), preview.clone()))
}

/// The set that a track's status names: its live Release, and then the one that is being rolled out.
fn members_of(track: &Track) -> Vec<Member> {
    let Some(live) = track.live_release() else { return Vec::new() };
    let shares = track.serving();
    let member = |name: &str, rollout| {
        let share = shares.iter().find(|share| share.release == name)?;
        Some(Member { release: (track.namespace().to_owned(), name.to_owned()), weight: share.weight, rollout })
    };
    let candidate = track.rollout().filter(|rollout| rollout.release != live).and_then(|rollout| {
        let retry_on_previous = track.repository().spec.rollout.as_ref().is_some_and(|it| it.retry_on_previous);
        member(&rollout.release, Some(RolloutTerms { id: rollout.id.clone(), retry_on_previous }))
    });
    member(live, None).into_iter().chain(candidate).collect()
}

/// The other Releases that a track's status lists.
fn standby_of(track: &Track) -> Vec<(Key, Share)> {
    let members = members_of(track);
    // The counts of its work bear on nothing that is served.
    let shares = track.serving().into_iter().map(|share| Share { held: None, ..share });
    let listed = shares.map(|share| ((track.namespace().to_owned(), share.release.clone()), share));
    listed.filter(|(key, _)| !members.iter().any(|member| member.release == *key)).collect()
}

/// All of an object's metadata that a write to its status leaves alone.
fn without_version(object: &ObjectMeta) -> ObjectMeta {
    ObjectMeta { resource_version: None, ..object.clone() }
}

#[cfg(test)]
mod tests;
