//! Gathers what the planner decides on from the caches. Nothing here writes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::ResourceExt;
use meitner_crds::owner::{label, repository_uid};
use meitner_crds::track::Track;
use meitner_crds::{Kind, Repository, names};
use meitner_plan::World;
use meitner_plan::admit::{ClaimingTrigger, Neighbours};

use crate::context::{Context, is_owned_by};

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
pub(super) fn world(context: &Context, track: &Track) -> World {
    let namespace = track.namespace();
    let mut world = World::new(track.clone(), Timestamp::now());
    world.releases = context.releases_of(namespace, &track.id());
    world.releases.retain(|release| is_owned_by(&**release, track.uid()));
    let repository = track.repository().name_any();
    for package in context.caches.packages.in_namespace(namespace) {
        if label(&package.metadata, names::REPOSITORY) == Some(&repository) {
            world.packages.insert(package.name().to_owned(), package);
        }
    }
    if let Track::Production(repository) = track {
        world.reserved_packages = reserved_packages(context, repository);
        for (kind, cache) in &context.caches.objects {
            let objects = cache.in_namespace(namespace).into_iter().map(|object| (object.name().to_owned(), object));
            world.objects.insert(*kind, BTreeMap::from_iter(objects));
        }
    }
    world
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
        let owner = repository_uid(&trigger.metadata);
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
