//! Fission's admin API for dead letters, under `/v1/async/dlq/`.
//!
//! Fission has a queue for async calls and one for each broker. Here they are one table, which the queue's name filters.

use std::collections::BTreeMap;

use http::request::Parts;
use http::{Method, StatusCode};
use meitner_store_protocol::jobs::{
    CancelJobs, Destination, GetJob, JobDetail, JobSummary, ListJobs, Origin, RetryJobs, Status, Work, reason,
};
use meitner_store_protocol::limits::MAX_PAGE;
use meitner_store_protocol::{Page, Scope};
use serde::Deserialize;
use serde_json::{Value, json};

use super::INVOCATION_PREFIX;
use super::accept::as_fission_refuses;
use super::lookup::{unless_absent, without_nulls};
use super::request::{limit, parameter, require_method};
use super::store::Store;
use crate::error::{Error, json_response};
use crate::handler::Answer;
use crate::router::Router;

const CALLS_QUEUE: &str = "asyncinv";
const KAFKA_QUEUE: &str = "mq-egress-kafka";
const MAX_REQUEST_BYTES: usize = 1 << 20;

/// The dead letters of one of Fission's queues.
struct Queue<'a> {
    store: &'a Store,
    name: String,
}

/// A dead letter as a listing shows it.
struct DeadLetter {
    job: JobSummary,
    /// Whether its target is a topic, and not a function or a Workflow.
    is_for_topic: bool,
}

#[derive(Deserialize)]
struct Redrive {
    ids: Option<Vec<String>>,
}

impl Router {
    pub(super) async fn answer_dead_letters(&self, head: &Parts, action: &str, body: &[u8]) -> Answer {
        match action {
            "list" | "show" => require_method(head, Method::GET)?,
            "redrive" | "purge" => require_method(head, Method::POST)?,
            _ => return Err(Error::NoRoute),
        }
        let store = self.tasks.store().map_err(as_fission_refuses)?;
        let name = parameter(head, "queue").unwrap_or_else(|| CALLS_QUEUE.to_owned());
        if name != CALLS_QUEUE && !name.starts_with("mq-egress-") {
            return Err(bad_request("queue must be empty (async invocations) or an mq-egress-<type> egress queue"));
        }
        let queue = Queue { store, name };
        let (result, doing) = match action {
            "list" => (queue.list(head).await, "listing dead letters"),
            "show" => (queue.show(head).await, "reading dead letters"),
            "redrive" => (queue.redrive(body).await, "redriving dead letters"),
            _ => (queue.purge().await, "purging dead letters"),
        };
        match result {
            Ok(shown) => Ok(json_response(StatusCode::OK, &shown)),
            Err(error @ Error::Store(_)) => Err(error.with_fissions_text(StatusCode::INTERNAL_SERVER_ERROR, doing)),
            Err(error) => Err(error),
        }
    }
}

