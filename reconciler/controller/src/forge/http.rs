//! Calls to a forge's API: credentials, pages, ETags and rate limits.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use meitner_crds::ForgeKind;
use meitner_crds::condition::shorten;
use meitner_git::Policy;
use reqwest::header::HeaderMap;
use reqwest::{Client, Method, StatusCode};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::app::App;

const CALL_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_BODY_BYTES: usize = 16 << 20;
const MAX_PAGES: usize = 100;
const MAX_CACHED: usize = 256;
/// GitHub asks for this between writes.
const WRITE_SPACING: Duration = Duration::from_secs(1);
/// An installation's token lasts an hour.
const TOKEN_USE: Duration = Duration::from_secs(45 * 60);

pub(crate) type Secret = BTreeMap<String, Vec<u8>>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("its rate limit is reached")]
    RateLimited,
    #[error("it answers {0}: {1}")]
    Refused(u16, String),
    #[error("{0}")]
    Other(String),
}

impl From<meitner_git::Error> for Error {
    fn from(error: meitner_git::Error) -> Self {
        Self::Other(error.to_string())
    }
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        Self::Other(causes.last().map(ToString::to_string).unwrap_or_default())
    }
}

#[derive(Clone)]
struct Answer {
    body: Value,
    has_more: bool,
    etag: Option<String>,
}

pub(super) struct Http {
    kind: ForgeKind,
    api: String,
    root: String,
    secret: Secret,
    client: Option<Client>,
    app: Option<App>,
    /// With an App's, until when it is used.
    token: (String, Option<Instant>),
    cache: HashMap<String, Answer>,
    limited_until: Instant,
    next_write: Instant,
}

impl Http {
    pub fn new(kind: ForgeKind, api: String, root: String) -> Self {
        let (secret, client, app, token, cache) = Default::default();
        Self {
            kind,
            api,
            root,
            secret,
            client,
            app,
            token,
            cache,
            limited_until: Instant::now(),
            next_write: Instant::now(),
        }
    }

    pub fn use_secret(&mut self, secret: Secret) -> Result<bool, Error> {
        if self.client.is_none() || secret != self.secret {
            let text = |key: &str| secret.get(key).map(|value| String::from_utf8_lossy(value).trim().to_owned());
            self.app = text("appId")
                .zip(text("privateKey"))
                .map(|(id, key)| App::new(id, &key))
                .transpose()
                .map_err(Error::Other)?;
            self.token = (text("token").unwrap_or_default(), self.app.as_ref().map(|_| Instant::now()));
            self.client = Some(meitner_git::http_client(&Policy::cluster(), &self.api, text("ca.crt").as_deref())?);
            self.secret = secret;
        }
        Ok(self.app.is_some() || !self.token.0.is_empty())
    }

    pub fn app_id(&self) -> Option<&str> {
        self.app.as_ref().map(|app| app.id.as_str())
    }

    pub async fn get(&mut self, path: &str) -> Result<Value, Error> {
        Ok(self.call(Method::GET, path, None).await?.body)
    }

    /// `path` ends in `?` or `&`. Pages are asked for by number, so a token never follows a link elsewhere.
    pub async fn list(&mut self, path: &str) -> Result<Vec<Value>, Error> {
        let mut all = Vec::new();
        for page in 1..=MAX_PAGES {
            let path = format!("{path}per_page=100&limit=50&page={page}");
            let answer = self.call(Method::GET, &path, None).await?;
            all.extend(
                answer
                    .body
                    .as_array()
                    .ok_or_else(|| Error::Other("it answers a listing with something else".into()))?
                    .clone(),
            );
            if !answer.has_more {
                return Ok(all);
            }
        }
        Err(Error::Other(format!("a listing has over {MAX_PAGES} pages")))
    }

    pub async fn write(&mut self, method: Method, path: &str, body: &Value) -> Result<Value, Error> {
        if self.kind == ForgeKind::GitHub {
            sleep_until(self.next_write).await;
            self.next_write = Instant::now() + WRITE_SPACING;
        }
        Ok(self.call(method, path, Some(body)).await?.body)
    }

