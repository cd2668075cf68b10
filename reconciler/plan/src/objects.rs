//! The plain objects: what to apply, heal and prune so that they equal the live Release.
//!
//! Routers serve the Release itself. Its Functions and triggers are also written as objects of their own, so that
//! `kubectl` and Fission's tools see them, and so that they go on serving if the Repository is deleted.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::core::ObjectMeta;
use kube::{Resource, ResourceExt};
use meitner_crds::{Bundle, DeletionPolicy, Kind, Member, Repository, names, owner};
use meitner_wire::digest::sha256_of_json;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::observed::{ObservedObject, body_digest};
use crate::{World, runs};

/// The objects of one Release, as a Repository applies them.
pub struct DesiredObjects {
    bundle: Arc<Bundle>,
    policy: DeletionPolicy,
    /// The objects, in the order of the bundle's members.
    pub all: Vec<Arc<DesiredObject>>,
    /// The places in `all` of those that were not taken from earlier objects.
    new_indexes: Vec<usize>,
}

/// One object as it is applied.
#[derive(Clone, Debug, PartialEq)]
pub struct DesiredObject {
    /// Its kind.
    pub kind: Kind,
    /// Its name.
    pub name: String,
    metadata: ObjectMeta,
    /// The whole object as text, which takes a tenth of the memory.
    manifest: String,
    /// The digest of what the API server stores for the manifest. An admission webhook can make that differ.
    pub body: String,
}

/// One write to a plain object.
#[derive(Debug, PartialEq)]
pub enum Write {
    /// Create or update an object.
    Apply {
        /// Its place in [`DesiredObjects::all`].
        index: usize,
        /// Whether it once was as the commit has it, so that someone has edited or deleted it.
        drifted: bool,
    },
    /// Delete an object that the commit does not have.
    Prune {
        /// Its kind.
        kind: Kind,
        /// Its name.
        name: String,
        /// Its UID, so that a newer object of that name stays.
        uid: Option<String>,
    },
}

/// How the plain objects differ from a Release.
#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// What to write. Pruning comes last.
    pub writes: Vec<Write>,
    /// The objects that are left as someone edited them, each as `Kind/name`.
    pub detached: Vec<String>,
}

/// The owners that a Repository's objects and Packages have under its deletion policy.
pub fn owner_references(repository: &Repository) -> Option<Vec<OwnerReference>> {
    match repository.spec.deletion_policy {
        DeletionPolicy::Delete => Some(Vec::from_iter(repository.owner_ref(&()))),
        DeletionPolicy::Orphan => None,
    }
}

impl DesiredObjects {
    /// The objects of a bundle. Those that are the same in `earlier` are taken from there, with what was learnt of them.
    pub fn new(repository: &Repository, bundle: &Arc<Bundle>, earlier: Option<&Self>) -> Self {
        let policy = repository.spec.deletion_policy;
        let earlier = earlier.filter(|earlier| earlier.policy == policy);
        // Both bundles list their members by kind and then by name, so one pass over each pairs them.
        let mut known = earlier.into_iter().flat_map(|earlier| earlier.bundle.members().zip(&earlier.all)).peekable();
        let mut all = Vec::new();
        let mut new_indexes = Vec::new();
        for member in bundle.members() {
            let place = (member.typed_kind(), member.name());
            while known.next_if(|(before, _)| (before.typed_kind(), before.name()) < place).is_some() {}
            if let Some((_, desired)) = known.next_if(|(before, _)| *before == member) {
                all.push(Arc::clone(desired));
            } else {
                new_indexes.push(all.len());
                all.push(Arc::new(DesiredObject::new(repository, member)));
            }
        }
        Self { bundle: bundle.clone(), policy, all, new_indexes }
    }

    /// Does what [`Self::changed`] does, for a caller who knows that the earlier objects are all applied.
    pub fn changed_since_earlier(&self, world: &World) -> Vec<Arc<DesiredObject>> {
        let new = self.new_indexes.iter().map(|&index| &self.all[index]);
        new.filter(|desired| desired.needs_applying(world)).cloned().collect()
    }

    /// Those that an apply would change.
    pub fn changed(&self, world: &World) -> Vec<Arc<DesiredObject>> {
        self.all.iter().filter(|desired| desired.needs_applying(world)).cloned().collect()
    }

