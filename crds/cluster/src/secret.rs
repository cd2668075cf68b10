//! Which Secrets users' code may have.

use k8s_openapi::api::core::v1::Secret;
use meitner_crds::names;

pub fn admit_secret(secret: &Secret) -> Result<(), String> {
    let name = secret.metadata.name.as_deref().unwrap_or_default();
    if secret.type_.as_deref() == Some("kubernetes.io/service-account-token") || name == names::INTERNAL_AUTH_SECRET {
        return Err(format!(
            "Secret {name} holds a Kubernetes token or the platform's key, which functions and builds do not get"
        ));
    }
    Ok(())
}
