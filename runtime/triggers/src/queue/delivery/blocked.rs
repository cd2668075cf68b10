//! The messages of a connection that cannot go on until someone acts, and the trigger's state that follows from them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};

use meitner_crds::MessageQueueTrigger;
use parking_lot::Mutex;

use crate::record::Reason;
use crate::task::TriggerTask;

/// Tells apart the messages of one connection. An older message has a lower one.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct MessageId(u64);

/// Why one message cannot go on.
struct Cause {
    /// The reason of the trigger's `Ready` condition.
    reason: Reason,
    message: String,
    /// The topic that does not take its result, if that is the cause.
    topic: Option<String>,
}

/// Keeps the trigger's state at the cause of the oldest blocked message, so that it does not flap among several.
pub(super) struct Blocked<'a> {
    task: &'a TriggerTask<MessageQueueTrigger>,
    next_id: AtomicU64,
    causes: Mutex<BTreeMap<MessageId, Cause>>,
}

impl<'a> Blocked<'a> {
    /// Starts with no message blocked, and so reports that the trigger runs.
    pub fn new(task: &'a TriggerTask<MessageQueueTrigger>) -> Self {
        let this = Self { task, next_id: AtomicU64::new(0), causes: Mutex::default() };
        this.report(&BTreeMap::new());
        this
    }

    /// Names a message that has just been received.
    pub fn next_id(&self) -> MessageId {
        MessageId(self.next_id.fetch_add(1, Ordering::Relaxed))
    }

    /// Notes that a message has used up its tries, and has no error topic to go to.
    pub fn by_function(&self, id: MessageId, failure: &str) {
        let message = format!("{failure}; with no errorTopic, the message is tried until it succeeds");
        self.insert(id, Cause { reason: Reason::MessageStuck, message, topic: None });
    }

    /// Notes that a topic does not take a message's result.
    pub fn by_topic(&self, id: MessageId, topic: &str, message: String) {
        self.insert(id, Cause { reason: Reason::CannotPublish, message, topic: Some(topic.to_owned()) });
    }

    /// Forgets a message that has been acknowledged.
    pub fn clear(&self, id: MessageId) {
        let mut causes = self.causes.lock();
        if causes.remove(&id).is_some() {
            self.report(&causes);
        }
    }

    /// The topics that block a message, each once.
    pub fn topics(&self) -> Vec<String> {
        let topics: BTreeSet<_> = self.causes.lock().values().filter_map(|cause| cause.topic.clone()).collect();
        topics.into_iter().collect()
    }

    fn insert(&self, id: MessageId, cause: Cause) {
        self.task.report_failure(&cause.message);
        let mut causes = self.causes.lock();
        causes.insert(id, cause);
        self.report(&causes);
    }

    fn report(&self, causes: &BTreeMap<MessageId, Cause>) {
        match causes.values().next() {
            Some(oldest) => self.task.set_not_running(oldest.reason, oldest.message.clone()),
            None => self.task.set_running(format!("reading {}", self.task.trigger.spec.topic)),
        }
    }
}
