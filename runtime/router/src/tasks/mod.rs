//! Work that outlives a request: async calls, topics, workflows' runs, and functions' state.
//!
//! ```text
//! handler ─► accept ────────────────────────────────┐
//!    └─► endpoints ─► runs, topics, state, lookup, ─┴─► the store ─► worker ─► deliver ─► invoke
//!                     dead_letters                          ▲           └─► forward ─┐
//!                                                           └────────────────────────┘
//! ```
//!
//! The store decides what follows from each outcome. The router adds what only the catalog knows: which Release work
//! stays on, a function's settings, and who reads a topic.

mod accept;
mod dead_letters;
mod deliver;
mod directory;
mod endpoints;
mod forward;
mod held;
mod lookup;
mod memory;
mod places;
mod request;
mod runs;
mod state;
mod store;
mod topics;
mod usage;
mod waits;
mod worker;

use std::sync::Arc;

use meitner_store_protocol::derived_id;
use meitner_wire::digest::sha256;
use tokio::sync::Semaphore;

pub(crate) use self::accept::RouteWork;
pub(crate) use self::directory::Directory;
pub(crate) use self::endpoints::is_for_store;
pub(crate) use self::lookup::Lookup;
use self::store::Store;
use self::waits::Waits;
use crate::error::Error;
use crate::settings::Settings;

/// How many lookups by outside clients may wait for the store. They need no credentials, and must not crowd out its work.
const MAX_PUBLIC_LOOKUPS: usize = 256;
/// How the ids of jobs begin in Fission's API.
const INVOCATION_PREFIX: &str = "asyncinv/";

/// What a router keeps for background work.
pub(crate) struct Tasks {
    store: Option<Arc<Store>>,
    public_lookups: Semaphore,
    waits: Waits,
    id_key: String,
}

impl Tasks {
    pub fn new(settings: &Settings) -> Self {
        Self {
            store: settings.store.clone().map(|client| Arc::new(Store::new(client))),
            public_lookups: Semaphore::new(MAX_PUBLIC_LOOKUPS),
            waits: Waits::new(),
            id_key: settings.keyring.as_ref().map(|keyring| sha256(keyring.derive("work-id"))).unwrap_or_default(),
        }
    }

    /// Has the requests that wait for a job or a run answered now.
    pub fn stop_waits(&self) {
        self.waits.stop();
    }

    fn store(&self) -> Result<&Store, Error> {
        self.store.as_deref().ok_or(Error::NoStore)
    }

    /// The id of what follows from `parent`, which is the same on every try and every router.
    ///
    /// Knowing an id is the right to look its work up, so only a holder of the internal key can work this one out.
    fn id_after(&self, parent: &str) -> String {
        derived_id(parent, &self.id_key)
    }
}
