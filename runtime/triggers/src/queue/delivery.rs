//! One message, from the broker to its acknowledgement.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use http::StatusCode;
use meitner_crds::MessageQueueTrigger;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Broker, Error, Message, letters};
use crate::call::{Failure, backoff};
use crate::crew::Duty;

const BROKER_TIMEOUT: Duration = Duration::from_secs(30);

/// Those of one connection.
pub(super) struct Deliveries<'a> {
    duty: &'a Duty<MessageQueueTrigger>,
    /// Try nothing again, and leave it to the next connection.
    pub end: CancellationToken,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    /// Messages that have used up their tries, and have no error topic to go to.
    stuck: usize,
    /// How many went to the error topic, by the status of their last answer.
    given_up: HashMap<Option<StatusCode>, u64>,
}

impl<'a> Deliveries<'a> {
    pub fn new(duty: &'a Duty<MessageQueueTrigger>) -> Self {
        let this = Self { duty, end: duty.stop.child_token(), tally: Mutex::default() };
        this.flowing();
        this
    }

    pub async fn deliver<B: Broker>(&self, broker: &B, message: &Message, receipt: B::Receipt) -> Result<(), Error> {
        let Some((topic, letter)) = self.settle(message).await else { return Ok(()) };
        let finish = async {
            if !topic.is_empty() {
                let published = broker.publish(topic, &letter).await;
                published.map_err(|error| format!("cannot publish to {topic}: {error}"))?;
            }
            broker.acknowledge(receipt).await
        };
        timeout(BROKER_TIMEOUT, finish).await.map_err(|_| "the broker does not answer")?
    }

    /// Calls the function until there is an answer or an error to publish. `None` if the connection ends first.
    async fn settle(&self, message: &Message) -> Option<(&'a str, Message)> {
        let (duty, spec) = (self.duty, &self.duty.trigger.spec);
        let call = letters::call(&duty.trigger, message);
        let succeeded =
            if letters::is_classic(spec) { |status: &_| *status == StatusCode::OK } else { StatusCode::is_success };
        let (mut failures, mut is_stuck) = (0, false);
        for pause in backoff() {
            let failure = match duty.call(&call, succeeded).await {
                Ok(response) => {
                    self.unstick(is_stuck);
                    return Some((&spec.resp_topic, letters::response(response)));
                }
                Err(failure) => failure,
            };
            duty.failed(&failure.to_string());
            // What the platform turned away has not been tried.
            failures += i64::from(matches!(failure, Failure::Failed(..)));
            match failure {
                Failure::Failed(cause, response)
                    if failures > spec.max_retries.into() && !spec.error_topic.is_empty() =>
                {
                    let count = self.with_tally(|tally| {
                        let status = response.as_ref().map(http::Response::status);
                        *tally.given_up.entry(status).and_modify(|count| *count += 1).or_insert(1)
                    });
                    let failed = letters::Failed { message, call: &call, url: duty.url(""), cause, response, count };
                    return Some((&spec.error_topic, failed.letter(spec)));
                }
                Failure::Failed(cause, _) if failures > spec.max_retries.into() && !is_stuck => {
                    is_stuck = true;
                    self.with_tally(|tally| tally.stuck += 1);
                    duty.halted(
                        "MessageStuck",
                        format!("{cause}; with no errorTopic, the message is tried until it succeeds"),
                    );
                }
                _ => {}
            }
            self.end.run_until_cancelled(sleep(pause)).await?;
        }
        None
    }

    fn unstick(&self, was_stuck: bool) {
        let is_last = |tally: &mut Tally| {
            tally.stuck -= 1;
            tally.stuck == 0
        };
        if was_stuck && self.with_tally(is_last) {
            self.flowing();
        }
    }

    fn flowing(&self) {
        self.duty.running(format!("reading {}", self.duty.trigger.spec.topic));
    }

    fn with_tally<T>(&self, change: impl FnOnce(&mut Tally) -> T) -> T {
        change(&mut self.tally.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
