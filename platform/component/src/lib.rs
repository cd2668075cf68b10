//! What every server of Meitner does: logs, signals, probes and leading.

#![warn(missing_docs)]

mod http;
mod pod;
mod process;

pub use crate::http::serve as serve_http;
pub use crate::pod::{Namespaces, Pod, listen, listen_at};
pub use crate::process::{become_server, block_on, choose_cryptography, on_termination};
