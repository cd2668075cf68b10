//! Finds the API keys of a route.

use meitner_wire::api_keys::{ApiKeys, KeySource, KeysOrCause};

use super::{Planner, missing};
use crate::Effect;

impl Planner {
    /// The keys in a Secret, or `None` while it is being read.
    pub fn api_keys(&self, KeySource { namespace, secret }: &KeySource) -> Option<KeysOrCause> {
        match self.secrets.get(namespace, secret) {
            Ok(Some(contents)) => {
                Some(ApiKeys::of_secret(secret, contents.files.iter().map(|(name, key)| (name.as_str(), &key.0[..]))))
            }
            Ok(None) => Some(Err(missing("Secret", namespace, secret).message)),
            Err(error) if error.effect == Effect::Pending => None,
            Err(error) => Some(Err(error.message)),
        }
    }
}
