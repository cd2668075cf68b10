//! A Secret from Git, which a Release holds only in encrypted form.
//!
//! Each version of it becomes an immutable Secret with a name of its own, and the Release's objects use that name. So
//! its values switch and roll back with the Release, and no component but the reconciler needs a key.

use std::collections::BTreeMap;

use meitner_wire::digest::sha256_of_json;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Bundle;

/// What stands between a Secret's name and the digest of one version.
const VERSION_MARK: &str = ".sops-";
const VERSION_DIGITS: usize = 20;
/// The longest name that leaves room for a version.
pub const MAX_NAME_LENGTH: usize = 253 - VERSION_MARK.len() - VERSION_DIGITS;

/// One version of a Secret, as sops encrypted it.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EncryptedSecret {
    /// The name by which the specs know it.
    pub name: String,
    /// The name of the decrypted Secret in the cluster. See [`versioned_name`].
    pub versioned_name: String,
    /// A digest of each key's encrypted value.
    pub keys: BTreeMap<String, String>,
    /// The path of its file.
    pub path: String,
    /// The text of its file.
    pub text: String,
}

/// The name of one version of a Repository's Secret, such as `stripe.sops-1a2b…`.
///
/// It follows from ciphertext alone, so it takes no key to work out, and cannot be used to test a guess at a value.
pub fn versioned_name(repository: &str, name: &str, keys: &BTreeMap<String, String>) -> String {
    format!("{name}{VERSION_MARK}{}", &sha256_of_json(&(repository, keys))[..VERSION_DIGITS])
}

/// The name by which the specs know a Secret. Any name but a [`versioned_name`] stays as it is.
pub fn declared_name(name: &str) -> &str {
    match name.rsplit_once(VERSION_MARK) {
        Some((declared, version)) if version.len() == VERSION_DIGITS => declared,
        _ => name,
    }
}

impl Bundle {
    /// Visits the name of each Secret that a running function, a route or a queue trigger reads.
    pub fn rename_secrets(&mut self, rename: &mut dyn FnMut(&mut String)) {
        for spec in self.functions.iter_mut().map(|function| &mut function.spec) {
            spec.secrets.iter_mut().for_each(|reference| rename(&mut reference.name));
            for part in spec.env.iter_mut().chain(&mut spec.env_from).chain([&mut spec.podspec]) {
                rename_within(&mut part.0, rename);
            }
        }
        for runtime in self.environments.iter_mut().map(|environment| &mut environment.spec.runtime) {
            rename_within(&mut runtime.container.0, rename);
            rename_within(&mut runtime.podspec.0, rename);
        }
        for keys in self.http_triggers.iter_mut().filter_map(|trigger| trigger.spec.auth.as_mut()?.api_key.as_mut()) {
            rename(&mut keys.secret);
        }
        for trigger in &mut self.message_queue_triggers {
            rename(&mut trigger.spec.secret);
        }
    }
}

/// Visits the names that [`crate::validate::secret_names`] finds in a part of a pod's spec.
fn rename_within(fields: &mut Map<String, Value>, rename: &mut dyn FnMut(&mut String)) {
    for (key, value) in fields {
        if matches!(key.as_str(), "secret" | "secretRef" | "secretKeyRef") {
            for field in ["name", "secretName"] {
                if let Some(Value::String(name)) = value.get_mut(field) {
                    rename(name);
                }
            }
        }
        match value {
            Value::Object(inner) => rename_within(inner, rename),
            Value::Array(items) => {
                items.iter_mut().filter_map(Value::as_object_mut).for_each(|item| rename_within(item, rename))
            }
            _ => {}
        }
    }
}
