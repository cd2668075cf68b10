//! The kind Package.

use k8s_openapi::ByteString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::condition::{Condition, Time};
use crate::definitions::{Definition, READY_MESSAGE};
use crate::deployable::names_where;
use crate::validate::{Validate, Violations, common};
use crate::{Builder, EnvironmentReference, ImageStatus, Raw, is_default};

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

impl PackageSpec {
    /// The fields that are set and have no effect.
    pub fn ignored_fields(&self) -> Vec<&'static str> {
        names_where([
            ("source.oci", !self.source.oci.is_empty() && !self.source.is_image()),
            ("deployment.oci", !self.deployment.oci.is_empty() && !self.deployment.is_image()),
            ("buildcmd", self.source.is_empty() && !self.buildcmd.is_empty()),
        ])
    }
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
    /// The Package that holds this one's dependencies.
    #[serde(skip_serializing_if = "is_default")]
    pub dependencies: Option<Dependencies>,
}

/// A Package whose files are unpacked beneath another's, so that a change of code installs nothing.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Dependencies {
    /// Its name, in the same namespace.
    pub package: String,
    /// Only the build needs it, and the function runs without it.
    #[serde(skip_serializing_if = "is_default")]
    pub build_only: bool,
}

/// A Package's source or deployment: its bytes, or where to get them.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Archive {
    /// `literal`, `url` or `oci`. Only informative: the field that is set decides.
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
    /// The archive's digest. Where it is set, it is verified before anything runs.
    #[serde(skip_serializing_if = "is_default")]
    pub checksum: Checksum,
    /// An image whose files are the deployment: `image`, and optionally `digest`, `subPath` and `imagePullSecrets`.
    #[serde(skip_serializing_if = "is_default")]
    pub oci: Raw,
}

impl Archive {
    /// An archive that the Package holds itself.
    pub fn literal(bytes: Vec<u8>) -> Self {
        Self { kind: "literal".into(), literal: ByteString(bytes), ..Self::default() }
    }

    /// An archive to download, with its SHA-256 in hex.
    pub fn stored(url: String, sha256: String) -> Self {
        Self { kind: "url".into(), url, checksum: Checksum { kind: "sha256".into(), sum: sha256 }, ..Self::default() }
    }

    /// Whether it names no content at all.
    pub fn is_empty(&self) -> bool {
        self.literal.0.is_empty() && self.url.is_empty() && self.oci.is_empty()
    }
}

/// The digest of an archive.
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
    /// How far a Package's build has come.
    BuildState {
        /// Nobody has looked at the Package yet.
        Unset = "unset",
        /// The build waits to start.
        Pending = "pending",
        /// The build runs.
        Running = "running",
        /// The build has written the deployment.
        Succeeded = "succeeded",
        /// The build failed, or the Package has nothing to build or run.
        Failed = "failed",
        /// There is nothing to build.
        None = "none",
    }
}

/// How the Package's build went.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PackageStatus {
    /// How far the build has come. Set it to `pending` to build again.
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
    /// The archive that runs, where the deployment is an image.
    #[serde(skip_serializing_if = "is_default")]
    pub image: Option<ImageStatus>,
    /// When this status was last written.
    #[serde(skip_serializing_if = "is_default")]
    pub last_update_timestamp: Option<Time>,
    /// The generation that this status is about.
    #[serde(skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    /// Ready, and Reconciling or Stalled while they hold, as kstatus reads them.
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
}

/// One build of a Package.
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
    /// The name of the Package with the dependencies that its build needs, if it has one.
    pub fn build_dependencies(&self) -> Option<&str> {
        Some(&self.spec.pinned.as_ref()?.dependencies.as_ref()?.package)
    }

    /// The name of the Package with the dependencies that its functions need when they run, if it has one.
    pub fn run_dependencies(&self) -> Option<&str> {
        let dependencies = self.spec.pinned.as_ref()?.dependencies.as_ref()?;
        if dependencies.build_only { None } else { Some(&dependencies.package) }
    }

    pub(crate) fn definition() -> Definition {
        let pinned = "!has(oldSelf.pinned) || (has(self.pinned) && self.pinned.key == oldSelf.pinned.key \
        && (has(oldSelf.source) ? has(self.source) && self.source == oldSelf.source \
        : !has(self.source) && has(self.deployment) && self.deployment == oldSelf.deployment))";
        let one_place = json!({
            "rule": "!has(self.oci) || !has(self.url) || self.url == ''",
            "message": "at most one of literal, url, or oci may be set",
        });
        Definition::of::<Self>()
            .limit("deployment", json!({"x-kubernetes-validations": [one_place]}))
            .rule(pinned, "this Package comes from Git; push a commit to change it")
            .text_column("Environment", ".spec.environment.name")
            .text_column("Build", ".status.buildstatus")
            .text_column("Status", READY_MESSAGE)
    }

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

impl Validate for Package {
    fn check(&self, found: &mut Violations) {
        common::build_command(&self.spec.buildcmd, "/spec/buildcmd", found);
        check_archive(&self.spec.source, "/spec/source", found);
        check_archive(&self.spec.deployment, "/spec/deployment", found);
        super::package_image::check(self, found);
        if self.spec.source.is_empty() && self.spec.deployment.is_empty() {
            found.add("/spec", "the Package has neither a source nor a deployment");
        }
    }
}

fn check_archive(archive: &Archive, at: &str, found: &mut Violations) {
    let scheme = archive.url.split_once("://").map(|(scheme, _)| scheme);
    if !archive.url.is_empty() && !matches!(scheme, Some("http" | "https" | "archive")) {
        found.add(format!("{at}/url"), "the URL must begin with archive://, https:// or http://");
    }
    let sum = &archive.checksum.sum;
    if !sum.is_empty() && (sum.len() != 64 || !sum.bytes().all(|byte| byte.is_ascii_hexdigit())) {
        found.add(format!("{at}/checksum/sum"), "the checksum must be a SHA-256, as 64 hex digits");
    }
}
