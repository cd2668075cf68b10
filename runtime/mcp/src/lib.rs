//! The MCP server, which offers functions as tools over Streamable HTTP. It runs in the router's process.
//!
//! ```text
//! endpoint ─► access ─► the SDK ─► handler ─► Router::call_tool ─► result
//! ```
//!
//! It keeps no session, so any router can answer any request.

#![warn(missing_docs)]

mod access;
mod endpoint;
mod handler;
mod result;
mod shares;

pub use crate::access::Access;
pub use crate::endpoint::{PATH, routes, serve};
