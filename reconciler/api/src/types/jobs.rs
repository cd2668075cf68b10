//! The bodies of the calls about jobs.

use jiff::Timestamp;
use k8s_openapi::ByteString;
use meitner_store_protocol::jobs::{JobDetail, JobSummary, Origin, Status, Work};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A background call, an event on its way to a trigger, or a result on its way to a destination.
#[derive(Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    /// What its 202 gave, without `asyncinv/`.
    pub id: String,
    /// Such as `shop` or `shop.pr-7`. It is empty for a plain object's job.
    pub track: String,
    /// The Release that it stays on. Without one, each try goes where a new request would.
    pub release: Option<String>,
    /// What made it: `call`, `destination`, `topic NAME` or `run ID`.
    pub origin: String,
    /// The function that it calls, or the topic or the Workflow that it hands a result to.
    pub target: String,
    /// `pending`, `running`, `succeeded` or `failed`.
    #[schemars(with = "String")]
    pub status: Status,
    /// How many tries it has had.
    pub attempts: u32,
    /// Why it failed. With any reason but `cancelled`, it is a dead letter.
    pub reason: Option<String>,
    /// What went wrong in its last try.
    pub error: Option<String>,
    /// When it was accepted, in RFC 3339.
    #[schemars(with = "String")]
    pub enqueued_at: Timestamp,
    /// When a pending job is next tried.
    #[schemars(with = "Option<String>")]
    pub due_at: Option<Timestamp>,
    /// When it ended.
    #[schemars(with = "Option<String>")]
    pub finished_at: Option<Timestamp>,
}

/// A job, with what it sends and what was answered.
#[derive(Deserialize, JsonSchema, Serialize)]
pub struct JobDetails {
    /// What a listing shows.
    #[serde(flatten)]
    pub job: Job,
    /// What it sends. That is dropped once it has succeeded.
    pub request: Option<JobRequest>,
    /// The function's last answer.
    pub result: Option<JobResult>,
}

/// What a job sends.
#[derive(Deserialize, JsonSchema, Serialize)]
pub struct JobRequest {
    /// The HTTP method.
    pub method: String,
    /// The path, with any query.
    pub path: String,
    /// The name and the value of each header.
    pub headers: Vec<(String, String)>,
    /// The body, in base64.
    #[schemars(with = "String")]
    pub body: ByteString,
}

/// A function's answer to a job.
#[derive(Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JobResult {
    /// The HTTP status.
    pub status: u16,
    /// The body's media type.
    pub content_type: String,
    /// The body, in base64.
    #[schemars(with = "String")]
    pub body: ByteString,
    /// Whether the body was longer than what is kept of it.
    pub truncated: bool,
}

/// The jobs to retry or to cancel.
#[derive(Deserialize, JsonSchema, Serialize)]
#[serde(deny_unknown_fields)]
pub struct JobIds {
    /// At most 1,000.
    pub ids: Vec<String>,
}

impl From<JobSummary> for Job {
    fn from(job: JobSummary) -> Self {
        Self {
            id: job.id,
            track: job.scope.track,
            release: job.release,
            origin: match job.origin {
                Origin::Call => "call".into(),
                Origin::Destination => "destination".into(),
                Origin::Topic { topic, .. } => format!("topic {topic}"),
                Origin::Step { run, .. } => format!("run {run}"),
            },
            target: job.target,
            status: job.status,
            attempts: job.attempts,
            reason: job.reason,
            error: job.last_error,
            enqueued_at: job.enqueued_at,
            due_at: job.due_at,
            finished_at: job.finished_at,
        }
    }
}

impl From<JobDetail> for JobDetails {
    fn from(detail: JobDetail) -> Self {
        let result = detail.answer.map(|answer| JobResult {
            status: answer.status,
            content_type: answer.payload.content_type,
            body: ByteString(answer.payload.body.0.into()),
            truncated: answer.truncated,
        });
        Self { job: detail.summary.into(), request: detail.work.map(JobRequest::from), result }
    }
}

impl From<Work> for JobRequest {
    fn from(work: Work) -> Self {
        match work {
            Work::Call(call) => Self {
                method: call.method,
                path: call.uri,
                headers: call.headers,
                body: ByteString(call.body.0.into()),
            },
            Work::Forward { payload, .. } => Self {
                method: "POST".into(),
                path: "/".into(),
                headers: vec![("content-type".into(), payload.content_type)],
                body: ByteString(payload.body.0.into()),
            },
        }
    }
}
