//! How a worker takes jobs and reports on them.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Scope;
use crate::jobs::{Answer, Origin, Work};

/// Which jobs a worker can do.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum WorkerKind {
    /// Every job but those that forward to Kafka.
    Router,
    /// Those that forward to Kafka.
    Broker,
}

/// Takes jobs that are due. With none, it waits until there is one, for up to [`crate::limits::LEASE_WAIT`].
///
/// Namespaces take turns, and so do the functions of each.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct LeaseJobs {
    /// Which jobs.
    pub kind: WorkerKind,
    /// The most to take.
    pub count: u32,
}

/// A worker's right to settle a job. It is void once the job has been given to another.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Lease {
    /// The job's id.
    pub job: String,
    /// Differs each time that the job is leased.
    pub token: i64,
}

/// A job that a worker is to do now.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LeasedJob {
    /// The right to settle it.
    pub lease: Lease,
    /// Whose it is.
    pub scope: Scope,
    /// The Release that it stays on.
    pub release: Option<String>,
    /// What made it.
    pub origin: Origin,
    /// What to do. A call has all its headers but those of the invocation's id, attempt and depth, and of a step's attempt.
    pub work: Work,
    /// The number of this try, from 1.
    pub attempt: u32,
    /// How many destinations led to it.
    pub depth: u32,
    /// How long the try may take. Without it, the function's own timeout counts.
    pub timeout: Option<Duration>,
    /// The `traceparent` of the request that it follows from.
    pub trace: Option<String>,
    /// When it was accepted.
    pub enqueued_at: Timestamp,
}

/// Keeps leases for another [`crate::limits::LEASE`]. The reply lists those that are void.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct RenewLeases {
    /// All that the worker holds.
    pub leases: Vec<Lease>,
}

/// What came of one try. Each text is the cause, for a person.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    /// The function answered, with any status.
    Answered(Answer),
    /// The payload was handed on.
    Forwarded,
    /// The function ran or may have, and gave no whole answer. That counts as a try.
    Failed(String),
    /// The function took longer than it may. That counts as a try.
    TimedOut(String),
    /// The platform could not run it now. It is no try, and the job is due again soon.
    NotRun(String),
    /// No try could succeed, as when its function does not exist.
    Undeliverable(String),
}

/// Records an outcome, and all that follows from it. The reply is false if the lease is void, and then nothing changes.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Settle {
    /// The right to do so.
    pub lease: Lease,
    /// What came of the try.
    pub outcome: Outcome,
}
