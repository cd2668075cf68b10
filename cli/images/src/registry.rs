//! Puts a layer on a base image, and joins the images of several architectures, in a registry.

use anyhow::{Context, ensure};
use meitner_wire::digest::sha256;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::manifest::{
    IMAGE_CONFIG_MEDIA_TYPE, IMAGE_DOCKER_LAYER_GZIP_MEDIA_TYPE, IMAGE_LAYER_GZIP_MEDIA_TYPE,
    OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE, OciDescriptor,
};
use oci_client::{Client, Reference, RegistryOperation};
use serde_json::{Value, json};

use crate::credentials::login;
use crate::recipe::Recipe;

const PATH: &str = "PATH=/usr/local/bin:/usr/bin:/bin";

pub struct Registries(Client);

impl Registries {
    pub fn new(insecure: Vec<String>) -> Self {
        // Not every registry takes an upload in chunks.
        let config = ClientConfig {
            protocol: ClientProtocol::HttpsExcept(insecure),
            use_monolithic_push: true,
            ..Default::default()
        };
        Self(Client::new(config))
    }

    /// Fails if the registry would refuse a push.
    pub async fn log_in(&self, target: &Reference) -> anyhow::Result<()> {
        self.0.auth(target, &login(target)?, RegistryOperation::Push).await?;
        Ok(self.0.blob_exists(target, &format!("sha256:{}", sha256(""))).await.map(drop)?)
    }

    /// Pushes an image, and returns its manifest's digest.
    pub async fn push(&self, target: &Reference, base: Option<&Reference>, recipe: Recipe) -> anyhow::Result<String> {
        let (mut layers, mut config) = match base {
            Some(base) => {
                self.copy(base, target).await.with_context(|| format!("cannot copy the base image {base}"))?
            }
            None => (Vec::new(), empty_config()),
        };
        let packed = recipe.layer.pack()?;
        layers.push(self.put(target, IMAGE_LAYER_GZIP_MEDIA_TYPE, packed.gzip).await?);
        push(&mut config["rootfs"]["diff_ids"], json!(packed.diff_id));
        if config["history"].is_array() {
            push(&mut config["history"], json!({"created_by": "meitner-images"}));
        }
        let settings = &mut config["config"];
        push(&mut settings["Env"], json!("HOME=/tmp"));
        settings["Entrypoint"] = json!(recipe.entrypoint);
        settings["Cmd"] = Value::Null;
        settings["User"] = json!("10001:10001");
        let config = self.put(target, IMAGE_CONFIG_MEDIA_TYPE, serde_json::to_vec(&config)?).await?;
        let manifest =
            json!({"schemaVersion": 2, "mediaType": OCI_IMAGE_MEDIA_TYPE, "config": config, "layers": layers});
        self.put_manifest(target, OCI_IMAGE_MEDIA_TYPE, &manifest).await
    }

    /// The name of the image that a tag stands for now, so that two reads cannot get different images.
    pub async fn pin(&self, image: &Reference) -> anyhow::Result<Reference> {
        let (_, digest, _) = self.0.pull_manifest_and_config(image, &login(image)?).await?;
        Ok(image.clone_with_digest(digest))
    }

    /// An image's layers as its registry stores them, the lowest first.
    pub async fn layers(&self, image: &Reference) -> anyhow::Result<Vec<Vec<u8>>> {
        let (manifest, _, _) = self.0.pull_manifest_and_config(image, &login(image)?).await?;
        let mut blobs = Vec::new();
        for layer in &manifest.layers {
            let mut blob: Vec<u8> = Vec::new();
            self.0.pull_blob(image, layer, &mut blob).await?;
            blobs.push(blob);
        }
        Ok(blobs)
    }

    /// Pushes an index of the images that have those tags in the target's repository, and returns its digest.
    pub async fn join(&self, target: &Reference, tags: &[String]) -> anyhow::Result<String> {
        let login = login(target)?;
        let mut manifests: Vec<Value> = Vec::new();
        for tag in tags {
            let part = Reference::with_tag(target.registry().into(), target.repository().into(), tag.clone());
            let pulled = self.0.pull_manifest_raw(&part, &login, &[OCI_IMAGE_MEDIA_TYPE]).await;
            let (manifest, digest) = pulled.with_context(|| format!("cannot read {part}"))?;
            let (_, _, config) =
                self.0.pull_manifest_and_config(&part.clone_with_digest(digest.clone()), &login).await?;
            let config: Value = serde_json::from_str(&config)?;
            let platform = json!({"os": config["os"], "architecture": config["architecture"]});
            ensure!(
                manifests.iter().all(|other| other["platform"] != platform),
                "two of the tags are for {}",
                config["architecture"]
            );
            let size = manifest.len();
            manifests
                .push(json!({"mediaType": OCI_IMAGE_MEDIA_TYPE, "digest": digest, "size": size, "platform": platform}));
        }
        let index = json!({"schemaVersion": 2, "mediaType": OCI_IMAGE_INDEX_MEDIA_TYPE, "manifests": manifests});
        self.put_manifest(target, OCI_IMAGE_INDEX_MEDIA_TYPE, &index).await
    }

    async fn put_manifest(&self, target: &Reference, media_type: &str, manifest: &Value) -> anyhow::Result<String> {
        let text = manifest.to_string();
        let digest = format!("sha256:{}", sha256(&text));
        self.0.push_manifest_raw(target, text, media_type.parse()?).await?;
        Ok(digest)
    }

    /// Copies a base image's layers to the target, and returns them with its configuration.
    async fn copy(&self, base: &Reference, target: &Reference) -> anyhow::Result<(Vec<OciDescriptor>, Value)> {
        let (mut manifest, _, config) = self.0.pull_manifest_and_config(base, &login(base)?).await?;
        let config: Value = serde_json::from_str(&config)?;
        let theirs = config["architecture"].as_str().unwrap_or_default();
        ensure!(theirs == architecture(), "it is for {theirs}, and this machine's programs are for {}", architecture());
        for layer in &mut manifest.layers {
            if !self.0.blob_exists(target, &layer.digest).await? {
                let mut blob = Vec::new();
                self.0.pull_blob(base, &*layer, &mut blob).await?;
                self.0.push_blob(target, blob, &layer.digest).await?;
            }
            if layer.media_type == IMAGE_DOCKER_LAYER_GZIP_MEDIA_TYPE {
                layer.media_type = IMAGE_LAYER_GZIP_MEDIA_TYPE.into();
            }
        }
        Ok((manifest.layers, config))
    }

    async fn put(&self, target: &Reference, media_type: &str, blob: Vec<u8>) -> anyhow::Result<OciDescriptor> {
        let (digest, size) = (format!("sha256:{}", sha256(&blob)), blob.len() as i64);
        if !self.0.blob_exists(target, &digest).await? {
            self.0.push_blob(target, blob, &digest).await?;
        }
        Ok(OciDescriptor { media_type: media_type.into(), digest, size, ..OciDescriptor::default() })
    }
}

/// This machine's architecture, as registries and Kubernetes name it.
pub fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

fn empty_config() -> Value {
    json!({"os": "linux", "architecture": architecture(), "config": {"Env": [PATH]}, "rootfs": {"type": "layers"}})
}

/// Appends to a JSON array, which may be absent.
fn push(list: &mut Value, item: Value) {
    *list = list.as_array().into_iter().flatten().cloned().chain([item]).collect();
}
