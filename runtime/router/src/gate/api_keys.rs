//! Checks API keys against the digests that the executor has sent. They stay in force while it is down.

use std::collections::HashMap;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName};
use meitner_crds::ApiKeyAuth;
use meitner_wire::api_keys::{KeySource, KeysOrCause};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;

use super::bearer;
use crate::error::Error;
use crate::identity::{Identity, Proof};

const DEFAULT_HEADER: HeaderName = HeaderName::from_static("x-api-key");
/// How long a request waits for keys that have not arrived yet, as for a route that was made a moment ago.
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(10);

/// What the executor last said of a Secret. `None` until it has said anything.
type Known = Option<KeysOrCause>;

/// The keys of every route.
#[derive(Default)]
pub(crate) struct KeyStore(Mutex<HashMap<KeySource, watch::Sender<Known>>>);

impl KeyStore {
    pub fn set(&self, source: KeySource, keys: KeysOrCause) {
        self.0.lock().entry(source).or_default().send_replace(Some(keys));
    }

    /// Forgets what neither the executor nor a table of ours needs. `in_use` is sorted.
    pub fn keep_only(&self, in_use: &[KeySource]) {
        self.0.lock().retain(|source, known| known.receiver_count() > 0 || in_use.binary_search(source).is_ok());
    }

    /// Follows a route's Secret. Only a fork's route has none.
    pub(super) fn subscribe(&self, source: Option<KeySource>) -> watch::Receiver<Known> {
        match source {
            Some(source) => self.0.lock().entry(source).or_default().subscribe(),
            None => watch::channel(Some(Err("a fork's preview gets no Secrets".into()))).1,
        }
    }
}

/// One route's `apiKey`.
pub(super) struct KeyCheck {
    /// The header that the route names, if it does.
    header: Option<HeaderName>,
    known: watch::Receiver<Known>,
}

impl KeyCheck {
    pub fn new(config: &ApiKeyAuth, known: watch::Receiver<Known>) -> Self {
        Self { header: config.header.parse().ok(), known }
    }

    pub fn header(&self) -> HeaderName {
        self.header.clone().unwrap_or(DEFAULT_HEADER)
    }

    /// Whether the request has a key in a header that could not hold a token instead.
    pub fn has_header_of_its_own(&self, headers: &HeaderMap) -> bool {
        self.header() != AUTHORIZATION && headers.contains_key(self.header())
    }

    pub async fn identify(&self, headers: &mut HeaderMap) -> Result<Identity, Error> {
        let falls_back = self.header.is_none() && !headers.contains_key(DEFAULT_HEADER);
        let header = if falls_back { AUTHORIZATION } else { self.header() };
        let value = headers.remove(&header).ok_or(Error::Unauthorized("this route needs an API key"))?;
        let key = match bearer(&value) {
            Some(key) if header == AUTHORIZATION => key.as_bytes(),
            _ => value.as_bytes(),
        };
        let holder = self.holder_of(key).await?;
        Ok(Identity { withheld: Some((header, value)), ..Identity::new(Proof::ApiKey, Some(holder)) })
    }

    async fn holder_of(&self, key: &[u8]) -> Result<String, Error> {
        if self.known.borrow().is_none() {
            let mut known = self.known.clone();
            timeout(ARRIVAL_TIMEOUT, known.wait_for(Option::is_some)).await.ok();
        }
        match &*self.known.borrow() {
            Some(Ok(keys)) => keys.holder_of(key).map(str::to_owned).ok_or(Error::Unauthorized("the API key is wrong")),
            Some(Err(cause)) => Err(Error::Closed(cause.clone())),
            None => Err(Error::Closed("the executor has not sent its keys".into())),
        }
    }
}
