//! Meitner's own kinds, in `meitner.dev/v1`.

mod release;
mod repository;
mod rollback;

pub use release::*;
pub use repository::*;
pub use rollback::*;