impl Queue<'_> {
    async fn list(&self, head: &Parts) -> Result<Value, Error> {
        let scope = parameter(head, "namespace").map(|namespace| Scope::new(&namespace, None));
        let page = self.page(scope, limit(head, 100, MAX_PAGE), parameter(head, "token")).await?;
        let messages = Vec::from_iter(page.items.iter().map(message_json));
        Ok(without_nulls(json!({"messages": messages, "nextToken": page.cursor})))
    }

    async fn show(&self, head: &Parts) -> Result<Value, Error> {
        let id = parameter(head, "id").ok_or_else(|| bad_request("id query parameter is required"))?;
        let job = self.get(bare_id(&id)).await?.filter(|job| is_dead(&job.summary) && self.has(job));
        let missing = || Error::NoRoute.with_fissions_text(StatusCode::NOT_FOUND, "dead-lettered message not found");
        Ok(detail_json(job.ok_or_else(missing)?))
    }

    async fn redrive(&self, body: &[u8]) -> Result<Value, Error> {
        if body.len() > MAX_REQUEST_BYTES {
            let text = "request body exceeds the DLQ API limit";
            return Err(Error::TooLarge(MAX_REQUEST_BYTES).with_fissions_text(StatusCode::PAYLOAD_TOO_LARGE, text));
        }
        let request: Redrive = serde_json::from_slice(body).map_err(|_| bad_request("invalid request body"))?;
        let ids = request.ids.filter(|ids| !ids.is_empty()).ok_or_else(|| bad_request("ids must not be empty"))?;
        let mut count = 0;
        for page in ids.chunks(MAX_PAGE as usize) {
            let ids = Vec::from_iter(page.iter().map(|id| bare_id(id).to_owned()));
            count += self.store.call(RetryJobs { scope: None, ids }).await.map_err(Error::Store)?;
        }
        Ok(json!({"count": count}))
    }

    async fn purge(&self) -> Result<Value, Error> {
        let mut count = 0;
        let mut cursor = None;
        loop {
            let page = self.page(None, MAX_PAGE, cursor).await?;
            let ids = Vec::from_iter(page.items.into_iter().map(|letter| letter.job.id));
            if !ids.is_empty() {
                count += self.store.call(CancelJobs { scope: None, ids }).await.map_err(Error::Store)?;
            }
            cursor = page.cursor;
            if cursor.is_none() {
                return Ok(json!({"count": count}));
            }
        }
    }

    /// One page of failed jobs, less those that are not this queue's. It may so be short, or empty, before the end.
    async fn page(&self, scope: Option<Scope>, limit: u32, cursor: Option<String>) -> Result<Page<DeadLetter>, Error> {
        let listing = ListJobs { scope, target: None, status: Some(Status::Failed), limit, cursor };
        let page = self.store.call(listing).await.map_err(Error::Store)?;
        let mut items = Vec::new();
        for job in page.items {
            if !is_dead(&job) {
                continue;
            }
            if job.origin == Origin::Call {
                if self.name == CALLS_QUEUE {
                    items.push(DeadLetter { job, is_for_topic: false });
                }
            } else if let Some(detail) = self.get(&job.id).await?.filter(|detail| self.has(detail)) {
                items.push(DeadLetter { job, is_for_topic: is_for_topic(&detail) });
            }
        }
        Ok(Page { items, cursor: page.cursor })
    }

    async fn get(&self, id: &str) -> Result<Option<JobDetail>, Error> {
        unless_absent(self.store.call(GetJob { scope: None, id: id.to_owned() }).await)
    }

    fn has(&self, job: &JobDetail) -> bool {
        let is_for_kafka = matches!(job.work, Some(Work::Forward { to: Destination::Kafka(_), .. }));
        self.name == if is_for_kafka { KAFKA_QUEUE } else { CALLS_QUEUE }
    }
}

fn bad_request(text: &'static str) -> Error {
    Error::BadRequest(text).in_plain_text()
}

fn bare_id(id: &str) -> &str {
    id.strip_prefix(INVOCATION_PREFIX).unwrap_or(id)
}

fn is_dead(job: &JobSummary) -> bool {
    job.status == Status::Failed && job.reason.as_deref() != Some(reason::CANCELLED)
}

fn is_for_topic(job: &JobDetail) -> bool {
    matches!(job.work, Some(Work::Forward { to: Destination::Topic(_) | Destination::Kafka(_), .. }))
}

fn message_json(letter: &DeadLetter) -> Value {
    let job = &letter.job;
    let mut message = without_nulls(json!({
        "id": format!("{INVOCATION_PREFIX}{}", job.id),
        "namespace": job.scope.namespace,
        "reason": job.reason,
        "attempts": job.attempts,
        "enqueuedAt": job.enqueued_at,
        "diedAt": job.finished_at,
    }));
    message[if letter.is_for_topic { "topic" } else { "function" }] = json!(job.target);
    message
}

fn detail_json(detail: JobDetail) -> Value {
    let letter = DeadLetter { is_for_topic: is_for_topic(&detail), job: detail.summary };
    let (job, mut shown) = (&letter.job, message_json(&letter));
    match detail.work {
        Some(Work::Call(call)) => {
            let (path, query) = call.uri.split_once('?').unwrap_or((call.uri.as_str(), ""));
            shown["envelope"] = json!({
                "version": "1.0",
                "namespace": job.scope.namespace,
                "function": call.function,
                "method": call.method,
                "path": path,
                "query": query,
                "headers": BTreeMap::from_iter(call.headers.iter().cloned()),
                "body": call.body,
                "enqueueTime": job.enqueued_at,
                "depth": detail.depth,
            });
        }
        Some(Work::Forward { payload, .. }) if letter.is_for_topic => {
            shown["egressJob"] = json!({
                "namespace": job.scope.namespace,
                "topic": job.target,
                "contentType": payload.content_type,
                "payload": payload.body,
            });
        }
        Some(Work::Forward { payload, .. }) => {
            shown["envelope"] = json!({
                "version": "1.0",
                "namespace": job.scope.namespace,
                "function": job.target,
                "method": "POST",
                "headers": {"content-type": payload.content_type},
                "body": payload.body,
                "enqueueTime": job.enqueued_at,
                "depth": detail.depth,
            });
        }
        None => {}
    }
    shown
}
