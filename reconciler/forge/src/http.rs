//! Calls to a forge's API: credentials, redirects, pages, ETags and rate limits.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use meitner_crds::ForgeKind;
use meitner_crds::condition::shorten;
use meitner_git::Policy;
use reqwest::{Client, Method, Response, StatusCode, Url};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use crate::app::App;
use crate::{Error, rate_limit};

const CALL_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_BODY_BYTES: usize = 16 << 20;
const MAX_PAGES: usize = 100;
const MAX_REDIRECTS: usize = 5;
/// A rate limit that comes this soon after the last one's end counts as a repeat of it.
const REPEAT_WINDOW: Duration = Duration::from_secs(5 * 60);
const MAX_CACHED: usize = 256;
/// GitHub asks for this between writes.
const WRITE_SPACING: Duration = Duration::from_secs(1);
/// An installation's token lasts an hour.
const TOKEN_USE: Duration = Duration::from_secs(45 * 60);

/// The data of the Secret that `forge.secretRef` names.
pub type Secret = BTreeMap<String, Vec<u8>>;

#[derive(Clone)]
struct Answer {
    body: Value,
    has_more: bool,
    etag: Option<String>,
    /// Where it came from, after any redirects.
    url: Url,
}

pub(super) struct Http {
    kind: ForgeKind,
    api: String,
    root: String,
    policy: Policy,
    secret: Secret,
    client: Option<Client>,
    app: Option<App>,
    /// The App's number, which GitHub gives with its installation. `appId` may hold the client ID instead.
    app_number: Option<u64>,
    token: String,
    /// Until when an App's token is used.
    token_fresh_until: Instant,
    cache: HashMap<String, Answer>,
    limited_until: Option<Instant>,
    /// How many rate limits came right before the last one.
    limit_repeats: u32,
    next_write: Instant,
}

impl Http {
    pub fn new(kind: ForgeKind, api: String, root: String, policy: Policy) -> Self {
        Self {
            kind,
            api,
            root,
            policy,
            secret: Secret::new(),
            client: None,
            app: None,
            app_number: None,
            token: String::new(),
            token_fresh_until: Instant::now(),
            cache: HashMap::new(),
            limited_until: None,
            limit_repeats: 0,
            next_write: Instant::now(),
        }
    }

    /// Takes the credentials from `secret`, and returns whether it differs from the last one.
    pub fn use_secret(&mut self, secret: Secret) -> Result<bool, Error> {
        if self.client.is_some() && secret == self.secret {
            return Ok(false);
        }
        let text = |key: &str| secret.get(key).map(|value| String::from_utf8_lossy(value).trim().to_owned());
        let client = meitner_git::http_client(&self.policy, &self.api, text("ca.crt").as_deref())?;
        self.app = match (text("appId"), text("privateKey")) {
            (Some(id), Some(key)) => Some(App::new(id, &key)?),
            _ => None,
        };
        self.token = text("token").unwrap_or_default();
        self.token_fresh_until = Instant::now();
        self.client = Some(client);
        self.secret = secret;
        // A limit belongs to the credentials that reached it.
        self.limited_until = None;
        Ok(true)
    }

    /// Whether calls carry a token or an App's, and so may write.
    pub fn has_credentials(&self) -> bool {
        self.app.is_some() || !self.token.is_empty()
    }

    /// Whether calls are made as a GitHub App.
    pub fn is_app(&self) -> bool {
        self.app.is_some()
    }

    /// The number by which GitHub marks what the App wrote. It is known from the first call on.
    pub fn app_number(&self) -> Option<u64> {
        self.app_number
    }

    pub async fn get(&mut self, path: &str) -> Result<Value, Error> {
        Ok(self.call(Method::GET, path, None).await?.body)
    }

    /// Reads every page of a listing. `path` ends in `?` or `&`. Pages are asked for by number, so a token never follows a link elsewhere.
    pub async fn list(&mut self, path: &str) -> Result<Vec<Value>, Error> {
        let mut all = Vec::new();
        for page in 1..=MAX_PAGES {
            let path = format!("{path}per_page=100&limit=50&page={page}");
            let answer = self.call(Method::GET, &path, None).await?;
            all.extend(
                answer
                    .body
                    .as_array()
                    .ok_or_else(|| Error::Unexpected("it answers a listing with something else".into()))?
                    .clone(),
            );
            if !answer.has_more {
                return Ok(all);
            }
        }
        Err(Error::Unexpected(format!("a listing has over {MAX_PAGES} pages")))
    }

    pub async fn write(&mut self, method: Method, path: &str, body: &Value) -> Result<Value, Error> {
        if self.kind == ForgeKind::GitHub {
            sleep_until(self.next_write).await;
            self.next_write = Instant::now() + WRITE_SPACING;
        }
        Ok(self.call(method, path, Some(body)).await?.body)
    }

    async fn call(&mut self, method: Method, path: &str, body: Option<&Value>) -> Result<Answer, Error> {
        self.refresh_app_token().await?;
        let answer = self.send(method, path, body, &self.token.clone()).await;
        if matches!(answer, Err(Error::Refused(401, _))) {
            self.token_fresh_until = Instant::now();
        }
        answer
    }

