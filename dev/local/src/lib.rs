//! Functions and builds as child processes, for `meitner dev`.

mod processes;
mod toolchain;
mod workshop;

use std::sync::Arc;

pub use crate::processes::{Processes, remarks};
pub use crate::toolchain::{BINARY_SUBCOMMAND, Toolchain, Toolchains};
pub use crate::workshop::{Order, Workshop};

/// Takes one line of output, and the name of what wrote it.
pub type Output = Arc<dyn Fn(&str, &str) + Send + Sync>;
