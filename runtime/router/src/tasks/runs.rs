//! Starts, signals and cancels the runs of workflows.

use bytes::Bytes;
use http::StatusCode;
use http::request::Parts;
use meitner_catalog::ServedWorkflow;
use meitner_store_protocol::limits::MAX_BODY_BYTES;
use meitner_store_protocol::runs::{CancelRun, SignalRun, StartRun};
use meitner_store_protocol::{Payload, Scope, new_id};
use serde_json::{Value, json};

use super::accept::with_location;
use super::directory::scope_of_workflow;
use super::request::{DELAY, decoded, dedup_key, payload, trace};
use crate::context::RequestContext;
use crate::error::{Error, json_response};
use crate::handler::Answer;
use crate::router::Router;

/// Leaves room for the messages around a document, which JSON's parser reads only to a depth of 128.
const MAX_NESTING: usize = 64;

impl Router {
    /// Starts a run with a request's body as its input. It answers 202, or 200 if the request has waited for the run's end.
    pub(super) async fn accept_run(
        &self,
        request: &mut RequestContext<'_>,
        served: &ServedWorkflow,
        body: Bytes,
    ) -> Answer {
        let store = self.tasks.store()?;
        if body.len() > MAX_BODY_BYTES {
            return Err(Error::TooLarge(MAX_BODY_BYTES));
        }
        if request.head.headers.contains_key(DELAY) {
            return Err(Error::BadRequest("a run takes no X-Meitner-Delay; begin its Workflow with a Wait"));
        }
        let input = document_of(&payload(&request.head, body))?;
        self.begin_span(request);
        let run = StartRun {
            dedup_key: dedup_key(request)?,
            trace: trace(&request.head),
            ..self.new_run(self.tasks.id_for(request)?, served, input)
        };
        let namespace = run.scope.namespace.clone();
        let id = store.call(run).await.map_err(Error::Store)?;
        let response = match self.wait_for_run(request, &namespace, &id).await {
            Some(ended) => ended,
            None => json_response(StatusCode::ACCEPTED, &json!({"invocationId": id, "runId": id})),
        };
        Ok(with_location(response, &id, &format!("/.meitner/runs/{id}")))
    }

    /// A run that stays on the Workflow's Release.
    pub(super) fn new_run(&self, id: String, served: &ServedWorkflow, input: Value) -> StartRun {
        let scope = scope_of_workflow(served);
        let snapshot = self.snapshot.load();
        let max_running = |name: &str| {
            let own = served.release.as_ref().and_then(|release| release.function(name)).map(|own| own.function);
            let function = own.or_else(|| Some(snapshot.function(&scope.namespace, name)?.backend.function.clone()));
            function.map(|it| it.spec.max_running_jobs())
        };
        let definition = meitner_workflows::definition(&served.workflow, max_running);
        let release = served.release.as_ref().map(|release| release.id.name.clone());
        StartRun { id, scope, release, definition, input, dedup_key: None, object: None, trace: None, depth: 0 }
    }

    pub(super) async fn signal_run(&self, head: &Parts, scope: Scope, run: &str, name: &str, body: Bytes) -> Answer {
        let store = self.tasks.store()?;
        let data = document_of(&payload(head, body))?;
        let signal = SignalRun { id: new_id(), scope, run: decoded(run)?, name: decoded(name)?, data };
        store.call(signal).await.map_err(Error::Store)?;
        Ok(json_response(StatusCode::ACCEPTED, &json!({"accepted": true})))
    }

    pub(super) async fn cancel_run(&self, scope: Scope, run: &str) -> Answer {
        let cancel = CancelRun { scope: Some(scope), id: decoded(run)?, delete: false };
        self.tasks.store()?.call(cancel).await.map_err(Error::Store)?;
        Ok(json_response(StatusCode::ACCEPTED, &json!({"accepted": true})))
    }
}

/// A body as a run's input, or as an event's data. An empty one is null, and text that does not claim to be JSON a string.
pub(super) fn document_of(payload: &Payload) -> Result<Value, Error> {
    let text = str::from_utf8(&payload.body.0).map_err(|_| Error::BadRequest("a run takes JSON or UTF-8 text"))?;
    if text.is_empty() {
        return Ok(Value::Null);
    }
    match serde_json::from_str::<Value>(text) {
        Ok(document) if nesting(&document) <= MAX_NESTING => Ok(document),
        Ok(_) => Err(Error::BadRequest("the body is nested more than 64 levels deep")),
        Err(_) if is_json(&payload.content_type) => Err(Error::BadRequest("the body is not valid JSON")),
        Err(_) => Ok(Value::from(text)),
    }
}

pub(super) fn is_json(content_type: &str) -> bool {
    let media_type = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    media_type == "application/json" || media_type.ends_with("+json")
}

fn nesting(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(nesting).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(nesting).max().unwrap_or(0),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use meitner_store_protocol::Blob;

    use super::*;

    fn read(content_type: &str, body: impl Into<Bytes>) -> Option<Value> {
        document_of(&Payload { content_type: content_type.into(), body: Blob(body.into()) }).ok()
    }

    #[test]
    fn a_body_is_json_or_text_and_what_claims_to_be_json_must_be() {
        assert_eq!(read("", ""), Some(Value::Null));
        assert_eq!(read("application/x-www-form-urlencoded", r#"{"a":1}"#), Some(json!({"a": 1})));
        assert_eq!(read("text/plain", "{a"), Some(json!("{a")));
        assert_eq!(read("Application/JSON; charset=utf-8", "{a"), None);
        assert_eq!(read("", vec![0xff_u8]), None);
        let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
        assert!(read("", nested(64)).is_some() && read("", nested(65)).is_none());
    }
}
