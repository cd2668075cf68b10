//! The rules that several kinds share.

use std::collections::BTreeMap;

use kube::core::ObjectMeta;
use serde::Serialize;
use serde_json::json;

use super::text::{is_label_value, is_qualified_name};
use super::{Violations, escape, secret_names};
use crate::{duration, names, queue};

/// The methods that a trigger may use.
pub const METHODS: [&str; 9] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "CONNECT", "OPTIONS", "TRACE"];
/// The hint for a name that is not valid.
pub(crate) const NAME_HINT: &str = "use lower-case letters, digits and dashes";
/// The message for a spec that asks for the internal key.
pub(crate) const PLATFORM_KEY: &str =
    "the Secret fission-internal-auth is the platform's key, which no function may read";

/// Refuses a part of a spec that would read the internal key.
pub(crate) fn no_platform_key(part: &impl Serialize, at: &str, found: &mut Violations) {
    if secret_names(&json!(part)).contains(&names::INTERNAL_AUTH_SECRET) {
        found.add(at, PLATFORM_KEY);
    }
}

/// Refuses a build command that needs a shell.
pub(crate) fn build_command(command: &str, at: &str, found: &mut Violations) {
    if let Some(character) = meitner_wire::fetcher::shell_syntax(command) {
        let message = format!("the build command may not contain {character:?}");
        found.add(at, message).hint("it runs without a shell, so put it in a script");
    }
}

/// Refuses a text that is not a duration, or is too long a one.
pub(crate) fn duration(text: &str, at: &str, found: &mut Violations) {
    if let Err(error) = duration::parse(text) {
        found.add(at, error.to_string());
    }
}

/// Refuses a text that cannot be the name of a topic in the store.
pub(crate) fn topic(text: &str, at: &str, found: &mut Violations) {
    if !queue::is_topic(text) {
        let hint = "use up to 249 letters, digits, dots, dashes and underscores";
        found.add(at, format!("{text:?} is not a valid topic")).hint(hint);
    }
}

/// Checks an object's name, labels and annotations.
pub(crate) fn metadata(metadata: &ObjectMeta, is_valid_name: fn(&str) -> bool, found: &mut Violations) {
    let name = metadata.name.as_deref().unwrap_or_default();
    if !is_valid_name(name) {
        found.add("/metadata/name", format!("{name:?} is not a valid name")).hint(NAME_HINT);
    }
    if let Some(all) = &metadata.labels {
        labels(all, "/metadata/labels", found);
    }
    for (key, _) in metadata.annotations.iter().flatten().filter(|(key, _)| !is_qualified_name(&key.to_lowercase())) {
        found.add(format!("/metadata/annotations/{}", escape(key)), format!("{key:?} is not a valid annotation"));
    }
}

/// Checks the keys and values of labels.
pub(crate) fn labels(labels: &BTreeMap<String, String>, at: &str, found: &mut Violations) {
    for (key, value) in labels.iter().filter(|(key, value)| !is_qualified_name(key) || !is_label_value(value)) {
        found.add(format!("{at}/{}", escape(key)), format!("{key}={value} is not a valid label"));
    }
}
