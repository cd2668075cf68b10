//! From the settings of Fission and KEDA to librdkafka's. None is passed through, as some of its own name files.

use meitner_triggers::queue::{Settings, SettingsError};
use rdkafka::ClientConfig;

/// The settings that the consumer and the producer share: the brokers, and how to log in.
pub fn client(settings: &Settings, identity: &str) -> Result<ClientConfig, SettingsError> {
    let brokers = settings.get(&["bootstrapServers", "brokerList"]).ok_or(SettingsError::NoKafkaBrokers)?;
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("client.id", identity).set("socket.keepalive.enable", "true");
    let has_tls = settings.is_on(&["tls"]) || settings.get(&["caCert", "userCert"]).is_some();
    let mechanism = match settings.get(&["sasl"]) {
        None | Some("none") => None,
        Some("plaintext") => Some("PLAIN"),
        Some("scram_sha256") => Some("SCRAM-SHA-256"),
        Some("scram_sha512") => Some("SCRAM-SHA-512"),
        Some(_) => {
            return Err(SettingsError::Invalid { key: "sasl", rule: "be plaintext, scram_sha256 or scram_sha512" });
        }
    };
    let transport = if has_tls { "ssl" } else { "plaintext" };
    config.set("security.protocol", mechanism.map_or_else(|| transport.to_owned(), |_| format!("sasl_{transport}")));
    if let Some(mechanism) = mechanism {
        config.set("sasl.mechanism", mechanism);
        config
            .set("sasl.username", settings.require(&["username"])?)
            .set("sasl.password", settings.require(&["password"])?);
    }
    if has_tls {
        set_certificates(&mut config, settings);
    }
    if settings.is_on(&["unsafeSsl"]) {
        config.set("enable.ssl.certificate.verification", "false").set("ssl.endpoint.identification.algorithm", "none");
    }
    Ok(config)
}

fn set_certificates(config: &mut ClientConfig, settings: &Settings) {
    match settings.get(&["ca", "caCert"]) {
        Some(pem) => config.set("ssl.ca.pem", pem),
        None => config.set("ssl.ca.location", "probe"),
    };
    if let Some(pem) = settings.get(&["cert", "userCert"]) {
        config.set("ssl.certificate.pem", pem);
    }
    if let Some(pem) = settings.get(&["key", "userKey"]) {
        config.set("ssl.key.pem", pem);
    }
}

/// The settings of a member of the trigger's consumer group.
pub fn member(client: &ClientConfig, settings: &Settings) -> Result<ClientConfig, SettingsError> {
    let mut config = client.clone();
    config.set("group.id", settings.require(&["consumerGroup"])?);
    config.set("enable.auto.offset.store", "false").set("auto.commit.interval.ms", "1000");
    // How long the partitions of a consumer that was killed lie idle.
    config.set("session.timeout.ms", "10000");
    config.set("queued.max.messages.kbytes", "4096").set("fetch.queue.backoff.ms", "10");
    config.set("topic.metadata.refresh.interval.ms", "60000");
    Ok(config)
}

/// The settings of the producer of answers, errors and results.
pub fn producer(client: &ClientConfig) -> ClientConfig {
    let mut config = client.clone();
    // Each partition waits for its answer to be stored, so there is nothing to gain by lingering.
    config.set("linger.ms", "0").set("socket.nagle.disable", "true").set("message.timeout.ms", "10000");
    // The broker's own limit is the one that counts.
    config.set("message.max.bytes", (32 << 20).to_string());
    // A broker refuses a whole batch for its size, which must not be blamed on a small message in it.
    config.set("batch.num.messages", "1");
    // A missing topic is named as such before its message times out, and is found soon after it has been made.
    config.set("topic.metadata.propagation.max.ms", "3000").set("topic.metadata.refresh.interval.ms", "10000");
    config
}

/// Whether a new group begins with the oldest record, and not with the next.
pub fn wants_earliest(settings: &Settings) -> Result<bool, SettingsError> {
    match settings.get(&["offsetResetPolicy"]) {
        None | Some("latest") => Ok(false),
        Some("earliest") => Ok(true),
        Some(_) => Err(SettingsError::Invalid { key: "offsetResetPolicy", rule: "be earliest or latest" }),
    }
}
