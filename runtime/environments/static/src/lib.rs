//! The host of static sites: one process that serves the files of many packages.
//!
//! ```text
//! load ─► host ─► site
//! call ─► host ─► lookup (which file) ─► reply (which bytes and headers)
//!                    └────────► cache ◄──────┘
//! ```
//!
//! `meitner_wire::site` says how it is told what to load.

#![warn(missing_docs)]

mod cache;
mod hashed;
mod host;
mod lookup;
mod media;
mod negotiate;
mod path;
mod reply;
mod site;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

use meitner_wire::fetcher::SECRETS_DIR;
use meitner_wire::wasm::FILES_ENV;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Runs the host, until SIGTERM.
pub async fn main() -> ExitCode {
    // Each request in flight has a connection, and may have a file open. If this fails, the usual limit stays.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    let manifests = std::env::var_os(FILES_ENV).unwrap_or(SECRETS_DIR.into()).into();
    meitner_env_binary::serve(|packages| host::Host::start(packages, manifests)).await
}
