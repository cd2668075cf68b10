//! RabbitMQ. A topic is a queue that exists already.

use bytes::Bytes;
use futures::StreamExt;
use futures::lock::Mutex;
use lapin::options::{BasicPublishOptions, QueueDeclareOptions};
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};
use lapin::tcp::OwnedTLSConfig;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::uri::AMQPUri;
use lapin::{Acker, BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, Consumer, ErrorKind};
use meitner_triggers::queue::{Broker, Error, Message, PublishError, Subscription};

const PERSISTENT: u8 = 2;
const HEARTBEAT_SECONDS: u16 = 20;
const NO_SUCH_QUEUE: &str = "there is no such queue";

/// One connection to RabbitMQ, for one trigger.
pub struct RabbitMq {
    connection: Connection,
    reader: Channel,
    deliveries: Mutex<Consumer>,
    /// The channels that no publish uses now. Each publish has one to itself, because the broker refuses some messages
    /// by closing their channel, which fails all others on it.
    idle_writers: Mutex<Vec<Channel>>,
    properties: BasicProperties,
}

impl Broker for RabbitMq {
    type Receipt = Acker;
    const IN_FLIGHT: usize = 10;

    async fn connect(subscription: &Subscription) -> Result<Self, Error> {
        let settings = &subscription.settings;
        let mut uri: AMQPUri =
            settings.require(&["host"])?.parse().map_err(|_| "host must be an amqp:// or amqps:// URL")?;
        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
        if let Some(vhost) = settings.get(&["vhostName"]) {
            vhost.clone_into(&mut uri.vhost);
        }
        // Go's client takes a URL that ends in a slash for the default virtual host.
        if uri.vhost.is_empty() {
            uri.vhost.push('/');
        }
        // The client library panics on a longer one.
        ShortString::try_new(uri.vhost.as_str()).map_err(|_| "a virtual host's name takes at most 255 bytes")?;
        let tls = OwnedTLSConfig { cert_chain: settings.get(&["ca"]).map(str::to_owned), ..OwnedTLSConfig::default() };
        let options = ConnectionProperties::default().with_connection_name(subscription.identity.as_str().into());
        let connection =
            Connection::connect_uri_with_config(uri, options, tls, lapin::runtime::default_runtime()?).await?;
        for queue in &subscription.refused_topics {
            require_queue(&connection, queue).await?;
        }
        let reader = connection.create_channel().await?;
        reader.basic_qos(subscription.in_flight.try_into()?, Default::default()).await?;
        let deliveries =
            reader.basic_consume(short(&subscription.topic)?, "".into(), Default::default(), FieldTable::default());
        let properties = BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_content_type(short(&subscription.content_type)?);
        let deliveries = Mutex::new(deliveries.await?);
        Ok(Self { connection, reader, deliveries, idle_writers: Mutex::default(), properties })
    }

    async fn receive(&self) -> Result<(Message, Acker), Error> {
        let delivery = self.deliveries.lock().await.next().await.ok_or("the broker ended the subscription")??;
        let headers = delivery.properties.headers().iter().flat_map(FieldTable::inner).filter_map(|(name, value)| {
            Some((name.to_string(), Bytes::copy_from_slice(AMQPValue::as_long_string(value)?.as_bytes())))
        });
        Ok((Message { headers: headers.collect(), body: delivery.data.into() }, delivery.acker))
    }

    async fn publish(&self, topic: &str, message: &Message) -> Result<(), PublishError> {
        // The broker has then taken back the message that this is the result of.
        if !self.reader.status().connected() {
            return Err(PublishError::Disconnected("the broker ended the subscription".into()));
        }
        match self.send(short(topic).map_err(PublishError::Refused)?, &message.body).await {
            Ok(Confirmation::Ack(None)) => Ok(()),
            Ok(Confirmation::Ack(Some(_))) => Err(PublishError::Refused(NO_SUCH_QUEUE.into())),
            Ok(_) => Err(PublishError::Refused("the queue refused the message, and may be full".into())),
            // The other preconditions are about properties that are not set here.
            Err(error) if has_code(&error, AMQPSoftError::PRECONDITIONFAILED) => {
                Err(PublishError::TooLarge(error.into()))
            }
            Err(error) if self.connection.status().connected() => Err(PublishError::Refused(error.into())),
            Err(error) => Err(PublishError::Disconnected(error.into())),
        }
    }

    async fn acknowledge(&self, acker: Acker) -> Result<(), Error> {
        Ok(acker.ack(Default::default()).await.map(drop)?)
    }

    async fn close(self) {
        if let Err(error) = self.connection.close(200, "".into()).await {
            tracing::debug!(%error, "cannot close the connection to RabbitMQ");
        }
    }
}

impl RabbitMq {
    /// Publishes on an idle channel or a new one, and waits for the broker's word. A channel that fails is dropped.
    async fn send(&self, queue: ShortString, body: &[u8]) -> lapin::Result<Confirmation> {
        let idle = self.idle_writers.lock().await.pop();
        let writer = match idle {
            Some(writer) => writer,
            None => {
                let writer = self.connection.create_channel().await?;
                writer.confirm_select(Default::default()).await?;
                writer
            }
        };
        let options = BasicPublishOptions { mandatory: true, ..BasicPublishOptions::default() };
        let confirmation =
            writer.basic_publish("".into(), queue, options, body, self.properties.clone()).await?.await?;
        self.idle_writers.lock().await.push(writer);
        Ok(confirmation)
    }
}

/// Fails if the queue is missing. To read meanwhile would use up the deliveries that a quorum queue allows a message.
async fn require_queue(connection: &Connection, queue: &str) -> Result<(), Error> {
    let options = QueueDeclareOptions { passive: true, ..QueueDeclareOptions::default() };
    let channel = connection.create_channel().await?;
    match channel.queue_declare(short(queue)?, options, FieldTable::default()).await {
        Err(error) if has_code(&error, AMQPSoftError::NOTFOUND) => {
            Err(format!("cannot publish to {queue}: {NO_SUCH_QUEUE}").into())
        }
        // A user may have the right to publish to a queue, and not to look at it.
        _ => Ok(()),
    }
}

/// Whether the broker closed a channel with that code.
fn has_code(error: &lapin::Error, code: AMQPSoftError) -> bool {
    matches!(error.kind(), ErrorKind::ProtocolError(error) if *error.kind() == AMQPErrorKind::Soft(code))
}

fn short(text: &str) -> Result<ShortString, Error> {
    ShortString::try_new(text).map_err(|_| "a queue's name and the content type take at most 255 bytes".into())
}
