//! Topics. Each trigger gets an event as a job; the event's own row is only for peeking, and for telling a repeat.

use std::time::Duration;

use meitner_store_protocol::limits::{MAX_ANSWER_BYTES, MAX_BODY_BYTES};
use meitner_store_protocol::topics::{Event, PeekTopic, Publish, TopicTail};
use meitner_store_protocol::{Blob, Code, Payload, Scope};

use crate::counters::Counter;
use crate::quotas::{self, ROW_BYTES};
use crate::sql::{Error, Result, Row, SWEEP_ROWS, Tx};
use crate::{jobs, queues};

const MAX_NAME_BYTES: usize = 249;
/// The most events that may wait for one trigger.
const MAX_BACKLOG: u64 = 10_000;
const MAX_PEEK: u32 = 100;
/// Keeps a peek's reply within a message's size.
const MAX_PEEK_BYTES: usize = 16 << 20;
/// How long an event is kept that triggers have their own copies of. Any other is kept as long as a dead letter.
const KEEP_DELIVERED: Duration = Duration::from_hours(1);

pub fn publish(tx: &mut Tx<'_>, publish: &Publish) -> Result<()> {
    let Publish { id, scope, topic, payload, subscribers, depth, .. } = publish;
    check(publish)?;
    if tx.query_one("SELECT seq FROM events WHERE id = $1", &[id])?.is_some() {
        return Ok(());
    }
    let size = ROW_BYTES + payload.content_type.len() + payload.body.0.len();
    if !quotas::is_accepted(*depth) {
        admit(tx, publish, size)?;
    }
    let now = tx.now;
    let expires_at = tx.after(if subscribers.is_empty() { tx.settings.keep_dead } else { KEEP_DELIVERED });
    let (preview, body): (&str, &[u8]) = (preview_of(scope), &payload.body.0);
    tx.write(
        "INSERT INTO events (id, namespace, track, preview, topic, published_at, expires_at, size, content_type, body, seq)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, 1 + COALESCE(
            (SELECT seq FROM events WHERE namespace = $2 AND preview = $4 AND topic = $5 ORDER BY seq DESC LIMIT 1), 0))",
        &[id, &scope.namespace, &scope.track, &preview, topic, &now, &expires_at, &size, &payload.content_type, &body],
    )?;
    quotas::count_rows(tx, scope, 1, size as i64);
    subscribers.iter().try_for_each(|subscriber| jobs::deliver_event(tx, publish, subscriber))
}

fn check(publish: &Publish) -> Result<()> {
    jobs::check_id(&publish.id)?;
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if !(1..=MAX_NAME_BYTES).contains(&publish.topic.len()) || !publish.topic.bytes().all(is_allowed) {
        let message = format!("a topic's name is 1 to {MAX_NAME_BYTES} letters, digits, dots, dashes and underscores");
        return Err(Error::refused(Code::BadRequest, message));
    }
    let size = publish.payload.body.0.len();
    let limit = if publish.depth == 0 { MAX_BODY_BYTES } else { MAX_ANSWER_BYTES };
    if size > limit {
        return Err(Error::refused(Code::TooLarge, format!("the event has {size} bytes, and the limit is {limit}")));
    }
    if let Some(stranger) = publish.subscribers.iter().find(|subscriber| !subscriber.scope.shares_with(&publish.scope))
    {
        let message = format!("the trigger {} does not share its topics with the publisher", stranger.trigger);
        return Err(Error::refused(Code::BadRequest, message));
    }
    Ok(())
}

fn admit(tx: &Tx<'_>, publish: &Publish, size: usize) -> Result<()> {
    let Publish { scope, topic, subscribers, .. } = publish;
    for subscriber in subscribers {
        let trigger = &subscriber.trigger;
        let queue = tx.cache.queues.id(&subscriber.scope, &queues::name_for_trigger(trigger));
        if queue.is_some_and(|queue| tx.cache.counters.get(&scope.namespace, &Counter::Backlog(queue)) >= MAX_BACKLOG) {
            let message = format!("the topic {topic} has a backlog of {MAX_BACKLOG} events for the trigger {trigger}");
            return Err(Error::refused(Code::Quota, message));
        }
    }
    quotas::admit_jobs(tx, &scope.namespace, subscribers.len(), size * (subscribers.len() + 1))
}

fn preview_of(scope: &Scope) -> &str {
    if scope.is_preview() { &scope.track } else { "" }
}

pub fn peek(tx: &mut Tx<'_>, peek: &PeekTopic) -> Result<TopicTail> {
    const OF_TOPIC: &str = "FROM events
        WHERE namespace = $1 AND preview = $2 AND topic = $3 AND (track = $4 OR track = '' OR $4 = '')";
    let PeekTopic { scope, topic, limit } = peek;
    let (namespace, preview, track) = (&scope.namespace, preview_of(scope), &scope.track);
    let newest = tx.query(
        &format!("SELECT seq, size {OF_TOPIC} ORDER BY seq DESC LIMIT $5"),
        &[namespace, &preview, topic, track, &(*limit).clamp(1, MAX_PEEK)],
    )?;
    let Some(head) = newest.first() else { return Ok(TopicTail::default()) };
    let head: u64 = head.get(0)?;
    let (mut first, mut bytes) = (head + 1, 0);
    for row in newest.iter().take(*limit as usize) {
        bytes += row.get::<usize>(1)?;
        if bytes <= MAX_PEEK_BYTES {
            first = row.get(0)?;
        }
    }
    let rows = tx.query(
        &format!("SELECT seq, published_at, content_type, body {OF_TOPIC} AND seq BETWEEN $5 AND $6 ORDER BY seq"),
        &[namespace, &preview, topic, track, &first, &head],
    )?;
    let mut events = Vec::new();
    for row in rows {
        let payload = Payload { content_type: row.get(2)?, body: Blob(row.get::<Vec<u8>>(3)?.into()) };
        events.push(Event { seq: row.get(0)?, at: row.get(1)?, payload });
    }
    Ok(TopicTail { head, events })
}

/// Deletes some of a preview's events, and tells whether there may be more.
pub fn erase(tx: &mut Tx<'_>, scope: &Scope) -> Result<bool> {
    let deleted = tx.query(
        "DELETE FROM events WHERE id IN (SELECT id FROM events WHERE namespace = $1 AND preview = $2 LIMIT $3)
         RETURNING namespace, track, size",
        &[&scope.namespace, &scope.track, &SWEEP_ROWS],
    )?;
    uncount(tx, &deleted)?;
    Ok(deleted.len() >= SWEEP_ROWS)
}

/// Deletes some of the events that have been kept long enough, and tells whether there may be more.
pub fn sweep(tx: &mut Tx<'_>) -> Result<bool> {
    let now = tx.now;
    let deleted = tx.query(
        "DELETE FROM events WHERE expires_at <= (SELECT MAX(expires_at) FROM (
            SELECT expires_at FROM events WHERE expires_at <= $1 ORDER BY expires_at LIMIT $2
         ) AS oldest) RETURNING namespace, track, size",
        &[&now, &SWEEP_ROWS],
    )?;
    uncount(tx, &deleted)?;
    Ok(deleted.len() >= SWEEP_ROWS)
}

fn uncount(tx: &mut Tx<'_>, deleted: &[Row]) -> Result<()> {
    for row in deleted {
        quotas::count_rows(tx, &Scope { namespace: row.get(0)?, track: row.get(1)? }, -1, -row.get::<i64>(2)?);
    }
    Ok(())
}
