//! What a router has counted, for canaries and plots. It answers a signed `GET` of [`PATH`] and a namespace.

use serde::{Deserialize, Serialize};

pub const PATH: &str = "/v1/traffic/";

/// The calls of one function through one route.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Traffic {
    /// The route's `prefix` or `relativeurl`.
    pub path: String,
    pub function: String,
    pub calls: u64,
    /// Answers with a status of 400 or above, as Fission counts errors.
    pub errors: u64,
    /// The sum of the times to an answer's head.
    pub seconds: f64,
}

impl Traffic {
    /// What has been counted since `before`. A count that went down has begun again.
    pub fn since(&self, before: &Self) -> Self {
        if self.calls < before.calls {
            return self.clone();
        }
        Self {
            calls: self.calls - before.calls,
            errors: self.errors.saturating_sub(before.errors),
            seconds: (self.seconds - before.seconds).max(0.0),
            ..self.clone()
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.errors += other.errors;
        self.seconds += other.seconds;
    }
}
