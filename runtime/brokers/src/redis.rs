//! Redis lists, from version 6.2. A message waits in a second list until it is acknowledged.

use std::time::Duration;

use bytes::Bytes;
use meitner_triggers::queue::{Broker, Error, Message, PublishError, Settings, Subscription};
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo,
    TlsCertificates, cmd,
};

/// How long a read blocks. It is short, so that a command that follows on the same connection does not wait long.
const BLOCK_SECONDS: u8 = 1;
const TIMEOUT: Duration = Duration::from_secs(10);

/// Two connections to Redis, for one trigger. A read blocks its connection, so writes have their own.
pub struct Redis {
    reader: MultiplexedConnection,
    writer: MultiplexedConnection,
    list: String,
    /// Holds the messages that have been read and not acknowledged.
    processing_list: String,
}

impl Broker for Redis {
    type Receipt = Bytes;
    const IN_FLIGHT: usize = 1;

    async fn connect(subscription: &Subscription) -> Result<Self, Error> {
        let client = client(&subscription.settings)?;
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(Some(TIMEOUT)).set_response_timeout(Some(TIMEOUT));
        let connect = || client.get_multiplexed_async_connection_with_config(&config);
        let list = subscription.topic.clone();
        let processing_list = format!("{{{list}}}:{}", subscription.identity);
        let this = Self { reader: connect().await?, writer: connect().await?, list, processing_list };
        this.hand_back().await?;
        Ok(this)
    }

    async fn receive(&self) -> Result<(Message, Bytes), Error> {
        let mut take = cmd("BLMOVE");
        take.arg([&self.list, &self.processing_list, "LEFT", "RIGHT"].as_slice()).arg(BLOCK_SECONDS);
        loop {
            if let Some(body) = take.query_async::<Option<Vec<u8>>>(&mut self.reader.clone()).await?.map(Bytes::from) {
                return Ok((Message { body: body.clone(), headers: Vec::new() }, body));
            }
        }
    }

    async fn publish(&self, topic: &str, message: &Message) -> Result<(), PublishError> {
        let pushed = cmd("RPUSH").arg(topic).arg(&*message.body).exec_async(&mut self.writer.clone()).await;
        pushed.map_err(|error| match error.code() {
            // An error with no code is not the server's. After a failover, only a new connection finds the primary.
            None | Some("READONLY") => PublishError::Disconnected(error.into()),
            Some(_) => PublishError::Refused(error.into()),
        })
    }

    async fn acknowledge(&self, body: Bytes) -> Result<(), Error> {
        Ok(cmd("LREM").arg(&self.processing_list).arg(1).arg(&*body).exec_async(&mut self.writer.clone()).await?)
    }

    async fn close(self) {
        if let Err(error) = self.hand_back().await {
            tracing::debug!(%error, "cannot hand messages back to Redis; the next connection will");
        }
    }
}

impl Redis {
    /// Moves the unacknowledged messages back to the head of the list.
    ///
    /// It uses the reader's connection, so that it follows a read that is still under way.
    async fn hand_back(&self) -> Result<(), Error> {
        let mut put_back = cmd("LMOVE");
        put_back.arg([&self.processing_list, &self.list, "RIGHT", "LEFT"].as_slice());
        while put_back.query_async::<Option<Vec<u8>>>(&mut self.reader.clone()).await?.is_some() {}
        Ok(())
    }
}

fn client(settings: &Settings) -> Result<Client, Error> {
    let address = settings.require(&["address", "host"])?;
    let (host, port) = address.rsplit_once(':').unwrap_or((address, settings.get(&["port"]).unwrap_or("6379")));
    let host = host.trim_matches(['[', ']']).to_owned();
    let port = port.parse().map_err(|_| "the address must be HOST:PORT")?;
    let database =
        settings.get(&["databaseIndex"]).map_or(Ok(0), str::parse).map_err(|_| "databaseIndex must be a number")?;
    let mut login = RedisConnectionInfo::default().set_db(database);
    if let Some(username) = settings.get(&["username"]) {
        login = login.set_username(username);
    }
    // KEDA's connector reads `passwordFromEnv` as the password itself.
    if let Some(password) = settings.get(&["password", "passwordFromEnv"]) {
        login = login.set_password(password);
    }
    if !settings.is_on(&["enableTLS", "tls"]) {
        return Ok(Client::open(ConnectionAddr::Tcp(host, port).into_connection_info()?.set_redis_settings(login))?);
    }
    let address = ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None };
    let pem = |key| settings.get(&[key]).map(Vec::from);
    let client_tls =
        pem("cert").zip(pem("key")).map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
    let certificates = TlsCertificates { client_tls, root_cert: pem("ca") };
    Ok(Client::build_with_tls(address.into_connection_info()?.set_redis_settings(login), certificates)?)
}
