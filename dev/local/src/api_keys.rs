//! The API keys of routes on this machine: those of a Secret in Git, or else those of variables that stand in for one.

use std::collections::BTreeMap;

use meitner_crds::secret::declared_name;
use meitner_wire::api_keys::{ApiKeys, KeySource, KeysOrCause};

use crate::secrets::LocalSecrets;

/// The keys of a route, or `None` while its Secret from Git is not decrypted yet.
pub(crate) fn of(KeySource { namespace, secret }: &KeySource, secrets: &LocalSecrets) -> Option<KeysOrCause> {
    if declared_name(secret) != secret {
        let found = secrets.decrypted(namespace, secret)?;
        let entries = found.data.iter().flatten();
        return Some(ApiKeys::of_secret(secret, entries.map(|(name, key)| (name.as_str(), &key.0[..]))));
    }
    if !secrets.is_production(namespace) {
        return Some(Err(format!("there is no Secret {secret} in overlays/preview")));
    }
    let of_shell = std::env::vars_os().filter_map(|(name, key)| name.into_string().ok().zip(key.into_string().ok()));
    Some(of_variables(secret, BTreeMap::from_iter(of_shell.chain(secrets.env_file(namespace))).into_iter()))
}

/// For the Secret `shop-keys`, the variable `SHOP_KEYS_ADA` is the key of `ada`.
fn of_variables(secret: &str, variables: impl Iterator<Item = (String, String)>) -> KeysOrCause {
    let prefix = format!("{}_", secret.to_uppercase().replace(['-', '.'], "_"));
    let keys =
        Vec::from_iter(variables.filter_map(|(name, key)| Some((name.strip_prefix(&prefix)?.to_lowercase(), key))));
    if keys.is_empty() {
        return Err(format!("there is no Secret {secret} in Git, and no variable {prefix}<NAME> with a key"));
    }
    ApiKeys::of_secret(secret, keys.iter().map(|(name, key)| (name.as_str(), key.as_bytes())))
}
