//! A Package whose deployment is an OCI image. The build manager copies the image's files into an ordinary archive,
//! which the Package's status names, and that archive is what runs.

use meitner_wire::digest::sha256_of_json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::validate::{Violations, is_subdomain};
use crate::{Archive, Package, PackageStatus, Raw, is_default};

/// The type of the condition that says whether a build was pushed to the installation's package registry.
pub const OCI_PUBLISHED: &str = "OCIPublished";

const MAX_PULL_SECRETS: usize = 16;
const MAX_REFERENCE_BYTES: usize = 512;

/// The content of [`Archive::oci`].
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct OciArchive {
    /// The image's reference.
    pub image: String,
    /// The digest that the image must have, as `sha256:` and 64 hex digits.
    #[serde(skip_serializing_if = "is_default")]
    pub digest: String,
    /// The directory of the image that holds the code. Default: its root.
    #[serde(skip_serializing_if = "is_default")]
    pub sub_path: String,
    /// Secrets in the Package's namespace, with logins for the registry.
    #[serde(deserialize_with = "crate::or_default", skip_serializing_if = "is_default")]
    pub image_pull_secrets: Vec<PullSecret>,
}

/// Names a Secret of the type `kubernetes.io/dockerconfigjson`.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct PullSecret {
    /// The Secret's name.
    pub name: String,
}

/// The archive that holds the files of a Package's image.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ImageStatus {
    /// A digest of the `deployment.oci` that the archive was made for.
    #[serde(skip_serializing_if = "is_default")]
    pub key: String,
    /// The image's digest.
    #[serde(skip_serializing_if = "is_default")]
    pub digest: String,
    /// Where the archive is stored.
    #[serde(skip_serializing_if = "is_default")]
    pub url: String,
    /// The archive's SHA-256, in hex.
    #[serde(skip_serializing_if = "is_default")]
    pub sha256: String,
    /// Whether the image is known to be a build of the Package's source.
    #[serde(skip_serializing_if = "is_default")]
    pub built: bool,
    /// A digest of the `deployment.oci` that could not be pulled. The Package's message says why.
    #[serde(skip_serializing_if = "is_default")]
    pub failed_key: String,
}

impl OciArchive {
    /// Whether it names the image by digest, so that its content cannot change.
    pub fn has_digest(&self) -> bool {
        !self.digest.is_empty() || self.image.contains('@')
    }
}

impl Archive {
    /// An archive that is an image.
    pub fn of_image(image: &OciArchive) -> Self {
        let oci = Raw(json!(image).as_object().cloned().unwrap_or_default());
        Self { kind: "oci".into(), oci, ..Self::default() }
    }

    /// Whether it is an image. A literal or a URL comes first.
    pub fn is_image(&self) -> bool {
        !self.oci.is_empty() && self.url.is_empty() && self.literal.0.is_empty()
    }

    /// The image that it is, if it is one and is well formed.
    pub fn image(&self) -> Option<OciArchive> {
        if self.is_image() { self.oci.parse().ok() } else { None }
    }

    /// Identifies the image that it asks for. See [`ImageStatus::key`].
    pub fn image_key(&self) -> String {
        sha256_of_json(&self.image())
    }

    /// What is wrong with it as an image, on one line.
    pub fn image_error(&self) -> Option<String> {
        let all = Vec::from_iter(image_mistakes(self).into_iter().map(|(_, message)| message));
        if all.is_empty() { None } else { Some(all.join("; ")) }
    }
}

impl PackageStatus {
    /// Whether `deployment` is an image whose files are not in the store.
    pub fn awaits_image(&self, deployment: &Archive) -> bool {
        deployment.is_image()
            && !self.image.as_ref().is_some_and(|image| !image.url.is_empty() && image.key == deployment.image_key())
    }

    /// Whether `deployment` is an image that could not be pulled, for a cause other than an outage.
    pub fn has_failed_to_pull(&self, deployment: &Archive) -> bool {
        deployment.is_image() && self.image.as_ref().is_some_and(|image| image.failed_key == deployment.image_key())
    }
}

impl Package {
    /// The archive that its functions run, if there is one yet. The last image serves while another is pulled.
    pub fn code(&self) -> Option<Archive> {
        let deployment = &self.spec.deployment;
        if !deployment.is_image() {
            return if deployment.is_empty() { None } else { Some(deployment.clone()) };
        }
        let image = self.status.as_ref()?.image.as_ref()?;
        if image.url.is_empty() { None } else { Some(Archive::stored(image.url.clone(), image.sha256.clone())) }
    }

