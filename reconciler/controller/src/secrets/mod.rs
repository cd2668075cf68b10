//! Decrypts the Secrets of a Release into the cluster. No Secret is ever changed: each version is created, and deleted.

mod keeper;
mod keys;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::PostParams;
use meitner_crds::secret::EncryptedSecret;
use meitner_crds::track::Track;
use meitner_plan::ReconcileError;
use meitner_plan::secrets::{self, DECRYPTION_FAILED};
use meitner_sops::{SopsFile, Values};

pub(crate) use self::keeper::SecretKeeper;
pub use self::keys::KeyStore;
use crate::context::Context;
use crate::error::{api_error, blocking};

/// Creates those of a track's Secrets that are missing. One that exists needs no key, so a rollback outlives its key.
pub(crate) async fn ensure(context: &Context, track: &Track, wanted: &[EncryptedSecret]) -> Result<(), ReconcileError> {
    let api = context.api::<Secret>(&secrets::namespace(track));
    for secret in wanted {
        let name = &secret.versioned_name;
        let _not_pruning = context.pruning_secrets.read().await;
        match api.get_metadata_opt(name).await.map_err(failed(&format!("a request for Secret {name}")))? {
            Some(found) if secrets::is_own(track.repository(), &found.metadata) => continue,
            Some(_) => {
                let message = format!("{}: Secret {name} exists and is not this Repository's; delete it", secret.path);
                return Err(ReconcileError::permanent(DECRYPTION_FAILED, message));
            }
            None => {}
        }
        let values = decrypt(context, track, secret.clone())
            .await
            .map_err(|error| ReconcileError { message: format!("cannot decrypt {}: {error}", secret.path), ..error })?;
        // Its type is always Opaque, so that no commit can have Kubernetes fill one with a token.
        let decrypted = Secret {
            metadata: secrets::metadata(track, name),
            data: Some(values.into_iter().map(|(key, value)| (key, ByteString(value))).collect()),
            immutable: Some(true),
            ..Secret::default()
        };
        api.create(&PostParams::default(), &decrypted).await.map_err(failed(&format!("Secret {name}")))?;
    }
    Ok(())
}

async fn decrypt(context: &Context, track: &Track, secret: EncryptedSecret) -> Result<Values, ReconcileError> {
    let keys = context.settings.key_store.keys(&context.client, track).await?;
    blocking(move || {
        let values = SopsFile::parse(&secret.path, &secret.text).and_then(|file| file.decrypt(&secret.name, &keys));
        values.map_err(|error| ReconcileError::permanent(DECRYPTION_FAILED, error.to_string()))
    })
    .await
}

/// Even a refusal, such as a full quota's, is tried again, as it is not the commit's.
fn failed(what: &str) -> impl Fn(kube::Error) -> ReconcileError {
    move |error| ReconcileError { is_transient: true, ..api_error(what, &error) }
}
