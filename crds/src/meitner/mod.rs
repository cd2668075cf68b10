//! Meitner's own kinds, in `meitner.dev/v1`.

mod preview;
mod release;
mod repository;
mod rollback;
mod rollout;

pub use preview::*;
pub use release::*;
pub use repository::*;
pub use rollback::*;
pub use rollout::*;

/// The API group of these kinds.
pub const MEITNER_GROUP: &str = "meitner.dev";
