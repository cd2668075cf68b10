//! Gets code into a runtime: fetches an archive, verifies it, unpacks it, and has it loaded or built.
//!
//! The binary wraps these steps in a [`sidecar`], which a [`server`] takes claims for, and in a [`builder`].
//! `meitner dev` calls them directly. `meitner_wire::fetcher` describes the protocol, and the executor and the build
//! manager speak it through `meitner_cluster::FetcherClient`.

#![warn(missing_docs)]

mod build;
pub mod builder;
mod calls;
mod child;
mod download;
mod executable;
mod frames;
mod group;
mod http;
mod layers;
mod log;
mod pack;
mod place;
mod prefetch;
mod relay;
mod runtime;
pub mod server;
pub mod sidecar;
mod unpack;

use std::path::Path;

use meitner_wire::fetcher::ClaimError;

pub use crate::build::Build;
pub use crate::executable::close_executable;
pub use crate::group::ProcessGroup;
pub use crate::layers::{place_dependencies, place_over, place_with_dependencies};
pub use crate::pack::pack;
pub use crate::place::{place, write_files};
pub use crate::runtime::load;
use crate::unpack::unpack;

/// Turns an error of our own disk into one that is not the code's fault, for `map_err`.
fn cannot<'a>(verb: &'a str, path: &'a Path) -> impl Fn(std::io::Error) -> ClaimError + 'a {
    move |error| ClaimError::platform(format!("cannot {verb} {}: {error}", path.display()))
}

/// Runs work on files without holding up the sidecar's one thread.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ClaimError> + Send + 'static,
) -> Result<T, ClaimError> {
    tokio::task::spawn_blocking(work).await.map_err(|error| ClaimError::platform(error.to_string()))?
}
