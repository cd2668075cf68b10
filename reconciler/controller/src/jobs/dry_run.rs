//! Has the API server check a Release's objects before the switch. After it, a refusal would come too late.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use kube::api::{Patch, PatchParams};
use meitner_plan::ReconcileError;
use meitner_plan::objects::DesiredObject;

use super::PARALLEL_CALLS;
use crate::FIELD_MANAGER;
use crate::context::Context;
use crate::error::{api_error, is_immutable};

/// Applies each object as a dry run, and returns the first refusal.
pub(crate) async fn dry_run(
    context: &Context,
    namespace: &str,
    objects: Vec<Arc<DesiredObject>>,
) -> Result<(), ReconcileError> {
    let check = |object: Arc<DesiredObject>| async move {
        let api = context.object_api(namespace, object.kind);
        let options = PatchParams::apply(FIELD_MANAGER).force().dry_run();
        match api.patch(&object.name, &options, &Patch::Apply(object.manifest())).await {
            Ok(_) => Ok(()),
            // Such a ConfigMap is replaced, not updated.
            Err(error) if is_immutable(&error) => Ok(()),
            Err(error) => Err(api_error(&format!("{} {}", object.kind, object.name), &error)),
        }
    };
    stream::iter(objects).map(Ok).try_for_each_concurrent(PARALLEL_CALLS, check).await
}
