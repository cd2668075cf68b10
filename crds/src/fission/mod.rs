//! Fission's kinds, in `fission.io/v1`, with its field names. As in Go, an empty string or a zero means unset.

mod canary;
mod environment;
mod function;
mod http_trigger;
mod ignored;
mod package;
mod triggers;

pub use canary::*;
pub use environment::*;
pub use function::*;
pub use http_trigger::*;
pub use ignored::is_unsafe_annotation;
pub use package::*;
pub use triggers::*;
