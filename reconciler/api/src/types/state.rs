//! The bodies of the calls about functions' state.

use jiff::Timestamp;
use k8s_openapi::ByteString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The keys of one function, or of the functions that name it.
#[derive(Deserialize, JsonSchema, Serialize)]
pub struct Keyspace {
    /// The function's `state.keyspace`, or else its name.
    pub name: String,
    /// How many keys it has.
    pub keys: u64,
    /// The size of its keys and values.
    pub bytes: u64,
}

/// What a key holds.
#[derive(Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// The value, in base64.
    #[schemars(with = "String")]
    pub value: ByteString,
    /// It counts the writes, from 1.
    pub version: u64,
    /// When the key expires, in RFC 3339.
    #[schemars(with = "Option<String>")]
    pub expires_at: Option<Timestamp>,
}

/// A request to write a key.
#[derive(Deserialize, JsonSchema, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct NewValue {
    /// The value, in base64.
    #[schemars(with = "String")]
    pub value: ByteString,
    /// The version that the key must have now. 0 means that it must be absent.
    pub if_version: Option<u64>,
    /// How long the key lasts, such as `1h30m`, or `0` for ever. Default: the keyspace's `defaultTTL`.
    pub ttl: Option<String>,
}

/// The version that a write has given its key.
#[derive(Deserialize, JsonSchema, Serialize)]
pub struct Written {
    /// It counts the writes, from 1.
    pub version: u64,
}
