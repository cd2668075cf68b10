//! The last output of pods that are gone. An executor answers a signed `GET` of [`PATH`], a namespace and a function.

use serde::{Deserialize, Serialize};

pub const PATH: &str = "/v1/logs/";

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct LogTail {
    pub pod: String,
    /// Each line begins with its time, as the kubelet writes it.
    pub text: String,
}
