//! Which Secrets users' code may have.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use meitner_crds::names;

use crate::describe;

pub fn admit_secret(secret: &Secret) -> Result<(), String> {
    let name = secret.metadata.name.as_deref().unwrap_or_default();
    if secret.type_.as_deref() == Some("kubernetes.io/service-account-token") || name == names::INTERNAL_AUTH_SECRET {
        return Err(format!(
            "Secret {name} holds a Kubernetes token or the platform's key, which functions and builds do not get"
        ));
    }
    Ok(())
}

pub async fn secret_data(client: &Client, namespace: &str, name: &str) -> Result<BTreeMap<String, Vec<u8>>, String> {
    let secret = Api::<Secret>::namespaced(client.clone(), namespace).get(name).await;
    let secret = secret.map_err(|error| format!("cannot read Secret {name}: {}", describe(&error)))?;
    admit_secret(&secret)?;
    Ok(secret.data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect())
}
