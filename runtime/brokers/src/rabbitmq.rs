//! RabbitMQ. A topic is a queue that exists already.

use bytes::Bytes;
use futures::StreamExt;
use futures::lock::Mutex;
use lapin::options::BasicPublishOptions;
use lapin::tcp::OwnedTLSConfig;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::uri::AMQPUri;
use lapin::{Acker, BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, Consumer};
use meitner_triggers::queue::{Broker, Error, Message, Subscription};

const PERSISTENT: u8 = 2;
const HEARTBEAT_SECONDS: u16 = 20;

pub struct RabbitMq {
    connection: Connection,
    deliveries: Mutex<Consumer>,
    writer: Channel,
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
        let tls = OwnedTLSConfig { cert_chain: settings.get(&["ca"]).map(str::to_owned), ..OwnedTLSConfig::default() };
        let options = ConnectionProperties::default().with_connection_name(subscription.identity.as_str().into());
        let connection =
            Connection::connect_uri_with_config(uri, options, tls, lapin::runtime::default_runtime()?).await?;
        let (reader, writer) = (connection.create_channel().await?, connection.create_channel().await?);
        writer.confirm_select(Default::default()).await?;
        reader.basic_qos(subscription.in_flight.try_into()?, Default::default()).await?;
        let deliveries =
            reader.basic_consume(short(&subscription.topic)?, "".into(), Default::default(), FieldTable::default());
        let properties = BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_content_type(short(&subscription.content_type)?);
        Ok(Self { deliveries: Mutex::new(deliveries.await?), connection, writer, properties })
    }

    async fn receive(&self) -> Result<(Message, Acker), Error> {
        let delivery = self.deliveries.lock().await.next().await.ok_or("the broker ended the subscription")??;
        let headers = delivery.properties.headers().iter().flat_map(FieldTable::inner).filter_map(|(name, value)| {
            Some((name.to_string(), Bytes::copy_from_slice(AMQPValue::as_long_string(value)?.as_bytes())))
        });
        Ok((Message { headers: headers.collect(), body: delivery.data.into() }, delivery.acker))
    }

    async fn publish(&self, topic: &str, message: &Message) -> Result<(), Error> {
        let options = BasicPublishOptions { mandatory: true, ..BasicPublishOptions::default() };
        let sent = self.writer.basic_publish("".into(), short(topic)?, options, &message.body, self.properties.clone());
        match sent.await?.await? {
            Confirmation::Ack(None) => Ok(()),
            Confirmation::Ack(Some(_)) => Err("there is no such queue".into()),
            _ => Err("the broker refused the message".into()),
        }
    }

    async fn acknowledge(&self, acker: Acker) -> Result<(), Error> {
        Ok(acker.ack(Default::default()).await.map(drop)?)
    }

    async fn close(self) {
        self.connection.close(200, "".into()).await.ok();
    }
}

fn short(text: &str) -> Result<ShortString, Error> {
    ShortString::try_new(text).map_err(|_| "a queue's name and the content type take at most 255 bytes".into())
}