    /// Gets an App a token for this repository alone, unless it has a fresh one.
    async fn refresh_app_token(&mut self) -> Result<(), Error> {
        let Some(app) = &self.app else { return Ok(()) };
        if Instant::now() < self.token_fresh_until {
            return Ok(());
        }
        let jwt = app.jwt(Timestamp::now())?;
        let installation = self.send(Method::GET, &format!("{}/installation", self.root), None, &jwt).await?;
        // A renamed repository cannot be chosen by its old name. GitHub redirects to its id.
        let scope = match repository_id(&installation.url) {
            Some(id) => json!({"repository_ids": [id]}),
            None => json!({"repositories": [self.root.rsplit('/').next()]}),
        };
        let path = format!("/app/installations/{}/access_tokens", installation.body["id"]);
        let minted = self.send(Method::POST, &path, Some(&scope), &jwt).await?;
        self.app_number = installation.body["app_id"].as_u64();
        self.token = minted.body["token"].as_str().unwrap_or_default().to_owned();
        self.token_fresh_until = Instant::now() + TOKEN_USE;
        Ok(())
    }

    async fn send(&mut self, method: Method, path: &str, body: Option<&Value>, token: &str) -> Result<Answer, Error> {
        if self.limited_until.is_some_and(|until| Instant::now() < until) {
            return Err(Error::RateLimited);
        }
        let is_read = method == Method::GET;
        let known = if is_read { self.cache.get(path).cloned() } else { None };
        let etag = known.as_ref().and_then(|known| known.etag.as_deref());
        let mut response = self.follow_redirects(method, path, body, token, etag).await?;
        let status = response.status();
        let headers = response.headers().clone();
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).filter(|text| !text.is_empty());
        let has_more =
            header("link").is_some_and(|links| links.contains(r#"rel="next""#)) || header("x-next-page").is_some();
        if status == StatusCode::NOT_MODIFIED
            && let Some(known) = known
        {
            // A full last page stays the same when another one appears after it.
            let is_full = known.body.as_array().is_some_and(|items| items.len() >= 100);
            return Ok(Answer {
                has_more: has_more || known.has_more || is_full,
                url: response.url().clone(),
                ..known
            });
        }
        let mut bytes = Vec::new();
        while bytes.len() <= MAX_BODY_BYTES
            && let Some(chunk) = response.chunk().await?
        {
            bytes.extend(chunk);
        }
        if !status.is_success() {
            let text = String::from_utf8_lossy(&bytes);
            let is_repeat = self.limited_until.is_some_and(|until| until.elapsed() < REPEAT_WINDOW);
            let repeats = if is_repeat { self.limit_repeats + 1 } else { 0 };
            let Some(pause) = rate_limit::pause(status, &headers, &text, repeats, Timestamp::now()) else {
                return Err(Error::Refused(status.as_u16(), shorten(text.trim(), 200)));
            };
            self.limited_until = Some(Instant::now() + pause);
            self.limit_repeats = repeats;
            return Err(Error::RateLimited);
        }
        let body = serde_json::from_slice(&bytes)
            .map_err(|_| Error::Unexpected("its answer is not JSON, or is too large".into()))?;
        let answer = Answer { body, has_more, etag: header("etag").map(str::to_owned), url: response.url().clone() };
        if self.cache.len() >= MAX_CACHED {
            self.cache.clear();
        }
        if is_read && answer.etag.is_some() {
            self.cache.insert(path.to_owned(), answer.clone());
        }
        Ok(answer)
    }

    /// Makes one request, and repeats it whole wherever the forge redirects it, as forges do after a rename.
    ///
    /// The client's own redirects would turn a POST into a GET. The token never leaves the API's origin.
    async fn follow_redirects(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
        token: &str,
        etag: Option<&str>,
    ) -> Result<Response, Error> {
        let client = self.client.as_ref().ok_or_else(|| Error::Settings("its Secret has not been read".into()))?;
        let mut url = format!("{}{path}", self.api);
        for _ in 0..=MAX_REDIRECTS {
            let mut request =
                client.request(method.clone(), &url).timeout(CALL_TIMEOUT).header("accept", "application/json");
            if !token.is_empty() {
                request = request.bearer_auth(token);
            }
            if let Some(etag) = etag {
                request = request.header("if-none-match", etag);
            }
            if let Some(body) = body {
                request = request.header("content-type", "application/json").body(body.to_string());
            }
            let response = request.send().await?;
            let Some(target) = redirect_target(&response) else { return Ok(response) };
            if target.origin() != response.url().origin() {
                let origin = target.origin().ascii_serialization();
                return Err(Error::Unexpected(format!(
                    "it redirects to {origin}; if its API is there, set forge.apiUrl"
                )));
            }
            url = target.into();
        }
        Err(Error::Unexpected(format!("it redirects more than {MAX_REDIRECTS} times")))
    }
}

/// Where the request is to be repeated, if the answer says so.
fn redirect_target(response: &Response) -> Option<Url> {
    if !matches!(response.status().as_u16(), 301 | 302 | 307 | 308) {
        return None;
    }
    response.url().join(response.headers().get("location")?.to_str().ok()?).ok()
}

/// The id in GitHub's `…/repositories/<id>/installation`.
fn repository_id(url: &Url) -> Option<u64> {
    let (start, id) = url.path().strip_suffix("/installation")?.rsplit_once("/repositories/")?;
    // An owner may be called `repositories` too.
    if start.ends_with("/repos") { None } else { id.parse().ok() }
}
