//! What a destination is told of an async call, in Fission's format.

use meitner_store_protocol::jobs::{Answer, reason};
use meitner_store_protocol::{Blob, Payload};
use serde_json::json;

use super::ending::End;
use super::row::Job;
use crate::sql::Result;

/// A longer request is left out, and a longer response is cut.
const MAX_PAYLOAD_BYTES: usize = 64 << 10;

/// The record of a job that has ended. `request` is absent if it cannot be read.
pub fn payload(job: &Job, end: End, request: Option<Payload>, answer: Option<&Answer>) -> Result<Payload> {
    let condition = match end {
        End::Succeeded => "Success",
        End::Failed(reason::HTTP_4XX) => "Http4xx",
        End::Failed(reason::EXPIRED) => "EventAgeExceeded",
        End::Failed(_) => "RetriesExhausted",
    };
    let mut record = json!({
        "version": "1.0",
        "requestContext": {
            "invocationId": format!("asyncinv/{}", job.id),
            "functionRef": format!("{}/{}", job.scope.namespace, job.target),
            "condition": condition,
            "attempts": job.attempt.saturating_sub(1),
            "depth": job.depth,
        },
        "responseContext": {"statusCode": answer.map_or(0, |answer| answer.status)},
    });
    match request.map(|request| request.body) {
        Some(body) if body.0.is_empty() => {}
        Some(body) if body.0.len() <= MAX_PAYLOAD_BYTES => record["requestPayload"] = json!(body),
        _ => record["requestPayloadOmitted"] = json!(true),
    }
    if let Some(answer) = answer {
        let body = &answer.payload.body.0;
        if answer.truncated || body.len() > MAX_PAYLOAD_BYTES {
            record["responseContext"]["truncated"] = json!(true);
        }
        if !body.is_empty() {
            record["responsePayload"] = json!(Blob(body.slice(..body.len().min(MAX_PAYLOAD_BYTES))));
        }
    }
    Ok(Payload { content_type: "application/json".into(), body: Blob(serde_json::to_vec(&record)?.into()) })
}
