//! Keeps one trigger connected to its broker.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::{StreamExt, stream};
use kube::Client;
use meitner_cluster::secret_data;
use meitner_crds::{MessageQueueTrigger, queue};
use tokio::time::{Instant, sleep, timeout};

use super::delivery::Deliveries;
use super::{Broker, Error, Queues, Settings, Subscription};
use crate::call::backoff;
use crate::crew::Duty;

const MAX_IN_FLIGHT: usize = 256;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A connection that lasted this long was a good one, and the next try comes at once.
const STEADY: Duration = Duration::from_secs(10);
const KAFKA_ADDRESS: [&str; 2] = ["bootstrapServers", "brokerList"];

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
        let (stop, mut pauses) = (&self.duty.stop, backoff());
        while !stop.is_cancelled() {
            let began = Instant::now();
            match self.subscription(B::IN_FLIGHT).await {
                Err(message) => self.duty.halted("InvalidSettings", message),
                Ok(subscription) => {
                    if let Err(error) = self.connect_and_consume::<B>(&subscription).await {
                        self.duty.halted("BrokerFailed", subscription.settings.redact(error.to_string()));
                    }
                }
            }
            if began.elapsed() > STEADY {
                pauses = backoff();
            }
            stop.run_until_cancelled(sleep(pauses.next().unwrap_or_default().min(LONGEST_PAUSE))).await;
        }
    }

    async fn connect_and_consume<B: Broker>(&self, subscription: &Subscription) -> Result<(), Error> {
        let connect = self.duty.stop.run_until_cancelled(timeout(CONNECT_TIMEOUT, B::connect(subscription)));
        let Some(connected) = connect.await else { return Ok(()) };
        let broker = connected.map_err(|_| "connecting to the broker timed out")??;
        let result = consume(&self.duty, &broker, subscription.in_flight).await;
        timeout(CLOSE_TIMEOUT, broker.close()).await.ok();
        result
    }

    async fn subscription(&self, in_flight: usize) -> Result<Subscription, String> {
        let (trigger, (namespace, name)) = (&self.duty.trigger, self.duty.key());
        let mut settings = Settings::of(&trigger.spec);
        trigger.metadata.uid.iter().for_each(|uid| settings.set("consumerGroup", uid));
        if !trigger.spec.secret.is_empty() {
            settings.add_secret(secret_data(&self.client, &namespace, &trigger.spec.secret).await?);
        }
        if self.queue_type() == "kafka" && settings.get(&KAFKA_ADDRESS).is_none() {
            // The installation's credentials go to its brokers alone, and on its terms.
            settings.keep_only(&["consumerGroup", "offsetResetPolicy", "concurrent"]);
            settings.set(KAFKA_ADDRESS[0], &self.queues.kafka_brokers);
            if !self.queues.kafka_secret.is_empty() {
                let own = self.client.default_namespace();
                settings.add_secret(secret_data(&self.client, own, &self.queues.kafka_secret).await?);
            }
        }
        let in_flight = settings.get(&["concurrent"]).map_or(Ok(in_flight), str::parse).ok();
        let in_flight = in_flight.filter(|count| (1..=MAX_IN_FLIGHT).contains(count));
        Ok(Subscription {
            topic: trigger.spec.topic.clone(),
            content_type: trigger.spec.content_type.clone(),
            identity: format!("meitner_{namespace}_{}", name.replace('.', "_")),
            in_flight: in_flight.ok_or_else(|| format!("concurrent must be a number from 1 to {MAX_IN_FLIGHT}"))?,
            settings,
        })
    }
}

/// Until the trigger stops or the broker fails. The calls that have begun are then left to end.
async fn consume<B: Broker>(duty: &Duty<MessageQueueTrigger>, broker: &B, in_flight: usize) -> Result<(), Error> {
    let (deliveries, failure) = (Deliveries::new(duty), OnceLock::new());
    let messages = stream::repeat(()).then(|()| broker.receive()).take_until(deliveries.end.cancelled());
    let deliver = |received: Result<_, Error>| async {
        let delivered = async {
            let (message, receipt) = received?;
            deliveries.deliver(broker, &message, receipt).await
        };
        if let Err(error) = delivered.await {
            failure.get_or_init(|| error);
            deliveries.end.cancel();
        }
    };
    messages.for_each_concurrent(in_flight, deliver).await;
    failure.into_inner().map_or(Ok(()), Err)
}
