//! Reading a Release's bundle back from the cluster.

use kube::{Api, Client, ResourceExt};

use crate::bundle::BundleError;
use crate::validate::is_subdomain;
use crate::{Bundle, Release, ReleasePart};

/// Why a Release's bundle cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// The Release has none.
    #[error("it holds no resources, as its specs could not be read")]
    Empty,
    /// The ReleasePart of this name does not exist.
    #[error("its ReleasePart {0} is missing")]
    MissingPart(String),
    /// The parts do not make a bundle.
    #[error(transparent)]
    Bundle(#[from] BundleError),
    /// The API server did not give a part. Only this failure is worth a retry.
    #[error("cannot read its ReleaseParts: {0}")]
    Api(#[from] Box<kube::Error>),
}

/// Fetches a Release's parts and unpacks them.
pub async fn load_bundle(client: &Client, release: &Release) -> Result<Bundle, LoadError> {
    let json = load_bundle_json(client, release).await?;
    Ok(serde_json::from_str(&json).map_err(BundleError::Json)?)
}

/// Does the same, and leaves the bundle's JSON unparsed.
pub async fn load_bundle_json(client: &Client, release: &Release) -> Result<String, LoadError> {
    let contents = release.spec.contents.as_ref().ok_or(LoadError::Empty)?;
    let parts = Api::<ReleasePart>::namespaced(client.clone(), &release.namespace().unwrap_or_default());
    let mut data = Vec::new();
    for name in &contents.parts {
        // A tenant can write any text here. A request for it could fail for ever, which would look like an outage.
        if !is_subdomain(name) {
            return Err(LoadError::MissingPart(name.clone()));
        }
        let part = parts.get_opt(name).await.map_err(Box::new)?;
        data.extend(part.ok_or_else(|| LoadError::MissingPart(name.clone()))?.spec.data.0);
    }
    Ok(Bundle::unpack_json(contents, &data)?)
}
