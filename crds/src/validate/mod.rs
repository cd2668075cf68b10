//! What makes an object unusable. The spec reader and the runtime ask the same questions, so they agree.

pub(crate) mod common;
pub(crate) mod pod;
#[cfg(test)]
mod tests;
mod text;

use std::fmt;

pub use common::METHODS;
pub use pod::{config_maps_in, secret_names};
pub use text::{is_data_key, is_dns_label, is_host_name, is_label_value, is_subdomain};

/// The most pods that `poolsize` or `MinScale` may ask for, so that a mistyped number cannot flood a cluster.
pub const MAX_STANDING_PODS: i32 = 1000;

/// One thing that is wrong with an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// The field at fault, as a JSON pointer into the object.
    pub pointer: String,
    /// What is wrong with it.
    pub message: String,
    /// How to put it right.
    pub hint: Option<&'static str>,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.pointer.trim_start_matches('/').replace('/', "."), self.message)
    }
}

/// An object that can say what makes it unusable.
pub trait Validate {
    /// Adds everything that is wrong with the object to `found`.
    fn check(&self, found: &mut Violations);

    /// Everything that is wrong with the object.
    fn violations(&self) -> Vec<Violation> {
        let mut found = Violations::default();
        self.check(&mut found);
        found.0
    }

    /// Gives every violation on one line, for a status.
    fn validate(&self) -> Result<(), String> {
        let all: Vec<_> = self.violations().iter().map(ToString::to_string).collect();
        if all.is_empty() { Ok(()) } else { Err(all.join("; ")) }
    }
}

/// Collects what [`Validate::check`] finds.
#[derive(Default)]
pub struct Violations(Vec<Violation>);

impl Violations {
    pub(crate) fn add(&mut self, pointer: impl Into<String>, message: impl Into<String>) -> &mut Self {
        self.0.push(Violation { pointer: pointer.into(), message: message.into(), hint: None });
        self
    }

    /// Gives a hint to the violation that was added last.
    pub(crate) fn hint(&mut self, hint: &'static str) {
        if let Some(last) = self.0.last_mut() {
            last.hint = Some(hint);
        }
    }
}

/// A key as a JSON pointer spells it.
pub fn escape(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}
