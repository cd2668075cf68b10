//! Posts notifications to a signed webhook, or to one of Slack's incoming webhooks.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use meitner_crds::ReceiverFormat;
use meitner_git::Policy;
use meitner_wire::cause::root_cause;
use reqwest::{Client, Url};
use ring::hmac;

use crate::Secret;

/// The least that Standard Webhooks recommends.
const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_CODE_BYTES: usize = 64;

/// Why a notification was not delivered. No message holds the URL's path, which is all the secret that Slack has.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum WebhookError {
    /// The receiver's Secret cannot be used.
    #[error("{0}")]
    Settings(String),
    /// No answer came.
    #[error("{0}")]
    Transport(String),
    /// The answer was not a success.
    #[error("it answers {status}{}", after_colon(.code))]
    Refused {
        /// Its HTTP status.
        status: u16,
        /// Its body, if that is one word such as Slack's `channel_is_archived`.
        code: String,
        /// How long it asks to be left alone.
        retry_after: Option<Duration>,
    },
}

fn after_colon(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!(": {text}") }
}

/// One receiver, as its Secret describes it.
pub struct Webhook {
    client: Client,
    url: Url,
    /// Slack has none. While a key is being replaced there are two, and each signs.
    keys: Vec<hmac::Key>,
}

impl Webhook {
    /// Reads the Secret. Requests go only where `policy` allows, and follow no redirect.
    pub fn new(format: ReceiverFormat, secret: &Secret, policy: &Policy) -> Result<Self, WebhookError> {
        let invalid = |why: &str| WebhookError::Settings(why.to_owned());
        let text = |key: &str| secret.get(key).map(|value| String::from_utf8_lossy(value).trim().to_owned());
        let url = text("url").and_then(|url| Url::parse(&url).ok());
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| invalid("its Secret needs a `url` that begins with https:// or http://"))?;
        let keys = match format {
            ReceiverFormat::Slack => Vec::new(),
            ReceiverFormat::Webhook => parse_keys(&text("key").unwrap_or_default())
                .ok_or_else(|| invalid("its Secret needs a `key`: whsec_ and then 24 to 64 bytes in base64"))?,
        };
        let client = match meitner_git::http_client(policy, url.as_str(), text("ca.crt").as_deref()) {
            Ok(client) => client,
            Err(meitner_git::Error::InvalidCredentials(why)) => return Err(invalid(&why)),
            Err(error) => return Err(invalid(&error.to_string())),
        };
        Ok(Self { client, url, keys })
    }

    /// Makes one try to deliver the JSON `body`. `id` must be the same in every try.
    pub async fn send(&self, id: &str, body: String, now: Timestamp) -> Result<(), WebhookError> {
        let mut request = self.client.post(self.url.clone()).timeout(TIMEOUT);
        request = request.header("content-type", "application/json");
        if !self.keys.is_empty() {
            request = request
                .header("webhook-id", id)
                .header("webhook-timestamp", now.as_second().to_string())
                .header("webhook-signature", signatures(&self.keys, id, now, &body));
        }
        let sent = request.body(body).send().await;
        let mut response = sent.map_err(|error| WebhookError::Transport(root_cause(&error.without_url())))?;
        if response.status().is_success() {
            return Ok(());
        }
        let status = response.status().as_u16();
        let seconds = response.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        // Any other body stays out of the status, or a receiver's URL would be a way to read pages of the cluster.
        let start = response.chunk().await.ok().flatten().unwrap_or_default();
        let is_code = start.len() <= MAX_CODE_BYTES && start.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'_'));
        let code = if is_code { String::from_utf8_lossy(&start).into_owned() } else { String::new() };
        Err(WebhookError::Refused { status, code, retry_after: seconds.map(Duration::from_secs) })
    }
}

/// One or more keys, with white space between them.
fn parse_keys(text: &str) -> Option<Vec<hmac::Key>> {
    let mut keys = Vec::new();
    for word in text.split_whitespace() {
        let bytes = STANDARD.decode(word.strip_prefix("whsec_")?).ok()?;
        if !(24..=64).contains(&bytes.len()) {
            return None;
        }
        keys.push(hmac::Key::new(hmac::HMAC_SHA256, &bytes));
    }
    if keys.is_empty() { None } else { Some(keys) }
}

/// The value of `webhook-signature`.
fn signatures(keys: &[hmac::Key], id: &str, now: Timestamp, body: &str) -> String {
    let signed = format!("{id}.{}.{body}", now.as_second());
    let each = keys.iter().map(|key| format!("v1,{}", STANDARD.encode(hmac::sign(key, signed.as_bytes()))));
    Vec::from_iter(each).join(" ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::MockForge;

    /// The example of the specification's own libraries.
    const KEY: &str = concat!("whsec", "_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw");

    fn webhook(url: &str, key: &str, policy: &Policy) -> Result<Webhook, WebhookError> {
        let secret = Secret::from([("url".to_owned(), url.into()), ("key".to_owned(), key.into())]);
        Webhook::new(ReceiverFormat::Webhook, &secret, policy)
    }

    #[test]
    fn each_key_signs_as_standard_webhooks_does() {
        let keys = parse_keys(&format!("{KEY}\n{KEY}")).unwrap();
        let now = Timestamp::from_second(1_614_265_330).unwrap();
        let expected = "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=";
        let found = signatures(&keys, "msg_p5jXN8AQM9LWM0D4loKWxJek", now, r#"{"test": 2432232314}"#);
        assert_eq!(found, format!("{expected} {expected}"));
    }

    #[tokio::test]
    async fn a_secret_that_cannot_be_used_is_refused_without_being_quoted() {
        let url = format!("{}/s3cret", MockForge::start().await.origin);
        for (url, key, words) in [
            ("s3cret", KEY, "`url`"),
            ("ftp://127.0.0.1/s3cret", KEY, "`url`"),
            (url.as_str(), "", "`key`"),
            (url.as_str(), "whsec_s3cret00", "`key`"),
            (url.as_str(), KEY, "loopback"),
        ] {
            let error = webhook(url, key, &Policy::cluster()).err().unwrap().to_string();
            assert!(error.contains(words) && !error.contains("s3cret"), "{error}");
        }
    }

    #[tokio::test]
    async fn only_a_success_counts_and_no_redirect_is_followed() {
        let mock = MockForge::start().await;
        let webhook = webhook(&format!("{}/hook", mock.origin), KEY, &Policy::workstation()).unwrap();
        let send = || webhook.send("msg_1", r#"{"a":1}"#.to_owned(), Timestamp::UNIX_EPOCH);
        mock.answer("POST /hook", 202, json!({}));
        assert_eq!(send().await, Ok(()));
        assert_eq!(mock.calls()[0].body, json!({"a": 1}));

        mock.answer("POST /hook", 500, json!({"private": "page"}));
        assert_eq!(send().await.unwrap_err().to_string(), "it answers 500");
        mock.redirect("POST /hook", 307, "/other");
        assert_eq!(send().await.unwrap_err().to_string(), "it answers 307");
        assert_eq!(mock.writes(), ["POST /hook", "POST /hook"]);
    }
}
