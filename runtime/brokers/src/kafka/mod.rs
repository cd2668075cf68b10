//! Kafka, through a consumer group. Each partition is delivered in order, and a slow one holds up no other.

mod config;
mod headers;
mod partitions;
mod producer;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use meitner_triggers::queue::{Broker, Error, Message, PublishError, Subscription};
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance, StreamConsumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::producer::FutureProducer;
use rdkafka::{ClientConfig, ClientContext, Message as _, Offset, TopicPartitionList};
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, warn};

use self::partitions::{Partitions, Position};
pub use self::producer::Producer;

const TIMEOUT: Duration = Duration::from_secs(5);

/// A consumer and a producer, for one trigger.
pub struct Kafka {
    topic: String,
    consumer: Arc<StreamConsumer<Shared>>,
    producer: FutureProducer,
    /// Polls whether or not there is room for more, or the group would take this member for dead.
    poller: AbortOnDropHandle<()>,
}

/// What the poller, librdkafka's callbacks and the deliveries share.
#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    partitions: Partitions,
    failure: Option<Error>,
    /// librdkafka's errors are codes, and their causes come by another way.
    last_cause: Option<String>,
}

impl Shared {
    /// Adds the cause that librdkafka last gave to an error.
    fn explain(&self, error: KafkaError) -> Error {
        self.state
            .lock()
            .last_cause
            .take()
            .map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
            .into()
    }
}

impl ClientContext for Shared {
    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            self.state.lock().last_cause = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for Shared {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Revoke(partitions) = rebalance {
            for revoked in partitions.elements() {
                self.state.lock().partitions.revoke(revoked.partition());
            }
            // A pause would outlast the assignment.
            if let Err(error) = consumer.resume(partitions) {
                warn!(%error, "cannot resume the partitions that are revoked");
            }
        }
    }
}

impl Broker for Kafka {
    type Receipt = Position;
    const IN_FLIGHT: usize = 16;

    async fn connect(subscription: &Subscription) -> Result<Self, Error> {
        let topic = subscription.topic.clone();
        let settings = &subscription.settings;
        let client = config::client(settings, &subscription.identity)?;
        let wants_earliest = config::wants_earliest(settings)?;
        let mut member = config::member(&client, settings)?;
        let pin = {
            let member = member.clone();
            let topic = topic.clone();
            move || pin_start(&member, &topic, wants_earliest)
        };
        let has_start = spawn_blocking(pin).await??;
        member.set("auto.offset.reset", if has_start { "earliest" } else { "latest" });
        let consumer: Arc<StreamConsumer<_>> = Arc::new(member.create_with_context(Shared::default())?);
        consumer.subscribe(&[&topic])?;
        let poller = AbortOnDropHandle::new(tokio::spawn(poll(consumer.clone())));
        Ok(Self { topic, consumer, producer: config::producer(&client).create()?, poller })
    }

    async fn receive(&self) -> Result<(Message, Position), Error> {
        let shared = self.consumer.context();
        loop {
            {
                let mut state = shared.state.lock();
                if let Some(failure) = state.failure.take() {
                    return Err(failure);
                }
                if let Some(next) = state.partitions.take() {
                    return Ok(next);
                }
            }
            shared.changed.notified().await;
        }
    }

    async fn publish(&self, topic: &str, message: &Message) -> Result<(), PublishError> {
        let Err(error) = producer::send(&self.producer, topic, message).await else { return Ok(()) };
        // The producer reconnects by itself, but only a new connection reads a password that has changed.
        if let Some(failure) = &self.consumer.context().state.lock().failure {
            return Err(PublishError::Disconnected(failure.to_string().into()));
        }
        Err(producer::refusal(error))
    }

    async fn acknowledge(&self, position: Position) -> Result<(), Error> {
        let mut next = TopicPartitionList::new();
        next.add_partition_offset(&self.topic, position.partition, Offset::Offset(position.offset + 1))?;
        // Refused if the partition has gone to another member, which then has the message again.
        if let Err(error) = self.consumer.store_offsets(&next) {
            debug!(topic = self.topic, %error, "cannot store an offset");
        }
        let shared = self.consumer.context();
        if shared.state.lock().partitions.finish(position.partition) {
            self.consumer.resume(&next)?;
        }
        shared.changed.notify_one();
        Ok(())
    }

    /// Dropping the consumer commits its offsets and leaves the group, which blocks.
    async fn close(mut self) {
        self.poller.abort();
        // Its only error is that it was aborted.
        (&mut self.poller).await.ok();
        if let Err(error) = spawn_blocking(move || drop(self)).await {
            warn!(%error, "cannot leave the consumer group");
        }
    }
}

/// Moves records from the consumer to their partitions' queues, for ever.
async fn poll(consumer: Arc<StreamConsumer<Shared>>) {
    let shared = consumer.context();
    loop {
        match consumer.recv().await {
            Ok(record) => {
                let position = Position { partition: record.partition(), offset: record.offset() };
                if shared.state.lock().partitions.push(position, message(&record)) {
                    let mut full = TopicPartitionList::new();
                    full.add_partition(record.topic(), position.partition);
                    if let Err(error) = consumer.pause(&full) {
                        warn!(topic = record.topic(), %error, "cannot pause a full partition");
                    }
                }
            }
            // It reconnects to one broker by itself.
            Err(error) if error.rdkafka_error_code() == Some(RDKafkaErrorCode::BrokerTransportFailure) => {}
            Err(error) => {
                let failure = shared.explain(error);
                shared.state.lock().failure.get_or_insert(failure);
            }
        }
        shared.changed.notify_one();
        tokio::task::consume_budget().await;
    }
}

fn message(record: &BorrowedMessage<'_>) -> Message {
    Message { body: Bytes::copy_from_slice(record.payload().unwrap_or_default()), headers: headers::read(record) }
}

/// Commits where a new group begins. Otherwise each restart before its first commit would skip to the end again.
///
/// Returns whether a partition with no offset can be read from its beginning.
fn pin_start(member: &ClientConfig, topic: &str, wants_earliest: bool) -> Result<bool, Error> {
    let probe: BaseConsumer<_> = member.create_with_context(Shared::default())?;
    let explain = |error| {
        while probe.poll(Duration::from_millis(10)).is_some() {}
        probe.context().explain(error)
    };
    let metadata = probe.fetch_metadata(Some(topic), TIMEOUT).map_err(explain)?;
    let mut partitions = TopicPartitionList::new();
    for described in metadata.topics() {
        if let Some(code) = described.error() {
            return Err(format!("topic {topic}: {}", RDKafkaErrorCode::from(code)).into());
        }
        for partition in described.partitions() {
            partitions.add_partition(topic, partition.id());
        }
    }
    let committed = probe.committed_offsets(partitions, 4 * TIMEOUT).map_err(explain)?;
    if wants_earliest || committed.elements().iter().any(|partition| partition.offset() != Offset::Invalid) {
        return Ok(true);
    }
    let mut ends = TopicPartitionList::new();
    for partition in committed.elements().iter().map(|it| it.partition()) {
        let (_, end) = probe.fetch_watermarks(topic, partition, TIMEOUT)?;
        ends.add_partition_offset(topic, partition, Offset::Offset(end))?;
    }
    // This is refused while the group has members.
    let committed = probe.commit(&ends, CommitMode::Sync);
    Ok(committed.inspect_err(|error| debug!(topic, %error, "cannot commit where the group begins")).is_ok())
}
