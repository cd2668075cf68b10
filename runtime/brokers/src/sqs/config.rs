//! An SQS trigger's settings, under the names that KEDA and its connector have for them. No I/O.

use std::ops::RangeInclusive;
use std::time::Duration;

use meitner_crds::duration;
use meitner_triggers::queue::{Settings, SettingsError};
use object_store::aws::AwsCredential;
use reqwest::Url;

const DEFAULT_VISIBILITY: Duration = Duration::from_secs(30);
/// SQS hides a message for at most 12 hours in all, and refuses an extension that would end later.
const VISIBILITY_RANGE: RangeInclusive<Duration> = Duration::from_secs(3)..=Duration::from_secs(3600);

/// Where a trigger's queues are, and who it is to them.
pub struct Config {
    /// Where requests go.
    pub endpoint: String,
    pub region: String,
    pub credential: AwsCredential,
    /// How long SQS hides a message after it has last heard of it.
    pub visibility: Duration,
    queue_url: Url,
}

impl Config {
    /// Reads and checks the settings. The signer panics on a text that cannot stand in a header.
    pub fn of(settings: &Settings) -> Result<Self, SettingsError> {
        let queue_url = web_address("queueURL", settings.require(&["queueURL"])?)?;
        let endpoint = match settings.get(&["awsEndpoint"]) {
            Some(text) => {
                let url = web_address("awsEndpoint", text)?;
                url.origin().ascii_serialization() + url.path()
            }
            None => queue_url.origin().ascii_serialization() + "/",
        };
        let token = settings.get_secret("awsSessionToken").map(|token| one_word("awsSessionToken", token));
        let credential = AwsCredential {
            key_id: required_secret(settings, "awsAccessKeyID")?,
            secret_key: required_secret(settings, "awsSecretAccessKey")?,
            token: token.transpose()?,
        };
        let region = one_word("awsRegion", settings.require(&["awsRegion"])?)?;
        Ok(Self { endpoint, region, credential, visibility: visibility(settings)?, queue_url })
    }

    /// The URL of a topic, which is either a URL itself or the name of a queue in the account of `queueURL`.
    pub fn url_of(&self, topic: &str) -> Result<String, String> {
        let url = self.queue_url.join(topic).map_err(|_| format!("{topic} is neither a queue's name nor its URL"))?;
        Ok(url.into())
    }
}

fn web_address(key: &'static str, text: &str) -> Result<Url, SettingsError> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err(SettingsError::Invalid { key, rule: "be a URL that begins with https:// or http://" }),
    }
}

/// Reads a part of the credentials. They never come from this pod's own identity, which all namespaces would share.
fn required_secret(settings: &Settings, key: &'static str) -> Result<String, SettingsError> {
    let value = settings.get_secret(key).ok_or(SettingsError::Invalid { key, rule: "be in the trigger's Secret" })?;
    one_word(key, value)
}

fn one_word(key: &'static str, text: &str) -> Result<String, SettingsError> {
    if text.bytes().all(|byte| byte.is_ascii_graphic()) {
        Ok(text.to_owned())
    } else {
        Err(SettingsError::Invalid { key, rule: "be one word of ASCII" })
    }
}

fn visibility(settings: &Settings) -> Result<Duration, SettingsError> {
    let Some(text) = settings.get(&["visibilityTimeout"]) else { return Ok(DEFAULT_VISIBILITY) };
    match duration::parse(text) {
        Ok(time) if VISIBILITY_RANGE.contains(&time) => Ok(time),
        _ => Err(SettingsError::Invalid { key: "visibilityTimeout", rule: "be a duration from 3s to 1h, such as 30s" }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYS: [(&str, &str); 2] = [("AWS_ACCESS_KEY_ID", "id"), ("awsSecretAccessKey", "key\n")];

    fn config(metadata: &[(&str, &str)], secret: &[(&str, &str)]) -> Result<Config, SettingsError> {
        let mut settings = Settings::default();
        settings.set("queueURL", "https://sqs.test/123/orders");
        settings.set("awsRegion", "eu-west-1");
        metadata.iter().for_each(|(key, value)| settings.set(key, value));
        settings.add_secret(secret.iter().map(|&(key, value)| (key.into(), value.into())).collect());
        Config::of(&settings)
    }

    #[test]
    fn a_topic_is_a_name_beside_the_queue_or_a_url() {
        let config = config(&[], &KEYS).unwrap();
        assert_eq!(config.url_of("rejects.fifo").unwrap(), "https://sqs.test/123/rejects.fifo");
        assert_eq!(config.url_of("https://sqs.test/456/theirs").unwrap(), "https://sqs.test/456/theirs");
    }

    #[test]
    fn requests_go_to_the_queues_host_unless_an_endpoint_is_given() {
        assert_eq!(config(&[], &KEYS).unwrap().endpoint, "https://sqs.test/");
        let local = config(&[("AWS_ENDPOINT", "http://queues.test:9324")], &KEYS).unwrap();
        assert_eq!(local.endpoint, "http://queues.test:9324/");
    }

    #[test]
    fn credentials_count_only_in_the_secret() {
        let error = config(&KEYS, &[]).err().unwrap();
        assert_eq!(error.to_string(), "awsAccessKeyID must be in the trigger's Secret");
        let credential = config(&[("awsSessionToken", "pushed")], &KEYS).unwrap().credential;
        assert_eq!((credential.secret_key.as_str(), credential.token), ("key", None));
    }

    #[test]
    fn a_bad_setting_is_refused_by_name() {
        for (key, value) in [
            ("queueURL", "orders"),
            ("awsEndpoint", "file:///queues"),
            ("awsRegion", "eu\nwest"),
            ("awsAccessKeyID", "é"),
            ("awsSessionToken", "a\r\nb"),
            ("visibilityTimeout", "1s"),
        ] {
            let secret = [("awsAccessKeyID", "id"), ("awsSecretAccessKey", "key"), (key, value)];
            let error = config(&[], &secret).err().unwrap();
            assert!(error.to_string().starts_with(&format!("{key} must")), "{error}");
        }
    }
}
