//! Git for the reconciler and the CLI: fetching commits, reading their files, and checking signatures and webhooks.
//!
//! Every call blocks, for at most what its [`Policy`] allows. Calls on different repositories share nothing, so a
//! slow one delays no other.

#![warn(missing_docs)]

mod address;
mod checkout;
mod credentials;
mod error;
mod fetch;
mod gitmodules;
mod mirror;
#[cfg_attr(not(feature = "openpgp"), path = "without_openpgp.rs")]
mod openpgp;
mod policy;
mod range;
mod reference;
mod remote;
mod signers;
mod snapshot;
mod store;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod transport;
mod tree;
mod walk;
pub mod webhook;

pub use address::web_address;
pub use checkout::{Revision, init_unless_inside_one};
pub use credentials::Credentials;
pub use error::Error;
pub use mirror::{Commit, GitSources, Mirror, user_cache};
pub use policy::Policy;
pub use reference::Reference;
pub use signers::Signers;
pub use snapshot::Snapshot;
pub use transport::http::http_client;
pub use tree::GitTree;
