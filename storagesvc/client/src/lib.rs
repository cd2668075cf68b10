//! A client for the archive store. It links neither Kubernetes nor TLS, so that the sidecar stays small.
//!
//! Every call waits a bounded time, and is repeated for a while if the store is restarting.

#![warn(missing_docs)]

mod error;
mod form;
mod id;

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, SystemTime};

use backon::{BackoffBuilder, ExponentialBuilder, Retryable};
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{Method, Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use meitner_wire::auth::{Keyring, NAMESPACE_HEADER, Service};
use meitner_wire::digest::sha256;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

pub use crate::error::Error;
use crate::form::{Body, Content, Form, no_body};
pub use crate::id::{ARCHIVE_PATH, ArchiveId, IMPORTED_AS, IdError, archive_id};

/// The header in which an upload gives its file's size in bytes.
pub const FILE_SIZE_HEADER: &str = "x-file-size";

const DEFAULT_RETRY_TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long the store may stay silent.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const SLOWEST_UPLOAD_BYTES_PER_SECOND: u64 = 512 * 1024;
const MAX_ANSWER_BYTES: usize = 64 * 1024 * 1024;

/// How a client proves its right to the store.
#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "a process has one or two")]
pub enum Credentials {
    /// The platform's own components.
    Keys(Keyring),
    /// A pod: an upload grant, or the download grant of one archive.
    Grant(String),
    /// For a store that does not authenticate.
    None,
}

/// The store's answer to an upload.
#[derive(Debug, Serialize, Deserialize)]
pub struct Receipt {
    /// The archive's id, which may begin with the store's own directories.
    pub id: String,
}

/// An archive that the store has made durable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    /// The archive's id.
    pub id: ArchiveId,
    /// The URL for a Package. It holds no grant.
    pub url: String,
    /// Its digest, in hex.
    pub sha256: String,
    /// Its size in bytes.
    pub size: u64,
}

/// A client of one store. It is cheap to clone.
#[derive(Clone)]
pub struct Client {
    http: legacy::Client<HttpConnector, Body>,
    origin: String,
    credentials: Credentials,
    retry_timeout: Duration,
}

impl Client {
    /// Makes a client, and no request. Only the scheme, host and port of `base_url` are used.
    pub fn new(base_url: &str, credentials: Credentials) -> Result<Self, Error> {
        let url: Uri = base_url.parse().map_err(|_| Error::Address)?;
        if url.scheme_str() != Some("http") {
            return Err(Error::Address);
        }
        let authority = url.authority().ok_or(Error::Address)?;
        let mut connector = HttpConnector::new();
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        connector.set_nodelay(true);
        // Calls are few and large: a fresh connection costs nothing, and never leads to a replica that has gone.
        let http = legacy::Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(connector);
        Ok(Self { http, origin: format!("http://{authority}"), credentials, retry_timeout: DEFAULT_RETRY_TIMEOUT })
    }

