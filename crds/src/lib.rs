//! The resources of Meitner and Fission, and their validation.
//!
//! The reconciler and the runtime meet here: one writes these resources and the other serves them.
//! Each kind has a file of its own in `fission/` or `meitner/`, and `member.rs` has the one list of them.
//!
//! Resources gain fields from release to release, so end a struct literal with `..Default::default()`.

#![warn(missing_docs)]

#[macro_use]
mod string_enum;

mod base64;
pub mod bundle;
#[cfg(test)]
mod chart;
pub mod condition;
mod config_map;
pub mod definitions;
mod deployable;
pub mod duration;
pub mod fission;
#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod golden;
mod input_schema;
pub mod meitner;
mod member;
pub mod names;
pub mod owner;
pub mod quantity;
pub mod queue;
mod raw;
pub mod route;
pub mod schedule;
pub mod secret;
#[cfg(feature = "client")]
pub mod stored;
pub mod track;
pub mod validate;
pub mod variables;

pub use deployable::{FunctionCall, ParentField, WorkflowStart};
pub use fission::*;
pub use input_schema::InputSchema;
pub use meitner::*;
pub use member::{Bundle, Kind, Member, OwnedMember};
pub use raw::Raw;

/// Keeps unset fields out of the JSON, so that adding a field changes no stored object and no digest.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Reads a null as the default value, in the fields where Fission's own definitions let a null be stored.
fn or_default<'de, D: serde::Deserializer<'de>, T: Default + serde::Deserialize<'de>>(from: D) -> Result<T, D::Error> {
    Ok(<Option<T> as serde::Deserialize>::deserialize(from)?.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use crate::{FunctionSpec, HTTPTriggerSpec};

    #[test]
    fn the_nulls_that_fission_stores_are_read_as_empty() {
        let route = json!({"functionref": {"functionweights": null}, "ingressconfig": {"annotations": null}});
        assert_eq!(from_value::<HTTPTriggerSpec>(route).unwrap(), HTTPTriggerSpec::default());
        let function = json!({"secrets": null, "configmaps": null});
        assert_eq!(from_value::<FunctionSpec>(function).unwrap(), FunctionSpec::default());
    }
}
