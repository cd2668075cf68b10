//! The last output of pods that are gone. An executor answers a signed `GET` of [`PATH`], a namespace and a function.

use serde::{Deserialize, Serialize};

/// Begins the path of the request, which ends in `<namespace>/<function>`.
pub const PATH: &str = "/v1/logs/";

/// The end of one pod's log.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct LogTail {
    /// The pod's name.
    pub pod: String,
    /// The lines. Each begins with its time, as the kubelet writes it.
    pub text: String,
    /// The track of the preview whose pod it was, such as `shop.pr-7`. It is absent for production.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
}
