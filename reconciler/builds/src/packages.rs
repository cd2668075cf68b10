//! Writes a build's result and status into a Package.

use jiff::Timestamp;
use kube::Resource;
use kube::api::{Patch, PatchParams};
use meitner_cluster::Events;
use meitner_crds::{BuildState, Package};
use serde_json::{Value, json};
use tracing::{debug, warn};

use crate::context::BuildContext;
use crate::request::PackageView;
use crate::status;
use crate::work::PackageUpdate;

/// Writes what differs from the Package. A failure is only logged, as the next pass decides anew.
pub(crate) async fn write(context: &BuildContext, update: PackageUpdate<'_>) {
    let namespace = update.package.namespace();
    let package = update.package.name();
    match try_write(context, update).await {
        Ok(()) => {}
        Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => {
            debug!(namespace, package, "the Package has changed or gone since it was read");
        }
        Err(error) => warn!(namespace, package, %error, "cannot write the Package"),
    }
}

/// The deployment comes first, so that a status never promises what the spec lacks.
async fn try_write(context: &BuildContext, update: PackageUpdate<'_>) -> kube::Result<()> {
    let mut view = update.package.clone();
    let api = context.api::<Package>(view.namespace());
    let options = PatchParams::default();
    if let Some(archive) = update.deployment
        && archive != view.package.spec.deployment
    {
        let package = api.patch(view.name(), &options, &replace(&view, "/spec/deployment", json!(archive))).await?;
        view = PackageView::of(package.clone());
        context.packages.put(package);
    }
    let Some(status) = status::to_write(&view, update.status, Timestamp::now()) else { return Ok(()) };
    let package = api.patch_status(view.name(), &options, &replace(&view, "/status", json!(status))).await?;
    if status.buildstatus != view.state {
        let events = Events::new(context.client.clone(), "meitner-builds");
        match status.buildstatus {
            BuildState::Succeeded => events.normal(package.object_ref(&()), "Built", "the build succeeded"),
            BuildState::Failed => events.warning(package.object_ref(&()), "BuildFailed", &status.message),
            _ => {}
        }
    }
    context.packages.put(package);
    Ok(())
}

/// A patch of one field, which fails with a conflict if the Package has changed since it was read.
fn replace(view: &PackageView, path: &str, value: Value) -> Patch<()> {
    let operations = json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": view.package.metadata.resource_version},
        {"op": "add", "path": path, "value": value},
    ]);
    Patch::Json(serde_json::from_value(operations).expect("these are operations"))
}
