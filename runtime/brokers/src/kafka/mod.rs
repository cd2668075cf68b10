//! Kafka, through a consumer group. Each partition is delivered in order, and a slow one holds up no other.

mod config;
mod headers;
mod lanes;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use meitner_triggers::queue::{Broker, Error, Message, PublishError, Subscription};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance, StreamConsumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, ClientContext, Message as _, Offset, TopicPartitionList};
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;

use self::lanes::{Lanes, Place};

const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Kafka {
    topic: String,
    consumer: Arc<StreamConsumer<Shared>>,
    producer: FutureProducer,
    /// Polls whether or not there is room for more, or the group would take this member for dead.
    pump: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    lanes: Lanes,
    failure: Option<Error>,
    /// librdkafka's errors are codes, and their causes come by another way.
    last_cause: Option<String>,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn explain(&self, error: KafkaError) -> Error {
        self.state().last_cause.take().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}")).into()
    }
}

impl ClientContext for Shared {
    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            self.state().last_cause = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for Shared {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Revoke(partitions) = rebalance {
            partitions.elements().iter().for_each(|revoked| self.state().lanes.revoke(revoked.partition()));
            // A pause would outlast the assignment.
            consumer.resume(partitions).ok();
        }
    }
}

impl Broker for Kafka {
    type Receipt = Place;
    const IN_FLIGHT: usize = 16;

    async fn connect(subscription: &Subscription) -> Result<Self, Error> {
        let (topic, settings) = (subscription.topic.clone(), &subscription.settings);
        let (client, wants_earliest) = (config::client(subscription)?, config::wants_earliest(settings)?);
        let mut member = config::member(&client, settings)?;
        let (probe, name) = (member.clone(), topic.clone());
        let has_start = spawn_blocking(move || pin_start(&probe, &name, wants_earliest)).await??;
        member.set("auto.offset.reset", if has_start { "earliest" } else { "latest" });
        let consumer: Arc<StreamConsumer<_>> = Arc::new(member.create_with_context(Shared::default())?);
        consumer.subscribe(&[&topic])?;
        let pump = AbortOnDropHandle::new(tokio::spawn(pump(consumer.clone())));
        Ok(Self { topic, consumer, producer: config::producer(&client).create()?, pump })
    }

    async fn receive(&self) -> Result<(Message, Place), Error> {
        let shared = self.consumer.context();
        loop {
            {
                let mut state = shared.state();
                if let Some(next) = state.failure.take().map(Err).or_else(|| state.lanes.take().map(Ok)) {
                    return next;
                }
            }
            shared.changed.notified().await;
        }
    }

    async fn publish(&self, topic: &str, message: &Message) -> Result<(), PublishError> {
        let add = |all: OwnedHeaders, (key, value): &(String, Bytes)| all.insert(Header { key, value: Some(&**value) });
        let headers = message.headers.iter().fold(OwnedHeaders::new(), add);
        let record = FutureRecord::<(), _>::to(topic).payload(&*message.body).headers(headers);
        let Err((error, _)) = self.producer.send(record, TIMEOUT).await else { return Ok(()) };
        // The producer reconnects by itself, but only a new connection reads a password that has changed.
        if let Some(failure) = &self.consumer.context().state().failure {
            return Err(PublishError::Disconnected(failure.to_string().into()));
        }
        match error.rdkafka_error_code() {
            Some(code @ (RDKafkaErrorCode::MessageSizeTooLarge | RDKafkaErrorCode::MessageBatchTooLarge)) => {
                Err(PublishError::TooLarge(code.into()))
            }
            _ => Err(PublishError::Refused(error.into())),
        }
    }

    async fn acknowledge(&self, place: Place) -> Result<(), Error> {
        let mut next = TopicPartitionList::new();
        next.add_partition_offset(&self.topic, place.partition, Offset::Offset(place.offset + 1))?;
        // Refused if the partition has gone to another member, which then has the message again.
        self.consumer.store_offsets(&next).ok();
        let shared = self.consumer.context();
        if shared.state().lanes.finish(place.partition) {
            self.consumer.resume(&next)?;
        }
        shared.changed.notify_one();
        Ok(())
    }

    /// Dropping the consumer commits its offsets and leaves the group, which blocks.
    async fn close(mut self) {
        self.pump.abort();
        (&mut self.pump).await.ok();
        spawn_blocking(move || drop(self)).await.ok();
    }
}

async fn pump(consumer: Arc<StreamConsumer<Shared>>) {
    let shared = consumer.context();
    loop {
        match consumer.recv().await {
            Ok(record) => {
                let place = Place { partition: record.partition(), offset: record.offset() };
                if shared.state().lanes.push(place, message(&record)) {
                    let mut full = TopicPartitionList::new();
                    full.add_partition(record.topic(), place.partition);
                    consumer.pause(&full).ok();
                }
            }
            // It reconnects to one broker by itself.
            Err(error) if error.rdkafka_error_code() == Some(RDKafkaErrorCode::BrokerTransportFailure) => {}
            Err(error) => {
                let failure = shared.explain(error);
                shared.state().failure.get_or_insert(failure);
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
        described.partitions().iter().for_each(|partition| _ = partitions.add_partition(topic, partition.id()));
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
    // Refused while the group has members.
    Ok(probe.commit(&ends, CommitMode::Sync).is_ok())
}
