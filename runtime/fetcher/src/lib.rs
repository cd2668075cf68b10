//! Gets code into a runtime: fetches an archive, verifies it, unpacks it, and has it loaded or built.
//!
//! The binary wraps these steps in a [`sidecar`] and a [`builder`]; `meitner dev` calls them directly. The executor
//! and the build manager reach a sidecar through `meitner_cluster::FetcherClient`. `meitner_wire::fetcher` describes
//! the protocol.

mod build;
pub mod builder;
mod download;
mod frames;
mod group;
mod http;
mod log;
mod pack;
mod place;
mod relay;
mod runtime;
mod server;
pub mod sidecar;
mod unpack;

use std::path::Path;

use meitner_wire::fetcher::ClaimError;

pub use crate::build::{Build, split_command};
pub use crate::group::ProcessGroup;
pub use crate::pack::pack;
pub use crate::place::{place, write_files};
pub use crate::runtime::load;
pub use crate::unpack::unpack;

/// For `map_err`: trouble with our own disk is not the code's fault.
fn cannot<'a>(verb: &'a str, path: &'a Path) -> impl Fn(std::io::Error) -> ClaimError + 'a {
    move |error| ClaimError::platform(format!("cannot {verb} {}: {error}", path.display()))
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ClaimError> + Send + 'static,
) -> Result<T, ClaimError> {
    tokio::task::spawn_blocking(work).await.map_err(|error| ClaimError::platform(error.to_string()))?
}
