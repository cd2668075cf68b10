//! Finds the keys with which a track decrypts.

use kube::Client;
use meitner_cluster::{SecretError, secret_data};
use meitner_crds::Decryption;
use meitner_crds::track::Track;
use meitner_plan::ReconcileError;
use meitner_plan::secrets::DECRYPTION_FAILED;
use meitner_sops::{Audience, Keys};

/// What the name of an entry with age keys ends in, as in Flux.
const KEY_SUFFIX: &str = ".agekey";

/// Where the reconciler finds age keys.
#[derive(Clone, Copy, Debug)]
pub enum KeyStore {
    /// In the Secrets that a Repository names.
    Cluster,
    /// In this user's files, for `meitner dev`.
    UserFiles,
}

impl KeyStore {
    /// A track's keys. A pull request can copy any of production's files, so no preview decrypts with their key.
    pub(super) async fn keys(self, client: &Client, track: &Track) -> Result<Keys, ReconcileError> {
        let Some(preview) = track.preview() else { return self.read(client, track, Audience::Production).await };
        if preview.spec.fork {
            return Err(unusable("a fork's preview gets no Secrets".into()));
        }
        let keys = self.read(client, track, Audience::Previews).await?;
        match self.read(client, track, Audience::Production).await {
            Ok(production) if keys.overlap(&production) => {
                Err(unusable("the previews' key is also production's; give previews a key of their own".into()))
            }
            Err(error) if error.is_transient => Err(error),
            _ => Ok(keys),
        }
    }

    async fn read(self, client: &Client, track: &Track, audience: Audience) -> Result<Keys, ReconcileError> {
        let spec = &track.repository().spec;
        let (field, decryption) = match (self, audience) {
            (Self::UserFiles, _) => return Keys::of_user(audience).map_err(|error| unusable(error.to_string())),
            (Self::Cluster, Audience::Production) => ("decryption", &spec.decryption),
            (Self::Cluster, Audience::Previews) => ("previews.decryption", &spec.previews.decryption),
        };
        let Some(Decryption { secret_ref }) = decryption.as_ref().filter(|it| !it.secret_ref.name.is_empty()) else {
            return Err(unusable(format!("there is no key; name its Secret in the Repository's {field}.secretRef")));
        };
        let name = &secret_ref.name;
        let data = secret_data(client, track.namespace(), name).await.map_err(|error| match &error {
            SecretError::Read { cause, .. } if !matches!(&**cause, kube::Error::Api(status) if status.code == 404) => {
                ReconcileError::transient(DECRYPTION_FAILED, error.to_string())
            }
            _ => unusable(error.to_string()),
        })?;
        let files = Vec::from_iter(data.into_iter().filter(|(key, _)| key.ends_with(KEY_SUFFIX)).map(|(_, file)| file));
        if files.is_empty() {
            return Err(unusable(format!("Secret {name} has no entry age{KEY_SUFFIX}")));
        }
        Keys::parse(&files.join(&b'\n')).map_err(|error| unusable(format!("cannot use Secret {name}: {error}")))
    }
}

fn unusable(cause: String) -> ReconcileError {
    ReconcileError::permanent(DECRYPTION_FAILED, cause)
}
