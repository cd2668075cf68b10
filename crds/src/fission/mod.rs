//! Fission's kinds, in `fission.io/v1`, with its field names. As in Go, an empty string or a zero means unset.

mod canary;
mod environment;
mod function;
mod http_trigger;
mod message_queue_trigger;
mod package;
mod package_image;
mod route_access;
mod tenant;
#[cfg(test)]
mod tests;
mod time_trigger;
mod trigger;
mod watch_trigger;
mod workflow;

pub use canary::*;
pub use environment::*;
pub use function::*;
pub use http_trigger::*;
pub use message_queue_trigger::*;
pub use package::*;
pub use package_image::*;
pub use route_access::*;
pub use tenant::*;
pub use time_trigger::*;
pub use trigger::*;
pub use watch_trigger::*;
pub use workflow::*;

/// The API group of these kinds.
pub const FISSION_GROUP: &str = "fission.io";
