//! Background calls and dead letters.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Blob, Payload, Scope};

/// A stored request for a function.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Call {
    /// The function's name.
    pub function: String,
    /// Such as `POST`.
    pub method: String,
    /// The path and query that the function gets.
    pub uri: String,
    /// All that the function gets from its caller, the route's variables included. Names are in lower case.
    pub headers: Vec<(String, String)>,
    /// The request's body.
    pub body: Blob,
}

/// Where a result or an event goes on to.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Destination {
    /// An async call of the function of this name.
    Function(String),
    /// A run of the Workflow of this name.
    Workflow(String),
    /// An event in the store's own topic of this name.
    Topic(String),
    /// A message in this Kafka topic.
    Kafka(String),
}

/// What a worker is to do.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Work {
    /// Call a function.
    Call(Call),
    /// Hand a payload on. The store cannot, as only a worker knows the destination's settings, triggers or broker.
    Forward {
        /// Where to.
        to: Destination,
        /// What.
        payload: Payload,
    },
}

/// How often and when a job is tried.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Retry {
    /// The first try counts.
    pub max_attempts: u32,
    /// The delay after the first try. It doubles with each further one.
    pub backoff_base: Duration,
    /// The longest delay.
    pub backoff_cap: Duration,
    /// Whether each delay is drawn from between zero and its full length.
    pub jitter: bool,
}

impl Retry {
    /// The delay after a failed attempt, which counts from 1. `draw` is a random number from 0 to 1.
    pub fn delay(&self, attempt: u32, draw: f64) -> Duration {
        let full =
            self.backoff_base.saturating_mul(2u32.saturating_pow(attempt.saturating_sub(1))).min(self.backoff_cap);
        if self.jitter { full.mul_f64(draw) } else { full }
    }
}

/// How an async call is treated. It is fixed when the call is accepted.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    /// Its tries.
    pub retry: Retry,
    /// How long after it was first due a try may begin.
    pub max_age: Duration,
    /// How long one try may take. Without it, the function's own timeout counts.
    pub timeout: Option<Duration>,
    /// How many of the function's jobs run at once. The newest job's value counts for all.
    pub max_running: u32,
    /// Gets a record of a call that succeeded.
    pub on_success: Option<Destination>,
    /// Gets a record of a call that became a dead letter.
    pub on_failure: Option<Destination>,
}

/// Accepts an async call. The reply is its id, or that of the unfinished call of this function with the same dedup key.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Enqueue {
    /// A new id. If the store has a job with it, nothing is done.
    pub id: String,
    /// Whose it is.
    pub scope: Scope,
    /// The Release that it stays on. Without one, each try goes where a new request would.
    pub release: Option<String>,
    /// The request.
    pub call: Call,
    /// Its retries, limits and destinations.
    pub policy: Policy,
    /// How long the first try waits.
    pub delay: Duration,
    /// What its caller tells repeats by.
    pub dedup_key: Option<String>,
    /// How many destinations led to it. One that is above 0 is work that was already accepted, and no quota refuses it.
    pub depth: u32,
}

/// What made a job. That decides its headers, and what follows from its outcome.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Origin {
    /// An async call.
    Call,
    /// The destination of another job.
    Destination,
    /// An event on its way to one trigger.
    Topic {
        /// The topic's name.
        topic: String,
        /// The trigger's name.
        trigger: String,
    },
    /// A Task of a workflow's run.
    Step {
        /// The run's id.
        run: String,
        /// The name of the state.
        state: String,
    },
}

/// How far a job or a run is.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Status {
    /// It waits for its time or for a worker.
    Pending,
    /// A worker has it.
    Running,
    /// It has ended well.
    Succeeded,
    /// It has ended badly. A job that has is a dead letter, unless it was cancelled.
    Failed,
}

/// A function's answer to a job.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    /// The HTTP status.
    pub status: u16,
    /// Its body.
    pub payload: Payload,
    /// Whether the body was longer than what is kept of it.
    pub truncated: bool,
}

