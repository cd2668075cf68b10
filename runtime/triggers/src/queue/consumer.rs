//! Keeps one trigger connected to its broker.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use kube::Client;
use meitner_cluster::secret_data;
use meitner_crds::{MessageQueueTrigger, queue};
use tokio::time::{Instant, sleep, timeout};

use super::delivery::{Deliveries, Invoker};
use super::{Broker, Error, Settings, SettingsError, Subscription};
use crate::backoff::Backoff;
use crate::record::Reason;
use crate::task::TriggerTask;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A connection that lasted this long was a good one, and the next try comes at once.
const STABLE_AFTER: Duration = Duration::from_secs(10);
const KAFKA_ADDRESS: [&str; 2] = ["bootstrapServers", "brokerList"];
/// The settings that a trigger may choose when it uses the installation's Kafka.
const SHARED_KAFKA_SETTINGS: [&str; 5] =
    ["consumerGroup", "offsetResetPolicy", "concurrent", "retryDelay", "maxRetryDelay"];

/// The brokers that this process can reach.
#[derive(Clone)]
pub struct Queues {
    /// Chooses the [`Broker`] for [`Consumer::run`].
    pub consume: fn(Consumer) -> BoxFuture<'static, ()>,
    /// The installation's own Kafka, for triggers that name none.
    pub kafka_brokers: Option<String>,
    /// The Secret with its credentials, in this pod's namespace.
    pub kafka_secret: Option<String>,
}

impl Queues {
    /// Adds the address and the credentials of the installation's own Kafka.
    pub(super) async fn add_shared_kafka(&self, client: &Client, settings: &mut Settings) -> Result<(), SettingsError> {
        if let Some(brokers) = &self.kafka_brokers {
            settings.set(KAFKA_ADDRESS[0], brokers);
        }
        if let Some(secret) = &self.kafka_secret {
            read_secret(client, client.default_namespace(), secret, settings).await?;
        }
        Ok(())
    }
}

/// A message queue trigger that waits to be given its kind of broker.
pub struct Consumer {
    task: TriggerTask<MessageQueueTrigger>,
    client: Client,
    queues: Arc<Queues>,
}

impl Consumer {
    pub(crate) fn new(task: TriggerTask<MessageQueueTrigger>, client: Client, queues: Arc<Queues>) -> Self {
        Self { task, client, queues }
    }

    /// The trigger's `messageQueueType`.
    pub fn queue_type(&self) -> &str {
        &self.task.trigger.spec.message_queue_type
    }

    /// Says in the trigger's status that its kind of broker is not supported.
    pub async fn refuse(self) {
        self.task.halt(Reason::UnsupportedQueue, queue::unsupported(self.queue_type()));
    }

    /// Delivers messages until the trigger stops, and connects again after each failure.
    ///
    /// Secrets are read again for each connection, so a password that was changed is picked up.
    pub async fn run<B: Broker>(self) {
        let stop = &self.task.stop;
        let mut pauses = Backoff::up_to(LONGEST_PAUSE);
        let mut refused_topics = Vec::new();
        while !stop.is_cancelled() {
            let began = Instant::now();
            match self.subscription(B::IN_FLIGHT).await {
                Err(error) => self.task.halt(Reason::InvalidSettings, error.to_string()),
                Ok(mut subscription) => {
                    subscription.refused_topics = refused_topics;
                    if let Err(error) = self.connect_and_consume::<B>(&mut subscription).await {
                        self.task.halt(Reason::BrokerFailed, subscription.settings.redact(error.to_string()));
                    }
                    refused_topics = subscription.refused_topics;
                }
            }
            if began.elapsed() > STABLE_AFTER {
                pauses = Backoff::up_to(LONGEST_PAUSE);
            }
            stop.run_until_cancelled(sleep(pauses.next_pause())).await;
        }
    }

    /// Runs one connection to its end, and leaves in `subscription` the topics that its messages waited for.
    async fn connect_and_consume<B: Broker>(&self, subscription: &mut Subscription) -> Result<(), Error> {
        let connect = self.task.stop.run_until_cancelled(timeout(CONNECT_TIMEOUT, B::connect(subscription)));
        let Some(connected) = connect.await else { return Ok(()) };
        let broker = connected.map_err(|_| "connecting to the broker timed out")??;
        let deliveries = Deliveries::new(&self.task, subscription, &broker, &self.task);
        let result = consume(&deliveries, &broker, subscription.in_flight).await;
        subscription.refused_topics = deliveries.refused_topics();
        if timeout(CLOSE_TIMEOUT, broker.close()).await.is_err() {
            tracing::warn!(trigger = ?self.task.key(), "closing the connection to the broker timed out");
        }
        result
    }

    async fn subscription(&self, in_flight: usize) -> Result<Subscription, SettingsError> {
        let trigger = &self.task.trigger;
        let (namespace, _) = self.task.key();
        let mut settings = Settings::of(&trigger.spec);
        if let Some(uid) = &trigger.metadata.uid {
            settings.set("consumerGroup", uid);
        }
        if !trigger.spec.secret.is_empty() {
            read_secret(&self.client, &namespace, &trigger.spec.secret, &mut settings).await?;
        }
        if self.queue_type() == "kafka" && settings.get(&KAFKA_ADDRESS).is_none() {
            // The installation's credentials go to its brokers alone, and on its terms.
            settings.keep_only(&SHARED_KAFKA_SETTINGS);
            self.queues.add_shared_kafka(&self.client, &mut settings).await?;
        }
        Subscription::new(trigger, settings, in_flight)
    }
}

async fn read_secret(
    client: &Client,
    namespace: &str,
    name: &str,
    settings: &mut Settings,
) -> Result<(), SettingsError> {
    let data = secret_data(client, namespace, name).await;
    settings.add_secret(data.map_err(|error| SettingsError::Secret(error.into()))?);
    Ok(())
}

/// Delivers messages until the trigger stops or the broker fails. The calls that have begun are then left to end.
async fn consume<B: Broker>(
    deliveries: &Deliveries<'_, B, impl Invoker>,
    broker: &B,
    in_flight: usize,
) -> Result<(), Error> {
    let failure = OnceLock::new();
    let messages = stream::repeat(()).then(|()| broker.receive()).take_until(deliveries.end.cancelled());
    let deliver = |received: Result<_, Error>| async {
        let delivered = async {
            let (message, receipt) = received?;
            deliveries.deliver(&message, receipt).await
        };
        if let Err(error) = delivered.await {
            failure.get_or_init(|| error);
            deliveries.end.cancel();
        }
    };
    messages.for_each_concurrent(in_flight, deliver).await;
    failure.into_inner().map_or(Ok(()), Err)
}
