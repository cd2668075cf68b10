//! One message, from the broker to its acknowledgement: call the function, publish the result, acknowledge.
//!
//! Each step is repeated by itself, so a topic that refuses the result never makes the function run again.

mod blocked;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use http::{Response, StatusCode};
use meitner_crds::MessageQueueTrigger;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::blocked::{Blocked, MessageId};
use super::{Broker, Error, Message, PublishError, Subscription, messages};
use crate::backoff::Backoff;
use crate::call::{Call, CallFailure, set_header};
use crate::task::TriggerTask;

const BROKER_TIMEOUT: Duration = Duration::from_secs(30);
/// Tells the function which try of the message this is, from 1. The router passes `X-Fission-*` on from signed callers
/// alone, and `X-Meitner-*` from none.
const ATTEMPT_HEADER: &str = "x-fission-mqtrigger-attempt";

/// Calls a trigger's function. It is a trait so that delivery can be tested with no router.
pub(super) trait Invoker: Sync {
    /// Makes one call, and says whether it succeeded, failed or did not run.
    fn invoke(&self, call: &Call) -> impl Future<Output = Result<Response<Bytes>, CallFailure>> + Send;
}

impl Invoker for TriggerTask<MessageQueueTrigger> {
    async fn invoke(&self, call: &Call) -> Result<Response<Bytes>, CallFailure> {
        let spec = &self.trigger.spec;
        if messages::is_classic(spec) && spec.functionref.workflow().is_none() {
            self.call(call, |status| *status == StatusCode::OK).await
        } else {
            self.call(call, StatusCode::is_success).await
        }
    }
}

/// Delivers the messages of one connection.
pub(super) struct Deliveries<'a, B, I> {
    task: &'a TriggerTask<MessageQueueTrigger>,
    subscription: &'a Subscription,
    broker: &'a B,
    invoker: &'a I,
    /// Once this is cancelled, nothing is tried again, and the rest is left to the next connection.
    pub end: CancellationToken,
    blocked: Blocked<'a>,
    /// How many messages went to the error topic, by the status of their last answer.
    given_up: Mutex<HashMap<Option<StatusCode>, u64>>,
}

/// Why a message is left unacknowledged, for the broker to hand out again.
enum Interrupted {
    /// The trigger stops, or the connection has failed elsewhere.
    Ended,
    /// The connection failed while this message used it.
    Broker(Error),
}

/// What came of a message's last call.
enum Outcome {
    Answered(Response<Bytes>),
    /// Its tries are used up, and it is for the error topic.
    Failed {
        cause: String,
        response: Option<Response<Bytes>>,
    },
}

/// What came of a publish, once the broker has stopped refusing it for other causes than its size.
enum Published {
    Stored,
    /// Holds the cause, with the topic's name.
    TooLarge(String),
}

impl<'a, B: Broker, I: Invoker> Deliveries<'a, B, I> {
    /// Begins a connection's deliveries, and reports that the trigger runs.
    pub fn new(
        task: &'a TriggerTask<MessageQueueTrigger>,
        subscription: &'a Subscription,
        broker: &'a B,
        invoker: &'a I,
    ) -> Self {
        let end = task.stop.child_token();
        Self { task, subscription, broker, invoker, end, blocked: Blocked::new(task), given_up: Mutex::default() }
    }

    /// Returns when the message is acknowledged, or [`Self::end`] has left it to the next connection.
    pub async fn deliver(&self, message: &Message, receipt: B::Receipt) -> Result<(), Error> {
        let id = self.blocked.next_id();
        match self.call_and_publish(id, message).await {
            Ok(()) => {}
            Err(Interrupted::Ended) => return Ok(()),
            Err(Interrupted::Broker(error)) => return Err(error),
        }
        timeout(BROKER_TIMEOUT, self.broker.acknowledge(receipt)).await.map_err(|_| "the broker does not answer")??;
        self.blocked.clear(id);
        Ok(())
    }

    /// The topics that unacknowledged messages wait for.
    pub fn refused_topics(&self) -> Vec<String> {
        self.blocked.topics()
    }

