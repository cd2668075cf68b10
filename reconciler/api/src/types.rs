//! The bodies of calls, besides Kubernetes' own objects.

use std::collections::HashMap;

use k8s_openapi::ByteString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Carries the token through the API server's proxy, which keeps `Authorization` for itself.
pub const TOKEN_HEADER: &str = "x-meitner-authorization";

#[derive(Clone, Debug, Default, JsonSchema, Serialize)]
pub struct Build {
    pub function: String,
    /// `pending`, `running`, `succeeded` or `failed`.
    pub state: String,
    /// The end of its log so far.
    pub log: String,
}

#[derive(JsonSchema, Serialize)]
pub struct Route {
    pub name: String,
    /// Absent for a route that is not from Git.
    pub repository: Option<String>,
    /// Its methods, host and path.
    pub route: String,
    pub functions: Vec<String>,
    /// The last ten minutes, oldest first. Five seconds with no calls have no point.
    pub points: Vec<Point>,
}

#[derive(JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Point {
    /// In Unix seconds.
    pub time: u64,
    pub calls_per_second: f32,
    /// Answers with a status of 500 or above.
    pub failures_per_second: f32,
    /// The mean time to an answer's head.
    pub milliseconds: f32,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rollback {
    /// Default: the Release that was live before this one.
    pub release: Option<String>,
    pub pin: bool,
    pub reason: String,
}

#[derive(Default, Deserialize, JsonSchema, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Invocation {
    /// Default: GET.
    pub method: String,
    /// What the function sees, with any query. Default: `/`.
    pub path: String,
    pub headers: HashMap<String, String>,
    /// In base64.
    #[schemars(with = "String")]
    pub body: ByteString,
}

/// In an envelope, so that a function's page is never served from the API's origin.
#[derive(Deserialize, JsonSchema, Serialize)]
pub struct Outcome {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    /// In base64.
    #[schemars(with = "String")]
    pub body: ByteString,
}

/// One line of a log. A stream has one of these on each line, and an empty line now and then.
#[derive(Default, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
pub struct Line {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub pod: String,
    /// In RFC 3339. A build's lines have none.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub time: String,
    pub text: String,
}

#[derive(Deserialize, JsonSchema, Serialize)]
pub struct Stored {
    /// For a Package's `source` or `deployment`.
    pub url: String,
    pub sha256: String,
    pub size: u64,
}
