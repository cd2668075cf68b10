//! The bodies of calls, besides Kubernetes' own objects.

pub mod console;
pub mod jobs;
pub mod logs;
pub mod runs;
pub mod state;

use std::collections::HashMap;

use k8s_openapi::ByteString;
use meitner_crds::RolloutAction;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Carries the token through the API server's proxy, which keeps `Authorization` for itself.
pub const TOKEN_HEADER: &str = "x-meitner-authorization";

/// Names the Preview in the answer that holds its function's log. An older server would send production's instead.
pub const PREVIEW_HEADER: &str = "x-meitner-preview";

/// The build of one function, for a Release.
#[derive(Clone, Debug, Default, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Build {
    /// The name of the Function.
    pub function: String,
    /// The name of the Package, by which the whole log is read.
    pub package: String,
    /// `pending`, `running`, `succeeded` or `failed`.
    pub state: String,
    /// The end of its log so far.
    pub log: String,
    /// How much of the log comes before `log`, and is left out.
    pub omitted_bytes: u64,
}

/// An HTTPTrigger, and its traffic in production.
#[derive(JsonSchema, Serialize)]
pub struct Route {
    /// The name of the HTTPTrigger.
    pub name: String,
    /// The Repository that it comes from. Absent for a route that is not from Git.
    pub repository: Option<String>,
    /// Its methods, host and path.
    pub route: String,
    /// The Functions that it calls.
    pub functions: Vec<String>,
    /// The Workflow that it starts a run of, in their place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workflow: Option<String>,
    /// Why routers do not serve it, or only some of its methods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// The last ten minutes, oldest first. Five seconds with no calls have no point.
    pub points: Vec<Point>,
}

/// Five seconds of a route's traffic.
#[derive(JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Point {
    /// When they began, in Unix seconds.
    pub time: u64,
    /// Calls with any answer.
    pub calls_per_second: f32,
    /// Answers with a status of 500 or above.
    pub failures_per_second: f32,
    /// The mean time to an answer's head.
    pub milliseconds: f32,
}

/// A request to go back to an earlier Release.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rollback {
    /// The Release to serve. Default: the one that was live before this one.
    pub release: Option<String>,
    /// Holds until `meitner resume`, and not only until the next new commit.
    pub pin: bool,
    /// Why. It is kept with the Release that is rolled back.
    pub reason: String,
}

/// A request to steer the rollout that is under way.
#[derive(Deserialize, JsonSchema, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Steering {
    /// What to do.
    pub action: RolloutAction,
    /// Why. The status shows it.
    #[serde(default)]
    pub reason: String,
}

/// A request for a function.
#[derive(Default, Deserialize, JsonSchema, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Invocation {
    /// The HTTP method. Default: GET.
    pub method: String,
    /// The path that the function sees, with any query. Default: `/`.
    pub path: String,
    /// The request's headers.
    pub headers: HashMap<String, String>,
    /// The request's body, in base64.
    #[schemars(with = "String")]
    pub body: ByteString,
}

/// A function's answer. It comes in this envelope, so that a function's page is never served from the API's origin.
#[derive(Deserialize, JsonSchema, Serialize)]
pub struct Outcome {
    /// The HTTP status.
    pub status: u16,
    /// The name and the value of each header.
    pub headers: Vec<(String, String)>,
    /// The answer's body, in base64.
    #[schemars(with = "String")]
    pub body: ByteString,
}

/// One line of a log. A stream has one of these on each line, and an empty line now and then.
#[derive(Default, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
pub struct Line {
    /// The pod that wrote it. A build's lines have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// When it was written, in RFC 3339. A build's lines have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<String>,
    /// The line, without its end.
    pub text: String,
}

/// An archive that has been stored.
#[derive(Deserialize, JsonSchema, Serialize)]
pub struct Stored {
    /// The URL for a Package's `source` or `deployment`.
    pub url: String,
    /// Its digest, in hex.
    pub sha256: String,
    /// Its size in bytes.
    pub size: u64,
}

/// Part of a listing.
#[derive(Deserialize, JsonSchema, Serialize)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    /// What was found.
    pub items: Vec<T>,
    /// The `cursor` that asks for the next page, if there is one.
    pub cursor: Option<String>,
}

impl<T, U: Into<T>> From<meitner_store_protocol::Page<U>> for Page<T> {
    fn from(page: meitner_store_protocol::Page<U>) -> Self {
        Self { items: page.items.into_iter().map(Into::into).collect(), cursor: page.cursor }
    }
}

/// How many jobs or keys a call has changed.
#[derive(Deserialize, JsonSchema, Serialize)]
pub struct Count {
    /// Their number.
    pub count: u64,
}
