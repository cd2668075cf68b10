//! How the executor writes to the API server, and what it makes of a refusal.

use std::fmt::Debug;

use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use meitner_cluster::Namespaced;
use meitner_cluster::admission::{self, Rejection};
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
    let message = format!("cannot make {what}: {}", admission::cause(error));
    match Rejection::of(error) {
        Rejection::Invalid => StartError::broken(message),
        Rejection::NoRoom => StartError::no_room(message),
        Rejection::Other => StartError::waits(message),
    }
}
