//! Meitner's own kinds, in `meitner.dev/v1`.

mod gates;
mod notifications;
mod preview;
mod promotion;
mod release;
mod repository;
mod rollback;
mod rollout;

pub use gates::*;
pub use notifications::*;
pub use preview::*;
pub use promotion::*;
pub use release::*;
pub use repository::*;
pub use rollback::*;
pub use rollout::*;

/// The API group of these kinds.
pub const MEITNER_GROUP: &str = "meitner.dev";
