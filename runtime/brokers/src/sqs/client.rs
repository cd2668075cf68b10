//! Signed calls in the JSON protocol of SQS, and what their failures mean.

use std::time::Duration;

use bytes::Bytes;
use meitner_git::{Policy, http_client};
use meitner_triggers::queue::{Error, PublishError};
use meitner_wire::cause::root_cause;
use object_store::aws::AwsAuthorizer;
use object_store::client::HttpRequestBody;
use reqwest::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::sleep;

use super::config::Config;

/// The pauses before a call is repeated. A new connection would hand back every message in flight, which costs more.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];
/// Longer than a receive waits for a message.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// Room for ten messages of 1 MiB, which JSON's escapes can make three times as long.
const MAX_BATCH_BYTES: usize = 32 << 20;
/// Any other answer is short. A tenant chooses the server, and parsed JSON can take many times its length.
const MAX_ANSWER_BYTES: usize = 64 << 10;
const MAX_QUOTED_CHARACTERS: usize = 300;
/// The errors that only other credentials can mend.
const LOGIN_ERRORS: [&str; 7] = [
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidClientTokenId",
    "InvalidSecurity",
    "InvalidSignatureException",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
];

/// Makes one trigger's calls.
pub struct Client {
    http: reqwest::Client,
    pub config: Config,
}

/// Why a call failed.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CallError {
    /// The request cannot be made, or no answer of SQS came.
    #[error("the call to SQS failed: {0}")]
    Transport(String),
    /// The answer is an error that is not in the protocol's form, as from a proxy.
    #[error("the endpoint answered {0}; check its address and the credentials")]
    Unexplained(StatusCode),
    /// SQS answered with an error, which has a `code` such as `QueueDoesNotExist`.
    #[error("SQS answered {status}: {code}: {message}")]
    Refused { status: StatusCode, code: String, message: String },
}

impl Client {
    /// The endpoint is a tenant's choice, so it may be only where a Git server may be: at no local or metadata address.
    pub fn new(config: Config, authorities: Option<&str>) -> Result<Self, Error> {
        let http = http_client(&Policy::cluster(), &config.endpoint, authorities).map_err(|error| match error {
            meitner_git::Error::InvalidCredentials(cause) => cause,
            other => other.to_string(),
        })?;
        Ok(Self { http, config })
    }

    /// Calls an action such as `SendMessage`, and repeats it after a failure that may pass.
    pub async fn call<T: DeserializeOwned>(&self, action: &str, input: Value) -> Result<T, CallError> {
        let body = Bytes::from(input.to_string());
        let mut pauses = RETRY_PAUSES.into_iter();
        let answer = loop {
            match (self.send(action, body.clone()).await, pauses.next()) {
                (Err(error), Some(pause)) if error.may_pass() => sleep(pause).await,
                (result, _) => break result?,
            }
        };
        // An action with no result may have no body.
        let answer: &[u8] = if answer.is_empty() { b"{}" } else { &answer };
        serde_json::from_slice(answer).map_err(|_| CallError::Transport(format!("that is no answer to {action}")))
    }

    async fn send(&self, action: &str, body: Bytes) -> Result<Vec<u8>, CallError> {
        let Config { endpoint, region, credential, .. } = &self.config;
        let mut signed = http::Request::post(endpoint.as_str())
            .header("content-type", "application/x-amz-json-1.0")
            .header("x-amz-target", format!("AmazonSQS.{action}"))
            .body(HttpRequestBody::from(body.clone()))
            .map_err(transport)?;
        AwsAuthorizer::new(credential, "sqs", region).try_authorize(&mut signed, None).map_err(transport)?;
        let request = self.http.post(endpoint.as_str()).headers(signed.headers().clone()).body(body);

        let mut response = request.timeout(CALL_TIMEOUT).send().await.map_err(transport)?;
        let most = max_answer_bytes(action, response.status());
        let mut answer = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(transport)? {
            if answer.len() + chunk.len() > most {
                return Err(CallError::Transport(format!("the answer to {action} is over {} KiB", most >> 10)));
            }
            answer.extend_from_slice(&chunk);
        }
        if response.status().is_success() { Ok(answer) } else { Err(CallError::of_answer(response.status(), &answer)) }
    }
}

