//! Gives each function its `MEITNER_URL`.
//!
//! Like the sidecar, it is no part of a function's inputs, so an upgrade that adds it replaces no pooled instance.

use kube::Client;
use meitner_wire::auth::Keyring;
use meitner_wire::calls::{Access, Grant};

/// Signs grants.
pub(super) struct Calls {
    /// The routers' internal port, by a name that the usual `NO_PROXY` lists cover.
    router: String,
    keyring: Keyring,
}

impl Calls {
    pub fn new(client: &Client, keyring: Keyring) -> Self {
        Self { router: format!("router-internal.{}.svc:8889", client.default_namespace()), keyring }
    }

    pub fn access(&self, grant: &Grant) -> Access {
        Access { router: self.router.clone(), grant: grant.sign(&self.keyring) }
    }
}
