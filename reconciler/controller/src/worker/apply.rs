//! Writes the live Release's plain objects, and heals them when they are edited.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, stream};
use kube::ResourceExt;
use kube::api::{DynamicObject, Patch, PatchParams};
use meitner_crds::track::Track;
use meitner_crds::{Bundle, DeletionPolicy, Kind, Package};
use meitner_plan::World;
use meitner_plan::objects::{DesiredObject, DesiredObjects, Plan, Write, owner_references};
use meitner_plan::observed::{BODY_FIELDS, ByName, ObservedObject, body_digest};
use serde_json::json;

use super::error::{PassError, writing};
use crate::FIELD_MANAGER;
use crate::context::Context;
use crate::error::is_immutable;

const PARALLEL_WRITES: usize = 8;
/// The most writes between two looks at the plan, so that a rollback does not wait for thousands.
const WRITES_PER_PASS: usize = 100;

/// Remembers the objects of the Release that serves, from one pass to the next.
#[derive(Default)]
pub(super) struct Applier(Option<Applying>);

struct Applying {
    release_uid: Option<String>,
    policy: DeletionPolicy,
    desired: DesiredObjects,
    /// Whether all of them have been in the cluster at once. From then on, a difference is drift.
    were_applied: bool,
    /// The last observation for which there was nothing to write.
    settled: Option<Settled>,
}

struct Settled {
    objects: BTreeMap<Kind, ByName<ObservedObject>>,
    detached: Vec<String>,
}

/// Whether a pass made all the writes that there were.
#[derive(PartialEq)]
pub(super) enum Progress {
    Done,
    MoreToWrite,
}

impl Applier {
    /// What is left to write. It is nothing until every router serves the Release, as one that lags would lose the
    /// objects that are being adopted.
    pub fn plan(&mut self, world: &World) -> Plan {
        let (Some(repository), Some(release), Some(bundle)) = (world.production(), world.served(), world.live_bundle())
        else {
            return Plan { writes: Vec::new(), detached: world.status().detached };
        };
        let release_uid = release.uid();
        let policy = repository.spec.deletion_policy;
        let earlier = self.0.take_if(|applying| applying.release_uid != release_uid || applying.policy != policy);
        let applying = self.0.get_or_insert_with(|| {
            let desired = DesiredObjects::new(repository, bundle, earlier.as_ref().map(|earlier| &earlier.desired));
            Applying { release_uid, policy, desired, were_applied: false, settled: None }
        });
        let mut plan = applying.plan(world);
        // A suspension stops healing, but a rollback during one still gets its objects.
        let is_rolling_back = world.status().rollback.is_some() && !applying.were_applied;
        if world.is_suspended() && !is_rolling_back {
            plan.writes.clear();
        }
        plan
    }

    /// The objects that would be written if a bundle went live.
    pub fn changed_by(&self, world: &World, bundle: &Arc<Bundle>) -> Vec<Arc<DesiredObject>> {
        let Some(repository) = world.production() else { return Vec::new() };
        let desired = DesiredObjects::new(repository, bundle, self.0.as_ref().map(|applying| &applying.desired));
        let is_settled = self.0.as_ref().is_some_and(|applying| applying.settled_on(world).is_some());
        if is_settled { desired.changed_since_earlier(world) } else { desired.changed(world) }
    }

    /// Makes one batch of the writes that are left.
    pub async fn apply(&mut self, context: &Context, world: &World) -> Result<Progress, PassError> {
        let mut writes = self.plan(world).writes;
        let progress = if writes.len() > WRITES_PER_PASS { Progress::MoreToWrite } else { Progress::Done };
        // What is pruned may be the only thing that works until its successor is applied.
        if writes.iter().any(|write| matches!(write, Write::Apply { .. })) {
            writes.retain(|write| matches!(write, Write::Apply { .. }));
        }
        writes.truncate(WRITES_PER_PASS);
        if let Some(applying) = &mut self.0 {
            applying.write_all(context, &world.track, writes).await?;
        }
        follow_deletion_policy(context, world).await?;
        Ok(progress)
    }
}

impl Applying {
    /// The last observation for which there was nothing to write, if no object has changed since.
    fn settled_on(&self, world: &World) -> Option<&Settled> {
        let settled = self.settled.as_ref()?;
        let is_same = settled.objects.values().map(Arc::as_ptr).eq(world.objects.values().map(Arc::as_ptr));
        if is_same { Some(settled) } else { None }
    }