    /// Whether its deployment is an image whose files are not in the store.
    pub fn awaits_image(&self) -> bool {
        let deployment = &self.spec.deployment;
        self.status.as_ref().map_or(deployment.is_image(), |status| status.awaits_image(deployment))
    }

    /// Whether its image could not be pulled, for a cause other than an outage.
    pub fn has_failed_to_pull(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.has_failed_to_pull(&self.spec.deployment))
    }
}

/// Adds what is wrong with the images of a Package.
pub(super) fn check(package: &Package, found: &mut Violations) {
    if package.spec.source.is_image() {
        found.add("/spec/source/oci", "a source cannot be an image").hint("move it to spec.deployment");
    }
    for (pointer, message) in image_mistakes(&package.spec.deployment) {
        found.add(format!("/spec/deployment/oci{pointer}"), message);
    }
}

/// Each mistake in `archive.oci`, with its pointer below that.
fn image_mistakes(archive: &Archive) -> Vec<(&'static str, String)> {
    if !archive.is_image() {
        return Vec::new();
    }
    let OciArchive { image, digest, sub_path, image_pull_secrets } = match archive.oci.parse::<OciArchive>() {
        Ok(image) => image,
        Err(error) => return vec![("", error.to_string())],
    };
    let mut mistakes = Vec::new();
    let is_plain = image.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-/:@".contains(&byte));
    if image.is_empty() || image.len() > MAX_REFERENCE_BYTES || !is_plain || image.contains("//") {
        mistakes.push(("/image", "the image must be a reference, such as registry.example.com/team/code:v1".into()));
    }
    if !digest.is_empty() && !is_digest(&digest) {
        mistakes.push(("/digest", "the digest must be sha256: and 64 hex digits".into()));
    } else if !digest.is_empty() && image.contains('@') {
        mistakes.push(("/digest", "the image's reference has a digest already".into()));
    }
    let path = sub_path.trim_end_matches('/');
    if !matches!(path, "" | ".") && path.split('/').any(|part| matches!(part, "" | "." | "..")) {
        mistakes.push(("/subPath", "subPath must be a relative path with no . or .. in it".into()));
    }
    if image_pull_secrets.len() > MAX_PULL_SECRETS || !image_pull_secrets.iter().all(|it| is_subdomain(&it.name)) {
        mistakes.push((
            "/imagePullSecrets",
            format!("imagePullSecrets takes the names of up to {MAX_PULL_SECRETS} Secrets"),
        ));
    }
    mistakes
}

fn is_digest(text: &str) -> bool {
    let is_hex = |digits: &str| digits.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    text.strip_prefix("sha256:").is_some_and(|digits| digits.len() == 64 && is_hex(digits))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value};

    use super::*;
    use crate::validate::Validate;

    fn package(oci: Value) -> Package {
        from_value(json!({"metadata": {"name": "p"}, "spec": {"deployment": {"oci": oci}}})).unwrap()
    }

    #[test]
    fn each_mistake_names_its_field() {
        let digest = format!("sha256:{}", "a".repeat(64));
        let whole = json!({"image": "r.test:5000/a:v1", "digest": digest, "subPath": "a/b/", "imagePullSecrets": null});
        assert_eq!(package(whole).validate(), Ok(()));
        for (oci, expected) in [
            (json!({"image": "https://r.test/a"}), "oci.image: "),
            (json!({"subPath": "a"}), "oci.image: "),
            (json!({"image": "a", "digest": "sha256:1"}), "oci.digest: "),
            (json!({"image": format!("a@{digest}"), "digest": digest}), "has a digest already"),
            (json!({"image": "a", "digets": digest}), "unknown field `digets`"),
            (json!({"image": "a", "subPath": "/a"}), "oci.subPath: "),
            (json!({"image": "a", "subPath": "a/../b"}), "oci.subPath: "),
            (json!({"image": "a", "imagePullSecrets": [{"name": "a/b"}]}), "oci.imagePullSecrets: "),
        ] {
            let error = package(oci).validate().unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn the_last_image_serves_while_another_is_awaited() {
        let mut first = package(json!({"image": "a:1"}));
        assert_eq!((first.awaits_image(), first.code()), (true, None));
        let key = first.spec.deployment.image_key();
        let image = Some(ImageStatus { key, url: "http://store/a".into(), ..ImageStatus::default() });
        first.status = Some(PackageStatus { image, ..PackageStatus::default() });
        assert!(!first.awaits_image());

        let second = Package { status: first.status.clone(), ..package(json!({"image": "a:2"})) };
        assert!(second.awaits_image() && !second.has_failed_to_pull());
        assert_eq!(second.code().unwrap().url, "http://store/a");
    }
}
