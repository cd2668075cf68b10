//! Small helpers for writes.

use std::fmt::Debug;

use kube::Api;
use kube::api::{DeleteParams, Preconditions};
use serde::de::DeserializeOwned;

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

/// The API server's own words, for a status.
pub fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}
