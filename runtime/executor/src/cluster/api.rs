//! How the executor writes to the API server, and what it makes of a refusal.

use std::fmt::Debug;

use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use meitner_cluster::{Namespaced, describe};
use serde::Serialize;

use crate::StartError;

/// The executor's name in managed fields and in Events.
pub const FIELD_MANAGER: &str = "meitner-executor";

/// Applies a manifest on the server's side, and takes its fields from any other manager.
pub async fn apply<K: Namespaced>(
    client: &Client,
    namespace: &str,
    name: &str,
    manifest: &(impl Serialize + Debug),
) -> kube::Result<K> {
    let api = Api::<K>::namespaced(client.clone(), namespace);
    api.patch(name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(manifest)).await
}

/// The error of a start for which `what` could not be made. An object that is invalid is the function's fault.
pub fn refused(what: &str, error: &kube::Error) -> StartError {
    let message = format!("cannot make {what}: {}", describe(error));
    match error {
        // Pod Security admission answers 403 as a full quota does, and only its message tells them apart.
        kube::Error::Api(status) if matches!(status.code, 400 | 422) || status.message.contains("PodSecurity") => {
            StartError::broken(message)
        }
        _ => StartError::unavailable(message),
    }
}
