//! How a MessageQueueTrigger names its broker.

/// The values of `messageQueueType` that Meitner runs.
pub const TYPES: [&str; 4] = ["kafka", "nats-jetstream", "rabbitmq", "redis"];

pub fn unsupported(kind: &str) -> String {
    format!("the queue type {kind:?} is not supported; those that work are {}", TYPES.join(", "))
}
