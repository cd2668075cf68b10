use k8s_openapi::ByteString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::{Condition, Time};
use crate::{Builder, EnvironmentReference, Raw, is_default};

/// Archives smaller than this are kept in the Package itself.
pub const LITERAL_LIMIT: usize = 256 * 1024;

/// A function's code: a source to build, an archive to run, or both.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(group = "fission.io", version = "v1", kind = "Package", namespaced, status = "PackageStatus", shortname = "pkg")]
#[kube(derive = "Default", derive = "PartialEq", category = "meitner", doc = "The code of one or more functions.")]
#[serde(default, rename_all = "camelCase")]
pub struct PackageSpec {
    /// The Environment that builds and runs it.
    pub environment: EnvironmentReference,
    /// What is built.
    #[serde(skip_serializing_if = "is_default")]
    pub source: Archive,
    /// What runs. A build writes it.
    #[serde(skip_serializing_if = "is_default")]
    pub deployment: Archive,
    /// The build command, in place of the Environment's.
    #[serde(skip_serializing_if = "is_default")]
    pub buildcmd: String,
    /// Set on a Package that comes from Git, which makes it immutable.
    #[serde(skip_serializing_if = "is_default")]
    pub pinned: Option<Pinned>,
}

/// What a commit fixed about a Package.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pinned {
    /// The digest of everything that decides the result.
    #[serde(skip_serializing_if = "is_default")]
    pub key: String,
    /// The builder of the commit's Environment. Absent where the cluster's Environment builds it, or nothing does.
    #[serde(skip_serializing_if = "is_default")]
    pub builder: Option<Builder>,
    /// The source is a fork's, so its build gets none of the Repository's grants.
    #[serde(skip_serializing_if = "is_default")]
    pub fork: bool,
    /// That Environment's `keeparchive`.
    #[serde(skip_serializing_if = "is_default")]
    pub keeparchive: bool,
    /// That Environment's `imagepullsecret`.
    #[serde(skip_serializing_if = "is_default")]
    pub imagepullsecret: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Archive {
    /// `literal` or `url`. Only informative: the field that is set decides.
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub kind: String,
    /// The archive's bytes, under 256 KiB.
    #[serde(skip_serializing_if = "is_default")]
    #[serde(deserialize_with = "crate::base64::deserialize")]
    #[schemars(with = "String", pattern(crate::base64::PATTERN))]
    pub literal: ByteString,
    /// Where to download the archive.
    #[serde(skip_serializing_if = "is_default")]
    pub url: String,
    /// Verified before anything runs, where it is set.
    #[serde(skip_serializing_if = "is_default")]
    pub checksum: Checksum,
    /// Fission's OCI delivery: accepted, not acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub oci: Raw,
}

impl Archive {
    pub fn literal(bytes: Vec<u8>) -> Self {
        Self { kind: "literal".into(), literal: ByteString(bytes), ..Self::default() }
    }

    pub fn stored(url: String, sha256: String) -> Self {
        Self { kind: "url".into(), url, checksum: Checksum { kind: "sha256".into(), sum: sha256 }, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.literal.0.is_empty() && self.url.is_empty() && self.oci.is_empty()
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Checksum {
    /// Always `sha256`.
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub kind: String,
    /// The digest, in hex.
    #[serde(skip_serializing_if = "is_default")]
    pub sum: String,
}

string_enum! {
    BuildState {
        /// Nobody has looked at the Package yet.
        Unset = "unset",
        Pending = "pending",
        Running = "running",
        Succeeded = "succeeded",
        Failed = "failed",
        /// There is nothing to build.
        None = "none",
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PackageStatus {
    /// Set it to `pending` to build again.
    #[serde(skip_serializing_if = "is_default")]
    pub buildstatus: BuildState,
    /// The end of the build's output.
    #[serde(skip_serializing_if = "is_default")]
    pub buildlog: String,
    /// One line on what the build waits for, or why it failed.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// Where the whole log is stored.
    #[serde(skip_serializing_if = "is_default")]
    pub log_url: String,
    /// The digest of the inputs that were last built.
    #[serde(skip_serializing_if = "is_default")]
    pub content_hash: String,
    /// The image that ran the build, by digest.
    #[serde(skip_serializing_if = "is_default")]
    pub builder_image_id: String,
    /// The size of the whole log.
    #[serde(skip_serializing_if = "is_default")]
    pub log_bytes: Option<u64>,
    /// The build that runs, or ran last.
    #[serde(skip_serializing_if = "is_default")]
    pub build: Option<BuildRecord>,
    #[serde(skip_serializing_if = "is_default")]
    pub last_update_timestamp: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BuildRecord {
    /// The digest of the build's inputs.
    pub key: String,
    /// The pod that runs it.
    pub pod: String,
    /// That pod's UID.
    pub pod_uid: String,
    /// How often a failure of the platform made it start again.
    pub retries: u32,
}

impl Package {
    /// The state in status or, before there is one, the state that the spec implies. Never `Unset`.
    pub fn build_state(&self) -> BuildState {
        match self.status.as_ref().map(|status| status.buildstatus).unwrap_or_default() {
            BuildState::Unset if !self.spec.deployment.is_empty() => BuildState::None,
            BuildState::Unset if !self.spec.source.is_empty() => BuildState::Pending,
            BuildState::Unset => BuildState::Failed,
            state => state,
        }
    }
}
