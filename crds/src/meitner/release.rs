//! The kinds Release and ReleasePart.

use std::borrow::Borrow;

use k8s_openapi::ByteString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::{Condition, Time};
use crate::definitions::Definition;
use crate::{GateRun, PreviewScope, RollbackRequest, RolloutReport, is_default};

/// What one commit resolved to. Immutable.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(group = "meitner.dev", version = "v1", kind = "Release", namespaced, status = "ReleaseStatus")]
#[kube(derive = "Default", derive = "PartialEq", category = "meitner", doc = "What one commit resolved to.")]
#[serde(default, rename_all = "camelCase")]
pub struct ReleaseSpec {
    /// The Repository, in the same namespace; for a preview, with a dot and the preview's name after it.
    pub repository: String,
    /// Counts the Repository's Releases from 1.
    pub sequence: u32,
    /// The commit's id.
    pub commit: String,
    /// The first line of the commit's message.
    #[serde(skip_serializing_if = "is_default")]
    pub subject: String,
    /// The commit's author.
    #[serde(skip_serializing_if = "is_default")]
    pub author: String,
    /// The digest of the Repository's settings under which the commit was read.
    #[serde(skip_serializing_if = "is_default")]
    pub settings: String,
    /// The commits that sources from other repositories were pinned to.
    #[serde(skip_serializing_if = "is_default")]
    pub sources: Vec<PinnedSource>,
    /// Where a preview's Release runs. Absent for production.
    #[serde(skip_serializing_if = "is_default")]
    pub sandbox: Option<PreviewScope>,
    /// Where the resolved resources are. Absent if the specs could not be read.
    #[serde(skip_serializing_if = "is_default")]
    pub contents: Option<Contents>,
    /// The Secrets that were decrypted for it, which are kept as long as it is.
    #[serde(skip_serializing_if = "is_default")]
    pub secrets: Vec<String>,
}

/// The commit that a source in another repository resolved to.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PinnedSource {
    /// The other repository.
    pub url: String,
    /// The branch, tag or commit that the specs name.
    #[serde(rename = "ref", skip_serializing_if = "is_default")]
    pub reference: String,
    /// What that resolved to.
    pub commit: String,
}

/// The images of a runtime that needs no Environment.
#[derive(Clone, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub struct RuntimeImages {
    /// The image that runs apps and handlers.
    pub image: String,
    /// The image that builds them.
    pub builder: String,
}

/// Where a Release's resources are stored.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Contents {
    /// The version of the stored format.
    pub format: u32,
    /// The SHA-256 of the resources, uncompressed.
    pub digest: String,
    /// The ReleaseParts that hold them, in order.
    pub parts: Vec<String>,
}

string_enum! {
    /// Where a Release is in its life.
    Phase {
        /// Its Packages are being built.
        Building = "Building",
        /// Its changed functions are being loaded, its gates run, or it is being rolled out.
        Warming = "Warming",
        /// Routers serve it.
        Live = "Live",
        /// It was live, and another has taken its place.
        Superseded = "Superseded",
        /// It cannot go live, because its specs, a build, a load or a gate failed.
        Failed = "Failed",
        /// It was given up before it went live.
        Cancelled = "Cancelled",
    }
}

