//! What the executor and the router know of the host of static sites.
//!
//! It loads sites as the [WebAssembly host](crate::wasm) loads functions, and a request names its site by the same
//! header. Only the manifest differs.

use serde::{Deserialize, Serialize};

/// The hidden subcommand by which `meitner` is the host.
pub const SUBCOMMAND: &str = "env-static";
/// The header in which the router gives the prefix of the route that matched, if it has one.
pub const PREFIX_HEADER: &str = "x-meitner-prefix";

/// What the host must know to serve one site.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    /// What the router calls it: see [`crate::wasm::key`].
    pub key: String,
    /// The directory of the package to serve. It is empty for the root.
    pub directory: String,
    /// The file in that directory for navigations to a path with no file. It is empty for none.
    pub fallback: String,
}
