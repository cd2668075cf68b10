//! Publishing to Kafka, for a trigger's topics and for the destinations of background calls.

use bytes::Bytes;
use meitner_triggers::queue::{Error, Message, PublishError, Publisher, Settings};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use tokio::task::spawn_blocking;
use tracing::warn;

use super::{TIMEOUT, config};

/// A producer with no consumer beside it.
pub struct Producer(FutureProducer);

impl Publisher for Producer {
    fn connect(settings: &Settings) -> Result<Self, Error> {
        Ok(Self(config::producer(&config::client(settings, "meitner_destinations")?).create()?))
    }

    async fn publish(&self, topic: &str, message: &Message) -> Result<(), PublishError> {
        send(&self.0, topic, message).await.map_err(|error| match error.rdkafka_error_code() {
            // That is all that a producer says of a broker which it cannot reach or log in to.
            Some(RDKafkaErrorCode::MessageTimedOut) => PublishError::Disconnected(error.into()),
            _ => refusal(error),
        })
    }

    /// Dropping a producer waits for its thread.
    async fn close(self) {
        if let Err(error) = spawn_blocking(move || drop(self)).await {
            warn!(%error, "cannot close a producer");
        }
    }
}

/// Returns once the broker has stored the message.
pub(super) async fn send(producer: &FutureProducer, topic: &str, message: &Message) -> Result<(), KafkaError> {
    let add = |all: OwnedHeaders, (key, value): &(String, Bytes)| all.insert(Header { key, value: Some(&**value) });
    let headers = message.headers.iter().fold(OwnedHeaders::new(), add);
    let record = FutureRecord::<(), _>::to(topic).payload(&*message.body).headers(headers);
    producer.send(record, TIMEOUT).await.map(drop).map_err(|(error, _)| error)
}

/// Sorts an error of [`send`] by whether the same message could be taken later.
pub(super) fn refusal(error: KafkaError) -> PublishError {
    match error.rdkafka_error_code() {
        Some(code @ (RDKafkaErrorCode::MessageSizeTooLarge | RDKafkaErrorCode::MessageBatchTooLarge)) => {
            PublishError::TooLarge(code.into())
        }
        _ => PublishError::Refused(error.into()),
    }
}
