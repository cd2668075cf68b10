//! What a broker's client must provide.

use bytes::Bytes;

use super::subscription::Subscription;

/// An error of any broker's client.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// What is read from a topic, or published to one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    /// The payload.
    pub body: Bytes,
    /// The headers, in their order. A broker that has none drops them.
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
    /// What acknowledges one message.
    type Receipt: Send;
    /// How many messages are delivered at once, unless the setting `concurrent` says otherwise.
    const IN_FLIGHT: usize;

    /// Connects, and begins to read the topic.
    fn connect(subscription: &Subscription) -> impl Future<Output = Result<Self, Error>> + Send;

    /// Waits for the next message.
    ///
    /// A broker that promises an order holds a message back until the one before it is acknowledged. The future is
    /// dropped only before [`Self::close`].
    fn receive(&self) -> impl Future<Output = Result<(Message, Self::Receipt), Error>> + Send;

    /// Publishes a message, and returns once the broker has it for good.
    ///
    /// It may wait for a busy broker, but not for one that is gone.
    fn publish(&self, topic: &str, message: &Message) -> impl Future<Output = Result<(), PublishError>> + Send;

    /// Tells the broker that a message is done with.
    fn acknowledge(&self, receipt: Self::Receipt) -> impl Future<Output = Result<(), Error>> + Send;

    /// Ends the connection. It hands back what is not acknowledged, as far as the connection still works.
    fn close(self) -> impl Future<Output = ()> + Send;
}
