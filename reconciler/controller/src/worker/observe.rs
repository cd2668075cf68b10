//! Gathers what the planner decides on from the caches. Nothing here writes.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::ResourceExt;
use meitner_crds::owner::label;
use meitner_crds::track::Track;
use meitner_crds::{Kind, Repository, names};
use meitner_plan::World;
use meitner_plan::admit::{ClaimingTrigger, Neighbours};
use meitner_plan::observed::{ByName, ObservedObject, ObservedPackage};
use meitner_plan::promotion::Followed;

use crate::context::{Context, is_owned_by};

/// What the last observation took from the large caches. A deploy observes dozens of times, and changes them a few.
#[derive(Default)]
pub(super) struct Listings {
    packages: Listing<ObservedPackage>,
    objects: BTreeMap<Kind, Listing<ObservedObject>>,
}

/// Some of a cache's objects, with the cache's count of changes before they were read.
struct Listing<T>(Option<(u64, ByName<T>)>);

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Listing<T> {
    /// The objects at this count of changes. They are read only if the count has moved.
    fn at(&mut self, changes: u64, read: impl FnOnce() -> BTreeMap<String, Arc<T>>) -> ByName<T> {
        self.0.take_if(|(seen, _)| *seen != changes);
        self.0.get_or_insert_with(|| (changes, Arc::new(read()))).1.clone()
    }
}

/// The track as it is now, unless its Repository or its Preview is gone, or is a new one of the same name.
pub(super) fn current(context: &Context, track: &Track) -> Option<Track> {
    let known = track.repository();
    let repository = context.repositories.get(track.namespace(), &known.name_any());
    let repository = repository.filter(|found| found.metadata.uid == known.metadata.uid)?;
    let Some(known) = track.preview() else { return Some(Track::Production(repository)) };
    let preview = context.caches.previews.get(track.namespace(), &known.name_any());
    Some(Track::Preview(repository, preview.filter(|found| found.metadata.uid == known.metadata.uid)?))
}

/// What the cluster shows of a track. The worker adds what only it knows: the fetch, the bundles and the last error.
pub(super) fn world(context: &Context, track: &Track, listings: &mut Listings) -> World {
    let namespace = track.namespace();
    let mut world = World::new(track.clone(), (context.settings.clock)());
    world.releases = context.releases_of(namespace, &track.id());
    world.releases.retain(|release| is_owned_by(&**release, track.uid()));
    if context.settings.store.is_some() {
        world.holds = Some(context.holds.of(track));
    }
    let repository = track.repository().name_any();
    let cache = &context.caches.packages;
    world.packages = listings.packages.at(cache.changes(), || {
        let mut packages = cache.in_namespace(namespace);
        packages.retain(|package| label(&package.metadata, names::REPOSITORY) == Some(&repository));
        packages.into_iter().map(|package| (package.name().to_owned(), package)).collect()
    });
    if let Track::Production(repository) = track {
        world.followed = followed(context, repository);
        world.reserved_packages = reserved_packages(context, repository);
        for (kind, cache) in &context.caches.objects {
            let objects = listings.objects.entry(*kind).or_default().at(cache.changes(), || {
                cache.in_namespace(namespace).into_iter().map(|object| (object.name().to_owned(), object)).collect()
            });
            world.objects.insert(*kind, objects);
        }
    }
    world
}

/// The Repository that this one follows, if that exists.
fn followed(context: &Context, follower: &Repository) -> Option<Followed> {
    let follow = follower.spec.follow.as_ref()?;
    let repository = context.repositories.get(&follow.namespace, &follow.repository)?;
    let track = Track::Production(repository.clone());
    let release = track.live_release().and_then(|name| context.caches.releases.get(&follow.namespace, name));
    Some(Followed { repository, live: release.zip(context.tracks.get(track.uid()).live) })
}

/// The Packages that a Repository's previews need, once each preview's worker has said.
fn reserved_packages(context: &Context, repository: &Repository) -> Option<Vec<String>> {
    let mut all = Vec::new();
    for preview in context.previews_of(repository) {
        all.extend_from_slice(&context.tracks.get(&preview.uid()?).reserved_packages?);
    }
    Some(all)
}

/// What others claim. A Repository's live Release counts in place of its plain objects, which lag a switch.
pub(super) fn neighbours(context: &Context, track: &Track) -> Neighbours {
    let live = context.tracks.live_bundles();
    let mut triggers = Vec::new();
    for trigger in context.caches.objects[&Kind::HTTPTrigger].all() {
        let owner = trigger.owner.as_deref();
        if owner.is_some_and(|uid| uid == track.uid() || live.contains_key(uid)) {
            continue;
        }
        if let Some(claims) = trigger.claims.clone() {
            let namespace = trigger.metadata.namespace.clone().unwrap_or_default();
            triggers.push(ClaimingTrigger { namespace, name: trigger.name().to_owned(), claims });
        }
    }
    for (uid, bundle) in &live {
        if uid != track.uid() {
            triggers.extend(bundle.http_triggers.iter().filter_map(ClaimingTrigger::of));
        }
    }
    Neighbours { repositories: context.repositories.all(), triggers }
}
