//! Message queues, delivered at least once.
//!
//! A message is acknowledged only after the function has succeeded and its answer is on the response topic, or the
//! error topic has taken it. A publish that the broker refuses is repeated on the same connection. When a connection
//! ends, the broker hands out again what was not acknowledged.

mod consumer;
mod delivery;
mod letters;
mod settings;
mod subscription;

use bytes::Bytes;
use futures::future::BoxFuture;
use kube::api::ObjectMeta;
use meitner_crds::{Bundle, FunctionReference, MessageQueueTrigger, MessageQueueTriggerSpec};

pub use self::consumer::Consumer;
pub use self::settings::Settings;
pub use self::subscription::Subscription;
use crate::crew::Trigger;

pub type Error = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub body: Bytes,
    /// Dropped by a broker that has none.
    pub headers: Vec<(String, Bytes)>,
}

impl Message {
    /// The bytes of its body and headers.
    pub fn size(&self) -> usize {
        self.body.len() + self.headers.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
    }
}

/// Why a broker did not take a message, sorted by what can be done about it.
#[derive(Debug)]
pub enum PublishError {
    /// The message is over a size limit, and so would be refused again.
    TooLarge(Error),
    /// The topic is missing, full or forbidden. The connection works, and a later try may succeed.
    Refused(Error),
    /// The connection is of no more use.
    Disconnected(Error),
}

/// One connection to a broker, for one trigger.
pub trait Broker: Sized + Send + Sync {
    type Receipt: Send;
    /// Unless the setting `concurrent` says otherwise.
    const IN_FLIGHT: usize;

    fn connect(subscription: &Subscription) -> impl Future<Output = Result<Self, Error>> + Send;

    /// A broker that promises an order holds a message back until the one before it is acknowledged. The future is
    /// dropped only before [`Self::close`].
    fn receive(&self) -> impl Future<Output = Result<(Message, Self::Receipt), Error>> + Send;

    /// Returns once the broker has the message for good. It may wait for a busy broker, but not for one that is gone.
    fn publish(&self, topic: &str, message: &Message) -> impl Future<Output = Result<(), PublishError>> + Send;

    fn acknowledge(&self, receipt: Self::Receipt) -> impl Future<Output = Result<(), Error>> + Send;

    /// Hands back what is not acknowledged, as far as the connection still works.
    fn close(self) -> impl Future<Output = ()> + Send;
}

/// The brokers that this process can reach.
pub struct Queues {
    /// Chooses the [`Broker`] for [`Consumer::run`].
    pub consume: fn(Consumer) -> BoxFuture<'static, ()>,
    /// The installation's own Kafka, for triggers that name none.
    pub kafka_brokers: String,
    /// The Secret with its credentials, in this pod's namespace.
    pub kafka_secret: String,
}

impl Trigger for MessageQueueTrigger {
    fn all_in(bundle: &Bundle) -> &[Self] {
        &bundle.message_queue_triggers
    }

    fn with_spec(metadata: ObjectMeta, spec: &MessageQueueTriggerSpec) -> Self {
        Self { metadata, spec: spec.clone(), status: None }
    }

    fn function(&self) -> &FunctionReference {
        &self.spec.functionref
    }

    /// As in Fission, the UID is then the consumer group.
    fn depends_on_uid(&self) -> bool {
        self.spec.message_queue_type == "kafka" && Settings::of(&self.spec).get(&["consumerGroup"]).is_none()
    }
}
