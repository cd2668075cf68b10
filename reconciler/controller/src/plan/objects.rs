//! The plain objects: what to apply, heal and prune so that they equal the live Release.

use std::collections::{BTreeMap, HashSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use meitner_crds::{Bundle, DeletionPolicy, Repository, names, owner};
use meitner_wire::digest::sha256_of_json;
use serde_json::{Value, json};

use super::World;
use crate::plain::{KINDS, Plain, body};

#[derive(Clone, Debug, PartialEq)]
pub struct Desired {
    pub kind: &'static str,
    pub name: String,
    pub manifest: Value,
    /// What the API server stores for the manifest. An admission webhook can make that differ.
    pub body: Value,
}

#[derive(Debug, PartialEq)]
pub enum Write {
    /// `drifted` if the object once was as the commit has it. The index is into the desired objects.
    Apply {
        index: usize,
        drifted: bool,
    },
    Prune {
        kind: &'static str,
        name: String,
        uid: Option<String>,
    },
}

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// Pruning comes last.
    pub writes: Vec<Write>,
    pub detached: Vec<String>,
}

pub fn owner_references(repository: &Repository) -> Option<Vec<OwnerReference>> {
    (repository.spec.deletion_policy == DeletionPolicy::Delete).then(|| Vec::from_iter(repository.owner_ref(&())))
}

pub fn names_in(bundle: &Bundle) -> impl Iterator<Item = (&'static str, &str)> {
    fn of<K: Resource>(objects: &[K]) -> Vec<&str> {
        objects.iter().filter_map(|object| object.meta().name.as_deref()).collect()
    }
    let lists = [
        of(&bundle.environments),
        of(&bundle.config_maps),
        of(&bundle.functions),
        of(&bundle.http_triggers),
        of(&bundle.time_triggers),
        of(&bundle.message_queue_triggers),
        of(&bundle.watch_triggers),
        of(&bundle.canary_configs),
    ];
    KINDS.into_iter().zip(lists).flat_map(|(kind, names)| names.into_iter().map(move |name| (kind, name)))
}

/// Nothing in a manifest names the Release, so an object that a commit leaves alone is not written again.
pub fn desired(repository: &Repository, bundle: &Bundle) -> Vec<Desired> {
    let (uid, references) = (repository.uid().unwrap_or_default(), owner_references(repository));
    let marked = names_in(bundle).zip(bundle.objects()).map(|((kind, name), mut manifest)| {
        manifest["metadata"]["labels"][names::REPOSITORY] = json!(repository.name_any());
        manifest["metadata"]["annotations"][names::OWNER] = json!(owner::mark(&uid, name));
        if let Some(references) = &references {
            manifest["metadata"]["ownerReferences"] = json!(references);
        }
        manifest["metadata"]["annotations"][names::APPLIED] = json!(sha256_of_json(&manifest)[..20]);
        Desired { kind, name: name.to_owned(), body: body(&manifest), manifest }
    });
    marked.collect()
}

/// `was_applied` says whether all of `desired` has been in the cluster, so that a missing object is drift.
pub fn plan(world: &World, desired: &[Desired], was_applied: bool) -> Plan {
    let mut plan = Plan::default();
    for (index, wanted) in desired.iter().enumerate() {
        match world.objects.get(wanted.kind).and_then(|all| all.get(&wanted.name)) {
            Some(present) if owner::is_detached(&present.metadata) => {}
            Some(present) if is_as_desired(present, wanted) => {}
            _ => plan.writes.push(Write::Apply { index, drifted: was_applied }),
        }
    }
    let wanted: HashSet<_> = desired.iter().map(|desired| (desired.kind, desired.name.as_str())).collect();
    for kind in KINDS.into_iter().rev() {
        let all = world.objects.get(kind).into_iter().flat_map(BTreeMap::values);
        for object in all.filter(|it| owner::repository_uid(&it.metadata) == Some(world.uid())) {
            if owner::is_detached(&object.metadata) {
                plan.detached.push(format!("{kind}/{}", object.name()));
            } else if !wanted.contains(&(kind, object.name())) && object.metadata.deletion_timestamp.is_none() {
                plan.writes.push(Write::Prune {
                    kind,
                    name: object.name().to_owned(),
                    uid: object.metadata.uid.clone(),
                });
            }
        }
    }
    plan
}

/// Labels and annotations that others add are theirs to keep.
fn is_as_desired(present: &Plain, wanted: &Desired) -> bool {
    let metadata = &wanted.manifest["metadata"];
    let has_all = |field: &str, present: &Option<BTreeMap<String, String>>| {
        metadata[field]
            .as_object()
            .into_iter()
            .flatten()
            .all(|(key, value)| present.as_ref().and_then(|all| all.get(key)).is_some_and(|it| value == it))
    };
    let has_owner = |uid: &Value| present.metadata.owner_references.iter().flatten().any(|owner| *uid == owner.uid);
    present.body == wanted.body
        && has_all("labels", &present.metadata.labels)
        && has_all("annotations", &present.metadata.annotations)
        && metadata["ownerReferences"].as_array().into_iter().flatten().all(|owner| has_owner(&owner["uid"]))
}
