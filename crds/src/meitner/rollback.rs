use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::Time;
use crate::is_default;

/// The value of the annotation `meitner.dev/rollback`: this as JSON, or just a Release's name.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RollbackRequest {
    /// The Release to go back to.
    #[serde(skip_serializing_if = "is_default")]
    pub release: String,
    /// Holds until the annotation is removed, not only until the next new commit.
    #[serde(skip_serializing_if = "is_default")]
    pub pin: bool,
    /// Who asked.
    #[serde(skip_serializing_if = "is_default")]
    pub by: String,
    #[serde(skip_serializing_if = "is_default")]
    pub reason: String,
    #[serde(skip_serializing_if = "is_default")]
    pub at: Option<Time>,
}

impl RollbackRequest {
    pub fn from_annotation(value: &str) -> Result<Self, serde_json::Error> {
        match value.trim() {
            json if json.starts_with('{') => serde_json::from_str(json),
            name => Ok(Self { release: name.to_owned(), ..Self::default() }),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RollbackStatus {
    pub request: RollbackRequest,
    /// The commit that was fetched when the request was first seen. Any other one ends a hold that is not pinned.
    #[serde(skip_serializing_if = "is_default")]
    pub held_commit: String,
}