/// A job as a listing shows it.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JobSummary {
    /// Its id.
    pub id: String,
    /// Whose it is.
    pub scope: Scope,
    /// The Release that it stays on.
    pub release: Option<String>,
    /// What made it.
    pub origin: Origin,
    /// The function that it calls, or the name of what it forwards to.
    pub target: String,
    /// How far it is.
    pub status: Status,
    /// The tries that have begun, less those in which the function did not run or the worker was lost.
    pub attempts: u32,
    /// Why it failed: one of [`reason`].
    pub reason: Option<String>,
    /// What went wrong in its last try, for a person.
    pub last_error: Option<String>,
    /// When it was accepted.
    pub enqueued_at: Timestamp,
    /// When a pending job is next tried.
    pub due_at: Option<Timestamp>,
    /// When it ended.
    pub finished_at: Option<Timestamp>,
}

/// The values of [`JobSummary::reason`].
pub mod reason {
    /// The function answered with a 4xx status other than 408 and 429.
    pub const HTTP_4XX: &str = "http_4xx";
    /// It reached its greatest age.
    pub const EXPIRED: &str = "expired";
    /// Its last try failed.
    pub const EXHAUSTED: &str = "retries exhausted";
    /// Too many workers were lost while they had it.
    pub const LEASE_EXPIRED: &str = "retries exhausted (lease expired)";
    /// What is stored of it cannot be read.
    pub const UNDECODABLE: &str = "undecodable_envelope";
    /// What it is for does not exist, or will never take it.
    pub const UNDELIVERABLE: &str = "undeliverable";
    /// A person ended it.
    pub const CANCELLED: &str = "cancelled";
}

/// All of a job.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JobDetail {
    /// What a listing shows.
    #[serde(flatten)]
    pub summary: JobSummary,
    /// What it does. That is dropped once it has succeeded.
    pub work: Option<Work>,
    /// How many destinations led to it.
    pub depth: u32,
    /// The function's last answer.
    pub answer: Option<Answer>,
}

/// Reads one job.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct GetJob {
    /// A scope that [reaches](Scope::reaches) it. With none, any job is found.
    pub scope: Option<Scope>,
    /// Its id.
    pub id: String,
}

/// Reads an async call's job once it has ended. The reply is `None` if it has not within [`crate::limits::END_WAIT`].
///
/// An older store refuses this, and so does one that has too many waiters. [`GetJob`] works all the same.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct WaitForJob(pub GetJob);

/// Lists jobs, the newest first. Workflows' steps are not among them, as their run shows them.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListJobs {
    /// Only those that this scope reaches.
    pub scope: Option<Scope>,
    /// Only those with this [`JobSummary::target`].
    pub target: Option<String>,
    /// Only those that are this far.
    pub status: Option<Status>,
    /// The most to return.
    pub limit: u32,
    /// The cursor of the page before.
    pub cursor: Option<String>,
}

/// Tries dead letters again, on the live Release, with their attempts and their age at zero. The reply counts them.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct RetryJobs {
    /// Only those that this scope reaches.
    pub scope: Option<Scope>,
    /// At most [`crate::limits::MAX_PAGE`].
    pub ids: Vec<String>,
}

/// Ends unfinished jobs as cancelled, and deletes dead letters. A try that is under way goes on. The reply counts them.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct CancelJobs {
    /// Only those that this scope reaches.
    pub scope: Option<Scope>,
    /// At most [`crate::limits::MAX_PAGE`].
    pub ids: Vec<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delay_doubles_up_to_its_cap() {
        let second = Duration::from_secs(1);
        let retry = Retry { max_attempts: 25, backoff_base: second, backoff_cap: 300 * second, jitter: false };
        assert_eq!([1, 2, 4, 10, 99].map(|attempt| retry.delay(attempt, 0.5).as_secs()), [1, 2, 8, 300, 300]);
        assert_eq!(Retry { jitter: true, ..retry }.delay(4, 0.5), 4 * second);
    }
}
