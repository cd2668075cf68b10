//! How a rollback is asked for, and how a Repository's status shows it.

use kube::ResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::condition::Time;
use crate::{Release, Repository, is_default, names};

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
    /// Why it was asked for.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: String,
    /// When it was asked for.
    #[serde(skip_serializing_if = "is_default")]
    pub at: Option<Time>,
}

impl Repository {
    /// The Release to go back to: the named one, or the one that was live before. During a rollout that is the live one.
    ///
    /// `releases` are this Repository's.
    pub fn rollback_target(&self, releases: &[Release], name: Option<&str>) -> Result<String, String> {
        let live = self.status.as_ref().map_or("", |status| &status.live_release);
        let release = match name {
            Some(name) => {
                let named = releases.iter().find(|release| release.name_any() == name);
                named.ok_or_else(|| format!("there is no Release {name}"))?
            }
            None if self.rollout().is_some() => return Ok(live.to_owned()),
            None => Release::previous(releases, live).ok_or("there is no earlier Release to go back to")?,
        };
        let name = release.name_any();
        if release.has_been_live() { Ok(name) } else { Err(format!("Release {name} has never been live")) }
    }
}

impl RollbackRequest {
    /// The merge patch that asks a Repository for it.
    pub fn as_patch(&self) -> Value {
        json!({"metadata": {"annotations": {names::ROLLBACK: json!(self).to_string()}}})
    }

    /// Reads the annotation's value, in either form.
    pub fn from_annotation(value: &str) -> Result<Self, serde_json::Error> {
        match value.trim() {
            json if json.starts_with('{') => serde_json::from_str(json),
            name => Ok(Self { release: name.to_owned(), ..Self::default() }),
        }
    }
}

/// A rollback that decides what is live.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RollbackStatus {
    /// What was asked for.
    pub request: RollbackRequest,
    /// The commit that was fetched when the request was first seen. Any other one ends a hold that is not pinned.
    #[serde(skip_serializing_if = "is_default")]
    pub held_commit: String,
}
