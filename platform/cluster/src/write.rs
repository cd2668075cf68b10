//! Small helpers for writes.

use std::fmt::Debug;
use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::timeout;
use tracing::warn;

use crate::Key;

const STATUS_TIMEOUT: Duration = Duration::from_secs(20);

/// A namespaced kind that is known at compile time.
pub trait Namespaced:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned
{
}

impl<K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned> Namespaced
    for K
{
}

/// Deletes the object only if it is still the one with this UID. One that is gone or replaced is no error.
pub async fn delete<K>(api: &Api<K>, name: &str, uid: Option<&str>, grace_seconds: Option<u32>) -> kube::Result<()>
where
    K: Clone + Debug + DeserializeOwned,
{
    let options = DeleteParams {
        preconditions: Some(Preconditions { uid: uid.map(str::to_owned), resource_version: None }),
        grace_period_seconds: grace_seconds,
        ..DeleteParams::background()
    };
    match api.delete(name, &options).await {
        Err(kube::Error::Api(status)) if status.is_not_found() || status.is_conflict() => Ok(()),
        result => result.map(drop),
    }
}

/// Replaces the status, or the part of it at `path`. `None` is a failure, which is logged unless the object is gone.
pub async fn put_status<K: Namespaced>(
    client: &Client,
    (namespace, name): &Key,
    path: &str,
    value: Value,
) -> Option<K> {
    let patch = Patch::<()>::Json(serde_json::from_value(json!([{"op": "add", "path": path, "value": value}])).ok()?);
    let api = Api::<K>::namespaced(client.clone(), namespace);
    let kind = K::kind(&());
    match timeout(STATUS_TIMEOUT, api.patch_status(name, &PatchParams::default(), &patch)).await {
        Ok(Ok(written)) => return Some(written),
        Ok(Err(kube::Error::Api(status))) if status.is_not_found() => {}
        Ok(Err(error)) => warn!(%kind, namespace, name, %error, "cannot write the status"),
        Err(_) => warn!(%kind, namespace, name, "cannot write the status: the API server did not answer in time"),
    }
    None
}

/// The API server's own words, for a status.
pub fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}
