//! Kept logs: the query and the lines of `GET /namespaces/{namespace}/logs`.
//!
//! The answer is a [`super::Page`] of [`LogEntry`], newest first. A page can be short, or empty, and still have a cursor,
//! because one call searches for only a few seconds. With `follow`, the answer is one [`LogEntry`] on each line, oldest
//! first, and an empty line now and then.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a line tells of.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LogKind {
    /// What a function has printed, or a notice about it, which begins with `meitner: `.
    Output,
    /// A request, or one try of a job or of a workflow's step.
    Request,
}

/// One kept line.
#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LogEntry {
    /// When it was printed, or when the request was answered.
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// What it tells of.
    pub kind: LogKind,
    /// The name of the Function. It is empty for a request that starts a run, and for a pod that functions share.
    pub function: String,
    /// The Repository. A plain Function has none.
    pub repository: Option<String>,
    /// The Release. A plain Function has none.
    pub release: Option<String>,
    /// The request that it belongs to, if that is known.
    pub request_id: Option<String>,
    /// The line. That of a request is like `GET /cart 500 in 12 ms`, with the cause if the router knows it.
    pub text: String,
    /// The pod that printed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// The name of the request's HTTPTrigger. A call by name and a job have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<String>,
    /// The request's method.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// The request's path, with no query, and with what may be a secret masked. That of a try is `(job)`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The status of the answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// The time to the head of the answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<f64>,
    /// For a try, the id of its job, or of its step's run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
}

/// Which lines are wanted. A line must match all that is given. An empty parameter counts as absent.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct LogQuery {
    /// Only this Repository's production. Default: plain Functions, and the production of each Repository.
    pub repository: Option<String>,
    /// The name of a Preview, whose lines are searched in place of production's.
    pub preview: Option<String>,
    /// The name of a Function.
    pub function: Option<String>,
    /// The name of a Release.
    pub release: Option<String>,
    /// The id of a request, a job or a run.
    pub request: Option<String>,
    /// The name of an HTTPTrigger. Only the lines of requests have one.
    pub route: Option<String>,
    /// The earliest time: in RFC 3339, or as long ago as a duration such as `90m` or `7d`.
    pub since: Option<String>,
    /// The latest time, in the same forms.
    pub until: Option<String>,
    /// Text that the line or the request's path holds, in upper or lower case.
    pub grep: Option<String>,
    /// `output` or `request`.
    pub kind: Option<String>,
    /// Only requests with a status of 500 or above.
    pub failed: bool,
    /// The most lines, up to 1000. Default: 100.
    ///
    /// With `follow` it is the most earlier lines to begin with, by default 1000 with `since` and none without.
    pub limit: Option<u32>,
    /// The cursor of the page before.
    pub cursor: Option<String>,
    /// Whether to stream lines as they come.
    pub follow: bool,
}