    /// The client and the id for a URL from [`Self::granted_url`].
    pub fn from_granted_url(url: &str) -> Result<(Self, ArchiveId), Error> {
        let id = archive_id(url).ok_or(IdError::Malformed)?;
        let query = url.split_once('?').map_or("", |(_, query)| query);
        let grant = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "grant");
        let credentials = grant.map_or(Credentials::None, |(_, grant)| Credentials::Grant(grant.into_owned()));
        Ok((Self::new(url, credentials)?, id))
    }

    /// Sets for how long a transient failure is retried. The default is a minute.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { retry_timeout: patience, ..self }
    }

    /// The archive's URL, for a Package.
    pub fn url(&self, id: &ArchiveId) -> String {
        format!("{}{}", self.origin, target(Some(id), None))
    }

    /// Where a pod of `namespace` downloads the archive that a Package's `url` names: at this store, with a grant.
    /// `None` means that the URL is not the store's, and is to be fetched as it is.
    pub fn granted_url(&self, url: &str, namespace: &str) -> Result<Option<String>, Error> {
        let Some(id) = archive_id(url) else { return Ok(None) };
        if !id.readable_by(namespace) {
            return Err(Error::Foreign { id, namespace: namespace.to_owned() });
        }
        let grant = match &self.credentials {
            Credentials::Keys(keyring) => Some(keyring.download_grant(&id.to_string())),
            Credentials::Grant(_) | Credentials::None => None,
        };
        Ok(Some(format!("{}{}", self.origin, target(Some(&id), grant.as_deref()))))
    }

    /// Stores an archive. A Package must come to name it within the pruner's grace, which is a minute by default.
    /// Upload even what the store already holds: that renews the grace, and repairs a damaged copy.
    pub async fn upload_bytes(&self, namespace: &str, bytes: impl Into<Bytes>) -> Result<Stored, Error> {
        self.upload(namespace, Content::Memory(bytes.into())).await
    }

    /// Like [`Self::upload_bytes`], in constant memory.
    pub async fn upload_file(&self, namespace: &str, path: &Path) -> Result<Stored, Error> {
        self.upload(namespace, Content::File(path)).await
    }

    /// Begins to read an archive.
    pub async fn download(&self, id: &ArchiveId) -> Result<Download, Error> {
        let (head, body) = self.call(Method::GET, Some(id)).await?.into_parts();
        let size = head.headers.get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
        Ok(Download { size, body })
    }

    /// Whether the store holds the archive. One that it has found damaged does not count.
    pub async fn exists(&self, id: &ArchiveId) -> Result<bool, Error> {
        match self.call(Method::HEAD, Some(id)).await {
            Ok(_) => Ok(true),
            Err(Error::Missing(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Every archive of every namespace, less those found damaged.
    pub async fn list(&self) -> Result<HashSet<ArchiveId>, Error> {
        let ids: Vec<String> = read_json(self.call(Method::GET, None).await?).await?;
        Ok(ids.iter().map(|id| id.parse()).collect::<Result<_, _>>()?)
    }

    async fn upload(&self, namespace: &str, content: Content<'_>) -> Result<Stored, Error> {
        let form = Form::new(content).await?;
        let id = ArchiveId::new(Some(namespace), &form.digest)?;
        let receipt: Receipt = read_json(self.retry(|| self.post(namespace, &form)).await?).await?;
        if receipt.id.parse().as_ref() != Ok(&id) {
            return Err(Error::Answer(format!("it stored {} when it was sent {id}", receipt.id)));
        }
        Ok(Stored { url: self.url(&id), id, sha256: form.digest, size: form.size })
    }

    async fn post(&self, namespace: &str, form: &Form<'_>) -> Result<Response<Incoming>, Error> {
        // A signature can be checked only after the last byte, and a grant before the first.
        let grant = match &self.credentials {
            Credentials::Keys(keyring) => Some(keyring.upload_grant(namespace, SystemTime::now() + 5 * STALL_TIMEOUT)),
            Credentials::Grant(grant) => Some(grant.clone()),
            Credentials::None => None,
        };
        let request = Request::post(format!("{}{}", self.origin, target(None, grant.as_deref())))
            .header(CONTENT_TYPE, form.content_type())
            .header(FILE_SIZE_HEADER, form.size)
            .header(NAMESPACE_HEADER, namespace)
            .body(form.body().await?)
            .map_err(|_| Error::Address)?;
        self.send(request, STALL_TIMEOUT + Duration::from_secs(form.size / SLOWEST_UPLOAD_BYTES_PER_SECOND)).await
    }

    async fn call(&self, method: Method, id: Option<&ArchiveId>) -> Result<Response<Incoming>, Error> {
        let target = match &self.credentials {
            Credentials::Grant(grant) => target(id, Some(grant)),
            Credentials::Keys(_) | Credentials::None => target(id, None),
        };
        self.retry(|| async {
            let request = Request::builder().method(&method).uri(format!("{}{target}", self.origin));
            let mut request = request.body(no_body()).map_err(|_| Error::Address)?;
            if let Credentials::Keys(keyring) = &self.credentials {
                *request.headers_mut() =
                    keyring.sign(Service::Storage, None, &method, &target, &sha256(""), SystemTime::now());
            }
            self.send(request, STALL_TIMEOUT).await
        })
        .await
    }

    async fn send(&self, request: Request<Body>, limit: Duration) -> Result<Response<Incoming>, Error> {
        let response = within(limit, self.http.request(request)).await?.map_err(|error| Error::unreachable(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let message = String::from_utf8_lossy(&read(response).await.unwrap_or_default()).trim().to_owned();
        Err(match status {
            StatusCode::NOT_FOUND => Error::Missing(message),
            StatusCode::UNAUTHORIZED => Error::Refused { status, message: "the key or grant was not accepted".into() },
            _ => Error::Refused { status, message },
        })
    }

    /// Repeats an attempt while it fails for a transient cause, until the retry timeout.
    async fn retry<T, F: Future<Output = Result<T, Error>>>(&self, attempt: impl Fn() -> F) -> Result<T, Error> {
        let deadline = Instant::now() + self.retry_timeout;
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(50))
            .with_max_delay(Duration::from_secs(1))
            .with_jitter()
            .without_max_times()
            .build()
            .take_while(|pause| Instant::now() + *pause < deadline);
        // A full disk does not mend itself in a minute, and each try would fill it again.
        let is_full = |error: &Error| matches!(error, Error::Refused { status: StatusCode::INSUFFICIENT_STORAGE, .. });
        attempt.retry(pauses).when(|error| error.is_transient() && !is_full(error)).await
    }
}

/// An archive on its way. If the store finds it damaged, the stream fails before its end, and the next download
/// gives [`Error::Missing`].
pub struct Download {
    /// The archive's size in bytes, if the store gave it.
    pub size: Option<u64>,
    body: Incoming,
}

impl Download {
    /// The next bytes, or `None` at the end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        while let Some(frame) = within(STALL_TIMEOUT, self.body.frame()).await? {
            if let Ok(data) = frame.map_err(|error| Error::unreachable(&error))?.into_data() {
                return Ok(Some(data));
            }
        }
        Ok(None)
    }
}

fn target(id: Option<&ArchiveId>, grant: Option<&str>) -> String {
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(id.map(|id| ("id", id.to_string())))
        .extend_pairs(grant.map(|grant| ("grant", grant)))
        .finish();
    if query.is_empty() { ARCHIVE_PATH.to_owned() } else { format!("{ARCHIVE_PATH}?{query}") }
}

async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T, Error> {
    timeout(limit, work).await.map_err(|_| Error::Unreachable(format!("no answer in {} s", limit.as_secs())))
}

async fn read(response: Response<Incoming>) -> Result<Bytes, Error> {
    let body = within(STALL_TIMEOUT, Limited::new(response.into_body(), MAX_ANSWER_BYTES).collect()).await?;
    Ok(body.map_err(|error| Error::unreachable(&*error))?.to_bytes())
}

async fn read_json<T: serde::de::DeserializeOwned>(response: Response<Incoming>) -> Result<T, Error> {
    serde_json::from_slice(&read(response).await?).map_err(|error| Error::Answer(error.to_string()))
}
