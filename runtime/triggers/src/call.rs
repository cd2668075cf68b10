//! Calling a trigger's function, and telling a call that failed from one that did not run.

use std::fmt;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use jiff::Timestamp;
use meitner_cluster::CallError;
use meitner_store_protocol::new_id;
use meitner_wire::{COMPONENT_HEADER, WORK_ID_HEADER};
use tokio::time::sleep;
use tracing::debug;

use crate::backoff::Backoff;
use crate::task::{Trigger, TriggerTask};

/// How often a call that does not run is made. With the pauses, that takes about a minute.
const MAX_TRIES: usize = 10;
/// The router's refusals of a call for what it holds. The same call would be refused for ever.
const REJECTIONS: [StatusCode; 4] = [
    StatusCode::BAD_REQUEST,
    StatusCode::PAYLOAD_TOO_LARGE,
    StatusCode::URI_TOO_LONG,
    StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
];

/// A request for a trigger's function.
#[derive(Clone, Default)]
pub(crate) struct Call {
    pub method: Method,
    pub subpath: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Call {
    /// Whether making it twice is the same as making it once.
    fn is_repeatable(&self) -> bool {
        self.headers.contains_key(WORK_ID_HEADER)
    }
}

/// Why a call did not succeed. Each cause is fit for logs and status, and so has none of the function's own words.
pub(crate) enum CallFailure {
    /// The platform turned the call away, or the call has an id, so trying again repeats nothing.
    NotRun(String),
    /// The call counts as a try: the function ran or may have, or the call can never be accepted.
    Failed {
        cause: String,
        /// The function's answer or the router's, if there was one.
        response: Option<Response<Bytes>>,
    },
}

impl fmt::Display for CallFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::NotRun(cause) | Self::Failed { cause, .. }) = self;
        f.write_str(cause)
    }
}

/// Sets a header, unless HTTP cannot carry its value.
pub(crate) fn set_header(headers: &mut HeaderMap, name: &'static str, value: &str) {
    match HeaderValue::from_str(value) {
        Ok(value) => _ = headers.insert(name, value),
        Err(error) => debug!(name, %error, "leaving out a header"),
    }
}

impl<K: Trigger> TriggerTask<K> {
    /// Where the routers serve the trigger's function, or start its Workflow.
    pub fn url(&self, subpath: &str) -> String {
        let (namespace, _) = self.key();
        if let Some(workflow) = self.trigger.function().workflow() {
            return format!("{}/fission-workflow/{namespace}/{workflow}", self.context.origin);
        }
        let function = &self.trigger.function().name;
        format!("{}/fission-function/{namespace}/{function}/{}", self.context.origin, subpath.trim_start_matches('/'))
    }

    /// If the trigger starts a Workflow, makes all tries of this call start the same run.
    pub fn name_run(&self, call: &mut Call) {
        if self.trigger.function().workflow().is_some() {
            set_header(&mut call.headers, WORK_ID_HEADER, &new_id());
        }
    }

    /// Makes one call, and records it.
    pub async fn call(&self, call: &Call, is_success: fn(&StatusCode) -> bool) -> Result<Response<Bytes>, CallFailure> {
        let Call { method, subpath, headers, body } = call.clone();
        let began = Timestamp::now();
        let answer = self.context.routers.call(method, &self.url(&subpath), headers, body).await;
        let outcome = classify(answer, call.is_repeatable(), is_success);
        let result = match &outcome {
            Ok(_) => "succeeded",
            Err(CallFailure::Failed { .. }) => "failed",
            Err(CallFailure::NotRun(_)) => "not_run",
        };
        let (namespace, _) = self.key();
        let labels = [("kind", K::kind(&()).into()), ("function_namespace", namespace), ("result", result.into())];
        self.context.calls.get_or_create(&labels).inc();
        if !matches!(outcome, Err(CallFailure::NotRun(_))) {
            let mut entries = self.record.entries();
            entries.last_run = entries.last_run.max(Some(began));
        }
        outcome
    }

    /// Runs the function at most once. A router may need a moment to learn of it, or to have room.
    pub async fn call_once(&self, call: &Call) {
        let mut pauses = Backoff::default();
        for tries in 1..=MAX_TRIES {
            match self.call(call, |status| status.as_u16() < 400).await {
                Ok(_) => return,
                Err(CallFailure::NotRun(cause)) if tries < MAX_TRIES => {
                    debug!(trigger = ?self.key(), cause, "a call did not run, and is made again");
                    sleep(pauses.next_pause()).await;
                }
                Err(failure) => return self.report_failure(&failure.to_string()),
            }
        }
    }
}

/// Sorts what came of a call by whether it may be made again.
fn classify(
    answer: Result<Response<Bytes>, CallError>,
    is_repeatable: bool,
    is_success: fn(&StatusCode) -> bool,
) -> Result<Response<Bytes>, CallFailure> {
    let response = match answer {
        Ok(response) if is_success(&response.status()) => return Ok(response),
        Ok(response) => response,
        Err(error @ CallError::Unsent(_)) => return Err(CallFailure::NotRun(error.to_string())),
        Err(error) if is_repeatable => return Err(CallFailure::NotRun(error.to_string())),
        Err(error) => return Err(CallFailure::Failed { cause: error.to_string(), response: None }),
    };
    let status = response.status();
    let Some(component) = response.headers().get(COMPONENT_HEADER) else {
        return Err(CallFailure::Failed { cause: format!("the function answered {status}"), response: Some(response) });
    };
    let error: serde_json::Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let cause = format!("the router answered {status}: {}", error["message"].as_str().unwrap_or_default());
    if (is_repeatable || component == "router" || component == "executor") && !REJECTIONS.contains(&status) {
        return Err(CallFailure::NotRun(cause));
    }
    Err(CallFailure::Failed { cause, response: Some(response) })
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
            let failure = classify(Ok(answer.body(Bytes::new()).unwrap()), false, StatusCode::is_success).unwrap_err();
            assert_eq!(matches!(failure, CallFailure::Failed { .. }), is_a_try, "{status} from {component:?}");
        }
    }

    #[test]
    fn a_call_whose_answer_is_lost_is_made_again_only_if_it_has_an_id() {
        for is_repeatable in [false, true] {
            let lost = Err(CallError::Broken("reset".into()));
            let failure = classify(lost, is_repeatable, StatusCode::is_success).unwrap_err();
            assert_eq!(matches!(failure, CallFailure::NotRun(_)), is_repeatable);
        }
    }
}
