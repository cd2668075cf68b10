//! Amazon SQS. A message stays hidden from other readers while it is in flight, and is deleted when it is acknowledged.

mod client;
mod config;
mod messages;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use meitner_triggers::queue::{Broker, Error, Message, PublishError, Subscription};
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use self::client::{CallError, Client};
use self::config::Config;
use self::messages::{Batch, Received};

/// How long a receive waits for a message. This is the most that SQS allows, and each request is billed.
const WAIT_SECONDS: u8 = 20;
/// The pause after a receive that gave nothing, so that a server which does not wait cannot keep the process busy.
const EMPTY_PAUSE: Duration = Duration::from_millis(100);
const MAX_BATCH: usize = 10;
const MAX_MESSAGE_BYTES: usize = 1 << 20;

/// One trigger's use of SQS.
pub struct Sqs {
    client: Arc<Client>,
    queue_url: String,
    in_flight: usize,
    /// The messages of the last batch that have not been delivered yet.
    waiting: Mutex<VecDeque<Received>>,
    /// The receipt handle of each message that has not been acknowledged, with the task that keeps it hidden.
    held: Mutex<HashMap<String, AbortOnDropHandle<()>>>,
}

impl Broker for Sqs {
    /// A receipt handle.
    type Receipt = String;
    const IN_FLIGHT: usize = 10;

    async fn connect(subscription: &Subscription) -> Result<Self, Error> {
        let config = Config::of(&subscription.settings)?;
        let queue_url = config.url_of(&subscription.topic)?;
        let client = Client::new(config, subscription.settings.get(&["ca"]))?;
        // The trigger counts as running from here on, so a wrong queue or key must show now.
        let input = json!({"QueueUrl": queue_url, "AttributeNames": ["QueueArn"]});
        client.call::<IgnoredAny>("GetQueueAttributes", input).await?;
        Ok(Self {
            client: Arc::new(client),
            queue_url,
            in_flight: subscription.in_flight,
            waiting: Mutex::default(),
            held: Mutex::default(),
        })
    }

    async fn receive(&self) -> Result<(Message, String), Error> {
        loop {
            let next = self.waiting.lock().pop_front();
            if let Some(received) = next {
                let handle = received.receipt_handle.clone();
                return Ok((received.into_message(), handle));
            }
            self.receive_batch().await?;
        }
    }

    async fn publish(&self, topic: &str, message: &Message) -> Result<(), PublishError> {
        if message.body.len() > MAX_MESSAGE_BYTES {
            return Err(PublishError::TooLarge("SQS takes at most 1 MiB".into()));
        }
        let queue_url = self.client.config.url_of(topic).map_err(|cause| PublishError::Refused(cause.into()))?;
        let own_name = self.queue_url.rsplit('/').next().unwrap_or_default();
        let input = messages::to_send(&queue_url, message, own_name, &Uuid::new_v4().to_string());
        let answer: Value = self.client.call("SendMessage", input).await?;
        if answer["MessageId"].is_string() {
            Ok(())
        } else {
            Err(PublishError::Refused("the answer does not say that the message was stored".into()))
        }
    }

    async fn acknowledge(&self, handle: String) -> Result<(), Error> {
        let input = json!({"QueueUrl": self.queue_url, "ReceiptHandle": handle});
        self.client.call::<IgnoredAny>("DeleteMessage", input).await?;
        self.held.lock().remove(&handle);
        Ok(())
    }

    async fn close(self) {
        let Self { client, queue_url, held, .. } = self;
        let handles = Vec::from_iter(held.into_inner().into_keys());
        let results = join_all(handles.iter().map(|handle| hide(&client, &queue_url, handle, Duration::ZERO))).await;
        if let Some(error) = results.into_iter().find_map(Result::err) {
            tracing::debug!(%error, "cannot hand messages back to SQS; it will show them again by itself");
        }
    }
}

impl Sqs {
    /// Waits for as many messages as may be in flight, and begins to keep them hidden.
    async fn receive_batch(&self) -> Result<(), CallError> {
        // SQS holds a group back while one of its messages is in flight, but one batch may have several of a group.
        let most = if messages::is_fifo(&self.queue_url) { 1 } else { MAX_BATCH };
        let asked = self.in_flight.saturating_sub(self.held.lock().len()).clamp(1, most);
        let input = json!({
            "QueueUrl": self.queue_url,
            "MaxNumberOfMessages": asked,
            "WaitTimeSeconds": WAIT_SECONDS,
            "VisibilityTimeout": self.client.config.visibility.as_secs(),
            "MessageAttributeNames": ["All"],
            "MessageSystemAttributeNames": [messages::GROUP],
        });
        let batch = self.client.call::<Batch>("ReceiveMessage", input).await?.at_most(asked);
        if batch.is_empty() {
            sleep(EMPTY_PAUSE).await;
        }
        for received in batch {
            let handle = received.receipt_handle.clone();
            let task = tokio::spawn(keep_hidden(self.client.clone(), self.queue_url.clone(), handle.clone()));
            self.held.lock().insert(handle, AbortOnDropHandle::new(task));
            self.waiting.lock().push_back(received);
        }
        Ok(())
    }
}

/// Keeps SQS from handing a message out again while the function runs. Never returns.
async fn keep_hidden(client: Arc<Client>, queue_url: String, handle: String) {
    let visibility = client.config.visibility;
    loop {
        sleep(visibility / 3).await;
        if let Err(error) = hide(&client, &queue_url, &handle, visibility).await {
            tracing::debug!(%error, "cannot tell SQS that a message is in progress");
        }
    }
}

/// Hides a message for this long from now.
async fn hide(client: &Client, queue_url: &str, handle: &str, time: Duration) -> Result<(), CallError> {
    let input = json!({"QueueUrl": queue_url, "ReceiptHandle": handle, "VisibilityTimeout": time.as_secs()});
    client.call::<IgnoredAny>("ChangeMessageVisibility", input).await.map(drop)
}
