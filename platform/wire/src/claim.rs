//! A claim tells one pod what to load or build. [`crate::seal`] takes it there.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    /// Names the work. A claim whose id the pod already holds is a repeat, and gets the first one's answer.
    pub id: String,
    /// Anything that the claimant wants back from `GET /state`, so that its successor can adopt the pod.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    pub work: Work,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Work {
    Function(FunctionClaim),
    Build(BuildClaim),
    /// In a shared pod: lets go of the claim with this id, and deletes the code and files that are named after it.
    Forget,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FunctionClaim {
    pub archive: Archive,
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
    pub load: Load,
    /// For fetching and loading together.
    pub timeout_seconds: u64,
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
}

impl Load {
    /// Where this version of the protocol expects the code.
    pub fn default_target(&self) -> &'static str {
        if self.env_version < 2 { "user" } else { "deployarchive" }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BuildClaim {
    /// The Package's name, which the source directory is named after.
    pub name: String,
    pub source: Archive,
    /// Split on whitespace and run without a shell.
    pub command: String,
    /// Upload an output that is one file as it is, not zipped.
    pub keep_archive: bool,
    /// Variables for the command.
    pub env: BTreeMap<String, Blob>,
    /// Files for the command, by their path under the builder's secrets directory.
    pub secrets: BTreeMap<String, Blob>,
    /// Values to hide in the log.
    pub masked: Vec<Blob>,
    pub upload: Upload,
    pub timeout_seconds: u64,
}

/// Where a build's output and log go. Only the fetcher sees this.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Upload {
    pub storage_url: String,
    pub namespace: String,
    pub grant: String,
}

impl fmt::Debug for Upload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upload").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Archive {
    pub location: Location,
    /// In hex. An archive without one is not verified.
    #[serde(default)]
    pub sha256: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Location {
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
