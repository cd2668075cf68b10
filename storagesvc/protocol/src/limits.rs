//! The limits that both the store and its clients apply.

use std::time::Duration;

/// The body of an async call or of an event, and the input of a run.
pub const MAX_BODY_BYTES: usize = 256 << 10;
/// How much of a background call's answer is kept. A topic's `respTopic` gets no more either.
pub const MAX_ANSWER_BYTES: usize = 1 << 20;
/// The answer of a workflow's step.
pub const MAX_STEP_BYTES: usize = 4 << 20;
/// The most that a keyspace's `maxValueBytes` can be.
pub const MAX_VALUE_BYTES: usize = 4 << 20;
/// A key, a dedup key and the name of a run's event.
pub const MAX_KEY_BYTES: usize = 512;
/// A `traceparent`. That is far longer than any version of the header.
pub const MAX_TRACE_BYTES: usize = 256;
/// One operation or its reply, as JSON.
pub const MAX_MESSAGE_BYTES: usize = 32 << 20;
/// The items in one page of a listing.
pub const MAX_PAGE: u32 = 1000;
/// How long a job stays a worker's after the last word from it.
pub const LEASE: Duration = Duration::from_secs(15);
/// How long the store keeps a worker waiting when there is nothing to do.
pub const LEASE_WAIT: Duration = Duration::from_secs(4);
/// How long one operation waits for a job or a run to end. A client that would wait longer asks again.
pub const END_WAIT: Duration = Duration::from_secs(4);
