//! NATS JetStream, through a durable consumer.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, pull, push};
use async_nats::jetstream::context::{ConsumerInfoErrorKind, PublishErrorKind};
use async_nats::jetstream::message::Acker;
use async_nats::jetstream::stream::Stream;
use async_nats::jetstream::{self, AckKind, Context, ErrorCode};
use async_nats::{Client, ConnectOptions, Event, ServerAddr};
use futures::lock::Mutex;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use meitner_crds::duration;
use meitner_triggers::queue::{Broker, Error, Message, PublishError, Settings, Subscription};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

/// Marks a consumer as ours to reconfigure.
const DESCRIPTION: &str = "made by Meitner";
const ACK_WAIT: Duration = Duration::from_secs(30);
/// The shortest pause between signs of progress, so that a tiny `ackwait` cannot keep the process busy.
const MIN_PROGRESS_PAUSE: Duration = Duration::from_millis(100);

type Messages = BoxStream<'static, Result<jetstream::Message, Error>>;

/// One connection to NATS, for one trigger.
pub struct Nats {
    client: Client,
    context: Context,
    messages: Mutex<Messages>,
    ack_wait: Duration,
    disconnected: CancellationToken,
}

/// A message that has not been acknowledged.
pub struct Receipt {
    acker: Arc<Acker>,
    /// Keeps the server from handing the message out again while the function runs.
    _progress: AbortOnDropHandle<()>,
}

impl Broker for Nats {
    type Receipt = Receipt;
    const IN_FLIGHT: usize = 1;

    async fn connect(subscription: &Subscription) -> Result<Self, Error> {
        let disconnected = CancellationToken::new();
        let client = dial(&subscription.settings, disconnected.clone()).await?;
        let context = jetstream::new(client.clone());
        let topic = &subscription.topic;
        let name = match subscription.settings.get(&["stream"]) {
            Some(name) => name.to_owned(),
            None => {
                context.stream_by_subject(topic).await.map_err(|error| format!("no stream has {topic}: {error}"))?
            }
        };
        let (messages, ack_wait) = subscribe(&context.get_stream(name).await?, subscription).await?;
        Ok(Self { client, context, messages: Mutex::new(messages), ack_wait, disconnected })
    }

    async fn receive(&self) -> Result<(Message, Receipt), Error> {
        let next = self.disconnected.run_until_cancelled(async { self.messages.lock().await.next().await });
        let (message, acker) = next.await.flatten().ok_or("the connection to the broker was lost")??.split();
        let headers = message.headers.iter().flat_map(|headers| headers.iter());
        let headers = headers
            .flat_map(|(name, values)| values.iter().map(move |value| (name.to_string(), value.to_string().into())));
        let acker = Arc::new(acker);
        let pause = MIN_PROGRESS_PAUSE.max(self.ack_wait / 3);
        let working = acker.clone();
        let progress = tokio::spawn(async move {
            loop {
                sleep(pause).await;
                if let Err(error) = working.ack_with(AckKind::Progress).await {
                    tracing::debug!(%error, "cannot tell NATS that a message is in progress");
                }
            }
        });
        let receipt = Receipt { acker, _progress: AbortOnDropHandle::new(progress) };
        Ok((Message { headers: headers.collect(), body: message.payload }, receipt))
    }

    async fn publish(&self, topic: &str, message: &Message) -> Result<(), PublishError> {
        let publish = async { self.context.publish(topic.to_owned(), message.body.clone()).await?.await };
        match self.disconnected.run_until_cancelled(publish).await {
            Some(Ok(_)) => Ok(()),
            Some(Err(error)) if is_too_large(&error) => Err(PublishError::TooLarge(error.into())),
            Some(Err(error)) => Err(PublishError::Refused(error.into())),
            None => Err(PublishError::Disconnected("the connection to the broker was lost".into())),
        }
    }

    async fn acknowledge(&self, receipt: Receipt) -> Result<(), Error> {
        receipt.acker.ack().await
    }

    async fn close(self) {
        drop(self.messages);
        if let Some(Err(error)) = self.disconnected.run_until_cancelled(self.client.flush()).await {
            tracing::warn!(%error, "cannot send the last acknowledgements to NATS");
        }
    }
}

/// Whether a publish was over the server's `max_payload`, or the stream's `max_msg_size`.
fn is_too_large(error: &jetstream::context::PublishError) -> bool {
    let from_stream = error.source().and_then(|source| source.downcast_ref::<jetstream::Error>());
    error.kind() == PublishErrorKind::MaxPayloadExceeded
        || from_stream.is_some_and(|error| error.error_code() == ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM)
}

async fn dial(settings: &Settings, disconnected: CancellationToken) -> Result<Client, Error> {
    let servers = settings.require(&["natsServer"])?.split(',').map(|server| server.trim().parse());
    let servers: Vec<ServerAddr> = servers.collect::<Result<_, _>>()?;
    let mut options = ConnectOptions::new().ping_interval(Duration::from_secs(10)).event_callback(move |event| {
        if event == Event::Disconnected {
            disconnected.cancel();
        }
        async {}
    });
    let user = settings.get(&["username"]).or(servers[0].username());
    options = match (user, settings.get(&["password"]).or(servers[0].password()), settings.get(&["token"])) {
        (Some(user), Some(password), _) => options.user_and_password(user.into(), password.into()),
        (_, _, Some(token)) | (Some(token), None, _) => options.token(token.into()),
        _ => options,
    };
    if let Some(authority) = settings.get(&["ca"]) {
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(authority.as_bytes()).flatten());
        let provider = rustls::crypto::CryptoProvider::get_default().ok_or("TLS is not set up")?.clone();
        let tls = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        options = options.require_tls(true).tls_client_config(tls);
    }
    Ok(options.connect(servers).await?)
}

/// Reads from the trigger's durable consumer, and returns how long that waits for an acknowledgement.
///
/// A consumer that someone else made, such as KEDA's connector, is used as it is.
async fn subscribe(stream: &Stream, subscription: &Subscription) -> Result<(Messages, Duration), Error> {
    let settings = &subscription.settings;
    let in_flight = subscription.in_flight;
    let name = settings.get(&["consumer"]).unwrap_or(&subscription.identity);
    let foreign = match stream.consumer_info(name).await {
        Ok(info) => Some(info.config).filter(|config| config.description.as_deref() != Some(DESCRIPTION)),
        Err(error) if error.kind() == ConsumerInfoErrorKind::NotFound => None,
        Err(error) => return Err(error.into()),
    };
    let consumer = match foreign {
        Some(config) if config.ack_policy != AckPolicy::Explicit => {
            return Err(format!("consumer {name} could lose messages; its ack policy must be explicit").into());
        }
        Some(config) if config.deliver_subject.is_some() => {
            let messages = stream.get_consumer::<push::Config>(name).await?.messages().await?;
            return Ok((messages.map_err(Error::from).boxed(), config.ack_wait));
        }
        Some(_) => stream.get_consumer(name).await?,
        None => {
            let config = pull::Config {
                durable_name: Some(name.to_owned()),
                description: Some(DESCRIPTION.into()),
                filter_subject: subscription.topic.clone(),
                ack_wait: settings.get(&["ackwait"]).map_or(Ok(ACK_WAIT), duration::parse)?,
                max_ack_pending: in_flight.try_into()?,
                ..pull::Config::default()
            };
            stream.create_consumer(config).await?
        }
    };
    let messages = consumer.stream().max_messages_per_batch(in_flight).messages().await?;
    Ok((messages.map_err(Error::from).boxed(), consumer.cached_info().config.ack_wait))
}
