//! The calls to a registry, about one image and with one login.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::Path;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use http::HeaderValue;
use meitner_git::Policy;
use meitner_wire::digest::sha256;
use meitner_wire::image::TransferError;
use oci_client::client::{ClientConfig, ClientProtocol, current_platform_resolver};
use oci_client::errors::{DigestError, OciDistributionError};
use oci_client::manifest::{
    IMAGE_CONFIG_MEDIA_TYPE, IMAGE_LAYER_GZIP_MEDIA_TYPE, ImageIndexEntry, OCI_IMAGE_MEDIA_TYPE, OciDescriptor,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};
use serde_json::json;
use tokio_util::io::ReaderStream;

use crate::Result;
use crate::errors::{explain, unreachable};
use crate::layer::Layer;

const MAX_LAYERS: usize = 128;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A proxy that cannot exist, as nothing listens on port 0.
const NO_PLAIN_HTTP: &str = "http://127.0.0.1:0";
/// How the local addresses in the chart's `NO_PROXY` begin.
const LOCAL_PREFIXES: [&str; 5] = ["localhost", "127.", "::1", "169.254.", "fd00:ec2:"];

pub(crate) struct Registry {
    client: Client,
    image: Reference,
    login: RegistryAuth,
}

impl Registry {
    pub fn new(image: Reference, login: RegistryAuth, insecure_hosts: &[String], silence: Duration) -> Result<Self> {
        let mut config = ClientConfig {
            // Not every registry takes an upload in chunks.
            use_monolithic_push: true,
            platform_resolver: Some(Box::new(choose_platform)),
            connect_timeout: Some(CONNECT_TIMEOUT),
            read_timeout: Some(silence),
            ..ClientConfig::default()
        };
        let address = image.resolve_registry();
        if insecure_hosts.iter().any(|host| host == address) {
            config.protocol = ClientProtocol::Http;
        } else {
            refuse_local(address)?;
            // The client follows a registry's redirects anywhere, and metadata services speak plain HTTP. Naming any
            // proxy makes it ignore the environment's, so that one is named too.
            config.http_proxy = Some(NO_PLAIN_HTTP.into());
            config.https_proxy = variable("HTTPS_PROXY");
            config.no_proxy = config.https_proxy.as_ref().and(variable("NO_PROXY")).as_deref().map(without_local);
        }
        Ok(Self { client: Client::try_from(config).map_err(explain)?, image, login })
    }

    /// The client would log in by itself, but then hides why that failed.
    pub async fn log_in(&self, operation: RegistryOperation) -> Result<()> {
        self.client.auth(&self.image, &self.login, operation).await.map(drop).map_err(explain)
    }

    /// The image's layers and its digest. The client checks each manifest against the digest that it was asked for.
    pub async fn manifest(&self) -> Result<(Vec<OciDescriptor>, String)> {
        let pulled = self.client.pull_image_manifest_and_list_digest(&self.image, &self.login).await;
        let (manifest, digest, index_digest) = pulled.map_err(explain)?;
        Ok((manifest.layers, index_digest.unwrap_or(digest)))
    }

    /// Downloads a layer into a nameless file in `directory`, and checks its size and its digest.
    pub async fn download(&self, layer: &OciDescriptor, directory: &Path) -> Result<File> {
        let digest = layer.digest.as_str();
        let mismatch = || TransferError::invalid(format!("its layer {digest} does not match its digest"));
        // Given only the digest, the client does not follow the addresses that a manifest may list for a layer.
        let mut chunks = self.client.pull_blob_stream(&self.image, digest).await.map_err(explain)?;
        let mut file = tempfile::tempfile_in(directory)?;
        let mut left = layer.size;
        while let Some(chunk) = chunks.next().await {
            let chunk = match chunk {
                Ok(chunk) => chunk,
                Err(error) if error.get_ref().is_some_and(|it| it.is::<DigestError>()) => return Err(mismatch()),
                Err(error) => return Err(unreachable(&error)),
            };
            left -= chunk.len() as i64;
            if left < 0 {
                return Err(mismatch());
            }
            file.write_all(&chunk)?;
        }
        file.rewind()?;
        Ok(file)
    }

