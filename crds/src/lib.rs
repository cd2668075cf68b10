//! The resources of Meitner and Fission, and their validation.
//!
//! The reconciler and the runtime meet here: one writes these resources and the other serves them.

#[macro_use]
mod string_enum;

mod base64;
pub mod bundle;
pub mod condition;
pub mod definitions;
pub mod duration;
pub mod fission;
pub mod meitner;
pub mod names;
pub mod owner;
pub mod queue;
mod raw;
pub mod route;
mod sandbox;
pub mod schedule;
pub mod stored;
pub mod validate;

pub use bundle::Bundle;
pub use fission::*;
pub use meitner::*;
pub use raw::Raw;

/// Keeps unset fields out of the JSON, so that adding a field changes no stored object and no digest.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