    async fn call(&mut self, method: Method, path: &str, body: Option<&Value>) -> Result<Answer, Error> {
        if let Some(app) = self.app.as_ref().filter(|_| self.token.1.is_some_and(|until| until <= Instant::now())) {
            let jwt = app.jwt(Timestamp::now()).map_err(Error::Other)?;
            let installation = self.send(Method::GET, &format!("{}/installation", self.root), None, &jwt).await?.body;
            let scope = json!({"repositories": [self.root.rsplit('/').next()]});
            let minted = self
                .send(
                    Method::POST,
                    &format!("/app/installations/{}/access_tokens", installation["id"]),
                    Some(&scope),
                    &jwt,
                )
                .await?;
            self.token =
                (minted.body["token"].as_str().unwrap_or_default().to_owned(), Some(Instant::now() + TOKEN_USE));
        }
        let answer = self.send(method, path, body, &self.token.0.clone()).await;
        if matches!(answer, Err(Error::Refused(401, _))) {
            self.token.1 = self.token.1.map(|_| Instant::now());
        }
        answer
    }

    async fn send(&mut self, method: Method, path: &str, body: Option<&Value>, token: &str) -> Result<Answer, Error> {
        let client = self.client.as_ref().filter(|_| self.limited_until <= Instant::now()).ok_or(Error::RateLimited)?;
        let known = self.cache.get(path).filter(|_| method == Method::GET).cloned();
        let mut request = client
            .request(method, format!("{}{path}", self.api))
            .timeout(CALL_TIMEOUT)
            .header("accept", "application/json");
        if !token.is_empty() {
            request = request.bearer_auth(token);
        }
        if let Some(etag) = known.as_ref().and_then(|known| known.etag.as_ref()) {
            request = request.header("if-none-match", etag);
        }
        if let Some(body) = body {
            request = request.header("content-type", "application/json").body(body.to_string());
        }
        let mut response = request.send().await?;
        let (status, headers) = (response.status(), response.headers().clone());
        if let Some(wait) = rate_limit(status, &headers, Timestamp::now()) {
            self.limited_until = Instant::now() + wait;
            return Err(Error::RateLimited);
        }
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).filter(|text| !text.is_empty());
        let has_more =
            header("link").is_some_and(|links| links.contains(r#"rel="next""#)) || header("x-next-page").is_some();
        if let Some(known) = known.filter(|_| status == StatusCode::NOT_MODIFIED) {
            // A full last page stays the same when another one appears after it.
            let is_full = known.body.as_array().is_some_and(|items| items.len() >= 100);
            return Ok(Answer { has_more: has_more || known.has_more || is_full, ..known });
        }
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await?.filter(|_| bytes.len() <= MAX_BODY_BYTES) {
            bytes.extend(chunk);
        }
        if !status.is_success() {
            return Err(Error::Refused(status.as_u16(), shorten(String::from_utf8_lossy(&bytes).trim(), 200)));
        }
        let body = serde_json::from_slice(&bytes)
            .map_err(|_| Error::Other("its answer is not JSON, or is too large".into()))?;
        let answer = Answer { body, has_more, etag: header("etag").map(str::to_owned) };
        if self.cache.len() >= MAX_CACHED {
            self.cache.clear();
        }
        self.cache.extend(answer.etag.is_some().then(|| (path.to_owned(), answer.clone())));
        Ok(answer)
    }
}

fn rate_limit(status: StatusCode, headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let number = |name: &str| headers.get(name)?.to_str().ok()?.parse::<i64>().ok();
    let is_spent = number("x-ratelimit-remaining") == Some(0) || number("retry-after").is_some();
    let reset = || Some(number("x-ratelimit-reset").or(number("ratelimit-reset"))? - now.as_second());
    let seconds = number("retry-after").or_else(reset).unwrap_or(60).clamp(1, 3600).unsigned_abs();
    (status == StatusCode::TOO_MANY_REQUESTS || (status == StatusCode::FORBIDDEN && is_spent))
        .then(|| Duration::from_secs(seconds))
}
