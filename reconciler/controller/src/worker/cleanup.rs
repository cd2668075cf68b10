//! Deletes the Releases, parts and Packages that are no longer kept.

use std::collections::HashSet;

use kube::ResourceExt;
use kube::api::{ListParams, ObjectMeta, PartialObjectMeta};
use meitner_cluster::Namespaced;
use meitner_crds::{Package, Release, ReleasePart, names};
use meitner_plan::{World, retention};

use super::error::{PassError, writing};
use crate::context::Context;

/// Deletes the Releases that are too many, and returns whether there were any.
pub(super) async fn delete_surplus_releases(context: &Context, world: &World) -> Result<bool, PassError> {
    let surplus = retention::surplus_releases(world);
    for release in &surplus {
        delete::<Release>(context, &release.metadata).await?;
        context.caches.releases.forget(world.track.namespace(), &release.name_any());
    }
    Ok(!surplus.is_empty())
}

/// Deletes the track's ReleaseParts that none of its Releases names.
pub(super) async fn delete_unused_parts(context: &Context, world: &World) -> Result<(), PassError> {
    let contents = world.releases.iter().filter_map(|release| release.spec.contents.as_ref());
    let used: HashSet<_> = contents.flat_map(|contents| &contents.parts).collect();
    let api = context.api::<PartialObjectMeta<ReleasePart>>(world.track.namespace());
    let of_track = ListParams::default().labels(&format!("{}={}", names::REPOSITORY, world.track.id()));
    for part in api.list(&of_track).await.map_err(writing("a listing of ReleaseParts"))? {
        if !used.contains(&part.name_any()) {
            delete::<ReleasePart>(context, &part.metadata).await?;
        }
    }
    Ok(())
}

pub(super) async fn delete_surplus_packages(context: &Context, world: &World) -> Result<(), PassError> {
    for package in retention::surplus_packages(world) {
        delete::<Package>(context, &package.metadata).await?;
        context.caches.packages.forget(world.track.namespace(), package.name());
    }
    Ok(())
}

async fn delete<K: Namespaced>(context: &Context, object: &ObjectMeta) -> Result<(), PassError> {
    let api = context.api::<K>(object.namespace.as_deref().unwrap_or_default());
    let name = object.name.as_deref().unwrap_or_default();
    let deleted = meitner_cluster::delete(&api, name, object.uid.as_deref(), None).await;
    deleted.map_err(writing(&format!("the deletion of a {}", K::kind(&()))))
}