fn max_answer_bytes(action: &str, status: StatusCode) -> usize {
    if action == "ReceiveMessage" && status.is_success() { MAX_BATCH_BYTES } else { MAX_ANSWER_BYTES }
}

fn transport(error: impl std::error::Error) -> CallError {
    CallError::Transport(root_cause(&error))
}

impl CallError {
    /// Only an error of SQS is quoted. Any other server's words may not be for the tenant to read.
    fn of_answer(status: StatusCode, body: &[u8]) -> Self {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let quote = |text: &str| String::from_iter(text.chars().take(MAX_QUOTED_CHARACTERS));
        let Some(kind) = body["__type"].as_str() else { return Self::Unexplained(status) };
        let message = body["message"].as_str().or(body["Message"].as_str()).unwrap_or_default();
        Self::Refused { status, code: quote(kind.rsplit('#').next().unwrap_or(kind)), message: quote(message) }
    }

    fn may_pass(&self) -> bool {
        match self {
            Self::Transport(_) => true,
            Self::Unexplained(status) => status.is_server_error(),
            Self::Refused { status, code, .. } => status.is_server_error() || code.contains("Throttl"),
        }
    }
}

impl From<CallError> for PublishError {
    fn from(error: CallError) -> Self {
        match &error {
            CallError::Unexplained(StatusCode::PAYLOAD_TOO_LARGE) => Self::TooLarge(error.into()),
            // SQS has no code of its own for a message that is over a queue's `MaximumMessageSize`.
            CallError::Refused { message, .. } if message.contains("must be shorter than") => {
                Self::TooLarge(error.into())
            }
            CallError::Refused { code, .. } if !LOGIN_ERRORS.contains(&code.as_str()) => Self::Refused(error.into()),
            // Only a new connection reads the Secret again.
            _ => Self::Disconnected(error.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn refusal(code: &str, message: &str) -> CallError {
        let body = json!({"__type": format!("com.amazonaws.sqs#{code}"), "message": message});
        CallError::of_answer(StatusCode::BAD_REQUEST, body.to_string().as_bytes())
    }

    #[test]
    fn a_failed_publish_is_sorted_by_what_can_mend_it() {
        let too_large = refusal("InvalidParameterValue", "Reason: Message must be shorter than 1024 bytes.");
        assert!(matches!(PublishError::from(too_large), PublishError::TooLarge(_)));
        assert!(matches!(PublishError::from(refusal("QueueDoesNotExist", "")), PublishError::Refused(_)));
        assert!(matches!(PublishError::from(refusal("ExpiredToken", "")), PublishError::Disconnected(_)));
    }

    #[test]
    fn only_what_may_pass_is_repeated() {
        assert!(refusal("RequestThrottled", "").may_pass());
        assert!(CallError::of_answer(StatusCode::BAD_GATEWAY, b"").may_pass());
        assert!(!refusal("AccessDenied", "").may_pass());
    }

    #[test]
    fn only_a_batch_of_messages_may_be_long() {
        assert_eq!(max_answer_bytes("ReceiveMessage", StatusCode::OK), MAX_BATCH_BYTES);
        assert_eq!(max_answer_bytes("ReceiveMessage", StatusCode::BAD_REQUEST), MAX_ANSWER_BYTES);
        assert_eq!(max_answer_bytes("SendMessage", StatusCode::OK), MAX_ANSWER_BYTES);
    }

    #[test]
    fn only_the_words_of_sqs_are_quoted() {
        assert_eq!(refusal("OverLimit", "too many").to_string(), "SQS answered 400 Bad Request: OverLimit: too many");
        let foreign = CallError::of_answer(StatusCode::FORBIDDEN, br#"{"message": "private"}"#);
        assert_eq!(foreign, CallError::Unexplained(StatusCode::FORBIDDEN));
    }
}
