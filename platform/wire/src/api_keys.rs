//! The API keys of routes, as the executor passes them to routers.
//!
//! Routers may read no Secret. The executor reads those that routes name, and sends only digests over the link.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::digest::sha256;

/// The most keys in one Secret.
pub const MAX_KEYS: usize = 10_000;

/// A Secret that a route names. Each version of one from Git has a name of its own.
#[derive(Clone, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub struct KeySource {
    /// The route's namespace. A preview's routes are in the preview namespace.
    pub namespace: String,
    /// The Secret's name.
    pub secret: String,
}

/// The keys of one Secret, or why it gives none.
pub type KeysOrCause = Result<ApiKeys, String>;

/// The name of each key's holder, by the key's SHA-256.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct ApiKeys(BTreeMap<String, String>);

impl ApiKeys {
    /// Takes the names and values in the Secret of this name. An empty value is no key.
    pub fn of_secret<'a>(secret: &str, entries: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> KeysOrCause {
        // `echo` and editors end a file with a line break, and a header cannot hold one.
        let trimmed = entries.into_iter().map(|(name, key)| (name, key.trim_ascii()));
        let keys = trimmed.filter(|(_, key)| !key.is_empty()).map(|(name, key)| (sha256(key), name.to_owned()));
        let keys = BTreeMap::from_iter(keys);
        match keys.len() {
            0 => Err(format!("Secret {secret} holds no key")),
            1..=MAX_KEYS => Ok(Self(keys)),
            _ => Err(format!("Secret {secret} holds more than {MAX_KEYS} keys")),
        }
    }

    /// The name of whoever holds this key. Looking a digest up leaks nothing of a key through timing.
    pub fn holder_of(&self, key: &[u8]) -> Option<&str> {
        self.0.get(&sha256(key)).map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_break_is_no_part_of_a_key_and_nothing_is_no_key() {
        let keys = ApiKeys::of_secret("keys", [("ada", &b"open\n"[..]), ("bob", b" ")]).unwrap();
        assert_eq!([&b"open"[..], b"", b" ", b"ada"].map(|key| keys.holder_of(key)), [Some("ada"), None, None, None]);
        assert_eq!(ApiKeys::of_secret("keys", [("bob", &b""[..])]), Err("Secret keys holds no key".into()));
    }
}
