//! The form in which a Release stores a [`Bundle`], and the digests of a bundle's functions.

use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use k8s_openapi::api::core::v1::ConfigMap;
use meitner_wire::digest::{sha256, sha256_of_json};

pub use crate::member::{Bundle, find};
use crate::validate::config_maps_in;
use crate::{Contents, Environment, Function, Workflow, names, owner};

/// The version of the stored format. Format 1 is the [`Bundle`] as JSON, gzipped and cut into parts.
pub const FORMAT: u32 = 1;
/// The same encoding, for a bundle in which a route has `auth`. A version that would ignore `auth` refuses it.
const FORMAT_WITH_AUTH: u32 = 2;
/// The same again, for a bundle with an encrypted Secret, a service account or an Environment's `runtimeClassName`, which
/// earlier versions would run without.
const FORMAT_WITH_SECRETS: u32 = 3;
/// The same again, for a bundle with gates, which earlier versions would serve without calling them.
const FORMAT_WITH_GATES: u32 = 4;
/// The same again, for a bundle with a Workflow, which earlier versions would drop.
const FORMAT_WITH_WORKFLOWS: u32 = 5;
const NEWEST_FORMAT: u32 = FORMAT_WITH_WORKFLOWS;
/// The size of one part. In base64 it stays well under etcd's 1.5 MiB.
const PART_BYTES: usize = 700 * 1024;
/// The largest bundle, as JSON.
pub const MAX_BUNDLE_BYTES: usize = 128 << 20;

/// A bundle ready to store.
pub struct Packed {
    /// The SHA-256 of the bundle's JSON.
    pub digest: String,
    /// The data of each ReleasePart, in order.
    pub parts: Vec<Vec<u8>>,
}

