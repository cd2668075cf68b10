//! Topics. An event becomes one job for each trigger, and a trigger's jobs run one at a time, in order.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::jobs::Destination;
use crate::{Payload, Scope};

/// A trigger that reads a topic.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Subscriber {
    /// Whose the trigger is.
    pub scope: Scope,
    /// Its name.
    pub trigger: String,
    /// The function or the Workflow that gets the events.
    pub to: Destination,
    /// The media type for an event that has none.
    pub content_type: String,
    /// How often a failed delivery is repeated.
    pub max_retries: u32,
    /// Gets the function's answers.
    pub response_topic: Option<String>,
    /// Gets the events whose deliveries failed. Without it, they become dead letters.
    pub error_topic: Option<String>,
}

/// Accepts an event.
///
/// The publisher names the subscribers from the catalog that it serves, so a trigger gets every event from the moment at which
/// its Release is live, and the store needs no list of them.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Publish {
    /// A new id. If the store has an event with it, nothing is done.
    pub id: String,
    /// The publisher's.
    pub scope: Scope,
    /// The topic's name.
    pub topic: String,
    /// The event.
    pub payload: Payload,
    /// The triggers that get it.
    pub subscribers: Vec<Subscriber>,
    /// The `traceparent` that their functions get.
    pub trace: Option<String>,
    /// How many destinations led to it. One that is above 0 is work that was already accepted, and no quota refuses it.
    pub depth: u32,
}

/// Accepts a message for the installation's Kafka. It becomes a job, as a result for a Kafka destination does.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct PublishToKafka {
    /// A new id. If the store has a job with it, nothing is done.
    pub id: String,
    /// The publisher's.
    pub scope: Scope,
    /// The Kafka topic's name.
    pub topic: String,
    /// The message.
    pub payload: Payload,
    /// The message's `traceparent`.
    pub trace: Option<String>,
}

/// Reads a topic's newest events, in all scopes that this one [shares with](Scope::shares_with).
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct PeekTopic {
    /// Whose topic.
    pub scope: Scope,
    /// Its name.
    pub topic: String,
    /// The most to return, up to 100.
    pub limit: u32,
}

/// The end of a topic.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct TopicTail {
    /// The number of the newest event, or 0.
    pub head: u64,
    /// The oldest first.
    pub events: Vec<Event>,
}

/// One event of a topic.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Event {
    /// Its number, from 1.
    pub seq: u64,
    /// What was published.
    pub payload: Payload,
    /// When.
    pub at: Timestamp,
}
