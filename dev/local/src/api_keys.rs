//! The API keys of routes on this machine: those of a Secret in Git, or else those of variables that stand in for one.

use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use meitner_cluster::{Cache, Watch};
use meitner_executor::{Notice, Notices};
use meitner_wire::api_keys::{ApiKeys, KeySource, KeysOrCause};

pub(crate) struct LocalKeys {
    secrets: Cache<Secret>,
    /// Production's namespace. The variables are its alone.
    namespace: String,
}

impl LocalKeys {
    pub async fn start(client: &Client, notices: Notices) -> Self {
        let tell = move |_: &_, _: Option<&_>, _: Option<&_>| _ = notices.send(Notice::Inputs);
        let secrets = Cache::start(Watch::all(client), |secret| secret, tell).await;
        Self { secrets, namespace: client.default_namespace().to_owned() }
    }

    pub fn of(&self, KeySource { namespace, secret }: &KeySource) -> KeysOrCause {
        if let Some(found) = self.secrets.get(namespace, secret) {
            let entries = found.data.iter().flatten();
            return ApiKeys::of_secret(secret, entries.map(|(name, key)| (name.as_str(), &key.0[..])));
        }
        if *namespace != self.namespace {
            return Err(format!("there is no Secret {secret} in overlays/preview"));
        }
        let variables =
            std::env::vars_os().filter_map(|(name, key)| name.into_string().ok().zip(key.into_string().ok()));
        of_variables(secret, variables)
    }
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