/// Why a bundle cannot be stored, or read back.
#[derive(Debug, thiserror::Error)]
pub enum BundleError {
    /// Its JSON is over [`MAX_BUNDLE_BYTES`].
    #[error("the resources take more than {} MiB", MAX_BUNDLE_BYTES >> 20)]
    TooLarge,
    /// It was stored in a format that this version does not know.
    #[error(
        "the Release is stored in format {0}, and this version reads up to format {NEWEST_FORMAT}; upgrade Meitner"
    )]
    UnknownFormat(u32),
    /// What was read is not what was stored.
    #[error("the stored resources do not match their digest")]
    Damaged,
    /// The parts cannot be decompressed.
    #[error("the stored resources are not valid gzip: {0}")]
    Gzip(#[from] io::Error),
    /// The JSON is not that of a bundle.
    #[error("the stored resources are not valid: {0}")]
    Json(#[from] serde_json::Error),
}

impl Bundle {
    /// Looks an Environment up by name.
    pub fn environment(&self, name: &str) -> Option<&Environment> {
        find(&self.environments, name)
    }

    /// Looks a ConfigMap up by name.
    pub fn config_map(&self, name: &str) -> Option<&ConfigMap> {
        find(&self.config_maps, name)
    }

    /// Looks a Function up by name.
    pub fn function(&self, name: &str) -> Option<&Function> {
        find(&self.functions, name)
    }

    /// Looks a Workflow up by name.
    pub fn workflow(&self, name: &str) -> Option<&Workflow> {
        find(&self.workflows, name)
    }

    /// The digest of a function together with what this bundle says of its Environment and ConfigMaps.
    ///
    /// The function's name is left out, so that equal content is recognized under any name.
    pub fn revision(&self, function: &Function) -> String {
        let environment = self.environment(&function.spec.environment.name);
        let configs: Vec<_> = config_map_names(function, environment)
            .into_iter()
            .filter_map(|name| self.config_map(name))
            .map(|config| (&config.data, &config.binary_data))
            .collect();
        let mut digest = sha256_of_json(&(
            function.spec.for_revision(),
            &function.metadata.labels,
            owner::annotation(&function.metadata, names::PATH_NAMESPACES),
            environment.map(|environment| (&environment.spec, &environment.metadata.labels)),
            configs,
        ));
        digest.truncate(20);
        digest
    }

    /// The oldest format whose readers all serve this bundle safely.
    pub fn format(&self) -> u32 {
        if !self.workflows.is_empty() || !self.workflow_runs.is_empty() {
            return FORMAT_WITH_WORKFLOWS;
        }
        if !self.gates.is_empty() {
            return FORMAT_WITH_GATES;
        }
        let has_account = self.functions.iter().any(|function| !function.spec.service_account_name.is_empty());
        let has_class = self.environments.iter().any(|environment| !environment.spec.runtime_class_name.is_empty());
        if has_account || has_class || !self.secrets.is_empty() {
            return FORMAT_WITH_SECRETS;
        }
        if self.http_triggers.iter().any(|trigger| trigger.spec.auth.is_some()) { FORMAT_WITH_AUTH } else { FORMAT }
    }

    /// Compresses the bundle and cuts it into parts.
    pub fn pack(&self) -> Result<Packed, BundleError> {
        let json = serde_json::to_vec(self)?;
        if json.len() > MAX_BUNDLE_BYTES {
            return Err(BundleError::TooLarge);
        }
        // Level 2 is about as quick as level 1 and gives a third less, which the API server must check, store and send.
        let mut gzip = GzEncoder::new(Vec::new(), Compression::new(2));
        gzip.write_all(&json)?;
        Ok(Packed { digest: sha256(&json), parts: gzip.finish()?.chunks(PART_BYTES).map(Vec::from).collect() })
    }

    /// Reads a bundle back from its parts' data, joined in order.
    pub fn unpack(contents: &Contents, data: &[u8]) -> Result<Self, BundleError> {
        Ok(serde_json::from_str(&Self::unpack_json(contents, data)?)?)
    }

    /// Does the same, and leaves the JSON unparsed. It has been checked against its digest.
    pub fn unpack_json(contents: &Contents, data: &[u8]) -> Result<String, BundleError> {
        if !(FORMAT..=NEWEST_FORMAT).contains(&contents.format) {
            return Err(BundleError::UnknownFormat(contents.format));
        }
        let mut json = Vec::new();
        GzDecoder::new(data).take(MAX_BUNDLE_BYTES as u64).read_to_end(&mut json)?;
        if sha256(&json) != contents.digest {
            return Err(BundleError::Damaged);
        }
        // One check of the whole text is quicker than the parser's check of each string.
        String::from_utf8(json).map_err(|_| BundleError::Damaged)
    }
}

/// The ConfigMaps that a function reads, as files, as variables or through its pod's spec.
pub fn config_map_names<'a>(function: &'a Function, environment: Option<&'a Environment>) -> Vec<&'a str> {
    let spec = &function.spec;
    let mut names: Vec<_> = spec.configmaps.iter().map(|reference| reference.name.as_str()).collect();
    let runtime = environment.into_iter().flat_map(|it| [&it.spec.runtime.container, &it.spec.runtime.podspec]);
    let parts = spec.env.iter().chain(&spec.env_from).chain([&spec.podspec]).chain(runtime);
    names.extend(parts.flat_map(|part| config_maps_in(&part.0)));
    names
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn bundle(image: &str, greeting: &str) -> Bundle {
        let function = |name, spec| json!({"metadata": {"name": name}, "spec": spec});
        let mut bundle: Bundle = serde_json::from_value(json!({
            "environments": [{"metadata": {"name": "node"}, "spec": {"runtime": {"image": image}}}],
            "configMaps": [{"metadata": {"name": "words"}, "data": {"greeting": greeting}}],
            "functions": [
                function("twin", json!({"environment": {"name": "node"}})),
                function("plain", json!({"environment": {"name": "node"}})),
                function("reader", json!({"envFrom": [{"configMapRef": {"name": "words"}}]})),
            ],
        }))
        .unwrap();
        bundle.sort();
        bundle
    }

    fn revision(bundle: &Bundle, name: &str) -> String {
        bundle.revision(bundle.function(name).unwrap())
    }

    #[test]
    fn a_revision_follows_only_what_the_function_uses() {
        let (base, new_image, new_config) = (bundle("a", "hi"), bundle("b", "hi"), bundle("a", "ho"));
        assert_eq!(revision(&base, "plain"), revision(&base, "twin"));
        assert_ne!(revision(&base, "plain"), revision(&new_image, "plain"));
        assert_eq!(revision(&base, "plain"), revision(&new_config, "plain"));
        assert_eq!(revision(&base, "reader"), revision(&new_image, "reader"));
        assert_ne!(revision(&base, "reader"), revision(&new_config, "reader"));
    }

    #[test]
    fn a_large_bundle_is_cut_into_parts_and_read_back_whole() {
        let noise: String = (0..30_000).map(|n: u32| sha256(n.to_be_bytes())).collect();
        let bundle = bundle("a", &noise);
        let Packed { digest, parts } = bundle.pack().unwrap();
        assert!(parts.len() > 1);
        let contents = Contents { format: FORMAT, digest, parts: Vec::new() };
        assert_eq!(Bundle::unpack(&contents, &parts.concat()).unwrap(), bundle);
        assert!(Bundle::unpack(&contents, &parts[0]).is_err());
    }

    #[test]
    fn other_contents_and_newer_formats_are_refused() {
        let Packed { digest, parts } = bundle("a", "hi").pack().unwrap();
        let other = bundle("b", "hi").pack().unwrap().parts.concat();
        let mut contents = Contents { format: FORMAT, digest, parts: Vec::new() };
        assert!(matches!(Bundle::unpack(&contents, &other), Err(BundleError::Damaged)));
        contents.format = NEWEST_FORMAT + 1;
        assert!(matches!(Bundle::unpack(&contents, &parts.concat()), Err(BundleError::UnknownFormat(6))));
    }

    #[test]
    fn a_secret_or_a_service_account_is_kept_from_readers_of_earlier_formats() {
        let with_secret = Bundle { secrets: vec![Default::default()], ..bundle("a", "hi") };
        let mut with_account = bundle("a", "hi");
        with_account.functions[0].spec.service_account_name = "payer".into();
        assert_eq!([with_secret.format(), with_account.format()], [3, 3]);
    }

    #[test]
    fn gates_are_kept_from_readers_of_earlier_formats_and_a_preview_has_only_the_checks() {
        let gates = crate::Gates { before: vec!["plain".into()], checks: vec!["twin".into()] };
        let gated = Bundle { gates, ..bundle("a", "hi") };
        assert_eq!(gated.format(), 4);
        let preview = gated.into_preview(&crate::PreviewScope { namespace: "preview".into(), fork: false });
        assert_eq!(Vec::from_iter(preview.gates.in_order()), [(crate::GateStage::Check, "twin")]);
    }

    #[test]
    fn of_all_background_work_only_a_workflow_is_kept_from_readers_of_earlier_formats() {
        let mut bundle = bundle("a", "hi");
        bundle.functions[0].spec = serde_json::from_value(json!({"state": {}, "invocation": {"retry": 7}})).unwrap();
        let Packed { digest, parts } = bundle.pack().unwrap();
        let contents = Contents { format: bundle.format(), digest, parts: Vec::new() };
        assert_eq!((contents.format, &Bundle::unpack(&contents, &parts.concat()).unwrap()), (1, &bundle));
        bundle.workflows.push(Workflow::new("order", Default::default()));
        assert_eq!(bundle.format(), 5);
    }

    #[test]
    fn only_a_bundle_with_auth_is_kept_from_readers_of_the_first_format() {
        let mut bundle = bundle("a", "hi");
        assert_eq!(bundle.format(), 1);
        let trigger = json!({"metadata": {}, "spec": {"auth": {"apiKey": {"secret": "keys"}}}});
        bundle.http_triggers.push(serde_json::from_value(trigger).unwrap());
        let Packed { digest, parts } = bundle.pack().unwrap();
        let contents = Contents { format: bundle.format(), digest, parts: Vec::new() };
        assert_eq!((contents.format, Bundle::unpack(&contents, &parts.concat()).unwrap()), (2, bundle));
    }
}