/// How far the Release has come.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReleaseStatus {
    /// The generation that this status is about.
    #[serde(skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    /// Building, Warming and Live in turn; then Superseded. Or Failed, or Cancelled.
    pub phase: Phase,
    /// Counts the times that the Release began warming, so that a report on an earlier time is not taken for this one.
    #[serde(skip_serializing_if = "is_default")]
    pub activation: u32,
    /// What the commit changes against what production served when it was read.
    #[serde(skip_serializing_if = "is_default")]
    pub changes: Vec<String>,
    /// The functions that had to be built.
    #[serde(skip_serializing_if = "is_default")]
    pub new_builds: Vec<String>,
    /// The functions whose build was done already.
    #[serde(skip_serializing_if = "is_default")]
    pub reused_builds: Vec<String>,
    /// What the spec reader warned of.
    #[serde(skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
    /// The end of the failed build's log.
    #[serde(skip_serializing_if = "is_default")]
    pub build_log: String,
    /// The calls of its `before` functions and its checks, in order.
    #[serde(skip_serializing_if = "is_default")]
    pub gates: Vec<GateRun>,
    /// When it last went live.
    #[serde(skip_serializing_if = "is_default")]
    pub live_since: Option<Time>,
    /// Until then, its requests and errors are counted for an automatic rollback.
    #[serde(skip_serializing_if = "is_default")]
    pub watch_until: Option<Time>,
    /// The rollback that took it out of service.
    #[serde(skip_serializing_if = "is_default")]
    pub rolled_back: Option<RollbackRequest>,
    /// The executor's report. Nobody else writes it.
    #[serde(skip_serializing_if = "is_default")]
    pub runtime: Option<RuntimeReport>,
    /// Ready, and Reconciling or Stalled while they hold, as kstatus reads them.
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
}

/// What the executor has seen of a Release.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RuntimeReport {
    /// The activation that this reports on.
    pub activation: u32,
    /// Whether the changed functions load.
    pub warmup: Warmup,
    /// What the warmup waits for, or why it failed, in the runtime's own words.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// Whether every ready router has the Release in its table.
    pub served: bool,
    /// Requests answered since the switch, counted until `watchUntil`.
    #[serde(skip_serializing_if = "is_default")]
    pub requests: u64,
    /// Those among them with a status of 500 or above.
    #[serde(skip_serializing_if = "is_default")]
    pub errors: u64,
    /// How it does against the live Release, while it is rolled out.
    #[serde(skip_serializing_if = "is_default")]
    pub rollout: Option<RolloutReport>,
}

string_enum! {
    /// Whether a Release's changed functions load.
    Warmup {
        /// Some are still being loaded.
        Loading = "Loading",
        /// All have loaded.
        Loaded = "Loaded",
        /// One could not be loaded.
        Failed = "Failed",
    }
}

impl Release {
    pub(crate) fn definition() -> Definition {
        Definition::of::<Self>()
            .immutable()
            .text_column("Phase", ".status.phase")
            .text_column("Subject", ".spec.subject")
            .ready_columns()
    }

    /// Its phase. A Release with no status yet is building.
    pub fn phase(&self) -> Phase {
        self.status.as_ref().map(|status| status.phase).unwrap_or_default()
    }

    /// Whether it has ever served.
    pub fn has_been_live(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.live_since.is_some())
    }

    /// What a rollback from `live` goes back to: the last other Release that served and was not rolled back itself.
    pub fn previous<'a, R: Borrow<Self>>(releases: &'a [R], live: &str) -> Option<&'a R> {
        let candidates = releases.iter().filter_map(|it| {
            let release: &Self = it.borrow();
            let status = release.status.as_ref()?;
            if status.rolled_back.is_some() || release.metadata.name.as_deref() == Some(live) {
                return None;
            }
            Some((status.live_since.as_ref()?.0, it))
        });
        candidates.max_by_key(|(since, _)| *since).map(|(_, release)| release)
    }

    /// The executor's report on the present activation.
    pub fn report(&self) -> Option<&RuntimeReport> {
        let status = self.status.as_ref()?;
        status.runtime.as_ref().filter(|report| report.activation == status.activation)
    }
}

/// A piece of a Release's compressed resources. Immutable.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(group = "meitner.dev", version = "v1", kind = "ReleasePart", namespaced)]
#[kube(derive = "PartialEq", doc = "A piece of a Release's compressed resources.")]
#[serde(default, rename_all = "camelCase")]
pub struct ReleasePartSpec {
    /// The bytes, in base64.
    #[serde(deserialize_with = "crate::base64::deserialize")]
    #[schemars(with = "String", pattern(crate::base64::PATTERN))]
    pub data: ByteString,
}

impl ReleasePart {
    pub(crate) fn definition() -> Definition {
        Definition::of::<Self>().immutable()
    }
}
