//! A client for kept logs, over HTTP or in the same process.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use meitner_cluster::{CallError, SignedClient};
use meitner_wire::auth::{Keyring, Service};
use tokio::time::timeout;

use crate::{Error, Found, LogStore, Query};

/// Where storagesvc takes a batch of lines, in a signed POST.
pub const APPEND_PATH: &str = "/v1/logs";
/// Where it takes a [`Query`] as JSON, in a signed POST. It answers with a [`Found`].
pub const SEARCH_PATH: &str = "/v1/logs/search";

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

/// A client of one installation's logs. It is cheap to clone. Every call is bounded in time.
#[derive(Clone)]
pub struct LogClient(Way);

#[derive(Clone)]
enum Way {
    Http(Arc<Http>),
    Local(LogStore),
}

struct Http {
    client: SignedClient,
    origin: String,
}

impl LogClient {
    /// A client of the storagesvc that `MEITNER_LOGS_URL` names. An installation with logs turned off leaves that empty.
    pub fn from_env(keyring: &Keyring) -> Option<Self> {
        let origin = std::env::var("MEITNER_LOGS_URL").ok().filter(|origin| !origin.is_empty())?;
        let client = SignedClient::new(keyring.clone(), Service::Storage);
        Some(Self(Way::Http(Arc::new(Http { client, origin: origin.trim_end_matches('/').to_owned() }))))
    }

    /// A client of a store in this process.
    pub fn local(store: LogStore) -> Self {
        Self(Way::Local(store))
    }

    /// Returns one page of lines.
    pub async fn search(&self, query: Query) -> Result<Found, Error> {
        match &self.0 {
            Way::Local(store) => store.search(query).await,
            Way::Http(http) => {
                let body = serde_json::to_vec(&query).map_err(Error::unavailable)?;
                serde_json::from_slice(&http.post(SEARCH_PATH, body.into()).await?).map_err(Error::unavailable)
            }
        }
    }

    pub(crate) async fn append(&self, batch: Bytes) -> Result<(), Error> {
        match &self.0 {
            Way::Local(store) => store.append(&String::from_utf8_lossy(&batch)),
            Way::Http(http) => http.post(APPEND_PATH, batch).await.map(drop),
        }
    }
}

impl Http {
    async fn post(&self, path: &str, body: Bytes) -> Result<Bytes, Error> {
        let url = format!("{}{path}", self.origin);
        let answer = match timeout(ANSWER_TIMEOUT, self.client.call(Method::POST, &url, HeaderMap::new(), body)).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(CallError::Unsent(cause))) => {
                return Err(Error::Unavailable(format!("cannot reach storagesvc: {cause}")));
            }
            Ok(Err(CallError::Broken(_))) | Err(_) => return Err(Error::unavailable("storagesvc gave no answer")),
        };
        let (head, body) = answer.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let cause = String::from_utf8_lossy(&body).trim().to_owned();
        Err(match head.status {
            StatusCode::BAD_REQUEST => Error::Invalid(cause),
            StatusCode::NOT_IMPLEMENTED => Error::NotKept,
            status => Error::Unavailable(format!("storagesvc answered {status}: {cause}")),
        })
    }
}
