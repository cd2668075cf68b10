//! Message queues, delivered at least once.
//!
//! A message is acknowledged only after the function has succeeded and its answer is on the response topic, or the
//! error topic has taken it. A publish that the broker refuses is repeated on the same connection. When a connection
//! ends, the broker hands out again what was not acknowledged.

mod broker;
mod consumer;
mod delivery;
mod forward;
mod messages;
mod settings;
mod subscription;

use kube::api::ObjectMeta;
use meitner_crds::{Bundle, FunctionReference, MessageQueueTrigger, MessageQueueTriggerSpec};

pub use self::broker::{Broker, Error, Message, PublishError};
pub use self::consumer::{Consumer, Queues};
pub use self::forward::{Publisher, forward_to_kafka, refuse_kafka_jobs};
pub use self::settings::{Settings, SettingsError};
pub use self::subscription::Subscription;
use crate::task::Trigger;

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

    fn needs_store(&self) -> bool {
        self.spec.reads_store() || self.spec.functionref.workflow().is_some()
    }

    /// A Kafka trigger that names no consumer group has its UID as one, as in Fission.
    fn depends_on_uid(&self) -> bool {
        self.spec.message_queue_type == "kafka" && Settings::of(&self.spec).get(&["consumerGroup"]).is_none()
    }
}