    async fn call_and_publish(&self, id: MessageId, message: &Message) -> Result<(), Interrupted> {
        let spec = &self.task.trigger.spec;
        let mut call = messages::call(&self.task.trigger, message);
        self.task.name_run(&mut call);
        let (cause, response) = match self.call_with_retries(id, &mut call).await? {
            Outcome::Failed { cause, response } => (cause, response),
            Outcome::Answered(_) if spec.resp_topic.is_empty() => return Ok(()),
            Outcome::Answered(response) => {
                let answer = messages::response(&response);
                if spec.error_topic.is_empty() {
                    return self.publish(id, &spec.resp_topic, &answer).await;
                }
                let Published::TooLarge(cause) = self.publish_if_it_fits(id, &spec.resp_topic, &answer).await? else {
                    return Ok(());
                };
                self.task.report_failure(&cause);
                (cause, Some(response))
            }
        };
        let count = self.count_given_up(response.as_ref().map(Response::status));
        let failed = messages::FailedMessage { message, call: &call, url: self.task.url(""), cause, response, count };
        let Published::TooLarge(cause) = self.publish_if_it_fits(id, &spec.error_topic, &failed.report(spec)).await?
        else {
            return Ok(());
        };
        // The report holds the whole message and more. The message alone did fit into its own topic.
        self.task.report_failure(&format!("{cause}; the message goes there as it came, with no report"));
        self.publish(id, &spec.error_topic, message).await
    }

    /// Calls the function until it succeeds, or the message is for the error topic.
    async fn call_with_retries(&self, id: MessageId, call: &mut Call) -> Result<Outcome, Interrupted> {
        let spec = &self.task.trigger.spec;
        let mut retry_pauses = self.subscription.retry_pauses();
        let mut platform_pauses = Backoff::default();
        let mut attempt = 1_i64;
        loop {
            set_header(&mut call.headers, ATTEMPT_HEADER, &attempt.to_string());
            let pause = match self.invoker.invoke(call).await {
                Ok(response) => return Ok(Outcome::Answered(response)),
                // What the platform turned away has not been tried.
                Err(CallFailure::NotRun(cause)) => {
                    self.task.report_failure(&cause);
                    platform_pauses.next_pause()
                }
                Err(CallFailure::Failed { cause, response }) => {
                    if attempt <= i64::from(spec.max_retries) {
                        self.task.report_failure(&cause);
                    } else if spec.error_topic.is_empty() {
                        self.blocked.by_function(id, &cause);
                    } else {
                        self.task.report_failure(&cause);
                        return Ok(Outcome::Failed { cause, response });
                    }
                    attempt += 1;
                    retry_pauses.next_pause()
                }
            };
            self.pause(pause).await?;
        }
    }

    /// Publishes what has no other place to go, and so also waits for a size limit to be raised.
    async fn publish(&self, id: MessageId, topic: &str, message: &Message) -> Result<(), Interrupted> {
        let advice = if self.task.trigger.spec.error_topic.is_empty() {
            "raise the broker's limit, or set errorTopic"
        } else {
            "raise the broker's limit"
        };
        let mut pauses = Backoff::default();
        while let Published::TooLarge(cause) = self.publish_if_it_fits(id, topic, message).await? {
            self.blocked.by_topic(id, topic, format!("{cause}; {advice}"));
            self.pause(pauses.next_pause()).await?;
        }
        Ok(())
    }

    /// Repeats a publish until the broker stores the message, or says that it is too large.
    async fn publish_if_it_fits(
        &self,
        id: MessageId,
        topic: &str,
        message: &Message,
    ) -> Result<Published, Interrupted> {
        let describe = |error: Error| self.subscription.settings.redact(format!("cannot publish to {topic}: {error}"));
        let mut pauses = Backoff::default();
        loop {
            let mut publish = pin!(self.broker.publish(topic, message));
            let result = match timeout(BROKER_TIMEOUT, &mut publish).await {
                Ok(result) => result,
                // A broker that is short of memory or disk makes publishers wait. Its client notices one that is gone.
                Err(_) => {
                    self.blocked.by_topic(id, topic, describe("the broker does not answer".into()));
                    self.end.run_until_cancelled(publish).await.ok_or(Interrupted::Ended)?
                }
            };
            match result {
                Ok(()) => return Ok(Published::Stored),
                Err(PublishError::TooLarge(error)) => {
                    let size = message.size();
                    let cause = describe(format!("{size} bytes are over the size limit ({error})").into());
                    return Ok(Published::TooLarge(cause));
                }
                Err(PublishError::Disconnected(error)) => return Err(Interrupted::Broker(describe(error).into())),
                Err(PublishError::Refused(error)) => self.blocked.by_topic(id, topic, describe(error)),
            }
            self.pause(pauses.next_pause()).await?;
        }
    }

    async fn pause(&self, duration: Duration) -> Result<(), Interrupted> {
        self.end.run_until_cancelled(sleep(duration)).await.ok_or(Interrupted::Ended)
    }

    /// Counts one more message for the error topic, and returns how many have had that status.
    fn count_given_up(&self, status: Option<StatusCode>) -> u64 {
        let mut counts = self.given_up.lock();
        let count = counts.entry(status).or_default();
        *count += 1;
        *count
    }
}
