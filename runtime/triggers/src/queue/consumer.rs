//! Keeps one trigger connected to its broker.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::{StreamExt, stream};
use kube::Client;
use meitner_cluster::secret_data;
use meitner_crds::{MessageQueueTrigger, queue};
use tokio::time::{Instant, sleep, timeout};

use super::delivery::{Deliveries, Invoker};
use super::{Broker, Error, Queues, Settings, Subscription};
use crate::call::backoff;
use crate::crew::Duty;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A connection that lasted this long was a good one, and the next try comes at once.
const STEADY: Duration = Duration::from_secs(10);
const KAFKA_ADDRESS: [&str; 2] = ["bootstrapServers", "brokerList"];
/// The settings that a trigger may choose when it uses the installation's Kafka.
const SHARED_KAFKA_SETTINGS: [&str; 5] =
    ["consumerGroup", "offsetResetPolicy", "concurrent", "retryDelay", "maxRetryDelay"];

pub struct Consumer {
    duty: Duty<MessageQueueTrigger>,
    client: Client,
    queues: Arc<Queues>,
}

impl Consumer {
    pub(crate) fn new(duty: Duty<MessageQueueTrigger>, client: Client, queues: Arc<Queues>) -> Self {
        Self { duty, client, queues }
    }

    pub fn queue_type(&self) -> &str {
        &self.duty.trigger.spec.message_queue_type
    }

    pub async fn refuse(self) {
        self.duty.halted("UnsupportedQueue", queue::unsupported(self.queue_type()));
    }

    /// Secrets are read again for each connection, so a password that was changed is picked up.
    pub async fn run<B: Broker>(self) {
        let stop = &self.duty.stop;
        let mut pauses = backoff();
        let mut refused_topics = Vec::new();
        while !stop.is_cancelled() {
            let began = Instant::now();
            match self.subscription(B::IN_FLIGHT).await {
                Err(message) => self.duty.halted("InvalidSettings", message),
                Ok(mut subscription) => {
                    subscription.refused_topics = refused_topics;
                    if let Err(error) = self.connect_and_consume::<B>(&mut subscription).await {
                        self.duty.halted("BrokerFailed", subscription.settings.redact(error.to_string()));
                    }
                    refused_topics = subscription.refused_topics;
                }
            }
            if began.elapsed() > STEADY {
                pauses = backoff();
            }
            stop.run_until_cancelled(sleep(pauses.next_pause().min(LONGEST_PAUSE))).await;
        }
    }

    /// Runs one connection to its end, and leaves in `subscription` the topics that its messages waited for.
    async fn connect_and_consume<B: Broker>(&self, subscription: &mut Subscription) -> Result<(), Error> {
        let connect = self.duty.stop.run_until_cancelled(timeout(CONNECT_TIMEOUT, B::connect(subscription)));
        let Some(connected) = connect.await else { return Ok(()) };
        let broker = connected.map_err(|_| "connecting to the broker timed out")??;
        let deliveries = Deliveries::new(&self.duty, subscription, &broker, &self.duty);
        let result = consume(&deliveries, &broker, subscription.in_flight).await;
        subscription.refused_topics = deliveries.refused_topics();
        timeout(CLOSE_TIMEOUT, broker.close()).await.ok();
        result
    }

    async fn subscription(&self, in_flight: usize) -> Result<Subscription, String> {
        let trigger = &self.duty.trigger;
        let (namespace, _) = self.duty.key();
        let mut settings = Settings::of(&trigger.spec);
        trigger.metadata.uid.iter().for_each(|uid| settings.set("consumerGroup", uid));
        if !trigger.spec.secret.is_empty() {
            settings.add_secret(secret_data(&self.client, &namespace, &trigger.spec.secret).await?);
        }
        if self.queue_type() == "kafka" && settings.get(&KAFKA_ADDRESS).is_none() {
            // The installation's credentials go to its brokers alone, and on its terms.
            settings.keep_only(&SHARED_KAFKA_SETTINGS);
            settings.set(KAFKA_ADDRESS[0], &self.queues.kafka_brokers);
            if !self.queues.kafka_secret.is_empty() {
                let own = self.client.default_namespace();
                settings.add_secret(secret_data(&self.client, own, &self.queues.kafka_secret).await?);
            }
        }
        Subscription::new(trigger, settings, in_flight)
    }
}

/// Until the trigger stops or the broker fails. The calls that have begun are then left to end.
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
