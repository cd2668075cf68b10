//! How a MessageQueueTrigger names its broker and its topic.

/// The values of `messageQueueType` that name a broker which Meitner reads.
pub const TYPES: [&str; 5] = ["aws-sqs-queue", "kafka", "nats-jetstream", "rabbitmq", "redis"];
/// The value of `messageQueueType` for a topic of Meitner's own store.
pub const STORE: &str = "statestore";

/// Whether Meitner runs triggers with this `messageQueueType`.
pub fn is_supported(kind: &str) -> bool {
    kind == STORE || TYPES.contains(&kind)
}

/// The message for a type that is not [supported](is_supported).
pub fn unsupported(kind: &str) -> String {
    format!("the queue type {kind:?} is not supported; those that work are {}, {STORE}", TYPES.join(", "))
}

/// Whether a text may be the name of a topic in the store.
pub fn is_topic(text: &str) -> bool {
    (1..=249).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}
