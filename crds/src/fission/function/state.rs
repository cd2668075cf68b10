//! A Function's `state`: its keyspace, the limits of that, and sticky routing.

use std::time::Duration;

use http::HeaderName;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::FunctionSpec;
use super::settings::Settings;
use crate::validate::{Validate, Violations, common};
use crate::{duration, is_default};

const AT: &str = "/spec/state";
/// The largest value that the store takes.
const MOST_VALUE_BYTES: u64 = 4 << 20;

/// The settings of a function's keys and values. The methods give the values that count.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StateSettings {
    /// The name of its set of keys. Functions that give the same name share it. Default: the function's name.
    #[serde(skip_serializing_if = "is_default")]
    pub keyspace: String,
    /// How long a key lasts if its write does not say. Default: for ever.
    #[serde(rename = "defaultTTL", skip_serializing_if = "is_default")]
    pub default_ttl: Option<String>,
    /// The size of one value. Default: 262144. At most 4194304.
    #[serde(skip_serializing_if = "is_default")]
    pub max_value_bytes: u64,
    /// The number of keys. Default: 10000.
    #[serde(skip_serializing_if = "is_default")]
    pub max_keys: u64,
    /// Fission's choice of a store. It has no effect.
    #[serde(skip_serializing_if = "is_default")]
    pub backend: String,
    /// Sends requests with the same key to the same pod, where that is possible.
    #[serde(skip_serializing_if = "is_default")]
    pub sticky: Option<Sticky>,
}

/// Where a request has the key by which its pod is chosen.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Sticky {
    /// `header` or `queryparam`.
    pub source: String,
    /// The name of that header or parameter.
    pub name: String,
}

impl Sticky {
    /// Whether the key is in a header, and not in the query.
    pub fn is_header(&self) -> bool {
        self.source == "header"
    }
}

impl StateSettings {
    /// How long a key lasts if its write does not say.
    pub fn default_ttl(&self) -> Option<Duration> {
        duration::of_field(&self.default_ttl).filter(|time| !time.is_zero())
    }

    /// The size of one value.
    pub fn max_value_bytes(&self) -> u64 {
        if self.max_value_bytes == 0 { 256 << 10 } else { self.max_value_bytes }
    }

    /// The number of keys.
    pub fn max_keys(&self) -> u64 {
        if self.max_keys == 0 { 10_000 } else { self.max_keys }
    }
}

impl Settings for StateSettings {
    const FIELD: &'static str = "state";
    const PATHS: &'static [&'static str] =
        &["state.keyspace", "state.defaultTTL", "state.maxValueBytes", "state.maxKeys", "state.sticky"];
}

impl Validate for StateSettings {
    fn check(&self, found: &mut Violations) {
        if !self.keyspace.is_empty() && !is_keyspace(&self.keyspace) {
            let hint = "use up to 63 lower-case letters, digits, dots and dashes, with a letter or a digit at each end";
            found.add(format!("{AT}/keyspace"), format!("{:?} is not a valid keyspace", self.keyspace)).hint(hint);
        }
        if let Some(time) = &self.default_ttl {
            common::duration(time, &format!("{AT}/defaultTTL"), found);
        }
        if self.max_value_bytes > MOST_VALUE_BYTES {
            found.add(format!("{AT}/maxValueBytes"), format!("maxValueBytes may be at most {MOST_VALUE_BYTES}"));
        }
        let Some(sticky) = &self.sticky else { return };
        if !matches!(sticky.source.as_str(), "header" | "queryparam") {
            found.add(format!("{AT}/sticky/source"), "the source must be header or queryparam");
        }
        if sticky.name.is_empty() || (sticky.is_header() && sticky.name.parse::<HeaderName>().is_err()) {
            let message = format!("{:?} is not the name of a header or a query parameter", sticky.name);
            found.add(format!("{AT}/sticky/name"), message);
        }
    }
}

/// Whether a text may be the name of a keyspace.
pub fn is_keyspace(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 63
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || c == '.' || c == '-')
}

impl FunctionSpec {
    /// The name of the keyspace of the function that is called `name`.
    pub fn keyspace(&self, name: &str) -> String {
        let given = self.state_settings().map(|settings| settings.keyspace);
        given.filter(|keyspace| !keyspace.is_empty()).unwrap_or_else(|| name.to_owned())
    }
}
