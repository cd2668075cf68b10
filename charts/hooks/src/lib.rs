//! What the chart does around an install, and cannot do in a template. Each function is one of its Helm hooks.

#![warn(missing_docs)]

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, Method, StatusCode};
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use meitner_cluster::{CallError, Scope, SignedClient};
use meitner_crds::{Repository, names};
use meitner_migrate::Fission;
use meitner_storage_client::Credentials;
use meitner_wire::auth::{Keyring, Service};
use meitner_wire::digest::sha256;
use meitner_wire::{logs, traffic};
use serde_json::{Value, json};

/// Why a hook fails the install.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A call to the API server failed.
    #[error(transparent)]
    Api(Box<kube::Error>),
    /// It cannot be told which namespaces Fission serves.
    #[error(transparent)]
    Fission(#[from] meitner_migrate::Error),
    /// Both platforms would act on the same namespaces.
    #[error("the Fission in {fission} still serves {}; see `meitner migrate`", .namespaces.join(", "))]
    ServedByFission {
        /// The namespace that Fission is installed in.
        fission: String,
        /// The namespaces that both would serve.
        namespaces: Vec<String>,
    },
    /// The API server refused the Repository in the chart's values.
    #[error("cannot apply the Repository")]
    Repository(#[source] Box<kube::Error>),
    /// The component at this URL cannot be reached.
    #[error("cannot reach {0}: {1}")]
    Unreachable(String, String),
    /// The component at this URL answers with an error.
    #[error("{0} answers {1}")]
    Refused(String, StatusCode),
    /// storagesvc does not store or read.
    #[error(transparent)]
    Storage(#[from] meitner_storage_client::Error),
    /// storagesvc changed an archive.
    #[error("storagesvc gave back other bytes than it took")]
    Damaged,
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        Self::Api(Box::new(error))
    }
}

/// Refuses to serve a namespace that Fission serves. Given `key_metadata`, it makes the internal key if there is none.
pub async fn before_install(client: Client, scope: &Scope, key_metadata: Option<Value>) -> Result<(), Error> {
    if let Some(fission) = Fission::find(&client).await? {
        let namespaces = Vec::from_iter(fission.served().into_iter().filter(|namespace| scope.has(namespace)));
        if !namespaces.is_empty() {
            return Err(Error::ServedByFission { fission: fission.namespace, namespaces });
        }
    }
    let Some(metadata) = key_metadata else { return Ok(()) };
    let secrets = Api::<Secret>::default_namespaced(client);
    if secrets.get_metadata_opt(names::INTERNAL_AUTH_SECRET).await?.is_none() {
        // It is applied as Helm applies, or a key that is given in the values later would conflict with this one.
        let secret = Patch::Apply(new_key_secret(metadata));
        secrets.patch(names::INTERNAL_AUTH_SECRET, &PatchParams::apply("helm"), &secret).await?;
    }
    Ok(())
}

/// The manifest of the Secret with a new internal key. The key is text, since components get it as a variable.
fn new_key_secret(mut metadata: Value) -> Value {
    metadata["name"] = json!(names::INTERNAL_AUTH_SECRET);
    let key = BASE64_STANDARD.encode(rand::random::<[u8; 36]>());
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"secret": BASE64_STANDARD.encode(key)}})
}

/// Applies the manifest of the first Repository, and makes its namespace if there is none.
pub async fn after_install(client: Client, repository: &Value) -> Result<(), Error> {
    let namespace = repository["metadata"]["namespace"].as_str().unwrap_or_default();
    let name = repository["metadata"]["name"].as_str().unwrap_or_default();
    let metadata = ObjectMeta { name: Some(namespace.to_owned()), ..ObjectMeta::default() };
    match Api::all(client.clone()).create(&PostParams::default(), &Namespace { metadata, ..Namespace::default() }).await
    {
        Ok(_) => {}
        Err(kube::Error::Api(status)) if status.is_already_exists() => {}
        Err(error) => return Err(error.into()),
    }

    let repositories = Api::<Repository>::namespaced(client, namespace);
    let options = PatchParams::apply("meitner-chart").force().validation_strict();
    let patch = Patch::Apply(repository);
    let applied = (|| repositories.patch(name, &options, &patch))
        .retry(ConstantBuilder::new().with_delay(Duration::from_secs(1)).with_max_times(30).with_jitter())
        // The kind's definition is a moment old, and may not be served yet.
        .when(|error| matches!(error, kube::Error::Api(status) if status.code == 404))
        .notify(|error, _| tracing::info!(%error, "waiting for the kind Repository"))
        .await;
    applied.map(drop).map_err(|error| Error::Repository(Box::new(error)))
}

/// Checks that each component answers and accepts the key, and that storagesvc gives back what it stores.
pub async fn test_install(keyring: Keyring) -> Result<(), Error> {
    let checks = [
        (Service::RouterInternal, "http://router/readyz".to_owned()),
        (Service::RouterInternal, format!("http://router-internal:8889{}none", traffic::PATH)),
        (Service::Executor, format!("http://executor{}none/none", logs::PATH)),
        (Service::RouterInternal, "http://reconciler/api/openapi.json".to_owned()),
    ];
    for (service, url) in checks {
        let client = SignedClient::new(keyring.clone(), service);
        let answer = (|| client.call(Method::GET, &url, HeaderMap::new(), Default::default()))
            .retry(ConstantBuilder::new().with_delay(Duration::from_secs(1)).with_max_times(30))
            // This pod is a moment old, and a network that enforces policies may not know it yet.
            .when(|error| matches!(error, CallError::Unsent(_)))
            .await;
        match answer {
            Ok(response) if response.status().is_success() => tracing::info!(url, "answers"),
            Ok(response) => return Err(Error::Refused(url, response.status())),
            Err(CallError::Unsent(cause) | CallError::Broken(cause)) => return Err(Error::Unreachable(url, cause)),
        }
    }
    let storage = meitner_storage_client::Client::new("http://storagesvc", Credentials::Keys(keyring))?;
    let stored = storage.upload_bytes("helm-test", "the pruner will take this").await?;
    let read = storage.download(&stored.id).await?.chunk().await?.unwrap_or_default();
    if sha256(read) != stored.sha256 {
        return Err(Error::Damaged);
    }
    tracing::info!("storagesvc stores and reads");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_new_key_is_another_text_and_keeps_the_charts_labels() {
        let new_key = || {
            let secret: Secret = serde_json::from_value(new_key_secret(json!({"labels": {"a": "b"}}))).unwrap();
            assert_eq!(json!(secret.metadata), json!({"name": "fission-internal-auth", "labels": {"a": "b"}}));
            String::from_utf8(secret.data.unwrap()["secret"].0.clone()).unwrap()
        };
        assert_eq!(new_key().len(), 48);
        assert_ne!(new_key(), new_key());
    }
}
