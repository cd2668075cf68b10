//! The plain objects: what to apply, heal and prune so that they equal the live Release.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use meitner_crds::{Bundle, DeletionPolicy, Member, Repository, names, owner};
use meitner_wire::digest::sha256_of_json;
use serde::Deserialize;
use serde_json::{Value, json};

use super::World;
use crate::observed::{KINDS, ObservedObject, body_digest};

/// The objects of one Release, under one deletion policy.
pub struct DesiredObjects {
    bundle: Arc<Bundle>,
    policy: DeletionPolicy,
    /// In the order of the bundle's members.
    pub all: Vec<Arc<Desired>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Desired {
    pub kind: &'static str,
    pub name: String,
    metadata: ObjectMeta,
    /// As text, which takes a tenth of the memory.
    manifest: String,
    /// The digest of what the API server stores for the manifest. An admission webhook can make that differ.
    pub body: String,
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

impl DesiredObjects {
    /// What `earlier` has of an object that has not changed is kept.
    pub fn new(repository: &Repository, bundle: &Arc<Bundle>, earlier: Option<&Self>) -> Self {
        let policy = repository.spec.deletion_policy;
        let earlier =
            earlier.filter(|it| it.policy == policy).into_iter().flat_map(|it| it.bundle.members().zip(&it.all));
        let known: HashMap<_, _> = earlier.map(|(member, it)| ((member.kind(), member.name()), (member, it))).collect();
        let all = bundle.members().map(|member| match known.get(&(member.kind(), member.name())) {
            Some((before, desired)) if *before == member => Arc::clone(desired),
            _ => Arc::new(Desired::new(repository, member)),
        });
        Self { bundle: bundle.clone(), policy, all: all.collect() }
    }
}

impl Desired {
    /// Nothing in a manifest names the Release, so an object that a commit leaves alone is not written again.
    fn new(repository: &Repository, member: Member<'_>) -> Self {
        let (mut manifest, name) = (member.json(), member.name().to_owned());
        manifest["metadata"]["labels"][names::REPOSITORY] = json!(repository.name_any());
        manifest["metadata"]["annotations"][names::OWNER] =
            json!(owner::mark(&repository.uid().unwrap_or_default(), &name));
        if let Some(references) = owner_references(repository) {
            manifest["metadata"]["ownerReferences"] = json!(references);
        }
        manifest["metadata"]["annotations"][names::APPLIED] = json!(sha256_of_json(&manifest)[..20]);
        let metadata = ObjectMeta::deserialize(&manifest["metadata"]).expect("it was metadata a moment ago");
        Self { kind: member.kind(), name, metadata, body: body_digest(&manifest), manifest: manifest.to_string() }
    }

    pub fn manifest(&self) -> Value {
        serde_json::from_str(&self.manifest).expect("it was written as JSON")
    }
}

/// `was_applied` says whether all of `desired` has been in the cluster, so that a missing object is drift.
pub fn plan(world: &World, desired: &[Arc<Desired>], was_applied: bool) -> Plan {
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
fn is_as_desired(present: &ObservedObject, wanted: &Desired) -> bool {
    let has_all = |present: &Option<BTreeMap<String, String>>, wanted: &Option<BTreeMap<String, String>>| {
        wanted.iter().flatten().all(|(key, value)| present.as_ref().and_then(|all| all.get(key)) == Some(value))
    };
    let has_owner =
        |owner: &OwnerReference| present.metadata.owner_references.iter().flatten().any(|it| it.uid == owner.uid);
    present.body.as_ref() == Some(&wanted.body)
        && has_all(&present.metadata.labels, &wanted.metadata.labels)
        && has_all(&present.metadata.annotations, &wanted.metadata.annotations)
        && wanted.metadata.owner_references.iter().flatten().all(has_owner)
}
