//! New jobs: async calls, and events on their way to triggers or to Kafka.

use std::time::Duration;

use meitner_store_protocol::jobs::{Call, Destination, Enqueue, Origin, Retry, Work};
use meitner_store_protocol::limits::{MAX_ANSWER_BYTES, MAX_BODY_BYTES, MAX_KEY_BYTES, MAX_TRACE_BYTES};
use meitner_store_protocol::topics::{Publish, PublishToKafka, Subscriber};
use meitner_store_protocol::{Code, Payload, derived_id, new_id};

use super::ending::forward_rules;
use super::row::{self, NewJob, Rules};
use crate::quotas;
use crate::sql::{Error, Result, Tx, to_json};

const MAX_ID_BYTES: usize = 128;
const EVENT_RETRY_DELAY: Duration = Duration::from_millis(500);
/// An event that no function could be run for in this time makes way for those behind it.
const EVENT_MAX_AGE: Duration = Duration::from_hours(7 * 24);

/// Refuses an id that cannot be a job's or an event's.
pub fn check_id(id: &str) -> Result<()> {
    if id.is_empty() || id.len() > MAX_ID_BYTES {
        return Err(Error::refused(Code::BadRequest, format!("an id has 1 to {MAX_ID_BYTES} bytes")));
    }
    Ok(())
}

pub fn enqueue(tx: &mut Tx<'_>, enqueue: &Enqueue) -> Result<String> {
    let Enqueue { id, scope, call, policy, depth, .. } = enqueue;
    check_id(id)?;
    let (size, limit) = (call.body.0.len(), if *depth == 0 { MAX_BODY_BYTES } else { MAX_ANSWER_BYTES });
    if size > limit {
        return Err(Error::refused(Code::TooLarge, format!("the body has {size} bytes, and the limit is {limit}")));
    }
    let dedup = match &enqueue.dedup_key {
        Some(key) if key.len() > MAX_KEY_BYTES => {
            return Err(Error::refused(Code::BadRequest, format!("a dedup key has at most {MAX_KEY_BYTES} bytes")));
        }
        Some(key) => Some(derived_id(&to_json(&(scope, &call.function))?, key)),
        None => None,
    };
    let earlier = "SELECT id FROM jobs WHERE id = $1 UNION ALL SELECT id FROM jobs WHERE dedup = $2";
    if let Some(row) = tx.query_one(earlier, &[id, &dedup])? {
        return row.get(0);
    }
    if !quotas::is_accepted(*depth) {
        quotas::admit_jobs(tx, &scope.namespace, 1, size)?;
    }
    let job = NewJob {
        id,
        scope,
        release: enqueue.release.as_deref(),
        origin: Origin::Call,
        work: &Work::Call(call.clone()),
        rules: Rules {
            retry: Some(policy.retry.clone()),
            max_age: Some(policy.max_age),
            timeout: policy.timeout,
            max_running: policy.max_running,
            on_success: policy.on_success.clone(),
            on_failure: policy.on_failure.clone(),
            trace: trace_of(call),
            context: String::new(),
        },
        attempt: 1,
        depth: *depth,
        delay: enqueue.delay,
        dedup: dedup.as_deref(),
    };
    row::insert(tx, job)?;
    Ok(id.clone())
}

fn trace_of(call: &Call) -> Option<String> {
    let found = call.headers.iter().find(|(name, value)| name == "traceparent" && value.len() <= MAX_TRACE_BYTES);
    found.map(|(_, value)| value.clone())
}

pub fn publish_to_kafka(tx: &mut Tx<'_>, publish: &PublishToKafka) -> Result<()> {
    let PublishToKafka { id, scope, topic, payload, trace } = publish;
    check_id(id)?;
    let size = payload.body.0.len();
    if size > MAX_BODY_BYTES {
        let message = format!("the message has {size} bytes, and the limit is {MAX_BODY_BYTES}");
        return Err(Error::refused(Code::TooLarge, message));
    }
    if row::find(tx, id)?.is_some() {
        return Ok(());
    }
    quotas::admit_jobs(tx, &scope.namespace, 1, size)?;
    let to = Destination::Kafka(topic.clone());
    let rules = forward_rules(&to, trace.clone());
    let job = NewJob {
        id,
        scope,
        release: None,
        origin: Origin::Destination,
        work: &Work::Forward { to, payload: payload.clone() },
        rules,
        attempt: 1,
        depth: 0,
        delay: Duration::ZERO,
        dedup: None,
    };
    row::insert(tx, job)
}

/// Puts an event at the end of one trigger's queue.
pub fn deliver_event(tx: &mut Tx<'_>, publish: &Publish, subscriber: &Subscriber) -> Result<()> {
    let retry = Retry {
        max_attempts: subscriber.max_retries.saturating_add(1),
        backoff_base: EVENT_RETRY_DELAY,
        backoff_cap: EVENT_RETRY_DELAY,
        jitter: false,
    };
    let job = NewJob {
        id: &new_id(),
        scope: &subscriber.scope,
        release: None,
        origin: Origin::Topic { topic: publish.topic.clone(), trigger: subscriber.trigger.clone() },
        work: &work_for(publish, subscriber),
        rules: Rules {
            retry: Some(retry),
            max_age: Some(EVENT_MAX_AGE),
            max_running: 1,
            on_success: subscriber.response_topic.clone().map(Destination::Topic),
            on_failure: subscriber.error_topic.clone().map(Destination::Topic),
            trace: publish.trace.clone(),
            ..Rules::default()
        },
        attempt: 1,
        depth: publish.depth,
        delay: Duration::ZERO,
        dedup: None,
    };
    row::insert(tx, job)
}

fn work_for(publish: &Publish, subscriber: &Subscriber) -> Work {
    let Payload { mut content_type, body } = publish.payload.clone();
    if content_type.is_empty() {
        content_type.clone_from(&subscriber.content_type);
    }
    let Destination::Function(function) = &subscriber.to else {
        return Work::Forward { to: subscriber.to.clone(), payload: Payload { content_type, body } };
    };
    let mut headers = vec![
        ("x-fission-mqtrigger-topic".to_owned(), publish.topic.clone()),
        ("x-fission-mqtrigger-resptopic".to_owned(), subscriber.response_topic.clone().unwrap_or_default()),
        ("x-fission-mqtrigger-errortopic".to_owned(), subscriber.error_topic.clone().unwrap_or_default()),
    ];
    if !content_type.is_empty() {
        headers.push(("content-type".to_owned(), content_type));
    }
    Work::Call(Call { function: function.clone(), method: "POST".into(), uri: "/".into(), headers, body })
}
