//! How a MessageQueueTrigger names its broker.

/// The values of `messageQueueType` that Meitner runs.
pub const TYPES: [&str; 4] = ["kafka", "nats-jetstream", "rabbitmq", "redis"];

/// The message for a type that is not one of [`TYPES`].
pub fn unsupported(kind: &str) -> String {
    format!("the queue type {kind:?} is not supported; those that work are {}", TYPES.join(", "))
}
