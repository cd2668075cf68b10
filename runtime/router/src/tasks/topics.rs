//! Publishes to topics, for functions and through Fission's admin API, which also reads a topic's newest events.

use bytes::Bytes;
use http::request::Parts;
use http::{Method, StatusCode};
use meitner_crds::queue;
use meitner_store_protocol::limits::MAX_BODY_BYTES;
use meitner_store_protocol::topics::{Event, PeekTopic, Publish, PublishToKafka};
use meitner_store_protocol::{Code, Payload, Scope, new_id};
use serde_json::{Value, json};

use super::request::{limit, parameter, payload, require_method, trace};
use super::store::Store;
use crate::error::{Error, json_response};
use crate::handler::Answer;
use crate::router::Router;

const BAD_TOPIC: &str = "a topic's name has 1 to 249 letters, digits, dots, dashes and underscores";

impl Router {
    /// An event for the triggers that read its topic now.
    pub(super) fn new_event(&self, id: String, scope: Scope, topic: &str, payload: Payload) -> Publish {
        let subscribers = self.snapshot.load().directory.subscribers(&scope, topic);
        Publish { id, scope, topic: topic.to_owned(), payload, subscribers, trace: None, depth: 0 }
    }

    pub(super) async fn publish_for_function(&self, head: &Parts, scope: Scope, topic: &str, body: Bytes) -> Answer {
        let store = self.tasks.store()?;
        if !queue::is_topic(topic) {
            return Err(Error::BadRequest(BAD_TOPIC));
        }
        let event = Publish { trace: trace(head), ..self.new_event(new_id(), scope, topic, payload(head, body)) };
        store.call(event).await.map_err(Error::Store)?;
        Ok(json_response(StatusCode::ACCEPTED, &json!({"published": true})))
    }

    pub(super) async fn publish_for_component(&self, head: &Parts, body: Bytes) -> Answer {
        require_method(head, Method::POST)?;
        let (store, scope, topic) = self.named_topic(head)?;
        let is_for_kafka = parameter(head, "mqtype").is_some_and(|kind| kind == "kafka");
        if names_a_broker(head) && !is_for_kafka {
            return Err(Error::BadRequest("unsupported mqtype: it must be statestore or kafka").in_plain_text());
        }
        if body.len() > MAX_BODY_BYTES {
            let text = "request body exceeds the topic publish limit";
            return Err(Error::TooLarge(MAX_BODY_BYTES).with_fissions_text(StatusCode::PAYLOAD_TOO_LARGE, text));
        }
        let (id, payload, trace) = (new_id(), payload(head, body), trace(head));
        let published = if is_for_kafka {
            store.call(PublishToKafka { id, scope, topic, payload, trace }).await
        } else {
            let event = Publish { trace, ..self.new_event(id, scope, &topic, payload) };
            store.call(event).await
        };
        match published {
            Ok(()) => Ok(json_response(StatusCode::OK, &json!({"published": true}))),
            Err(refusal) if refusal.code == Code::Unavailable => {
                Err(Error::Store(refusal)
                    .with_fissions_text(StatusCode::BAD_GATEWAY, "publish failed (see router logs)"))
            }
            Err(refusal) => Err(Error::Store(refusal).in_plain_text()),
        }
    }

    pub(super) async fn peek_topic(&self, head: &Parts) -> Answer {
        require_method(head, Method::GET)?;
        let (store, scope, topic) = self.named_topic(head)?;
        if names_a_broker(head) {
            let text = "broker topics cannot be peeked (the events live in the broker); peek supports statestore only";
            return Err(Error::BadRequest(text).in_plain_text());
        }
        let tail = store.call(PeekTopic { scope, topic, limit: limit(head, 10, 100) }).await.map_err(|refusal| {
            Error::Store(refusal).with_fissions_text(StatusCode::INTERNAL_SERVER_ERROR, "reading topic")
        })?;
        let events = Vec::from_iter(tail.events.iter().map(event_json));
        Ok(json_response(StatusCode::OK, &json!({"head": tail.head, "events": events})))
    }

    /// The topic in the query of a request to the admin API.
    fn named_topic(&self, head: &Parts) -> Result<(&Store, Scope, String), Error> {
        let store = self.tasks.store().map_err(|error| {
            let text = "eventing is not enabled on this cluster (requires the statestore)";
            error.with_fissions_text(StatusCode::NOT_IMPLEMENTED, text)
        })?;
        let Some(namespace) = parameter(head, "namespace").filter(|name| name.len() <= 253 && !name.contains('/'))
        else {
            let text = "namespace query parameter is required and must be a plain namespace name";
            return Err(Error::BadRequest(text).in_plain_text());
        };
        match parameter(head, "topic").filter(|topic| queue::is_topic(topic)) {
            Some(topic) => Ok((store, Scope::new(&namespace, None), topic)),
            None => Err(Error::BadRequest(BAD_TOPIC).in_plain_text()),
        }
    }
}

fn names_a_broker(head: &Parts) -> bool {
    parameter(head, "mqtype").is_some_and(|kind| kind != queue::STORE)
}

fn event_json(event: &Event) -> Value {
    let mut shown = json!({"seq": event.seq, "payload": event.payload.body, "at": event.at});
    if !event.payload.content_type.is_empty() {
        shown["type"] = json!(event.payload.content_type);
    }
    shown
}