    /// Pushes an image of one layer, and returns its digest.
    pub async fn push(&self, layer: &Layer) -> Result<String> {
        let Self { client, image, .. } = self;
        let chunks = ReaderStream::new(tokio::fs::File::from_std(layer.gzip.reopen()?));
        let chunks = chunks.map_err(OciDistributionError::IoError);
        client.push_blob_stream(image, chunks, &layer.digest, Some(layer.size)).await.map_err(explain)?;

        let rootfs = json!({"type": "layers", "diff_ids": [layer.diff_id]});
        let config = json!({"os": "linux", "architecture": architecture(), "config": {}, "rootfs": rootfs}).to_string();
        let config_digest = format!("sha256:{}", sha256(&config));
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": OCI_IMAGE_MEDIA_TYPE,
            "config": {"mediaType": IMAGE_CONFIG_MEDIA_TYPE, "digest": config_digest, "size": config.len()},
            "layers": [{"mediaType": IMAGE_LAYER_GZIP_MEDIA_TYPE, "digest": layer.digest, "size": layer.size}],
        });
        client.push_blob(image, config, &config_digest).await.map_err(explain)?;

        let manifest = manifest.to_string();
        let digest = format!("sha256:{}", sha256(&manifest));
        let media_type = HeaderValue::from_static(OCI_IMAGE_MEDIA_TYPE);
        client.push_manifest_raw(image, manifest, media_type).await.map_err(explain)?;
        Ok(digest)
    }
}

/// Refuses an image by its manifest, before anything is downloaded.
pub(crate) fn check_layers(layers: &[OciDescriptor], max_bytes: u64) -> Result<()> {
    if layers.len() > MAX_LAYERS {
        return Err(TransferError::invalid(format!("it has more than {MAX_LAYERS} layers")));
    }
    let mut total = 0_u64;
    for OciDescriptor { media_type, size, .. } in layers {
        if ![".tar", ".tar+gzip", ".tar.gzip"].iter().any(|end| media_type.ends_with(end)) {
            return Err(TransferError::invalid(format!(
                "a layer is {media_type:.100}, and not a plain or gzipped tar"
            )));
        }
        total = total.saturating_add(u64::try_from(*size).unwrap_or(u64::MAX));
    }
    if total > max_bytes {
        return Err(TransferError::invalid(format!("its layers have more than {} MiB", max_bytes >> 20)));
    }
    Ok(())
}

/// Refuses the addresses that Git may not be fetched from either.
fn refuse_local(address: &str) -> Result<()> {
    let host = address.split_once(':').map_or(address, |(host, _)| host);
    match Policy::cluster().resolve(host, 0) {
        Err(meitner_git::Error::Forbidden(why)) => Err(TransferError::invalid(why)),
        // A proxy may know a name that this pod does not.
        _ => Ok(()),
    }
}

/// A `NO_PROXY` list less its local addresses, for which plain HTTP must stay closed.
fn without_local(list: &str) -> String {
    let is_local = |entry: &str| LOCAL_PREFIXES.iter().any(|prefix| entry.trim().starts_with(prefix));
    Vec::from_iter(list.split(',').filter(|entry| !is_local(entry))).join(",")
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).or_else(|_| std::env::var(name.to_lowercase())).ok().filter(|value| !value.is_empty())
}

/// This machine's image, or else the first: most code runs on any processor.
fn choose_platform(entries: &[ImageIndexEntry]) -> Option<String> {
    current_platform_resolver(entries).or_else(|| Some(entries.first()?.digest.clone()))
}

/// This machine's architecture, as registries name it.
fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}
