//! A claim tells one pod what to load or build. [`crate::seal`] takes it there.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// One piece of work for one pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    /// Names the work. A claim whose id the pod already holds is a repeat, and gets the first one's answer.
    pub id: String,
    /// Anything that the claimant wants back from `GET /state`, so that its successor can adopt the pod.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// What the pod is to do.
    pub work: Work,
}

/// What a claim asks of a pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Work {
    /// Loads a function into the runtime.
    Function(FunctionClaim),
    /// Loads a function into a child of the runtime, only to see that it loads. The pod takes any number of these under
    /// one id, one after another, and no other claim afterwards.
    Proof(FunctionClaim),
    /// Begins to unpack these dependencies, for a function that may come. The pod stays free.
    Prefetch(Archive),
    /// Builds a source archive, and stores the output.
    Build(BuildClaim),
    /// In a shared pod: lets go of the claim with this id, and deletes the code and files that are named after it.
    Forget,
}

/// All that a pod needs to load one function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FunctionClaim {
    /// The function's code.
    pub archive: Archive,
    /// A zip whose files are placed beneath those of `archive`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dependencies: Option<Archive>,
    /// Leave a zip as one file: the Environment's `keeparchive`.
    #[serde(default)]
    pub keep_archive: bool,
    /// The code's name in the shared directory; by default [`Load::default_target`]. In an `infinite` environment give
    /// each claim a name of its own.
    #[serde(default)]
    pub target: Option<String>,
    /// Files by their path under the secrets directory, such as `<namespace>/<name>/<key>`.
    #[serde(default)]
    pub secrets: BTreeMap<String, Blob>,
    /// The same for ConfigMaps.
    #[serde(default)]
    pub configs: BTreeMap<String, Blob>,
    /// The same for the shared directory, where the code is.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub beside_code: BTreeMap<String, Blob>,
    /// What to tell the runtime once the code is in place.
    pub load: Load,
    /// The time limit for fetching and loading together.
    pub timeout_seconds: u64,
    /// What the fetcher needs to relay the function's calls to `MEITNER_URL`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calls: Option<crate::calls::Access>,
}

/// What the runtime is told.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Load {
    /// The Environment's `version`, 1 to 3.
    pub env_version: u8,
    /// The Function's `package.functionName`.
    pub entrypoint: String,
    /// The Function's `ObjectMeta`, or as much of it as the runtime should see.
    pub metadata: serde_json::Value,
    /// Variables to set before the code is loaded, as UTF-8. The claim fails unless the runtime
    /// [takes them](crate::fetcher::State::takes_variables).
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: BTreeMap<String, Blob>,
}

impl Load {
    /// Where this version of the protocol expects the code.
    pub fn default_target(&self) -> &'static str {
        if self.env_version < 2 { "user" } else { "deployarchive" }
    }
}

/// All that a pod needs to run one build.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BuildClaim {
    /// The Package's name, which the source directory is named after.
    pub name: String,
    /// What to build.
    pub source: Archive,
    /// A zip whose files are placed beneath the source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dependencies: Option<Archive>,
    /// The build command. It is split on whitespace and run without a shell.
    pub command: String,
    /// Upload an output that is one file as it is, not zipped.
    pub keep_archive: bool,
    /// Variables for the command.
    pub env: BTreeMap<String, Blob>,
    /// Files for the command, by their path under the builder's secrets directory.
    pub secrets: BTreeMap<String, Blob>,
    /// Values to hide in the log.
    pub masked: Vec<Blob>,
    /// Where the output and the log go.
    pub upload: Upload,
    /// The time limit for the command.
    pub timeout_seconds: u64,
}

/// Where a build's output and log go. Only the fetcher sees this.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Upload {
    /// The address of storagesvc.
    pub storage_url: String,
    /// The namespace that the archives are stored for.
    pub namespace: String,
    /// The right to store them.
    pub grant: String,
}

impl fmt::Debug for Upload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upload").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}

/// Code or source to fetch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Archive {
    /// Where its bytes are.
    pub location: Location,
    /// Its checksum, in hex. An archive without one is not verified.
    #[serde(default)]
    pub sha256: Option<String>,
}

/// Where an archive's bytes are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Location {
    /// In the claim itself.
    Literal(Blob),
    /// A file mounted in the fetcher's container: how a Deployment carries a literal.
    File(PathBuf),
    /// Any http or https URL.
    Url(String),
    /// A storagesvc URL that includes its grant.
    Stored(String),
}

/// Bytes that travel as base64 and are never printed.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Blob(pub Vec<u8>);

impl<T: Into<Vec<u8>>> From<T> for Blob {
    fn from(bytes: T) -> Self {
        Self(bytes.into())
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes>", self.0.len())
    }
}

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BASE64.decode(String::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
    }
}
