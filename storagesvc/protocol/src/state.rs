//! Functions' keys and values. A key's version counts from 1, and begins again once it has been deleted or has expired.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Blob, Scope};

/// Names a set of keys: the scope's own of that name, else that of a scope which it [shares with](Scope::shares_with).
///
/// One that plain objects made becomes the own of the first Repository that writes to it.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Keyspace {
    /// Who asks.
    pub scope: Scope,
    /// The function's `state.keyspace`, or its name.
    pub name: String,
}

/// Reads a key. The reply is `None` if it is absent.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct GetKey {
    /// Where.
    pub keyspace: Keyspace,
    /// Which.
    pub key: String,
}

/// What a key holds.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// The bytes, as they were written.
    pub value: Blob,
    /// Its version.
    pub version: u64,
    /// When it expires.
    pub expires_at: Option<Timestamp>,
}

/// Writes a key. The reply is its new version. A client does not repeat it, as it could not tell its own write from another's.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PutKey {
    /// Where.
    pub keyspace: Keyspace,
    /// Which.
    pub key: String,
    /// What.
    pub value: Blob,
    /// The version that it must have now. 0 means that it must be absent.
    pub expect_version: Option<u64>,
    /// How long it lasts.
    pub ttl: Option<Duration>,
    /// The most keys that the keyspace may then have.
    pub max_keys: u64,
}

/// Deletes a key. An absent one is a version conflict if a version is expected, and else no error.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DeleteKey {
    /// Where.
    pub keyspace: Keyspace,
    /// Which.
    pub key: String,
    /// The version that it must have now.
    pub expect_version: Option<u64>,
}

/// Lists keys, in the order of their bytes.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct ListKeys {
    /// Where.
    pub keyspace: Keyspace,
    /// How they begin.
    pub prefix: String,
    /// The most to return.
    pub limit: u32,
    /// The cursor of the page before.
    pub cursor: Option<String>,
}

/// Lists the keyspaces that a scope can name.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct ListKeyspaces {
    /// Who asks.
    pub scope: Scope,
}

/// A keyspace as a listing shows it.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct KeyspaceSummary {
    /// Its name.
    pub name: String,
    /// How many keys it has.
    pub keys: u64,
    /// The size of its keys and values.
    pub bytes: u64,
}

/// Deletes all of a keyspace. The reply counts its keys.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct EraseKeyspace {
    /// Which.
    pub keyspace: Keyspace,
}
