//! Which Secrets users' code may have.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use meitner_crds::names;

use crate::describe;

/// Why a Secret's data cannot be had.
#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    /// The Secret of this name would give its reader access to the cluster or the platform.
    #[error("Secret {0} holds a Kubernetes token or the platform's key, which functions and builds do not get")]
    Reserved(String),
    /// The API server did not return it.
    #[error("cannot read Secret {name}: {}", describe(.cause))]
    Read {
        /// The Secret's name.
        name: String,
        /// The API server's answer, or why there was none.
        cause: Box<kube::Error>,
    },
}

/// Refuses a Secret that users' code must not have.
pub fn admit_secret(secret: &Secret) -> Result<(), SecretError> {
    let name = secret.metadata.name.as_deref().unwrap_or_default();
    if secret.type_.as_deref() == Some("kubernetes.io/service-account-token") || name == names::INTERNAL_AUTH_SECRET {
        return Err(SecretError::Reserved(name.to_owned()));
    }
    Ok(())
}

/// Reads the keys and values of a Secret that a user has named, if [`admit_secret`] allows it.
pub async fn secret_data(
    client: &Client,
    namespace: &str,
    name: &str,
) -> Result<BTreeMap<String, Vec<u8>>, SecretError> {
    let secret = Api::<Secret>::namespaced(client.clone(), namespace).get(name).await;
    let secret = secret.map_err(|cause| SecretError::Read { name: name.to_owned(), cause: cause.into() })?;
    admit_secret(&secret)?;
    Ok(secret.data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect())
}
