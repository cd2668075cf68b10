//! Calling a trigger's function, and telling a call that failed from one that did not run.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use jiff::Timestamp;
use meitner_cluster::CallError;
use tokio::time::sleep;

use crate::crew::{Duty, Trigger};

pub(crate) const FIRST_PAUSE: Duration = Duration::from_millis(100);
pub(crate) const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// With the pauses, these take under a minute.
const PATIENT_TRIES: usize = 10;
/// The router's refusals of a call for what it holds. The same call would be refused for ever.
const MESSAGES_FAULTS: [StatusCode; 4] = [
    StatusCode::BAD_REQUEST,
    StatusCode::PAYLOAD_TOO_LARGE,
    StatusCode::URI_TOO_LONG,
    StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
];

#[derive(Clone, Default)]
pub(crate) struct Call {
    pub method: Method,
    pub subpath: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

pub(crate) enum Failure {
    /// The platform turned the call away, so trying again repeats nothing.
    NotRun(String),
    Failed(String, Option<Response<Bytes>>),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::NotRun(message) | Self::Failed(message, _)) = self;
        f.write_str(message)
    }
}

/// An endless series of pauses between tries, which double up to a limit.
#[derive(Clone, Copy)]
pub(crate) struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    /// A series that starts at `first`.
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self { next: first, longest }
    }

    /// Takes the next pause of the series.
    pub fn next_pause(&mut self) -> Duration {
        let pause = self.next;
        self.next = pause.saturating_mul(2).min(self.longest);
        pause
    }
}

/// The pauses for trouble that is not the function's: from [`FIRST_PAUSE`] to [`LONGEST_PAUSE`].
pub(crate) fn backoff() -> Backoff {
    Backoff::new(FIRST_PAUSE, LONGEST_PAUSE)
}

/// Leaves out a header that HTTP cannot carry.
pub(crate) fn set(headers: &mut HeaderMap, name: &'static str, value: &str) {
    if let Ok(value) = HeaderValue::from_str(value) {
        headers.insert(name, value);
    }
}

impl<K: Trigger> Duty<K> {
    pub fn url(&self, subpath: &str) -> String {
        let (namespace, function) = (self.key().0, &self.trigger.function().name);
        format!("{}/fission-function/{namespace}/{function}/{}", self.kit.origin, subpath.trim_start_matches('/'))
    }

    pub async fn call(&self, call: &Call, succeeded: fn(&StatusCode) -> bool) -> Result<Response<Bytes>, Failure> {
        let (Call { method, subpath, headers, body }, began) = (call.clone(), Timestamp::now());
        let outcome = judge(self.kit.routers.call(method, &self.url(&subpath), headers, body).await, succeeded);
        let result = match &outcome {
            Ok(_) => "succeeded",
            Err(Failure::Failed(..)) => "failed",
            Err(Failure::NotRun(_)) => "not_run",
        };
        let labels = [("kind", K::kind(&()).into()), ("function_namespace", self.key().0), ("result", result.into())];
        self.kit.calls.get_or_create(&labels).inc();
        if !matches!(outcome, Err(Failure::NotRun(_))) {
            let mut entries = self.record.entries();
            entries.last_run = entries.last_run.max(Some(began));
        }
        outcome
    }

    /// Runs the function at most once. A router may need a moment to learn of it, or to have room.
    pub async fn call_once(&self, call: &Call) {
        let mut pauses = backoff();
        for tries in 1..=PATIENT_TRIES {
            match self.call(call, |status| status.as_u16() < 400).await {
                Ok(_) => return,
                Err(Failure::NotRun(_)) if tries < PATIENT_TRIES => sleep(pauses.next_pause()).await,
                Err(failure) => return self.failed(&failure.to_string()),
            }
        }
    }
}

/// A function's own words stay out of the message, which goes to logs and status.
fn judge(
    answer: Result<Response<Bytes>, CallError>,
    succeeded: fn(&StatusCode) -> bool,
) -> Result<Response<Bytes>, Failure> {
    let response = match answer {
        Ok(response) if succeeded(&response.status()) => return Ok(response),
        Ok(response) => response,
        Err(error @ CallError::Unsent(_)) => return Err(Failure::NotRun(error.to_string())),
        Err(error) => return Err(Failure::Failed(error.to_string(), None)),
    };
    let status = response.status();
    let Some(component) = response.headers().get("x-fission-component") else {
        return Err(Failure::Failed(format!("the function answered {status}"), Some(response)));
    };
    let words: serde_json::Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let message = format!("the router answered {status}: {}", words["message"].as_str().unwrap_or_default());
    let is_the_messages_fault = MESSAGES_FAULTS.contains(&status);
    if (component == "router" || component == "executor") && !is_the_messages_fault {
        return Err(Failure::NotRun(message));
    }
    Err(Failure::Failed(message, Some(response)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_platforms_own_trouble_is_not_a_try() {
        for (status, component, is_a_try) in [
            (503, None, true),
            (503, Some("executor"), false),
            (429, Some("router"), false),
            (404, Some("router"), false),
            (413, Some("router"), true),
            (414, Some("router"), true),
            (431, Some("router"), true),
            (502, Some("function"), true),
            (504, Some("timeout"), true),
        ] {
            let mut answer = Response::builder().status(status);
            if let Some(component) = component {
                answer = answer.header("x-fission-component", component);
            }
            let failure = judge(Ok(answer.body(Bytes::new()).unwrap()), StatusCode::is_success).unwrap_err();
            assert_eq!(matches!(failure, Failure::Failed(..)), is_a_try, "{status} from {component:?}");
        }
    }
}
