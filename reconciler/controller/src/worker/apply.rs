//! Writing the live Release's plain objects.

use std::sync::Arc;

use futures::{StreamExt, stream};
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::{Resource, ResourceExt};
use meitner_crds::{DeletionPolicy, Package};
use serde_json::json;

use super::{Stop, Worker, stop};
use crate::jobs::FIELD_MANAGER;
use crate::observed::{BODY_FIELDS, body_digest};
use crate::plan::World;
use crate::plan::objects::{self, Desired, DesiredObjects, Plan, Write, owner_references};

const PARALLEL_WRITES: usize = 8;
/// A rollback must not wait for thousands of writes.
const WRITES_PER_PASS: usize = 100;

pub(super) struct Applied {
    of: (Option<String>, DeletionPolicy),
    pub wishes: DesiredObjects,
    was_whole: bool,
}

impl Worker {
    /// Empty until every router serves the Release: one that lags would lose the objects that are being adopted.
    pub(super) fn object_plan(&mut self, world: &World) -> Plan {
        let Some((release, bundle)) =
            world.served().filter(|_| !world.is_preview).and_then(|live| Some((live, world.bundle(live)?)))
        else {
            return Plan { writes: Vec::new(), detached: world.status().detached };
        };
        let of = (release.uid(), world.repository.spec.deletion_policy);
        let earlier = self.applied.take_if(|applied| applied.of != of);
        let applied = self.applied.get_or_insert_with(|| Applied {
            of,
            wishes: DesiredObjects::new(&world.repository, bundle, earlier.as_ref().map(|it| &it.wishes)),
            was_whole: false,
        });
        let mut plan = objects::plan(world, &applied.wishes.all, applied.was_whole);
        applied.was_whole |= plan.writes.is_empty();
        if world.repository.spec.suspend && (applied.was_whole || world.status().rollback.is_none()) {
            plan.writes.clear();
        }
        plan
    }

    /// Returns whether writes were left for the next pass.
    pub(super) async fn apply_objects(&mut self) -> Result<bool, Stop> {
        let world = self.observe()?;
        let writes = self.object_plan(&world).writes;
        let has_more = writes.len() > WRITES_PER_PASS;
        if has_more {
            self.wake.notify_one();
        }
        // Whatever is pruned may be the only thing that works until its successor is applied.
        let prunes = writes.iter().all(|write| matches!(write, Write::Prune { .. }));
        let batch =
            writes.into_iter().filter(|write| prunes || matches!(write, Write::Apply { .. })).take(WRITES_PER_PASS);
        let this = &*self;
        let results: Vec<_> = stream::iter(Vec::from_iter(batch))
            .map(|write| this.write(write))
            .buffered(PARALLEL_WRITES)
            .collect()
            .await;
        for result in results {
            if let (Some((index, stored)), Some(applied)) = (result?, &mut self.applied) {
                Arc::make_mut(&mut applied.wishes.all[index]).body = stored;
            }
        }
        self.follow_deletion_policy(&world).await?;
        Ok(has_more)
    }

    /// Returns what the API server made of an applied object.
    async fn write(&self, write: Write) -> Result<Option<(usize, String)>, Stop> {
        let (index, drifted) = match write {
            Write::Apply { index, drifted } => (index, drifted),
            Write::Prune { kind, name, uid } => {
                let deleted = meitner_cluster::delete(
                    &self.context.plain_api(&self.namespace, kind),
                    &name,
                    uid.as_deref(),
                    None,
                )
                .await;
                deleted.map_err(stop(&format!("the deletion of {kind} {name}")))?;
                self.context.objects[kind].forget(&self.namespace, &name);
                self.context.events.normal(
                    self.repository.object_ref(&()),
                    "Pruned",
                    &format!("deleted {kind} {name}, which the commit does not have"),
                );
                return Ok(None);
            }
        };
        let desired = &self.applied.as_ref().ok_or(Stop::Conflict)?.wishes.all[index];
        let what = format!("{} {}", desired.kind, desired.name);
        let object = self.apply(desired).await.map_err(stop(&what))?;
        let stored = body_digest(&object.data);
        self.context.objects[desired.kind].put(object);
        if drifted {
            self.context.events.warning(
                self.repository.object_ref(&()),
                "Healed",
                &format!("{what} was edited or deleted, and is back as Git has it"),
            );
        }
        Ok(Some((index, stored)))
    }

    async fn apply(&self, desired: &Desired) -> kube::Result<DynamicObject> {
        let (api, name) = (self.context.plain_api(&self.namespace, desired.kind), &desired.name);
        let (options, manifest) = (PatchParams::apply(FIELD_MANAGER).force(), desired.manifest());
        let applied = Patch::Apply(&manifest);
        let object = match api.patch(name, &options, &applied).await {
            Err(kube::Error::Api(status)) if status.message.contains("when `immutable` is set") => {
                meitner_cluster::delete(&api, name, None, None).await?;
                api.patch(name, &options, &applied).await?
            }
            written => written?,
        };
        if body_digest(&object.data) == desired.body {
            return Ok(object);
        }
        // An apply leaves alone the fields that someone else has added.
        let operations = BODY_FIELDS.iter().filter_map(|field| match (manifest.get(field), object.data.get(field)) {
            (Some(value), _) => Some(json!({"op": "add", "path": format!("/{field}"), "value": value})),
            (None, present) => present.map(|_| json!({"op": "remove", "path": format!("/{field}")})),
        });
        let patch = serde_json::from_value(operations.collect()).map_err(kube::Error::SerdeError)?;
        api.patch(name, &PatchParams::default(), &Patch::<()>::Json(patch)).await
    }

    async fn follow_deletion_policy(&self, world: &World) -> Result<(), Stop> {
        let references = owner_references(&world.repository);
        for package in world.packages.values().filter(|package| package.metadata.owner_references != references) {
            let patch = Patch::Merge(json!({"metadata": {"ownerReferences": references}}));
            let written = self
                .context
                .api::<Package>(&self.namespace)
                .patch(package.name(), &PatchParams::default(), &patch)
                .await;
            self.context.packages.put(written.map_err(stop("a Package's owner"))?);
        }
        Ok(())
    }
}