    /// What to write so that the namespace has these objects, and no others of the Repository's.
    ///
    /// `were_applied` says whether all of them have been in the cluster, so that any difference is drift.
    pub fn plan(&self, world: &World, were_applied: bool) -> Plan {
        let mut plan = Plan::default();
        for (index, desired) in self.all.iter().enumerate() {
            if desired.needs_applying(world) {
                plan.writes.push(Write::Apply { index, drifted: were_applied });
            }
        }
        let wanted: HashSet<_> = self.all.iter().map(|desired| (desired.kind, desired.name.as_str())).collect();
        for &kind in Kind::ALL.iter().rev() {
            for object in world.objects_of(kind) {
                let metadata = &object.metadata;
                if !object.is_owned_by(world.track.uid()) {
                    continue;
                }
                // Deleting it would end a run that was accepted.
                let is_running = kind == Kind::WorkflowRun && !object.has_ended;
                if owner::is_detached(metadata) {
                    plan.detached.push(format!("{kind}/{}", object.name()));
                } else if !wanted.contains(&(kind, object.name()))
                    && metadata.deletion_timestamp.is_none()
                    && !is_running
                {
                    plan.writes.push(Write::Prune { kind, name: object.name().to_owned(), uid: metadata.uid.clone() });
                }
            }
        }
        plan
    }
}

impl DesiredObject {
    /// Marks an object as the Repository's. No mark names the Release, so an unchanged object is not written again.
    fn new(repository: &Repository, member: Member<'_>) -> Self {
        let name = member.name().to_owned();
        let mark = owner::mark(&repository.uid().unwrap_or_default(), &name);
        let mut manifest = member.json();
        drop_repeated_mounts(&mut manifest);
        manifest["metadata"]["labels"][names::REPOSITORY] = json!(repository.name_any());
        manifest["metadata"]["annotations"][names::OWNER] = json!(mark);
        if let Some(references) = owner_references(repository) {
            manifest["metadata"]["ownerReferences"] = json!(references);
        }
        manifest["metadata"]["annotations"][names::APPLIED] = json!(sha256_of_json(&manifest)[..20]);
        Self {
            kind: member.typed_kind(),
            name,
            metadata: ObjectMeta::deserialize(&manifest["metadata"]).expect("it was metadata a moment ago"),
            body: body_digest(&manifest),
            manifest: manifest.to_string(),
        }
    }

    /// The object to send to the API server.
    pub fn manifest(&self) -> Value {
        serde_json::from_str(&self.manifest).expect("it was written as JSON")
    }

    fn needs_applying(&self, world: &World) -> bool {
        let present = world.object(self.kind, &self.name);
        if self.kind == Kind::WorkflowRun && runs::has_started(world, &self.name) {
            // Making it again would start another run, and its spec cannot change. Its labels and annotations can.
            let can_change = |present: &Arc<ObservedObject>| {
                present.body.as_ref() == Some(&self.body) && present.metadata.deletion_timestamp.is_none()
            };
            if !present.is_some_and(can_change) {
                return false;
            }
        }
        match present {
            Some(present) => !owner::is_detached(&present.metadata) && !self.matches(present),
            None => true,
        }
    }

    /// Whether an object is as this one. Labels, annotations and owners that others add are theirs to keep.
    fn matches(&self, present: &ObservedObject) -> bool {
        let has_owner = |owner: &OwnerReference| {
            present.metadata.owner_references.iter().flatten().any(|present| present.uid == owner.uid)
        };
        present.body.as_ref() == Some(&self.body)
            && has_all(present.metadata.labels.as_ref(), self.metadata.labels.as_ref())
            && has_all(present.metadata.annotations.as_ref(), self.metadata.annotations.as_ref())
            && self.metadata.owner_references.iter().flatten().all(has_owner)
    }
}

fn has_all(present: Option<&BTreeMap<String, String>>, wanted: Option<&BTreeMap<String, String>>) -> bool {
    wanted.into_iter().flatten().all(|(key, value)| present.and_then(|all| all.get(key)) == Some(value))
}

/// Leaves out a Function's second mention of a Secret or ConfigMap at one path, which the API server would refuse.
fn drop_repeated_mounts(manifest: &mut Value) {
    for list in ["/spec/secrets", "/spec/configmaps"] {
        if let Some(Value::Array(mounts)) = manifest.pointer_mut(list) {
            let mut seen = HashSet::new();
            mounts.retain(|mount| seen.insert((mount["name"].to_string(), mount["mountPath"].to_string())));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_applied_once_for_each_path_and_its_stored_form_is_no_drift() {
        let secrets = json!([{"name": "db"}, {"name": "db", "mountPath": "old"}, {"name": "db", "namespace": "shop"}]);
        let mut manifest = json!({"spec": {"secrets": secrets}});
        drop_repeated_mounts(&mut manifest);
        let stored = |path: &str| json!({"spec": {"secrets": [{"name": "db", "mountPath": path}, {"name": "db", "mountPath": "old"}]}});
        assert_eq!(body_digest(&manifest), body_digest(&stored("")));
        assert_ne!(body_digest(&manifest), body_digest(&stored("edited")));
    }
}