    /// Compares the objects with the desired ones, unless they are the very ones that were last found right.
    fn plan(&mut self, world: &World) -> Plan {
        if let Some(settled) = self.settled_on(world) {
            return Plan { writes: Vec::new(), detached: settled.detached.clone() };
        }
        let plan = self.desired.plan(world, self.were_applied);
        self.settled = None;
        if plan.writes.is_empty() {
            self.were_applied = true;
            self.settled = Some(Settled { objects: world.objects.clone(), detached: plan.detached.clone() });
        }
        plan
    }

    async fn write_all(&mut self, context: &Context, track: &Track, writes: Vec<Write>) -> Result<(), PassError> {
        let desired = &self.desired.all;
        let results = stream::iter(writes).map(|write| async move {
            match write {
                Write::Apply { index, drifted } => {
                    Ok(Some((index, apply(context, track, &desired[index], drifted).await?)))
                }
                Write::Prune { kind, name, uid } => prune(context, track, kind, &name, uid).await.map(|()| None),
            }
        });
        let results: Vec<_> = results.buffered(PARALLEL_WRITES).collect().await;
        for result in results {
            // What an admission webhook has made of the object must not count as drift.
            if let Some((index, stored_body)) = result? {
                Arc::make_mut(&mut self.desired.all[index]).body = stored_body;
            }
        }
        Ok(())
    }
}

/// Applies one object, and returns the digest of what the API server stored.
async fn apply(context: &Context, track: &Track, desired: &DesiredObject, drifted: bool) -> Result<String, PassError> {
    let what = format!("{} {}", desired.kind, desired.name);
    let object = overwrite(context, track.namespace(), desired).await.map_err(writing(&what))?;
    let stored_body = body_digest(&object.data);
    context.caches.objects[&desired.kind].put(object);
    if drifted {
        let note = format!("{what} was edited or deleted, and is back as Git has it");
        context.events.warning(track.object_ref(), "Healed", &note);
    }
    Ok(stored_body)
}

/// Makes an object's content exactly that of the manifest.
async fn overwrite(context: &Context, namespace: &str, desired: &DesiredObject) -> kube::Result<DynamicObject> {
    let api = context.object_api(namespace, desired.kind);
    let name = &desired.name;
    let manifest = desired.manifest();
    let options = PatchParams::apply(FIELD_MANAGER).force();
    let object = match api.patch(name, &options, &Patch::Apply(&manifest)).await {
        Err(error) if is_immutable(&error) => {
            meitner_cluster::delete(&api, name, None, None).await?;
            api.patch(name, &options, &Patch::Apply(&manifest)).await?
        }
        written => written?,
    };
    if body_digest(&object.data) == desired.body {
        return Ok(object);
    }
    // An apply leaves alone the fields that someone else has added.
    let mut operations = Vec::new();
    for field in BODY_FIELDS {
        if let Some(value) = manifest.get(field) {
            operations.push(json!({"op": "add", "path": format!("/{field}"), "value": value}));
        } else if object.data.get(field).is_some() {
            operations.push(json!({"op": "remove", "path": format!("/{field}")}));
        }
    }
    let patch = serde_json::from_value(operations.into()).map_err(kube::Error::SerdeError)?;
    api.patch(name, &PatchParams::default(), &Patch::<()>::Json(patch)).await
}

async fn prune(context: &Context, track: &Track, kind: Kind, name: &str, uid: Option<String>) -> Result<(), PassError> {
    let api = context.object_api(track.namespace(), kind);
    let deleted = meitner_cluster::delete(&api, name, uid.as_deref(), None).await;
    deleted.map_err(writing(&format!("the deletion of {kind} {name}")))?;
    context.caches.objects[&kind].forget(track.namespace(), name);
    let note = format!("deleted {kind} {name}, which the commit does not have");
    context.events.normal(track.object_ref(), "Pruned", &note);
    Ok(())
}

/// Gives the Repository's Packages the owners that its deletion policy calls for.
async fn follow_deletion_policy(context: &Context, world: &World) -> Result<(), PassError> {
    let Some(repository) = world.production() else { return Ok(()) };
    let references = owner_references(repository);
    let api = context.api::<Package>(world.track.namespace());
    for package in world.packages.values().filter(|package| package.metadata.owner_references != references) {
        let patch = Patch::Merge(json!({"metadata": {"ownerReferences": references}}));
        let written = api.patch(package.name(), &PatchParams::default(), &patch).await;
        context.caches.packages.put(written.map_err(writing("a Package's owner"))?);
    }
    Ok(())
}
